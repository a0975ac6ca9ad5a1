"""The name that autocorrelation.py imports."""

from semireg._gam.terms.ar1_effects import SerialEffects

__all__ = ["SerialEffects"]
