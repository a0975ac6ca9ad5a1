"""Numerics on plain arrays. Nothing here knows of formulas or pandas."""
