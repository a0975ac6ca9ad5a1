"""A call of an estimator, and the immutable record of its fit."""

import semireg._gam.terms  # noqa: F401 (it registers the kinds of term)
