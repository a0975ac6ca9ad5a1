"""Smoothers for interval labels or absolute loss, which are not linear in the labels."""
