"""Pictures. This package is imported only when a plot is asked for, and matplotlib with it."""
