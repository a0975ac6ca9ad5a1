"""What the user asked for: a method, a formula and arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, NamedTuple, Self

from semireg._core.estimator import Arguments, Estimator
from semireg._formula import Reading


class Method(NamedTuple):
    """A public fitting function, and the estimators behind it."""

    function: Callable[..., Any]
    estimator: Callable[[Arguments], Estimator]  # a class, or a function that picks one

    @property
    def name(self) -> str:
        return self.function.__name__

    def keywords(self, given: Arguments) -> dict[str, Any]:
        """Give every keyword of the function, with its default unless it is ``given``."""
        parameters = signature(self.function).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        unknown = [name for name in given if name not in defaults]
        if unknown:
            raise TypeError(
                f"{self.name} has no argument `{unknown[0]}`. It takes {', '.join(defaults)}."
            )
        return defaults | dict(given)


class Options(NamedTuple):
    """The arguments that every method takes, and that no estimator sees."""

    weights: str | None = None
    groups: str | None = None
    missing: str = "drop"
    seed: int = 0
    progress: bool | None = None


@dataclass(frozen=True, eq=False)
class Call:
    """Making one finds its estimator, and so refuses a bad argument before any data is read."""

    method: Method
    formula: str
    arguments: Arguments
    options: Options
    estimator: Estimator = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "estimator", self.method.estimator(self.arguments))

    @classmethod
    def of(cls, method: Method, formula: str, keywords: Arguments) -> Self:
        """Make the call of the method's function with these keywords."""
        arguments = method.keywords(keywords)
        options = Options(*(arguments.pop(name) for name in Options._fields))
        return cls(method, formula, arguments, options)

    @property
    def reading(self) -> Reading:
        """How this call reads its table."""
        return Reading(
            weights=self.options.weights,
            groups=self.options.groups,
            missing=self.options.missing,
            seed=self.options.seed,
            binary=self.estimator.family.is_binary,
            classes=self.estimator.family.class_kind,
            dispersion=self.arguments.get("dispersion"),
            random_groups=self.estimator.random_groups,
        )

    @property
    def keywords(self) -> dict[str, Any]:
        return {**self.arguments, **self.options._asdict()}
