"""The names of `semireg._gam.term` that fit.py imports."""

from semireg._gam.term import BasisTerm, CoordinateMap, Term

__all__ = ["BasisTerm", "CoordinateMap", "Term"]
