"""The contracts that every method keeps: the sample, the fit, the estimator and the term."""
