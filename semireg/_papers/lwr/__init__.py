"""Locally weighted regression, and its interval form (Lu and Hüllermeier). Start at `objective`."""
