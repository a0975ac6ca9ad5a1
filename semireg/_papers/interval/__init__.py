"""Least squares against intervals, which interval LWR and LLSR on interval labels both need."""
