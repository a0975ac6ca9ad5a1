"""The labelling study: choosing rows, estimating under the design, and forecasting."""
