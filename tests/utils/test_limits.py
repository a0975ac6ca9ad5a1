"""Large and long work, each time in a process of its own: memory, progress bars and Ctrl-C."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's memory cap and terminals")

HANG_SECONDS = 120
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PRELUDE = """
import json, resource, signal, sys
import numpy as np, pandas as pd, psutil, semireg
signal.signal(signal.SIGINT, signal.default_int_handler)

def table(rows, labels, columns):
    x = np.random.default_rng(0).random((rows, columns))
    y = np.where(np.arange(rows) < labels, np.sin(5 * x[:, 0]), np.nan)
    return pd.DataFrame(np.c_[x, y], columns=[*(f"x{i}" for i in range(columns)), "y"])
"""
UNDER_A_CAP = """
settings, shapes = json.loads(sys.argv[1])
tables = {name: (table(*shape[:3]), shape[3]) for name, shape in shapes.items()}
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
outcomes = {}
for shape, (df, queries) in tables.items():
    for name, own in settings.items():
        try:
            values = getattr(semireg, name)("y ~ .", df, **own).predict(df.tail(queries))
            outcomes[f"{shape} {name}"] = "finite" if np.isfinite(values).all() else "not finite"
        except MemoryError as error:
            outcomes[f"{shape} {name}"] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
SETTINGS = {
    "llsr": {"neighbors": 20, "gamma": 0.1, "ridge": 0.01, "scaling": "standardize"},
    "llr": {"h": 1},
    "wkr": {"h": 1},
    "llreg": {"h": 1, "lam": 0.1, "neighbors": 10},
    "harmonic": {"neighbors": 10},
    "lwr": {"lam": 0.3},
    "interval_lwr": {"lam": 0.3},
}
SHAPES = {  # rows, labels, columns, and rows to predict
    "many rows": (20_000, 50, 2, 20_000),
    "many labels": (20_000, 20_000, 2, 400),
    "many columns": (80, 40, 150, 20),
    "too many rows": (4_000_000, 50, 2, 1),
    "too many columns": (20, 10, 2400, 1),
}
REFUSALS = {
    "too many rows": r"4,000,000 rows by 3 columns needs about 0\.7 GiB.*Dask",
    "too many columns": r"20 rows by 2,400 columns needs about 0\.5 GiB.*fewer predictors",
    "many labels llreg": r"20,000 distinct rows needs about 26\.8 GiB.*fewer labels, or llsr",
    "many labels harmonic": r"20,000 distinct rows needs about 26\.8 GiB.*fewer labels, or llsr",
}


def command(script, *arguments):
    return [sys.executable, "-c", PRELUDE + script, *arguments]


def run(script, *arguments):
    done = subprocess.run(
        command(script, *arguments), capture_output=True, text=True, env=ONE_THREAD
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run(UNDER_A_CAP, json.dumps([SETTINGS, SHAPES])).stdout)


def test_with_half_a_gib_each_estimator_fits_or_refuses(outcomes):
    for shape in SHAPES:
        for name in SETTINGS:
            case = f"{shape} {name}"
            refusal = REFUSALS.get(shape) or REFUSALS.get(case)
            expected = f"SizeLimitError: .*{refusal}" if refusal else "finite$"
            assert re.match(expected, outcomes[case]), f"{case}: {outcomes[case]}"


@contextmanager
def on_a_terminal(script):
    """Yield the process, and a function that reads its screen until a pattern shows."""
    import termios

    screen, line = os.openpty()
    termios.tcsetwinsize(line, (24, 100))
    process = subprocess.Popen(command(script), stdout=line, stderr=line, env=ONE_THREAD)
    shown = bytearray()

    def wait_for(pattern):
        while not re.search(pattern, text := shown.decode(errors="replace")):
            assert select.select([screen], [], [], HANG_SECONDS)[0], text
            shown.extend(os.read(screen, 4096))
        return text

    try:
        yield process, wait_for
    finally:
        process.kill()
        process.wait()
        os.close(line)
        os.close(screen)


SHORT_WORK = """
df = table(60, 30, 2)
for delay, progress in [(1e9, None), (0, False), (0, None), (1e9, True)]:
    semireg._utils.runtime.BAR_DELAY_SECONDS = delay
    semireg.wkr("y ~ .", df, h=[0.5, 1], progress=progress).fittedvalues
    print("|end|", end="", file=sys.stderr, flush=True)
"""


def bars(text):
    """In quick work, with progress=False, in long work, and with progress=True."""
    return [re.findall("Searching|Predicting", part)[-1:] for part in text.split("|end|")[:4]]


def test_long_work_shows_a_bar_on_a_terminal():
    with on_a_terminal(SHORT_WORK) as (_, wait_for):
        text = wait_for(r"(?s)(\|end\|.*){4}")
    assert bars(text) == [[], [], ["Predicting"], ["Predicting"]]
    assert text.startswith("|end||end|\rSearching")


def test_a_pipe_gets_no_bar_unless_asked():
    done = run(SHORT_WORK)
    assert done.stdout == ""
    assert done.stderr.startswith("|end|" * 3)
    assert bars(done.stderr)[3] == ["Predicting"]


@pytest.mark.parametrize(
    ("work", "bar", "workers"),
    [
        ("semireg.llreg('y ~ .', table(600, 99, 2), h=np.linspace(1, 2, 20_000))", "Searching", 0),
        (
            "semireg.llreg('y ~ .', table(900, 900, 2), h=[1, 2, 3], lam=1, neighbors=5)"
            ".cross_validate('loo', n_jobs=2)",
            r" [1-9]\d*/900",
            2,
        ),
    ],
    ids=["search", "n_jobs"],
)
def test_ctrl_c_stops_long_work_and_its_workers(work, bar, workers):
    with on_a_terminal(work) as (process, wait_for):
        wait_for(bar)
        children = psutil.Process(process.pid).children()
        busy = [child for child in children if "LokyProcess" in " ".join(child.cmdline())]
        assert len(busy) == workers
        process.send_signal(signal.SIGINT)
        wait_for("KeyboardInterrupt")
        assert process.wait(HANG_SECONDS) == -signal.SIGINT
        assert not any(child.is_running() for child in busy)
