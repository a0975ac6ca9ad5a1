"""A fit applied to each partition of a Dask table."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

import pandas as pd

from semireg._formula import narrow

if TYPE_CHECKING:
    from semireg._results.result import Result

Work = Callable[["Result", pd.DataFrame], Any]

KEPT_FITS = 4
_tokens: "WeakKeyDictionary[Result, str]" = WeakKeyDictionary()
_originals: "WeakValueDictionary[str, Result]" = WeakValueDictionary()
_rebuilt: "OrderedDict[str, Result]" = OrderedDict()
_lock = threading.Lock()


def map_fit(result: "Result", work: Work, table: Any, columns: Sequence[str]) -> Any:
    """``work(result, partition)`` as a lazy collection, reading only ``columns``.

    The fit travels as one node of bytes, and each process rebuilds it once.
    """
    import cloudpickle
    from dask import delayed

    token = _tokens.setdefault(result, uuid4().hex)
    _originals[token] = result
    table = narrow(table, columns)
    meta = work(result, table._meta)
    packed = delayed(cloudpickle.dumps(result), name=f"semireg-fit-{token}", traverse=False)
    return table.map_partitions(_apply, packed, token, work, meta=meta)


def _apply(part: pd.DataFrame, packed: bytes, token: str, work: Work) -> Any:
    with _lock:
        if (result := _originals.get(token) or _rebuilt.get(token)) is None:
            result = _rebuilt[token] = pickle.loads(packed)
            if len(_rebuilt) > KEPT_FITS:
                _rebuilt.popitem(last=False)
    return work(result, part)
