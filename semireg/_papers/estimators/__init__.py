"""Each local method's arguments, search and fit, joined as an `Estimator`."""
