"""Objects that print as a report: as text, HTML or LaTeX."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from semireg._report.report import Report


class Printable(ABC):
    """A subclass imports its report late, because statsmodels is slow to load."""

    @abstractmethod
    def _report(self) -> "Report":
        """What to print."""

    def as_text(self) -> str:
        """The table in 78 columns, as ``print`` shows it."""
        return self._report().as_text()

    def as_html(self) -> str:
        """The table as HTML, as a notebook shows it."""
        return self._report().as_html()

    def as_latex(self) -> str:
        """The table as LaTeX that needs no package."""
        return self._report().as_latex()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
