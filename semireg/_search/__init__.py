"""Choosing settings: what was asked for, the search, and the contract of an estimator."""
