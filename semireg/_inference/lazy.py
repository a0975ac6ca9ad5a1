"""A fit applied to each partition of a Dask table."""

import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pandas as pd

from semireg._core.predictors import Predictors
from semireg._core.sample import Sample
from semireg._formula import ModelFrame
from semireg._model.model import Model
from semireg._utils.memory import scratch_space

Work = Callable[[Model, pd.DataFrame], Any]

KEPT_FITS = 4
_tokens: "WeakKeyDictionary[Model, str]" = WeakKeyDictionary()
_originals: "WeakValueDictionary[str, Model]" = WeakValueDictionary()
_unpacked: "OrderedDict[str, Model]" = OrderedDict()
_lock = threading.Lock()


def map_fit(model: Model, work: Work, table: Any) -> Any:
    """``work(model, partition)`` as a lazy collection, partitioned as the table is.

    No columns are selected, since Dask merges the partitions of files that it reads only in part.
    A first step that returns them all keeps it from doing so for a column used beside the result.
    The fit travels as one node of bytes, and each process unpacks it once.
    """
    from dask import delayed

    token = _tokens.setdefault(model, uuid4().hex)
    _originals[token] = model
    meta = work(model, empty := table._meta)  # noqa: SLF001 (Dask documents this name)
    packed = delayed(_packed(model), name=f"semireg-fit-{token}", traverse=False)
    whole = table.map_partitions(_same, meta=empty, enforce_metadata=False)
    lazy = whole.map_partitions(_apply, packed, token, work, meta=meta)
    if not table.known_divisions:
        vars(lazy)["persist"] = partial(_persist, model, work, table, lazy.copy())
    return lazy


def _packed(model: Model) -> bytes:
    """The model as bytes, without its table or its unlabeled rows, which no prediction reads."""
    import cloudpickle

    if not model.has_rows:
        return cloudpickle.dumps(model)
    rows, labeled = len(model.sample.x), model.sample.labeled

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, one: Any) -> Any:
            if isinstance(one, ModelFrame):
                return _cut(one, labeled[:0])
            if isinstance(one, Sample) and len(one.x) == rows:
                return _cut(replace(one, population=one.rows), labeled)
            if type(one) is Predictors and len(one.x) == rows:
                return _same, (one.excerpt(labeled),)
            return super().reducer_override(one)

    Packer(buffer := io.BytesIO()).dump(replace(model))  # a new model has no cached values
    return buffer.getvalue()


def _cut(record: Any, rows: Any) -> tuple[type, tuple]:
    """How to build a dataclass again, with only these rows of its arrays and tables."""
    values = (getattr(record, field.name) for field in fields(record))
    tables = np.ndarray | pd.DataFrame
    return type(record), tuple(v.take(rows, axis=0) if isinstance(v, tables) else v for v in values)


def _persist(model: Model, work: Work, table: Any, lazy: Any, **options: Any) -> Any:
    """Persist ``lazy`` so that it can still be assigned to ``table``.

    Dask joins a persisted column to a table of unknown divisions by shuffling both on the index.
    Its disk shuffle, the default without a cluster, mixes up rows that have the same index, as
    rows from different files often do. So there the values are remembered, and the collection
    stays a function of the table's partitions, which needs no join.
    """
    from dask.utils import get_default_shuffle_method

    if get_default_shuffle_method() != "disk":
        return lazy.persist(**options)
    if isinstance(work, _Remembered):
        return map_fit(model, work, table)
    kept = map_fit(model, _Remembered(work), table)
    kept.map_partitions(len).compute(**options)
    return kept


class _Remembered:
    """``work`` that is done once for each distinct partition."""

    def __init__(self, work: Work) -> None:
        self._work, self._token = work, uuid4().hex
        self._found: dict[str, Any] = {}

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, model: Model, part: pd.DataFrame) -> Any:
        from dask.base import tokenize

        if (key := tokenize(part)) not in self._found:
            self._found[key] = self._work(model, part)
        return self._found[key].copy()


def _same(one: Any) -> Any:
    return one


def _apply(part: pd.DataFrame, packed: bytes, token: str, work: Work) -> Any:
    with _lock:
        if (model := _originals.get(token) or _unpacked.get(token)) is None:
            model = _unpacked[token] = pickle.loads(packed)
            if len(_unpacked) > KEPT_FITS:
                _unpacked.popitem(last=False)
    with scratch_space():
        return work(model, part)
