"""A step in a Dask graph that refuses to have a fit's values joined to another table by index.

Dask puts a column beside a table partition by partition only if both come from one source.
Otherwise, with unknown divisions, it shuffles both on the index. Where the index repeats, as it
does after ``read_csv``, that can put values on the wrong rows with no error.

This module imports Dask, so it is itself imported late.
"""

from typing import Any

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Assign, Blockwise, MaybeAlignPartitions


class Unjoinable(Blockwise):
    """It passes each partition on. Dask's optimizer shows it the steps that will use them."""

    _parameters = ["frame"]  # noqa: RUF012 (Dask's own convention)

    @staticmethod
    def operation(partition: Any) -> Any:
        return partition

    def _simplify_up(self, parent: Any, dependents: Any) -> None:
        steps = [parent]
        seen = set()
        while steps:
            step = steps.pop()
            if isinstance(step, MaybeAlignPartitions) and _shuffles(step):
                raise ValueError(
                    "These values belong to another Dask table than the one that they are being "
                    "joined to; a persisted copy counts as another. Dask would match them by an "
                    "index that may repeat, and put some on the wrong rows. Use "
                    "fit.augment(table), or table.assign(fitted=fit.predict(table))."
                )
            name = getattr(step, "_name", None)
            if isinstance(step, Blockwise) and not isinstance(step, Assign) and name not in seen:
                seen.add(name)
                steps += [reference() for reference in dependents[name]]


def _shuffles(step: Any) -> bool:
    return len(step.args) > 1 and step.npartitions > 1 and not step.known_divisions


def unjoinable(values: Any) -> Any:
    return new_collection(Unjoinable(values.expr))
