"""The contract of an estimator: check its arguments, choose its settings, and fit at them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from semireg._core.fit import Fit
from semireg._core.sample import Sample
from semireg._families import GAUSSIAN, Family
from semireg._utils.markup import Facts
from semireg._utils.runtime import progress_bar
from semireg._utils.types import Floats

FEWEST_TO_FIT = 2  # labels; a search needs one more, to hold out
S = TypeVar("S")  # whatever an estimator needs to fit without a search
Arguments = Mapping[str, Any]  # the keywords of its public function, as the user gave them


@dataclass(frozen=True, eq=False)
class Choice(Generic[S]):
    """The settings to fit with, and the record of how they were found."""

    settings: S
    tried: tuple[dict[str, Any], ...] = ()  # the rows of ``Result.search``
    edges: tuple[tuple[str, str], ...] = ()  # a setting, and "smallest" or "largest"
    candidates: tuple[S, ...] = ()  # the settings behind ``tried``; never saved
    converged: bool = True


class Description(NamedTuple):
    """What summaries and comparisons say about a fit's settings."""

    title: str  # names the model that was fitted, so that a user can cite it
    scaling: str  # how distance is measured, in a word
    line: str  # the settings in one line
    row: dict[str, Any]  # of ``Result.search``, if there was no search
    facts: Facts = ()
    bandwidths: Floats | None = None  # in the units of each design column, if there is only one
    choice_notes: Sequence[str] = ()
    fit_notes: Sequence[str] = ()


class Estimator(ABC, Generic[S]):
    """A way to fit a sample. Its constructor takes the call's ``Arguments``, and checks them."""

    label: str  # names its row in a comparison
    takes_intervals = False
    takes_terms = False  # s(), linear(), offset() and random effects
    random_groups = False  # whether ``groups`` adds a random intercept
    family: Family = GAUSSIAN
    uses_unlabeled = False
    is_fixed = False  # whether the arguments leave nothing to choose

    @property
    def labels_needed(self) -> int:
        return FEWEST_TO_FIT + (not self.is_fixed)

    def revised(self, arguments: Arguments, changes: Arguments) -> dict[str, Any]:
        """Update its call's ``arguments`` with ``changes``, less any that those supersede."""
        return {**arguments, **changes}

    @abstractmethod
    def choose(self, sample: Sample, progress: bool | None = False) -> Choice[S]:
        """Keep the settings that the arguments fix, and choose the others for this sample."""

    @abstractmethod
    def fit(self, sample: Sample, settings: S) -> Fit:
        """Fit at these settings, which may have been chosen on other labels."""

    def estimate(self, sample: Sample, progress: bool | None = False) -> tuple[Choice[S], Fit]:
        """Choose and then fit. A search that has solved the model anyway can return that fit."""
        choice = self.choose(sample, progress)
        with progress_bar("Fitting", progress):
            return choice, self.fit(sample, choice.settings)

    @abstractmethod
    def describe(self, fit: Any, choice: Choice[S]) -> Description:
        """Describe the settings of one of its fits, for a reader."""

    @abstractmethod
    def state(self, fit: Any, choice: Choice[S]) -> dict[str, Any]:
        """Give what a file holds beside the call and data: plain values, arrays and records."""

    @abstractmethod
    def restore(self, sample: Sample, state: Mapping[str, Any]) -> tuple[Choice[S], Fit]:
        """Rebuild a fit from its ``state``, with no search."""
