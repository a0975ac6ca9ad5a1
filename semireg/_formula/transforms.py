"""The functions that every formula knows.

Those that learn from the training rows follow patsy's protocol for stateful transforms, so a
caller's own such transform is replayed in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import patsy
from patsy.splines import BS

from semireg._utils.records import record
from semireg._utils.types import Floats

CONTRAST_FAULTS = (patsy.PatsyError, AttributeError, IndexError, TypeError, ValueError)


@dataclass(frozen=True)
class Declared:
    """What ``C()`` returns: values that the user has declared to be a factor."""

    data: Any
    contrast: Any = None
    levels: Any = None


@record("contrast")
@dataclass(frozen=True)
class FixedContrast:
    """What a contrast gave at some levels: a matrix, and the suffixes of its columns' names."""

    reduced: tuple[Floats, list[str]] | None  # beside an intercept
    full: tuple[Floats, list[str]] | None

    @classmethod
    def of(cls, contrast: Any, levels: Sequence[Any]) -> Self:
        def coded(is_full: bool) -> tuple[Floats, list[str]] | None:
            try:
                coding = patsy.contrasts.code_contrast_matrix(is_full, list(levels), contrast)
            except CONTRAST_FAULTS:  # then no term of the accepted formula has this coding
                return None
            return np.asarray(coding.matrix, dtype=float), list(coding.column_suffixes)

        return cls(coded(False), coded(True))

    def code_without_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix(*self.reduced or ())

    def code_with_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix(*self.full or ())


class Standardize:
    """patsy's ``standardize`` without its loop over rows. A constant becomes 0, not NaN."""

    def memorize_chunk(
        self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        if any(np.ndim(switch) or switch not in (0, 1) for switch in (center, rescale)):
            raise ValueError("its options are True or False; for numbers, use scale()")
        x = np.asarray(x, dtype=float)
        self.shift = x.mean(axis=0) if center else 0.0
        size = np.ldexp(0.5, np.frexp(np.abs(x).max(axis=0))[1])  # keeps the squares in range
        sd = (x / size).std(axis=0, ddof=ddof) * size
        self.unit = np.where(np.ptp(x, axis=0) > 0, sd, 1) if rescale else 1

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, *args: Any, **kwargs: Any) -> Floats:
        return (np.asarray(x, dtype=float) - self.shift) / self.unit


class Center(Standardize):
    def memorize_chunk(self, x: Any) -> None:  # type: ignore[override]
        super().memorize_chunk(x, rescale=False)


class Scale(Standardize):
    """R's ``scale``. Each option is a switch, or the number to subtract or to divide by.

    The usual divisor is the root mean square after centering, which is the SD only about the mean.
    """

    def memorize_chunk(self, x: Any, center: Any = True, scale: Any = True, ddof: int = 1) -> None:
        x = np.asarray(x, dtype=float)
        super().memorize_chunk(x, ddof=ddof)
        if not _is_on(center):
            mean = self.shift
            self.shift = _option("center", center, x)
            sd = np.where(np.ptp(x, axis=0) > 0, self.unit, 0)
            size = np.hypot(sd, (mean - self.shift) * np.sqrt(len(x) / max(len(x) - ddof, 1)))
            self.unit = np.where(size > 0, size, 1)
        if not _is_on(scale):
            self.unit = 1 if isinstance(scale, bool | np.bool_) else _option("scale", scale, x)


def _is_on(option: Any) -> bool:
    return isinstance(option, bool | np.bool_) and bool(option)


def _option(name: str, value: Any, x: Floats) -> Floats:
    if np.shape(value) not in ((), x.shape[1:] or (1,)):
        raise ValueError(f"{name}= must be True, False or one number for each column")
    return np.asarray(value, dtype=float)


class Polynomial:
    """R's ``poly``: orthonormal on the training rows, replayed by its three-term recurrence."""

    def memorize_chunk(self, x: Any, degree: int = 1, raw: bool = False) -> None:
        x = np.asarray(x, dtype=float)
        distinct = len(np.unique(x))
        if np.ndim(degree) or degree != int(degree) or not 1 <= degree < distinct:
            raise ValueError(
                f"the degree must be a whole number from 1 to {distinct - 1}, one less than the "
                "number of distinct values"
            )
        self.shift = x.mean()
        self.norms = [np.sqrt(len(x))]
        self.centres: list[float] = []
        x = x - self.shift
        before = np.zeros_like(x)
        current = np.full_like(x, 1 / self.norms[0])
        for _ in range(int(degree)):
            self.centres.append(x @ current**2)
            step = (x - self.centres[-1]) * current - self.norms[-1] * before
            self.norms.append(np.linalg.norm(step))
            before = current
            current = step / self.norms[-1]

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, degree: int = 1, raw: bool = False) -> Floats:
        x = np.asarray(x, dtype=float)
        if raw:
            return x[:, None] ** np.arange(1, degree + 1)
        basis = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for k, centre in enumerate(self.centres):
            step = (x - self.shift - centre) * basis[-1] - self.norms[k] * basis[-2]
            basis.append(step / self.norms[k + 1])
        return np.column_stack(basis[2:])


class BSpline(BS):
    """patsy's ``bs``, continued in a straight line past the outer knots, where patsy raises.

    Ties can put an inner knot on an outer one. The basis jumps there, so it is continued flat.
    """

    def transform(self, x: Any, *args: Any, **kwargs: Any) -> Floats:
        x = np.asarray(x, dtype=float)
        low, high = self._all_knots[0], self._all_knots[-1]
        step = 1e-6 * (high - low)
        basis = super().transform(np.clip(x, low, high))
        for edge, inward, beyond in (low, low + step, x < low), (high, high - step, x > high):
            is_tied = (np.abs(self._all_knots - edge) <= step).sum() > self._degree + 1
            if beyond.any() and not is_tied:
                at_edge, near = super().transform(np.array([edge, inward]))
                basis[beyond] += np.outer(x[beyond] - edge, (near - at_edge) / (inward - edge))
        return basis


def _factor(data: Any, levels: Any = None) -> Declared:
    return Declared(data, levels=levels)


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _stateful(kind: type) -> Any:
    def marker() -> None: ...

    marker.__patsy_stateful_transform__ = kind  # type: ignore[attr-defined]
    return marker


_UFUNCS = ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "floor")
_PATSY = ("cr", "cc", "te", "Treatment", "Sum", "Poly", "Helmert", "Diff", "ContrastMatrix")

BUILT_IN: dict[str, Any] = {
    **{name: getattr(np, name) for name in _UFUNCS},
    **{name: getattr(patsy, name) for name in _PATSY},
    "np": np,
    "pi": np.pi,
    "log": _log,
    "I": lambda x: x,
    "c": lambda *values: list(values),
    "C": Declared,
    "factor": _factor,
    "center": _stateful(Center),
    "standardize": _stateful(Standardize),
    "scale": _stateful(Scale),
    "poly": _stateful(Polynomial),
    "bs": _stateful(BSpline),
}
