"""The sets of functions from which smooth terms are made."""
