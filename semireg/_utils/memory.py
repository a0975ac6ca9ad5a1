"""Bounded memory: work in blocks of rows, or refuse before allocating."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil

from semireg._utils.exceptions import SizeLimitError

LIMIT_BYTES = 4 * 2**30
ALWAYS_AVAILABLE_BYTES = 2**26  # so little is not worth the cost of asking the system
BLOCK_FLOATS = 2**19
SCRATCH_BYTES = 40 * 2**20  # a few blocks' working arrays
HEAP_BYTES = 2**16  # glibc always takes so small an allocation from its heap


def blocks(rows: int, floats_per_row: int, budget: int = BLOCK_FLOATS) -> Iterator[slice]:
    """Yield slices of ``range(rows)`` whose working arrays hold about ``budget`` floats each."""
    step = max(1, budget // max(1, floats_per_row))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


@contextmanager
def scratch_space() -> Iterator[None]:
    """Keep some freed memory in this thread's heap, where one block after another can reuse it.

    Dask tells glibc to return freed memory at once, so each large array would start on new pages,
    which takes a third of the time. The heap cannot shrink past a piece that is still held.
    """
    pieces = [np.empty(HEAP_BYTES, np.uint8) for _ in range(SCRATCH_BYTES // HEAP_BYTES)]
    del pieces[:-1]
    yield


def available_bytes(capped: bool = True) -> int:
    """Return the fixed limit, or less where the machine or the process's cap leaves less."""
    free = [psutil.virtual_memory().available]
    if capped:
        free.append(LIMIT_BYTES)
    if psutil.LINUX:
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free.append(cap - process.memory_info().vms)
    return max(0, min(free))


def require_memory(floats: float, what: str, remedy: str, capped: bool = True) -> None:
    """Raise SizeLimitError unless ``floats`` more float64 values fit in memory.

    ``capped=False`` waives the fixed limit, for a need that is a few copies of the caller's table.
    """
    needed = 8 * floats
    if needed <= ALWAYS_AVAILABLE_BYTES:
        return
    available = available_bytes(capped)
    if needed > available:
        raise SizeLimitError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, and the limit here is "
            f"{available / 2**30:,.1f} GiB. {remedy}"
        )
