"""Threads and worker processes: BLAS limits, joblib's configuration, and warnings."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from joblib import parallel_config
from threadpoolctl import ThreadpoolController, threadpool_limits

from semireg import SemiregWarning, datasets, llr
from semireg._utils import runtime as _runtime
from semireg._utils.runtime import map_blocks, run_jobs, single_threaded

AIR = datasets.load_airquality()


def limits():
    return {library["num_threads"] for library in _runtime._blas().info()}


class Blas:
    """A library whose limit lives in ``state``: one for the process, or one for each thread."""

    def __init__(self, state):
        self.state = state

    def info(self):
        return [{"num_threads": getattr(self.state, "threads", 4)}]

    def limit(self, limits):
        old, state = self.info()[0]["num_threads"], self.state
        state.threads = limits

        class Limit(nullcontext):
            def restore_original_limits(self, *error):
                state.threads = old

            __exit__ = restore_original_limits

        return Limit()


@pytest.mark.parametrize("state", [SimpleNamespace, threading.local])
def test_the_first_of_two_threads_may_leave_first(state, monkeypatch):
    blas = Blas(state())
    monkeypatch.setattr(_runtime, "_blas", lambda: blas)
    first, second = single_threaded(), single_threaded()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        assert limits() == {1}
        first.__exit__(None, None, None)
        assert other.submit(limits).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert limits() == other.submit(limits).result() == {4}
    assert list(map_blocks(lambda part: limits(), [slice(0)] * 8)) == [{1}] * 8


def test_overlapping_fits_leave_the_callers_limit():
    def fit(h):
        return llr("ozone ~ temp + wind", AIR, h=[h, 2 * h]).fittedvalues.sum()

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before, widths = limits(), [0.3, 0.5, 1, 2] * 2
        assert list(pool.map(fit, widths)) == pytest.approx(list(map(fit, widths)))
        assert limits() == before


def test_an_interrupted_prediction_lifts_the_limit(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    fit = llr("ozone ~ temp", AIR, h=1)
    monkeypatch.setattr("semireg._core.fit.heartbeat", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        fit.predict(AIR)
    assert kept.traceback
    assert not _runtime._holders


def test_no_threads_are_added_to_a_blas_that_is_not_seen(monkeypatch):
    monkeypatch.setattr(_runtime, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    used = map_blocks(lambda part: threading.get_ident(), [slice(0)] * 40)
    assert set(used) == {threading.get_ident()}


def test_the_callers_backend_and_count_are_used():
    def where(**config):
        with parallel_config(**config):
            return set(run_jobs(lambda: (os.getpid(), threading.get_ident()), [()] * 4, ""))

    here = os.getpid(), threading.get_ident()
    assert where() == where(backend="sequential", n_jobs=2) == {here}
    assert here[0] not in dict(where(n_jobs=2))
    threads = where(backend="threading", n_jobs=2)
    assert here not in threads
    assert set(dict(threads)) == {here[0]}


def test_a_backend_that_cannot_stream_its_results():
    with parallel_config("multiprocessing", n_jobs=2):
        assert run_jobs(pow, [(2, 3), (3, 2)], "") == [8, 9]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_workers_follow_the_callers_warning_filters(n_jobs, capfd):
    def work(number):
        try:
            warnings.warn(f"job {number}", SemiregWarning, stacklevel=1)
        except SemiregWarning:
            return "raised"

    for action, result, shown in [("error", "raised", 0), ("ignore", None, 0), ("always", None, 2)]:
        with warnings.catch_warnings(record=True, action=action, category=SemiregWarning) as seen:
            assert run_jobs(work, [(0,), (1,)], "", n_jobs) == [result] * 2
        assert [str(one.message) for one in seen] == ["job 0", "job 1"][:shown]
    assert not capfd.readouterr().err
