"""The bands of s(): averaged over the amount of smoothing, and widening beyond the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import special

from semireg import llsr
from semireg._gam.smoothing_average import PRIOR_POWER, averaged_shifts
from semireg._result.result import model_of


def test_it_is_the_average_over_real_refits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(size=50), "y": rng.normal(size=50)})
    posterior = model_of(llsr("y ~ s(x)", table)).fit.heaviest
    posterior = replace(posterior, scale=1.0)
    x = posterior.layout.columns(table[["x"]].to_numpy()).dense
    is_curve = np.arange(x.shape[1]) < posterior.layout.penalized
    fitted = x @ posterior.coefficients
    logs, squared_errors = [], []
    for log_weight in np.arange(-8, 20, 0.25):
        information = x.T @ x + np.diag(np.exp(log_weight) * is_curve)
        hat = x @ np.linalg.solve(information, x.T)
        misfit = table.y @ (table.y - hat @ table.y) + np.linalg.slogdet(information)[1]
        logs.append((is_curve.sum() * log_weight - misfit) / 2 - PRIOR_POWER * log_weight)
        squared_errors.append(hat.diagonal() + (hat @ table.y - fitted) ** 2)
    plain = posterior.variances(posterior.layout.columns(table[["x"]].to_numpy()))
    added = ((x @ averaged_shifts(posterior, 0)) ** 2).sum(axis=1)
    assert_allclose(plain + added, special.softmax(logs) @ squared_errors, rtol=0.01)
    assert added.sum() > 0.3 * plain.sum()


def test_the_band_of_a_curve_that_was_shrunk_to_a_line_still_holds_it():
    x = np.linspace(0, 1, 80)
    chances = special.expit(0.8 * np.sin(3 * np.pi * x))
    holds, edfs = [], []
    for seed in range(15):
        table = pd.DataFrame({"x": x, "y": np.random.default_rng(seed).binomial(1, chances)})
        fit = llsr("y ~ s(x)", table, family="binomial")
        band = fit.get_prediction().conf_int()
        holds.append(np.mean((band.lower < chances) & (chances < band.upper)))
        edfs.append(fit.edf)
    assert min(edfs) < 2.1
    assert np.mean(holds) > 0.9


def test_a_trend_goes_on_beyond_the_data_in_a_widening_band():
    year = np.repeat(np.arange(2015, 2021), 8)
    table = pd.DataFrame({"year": year, "y": np.random.default_rng(0).normal(3 * (year - 2015))})
    new = pd.DataFrame({"year": [2025, 2030, 2050]})
    prediction = llsr("y ~ s(year)", table).get_prediction(new)
    assert_allclose(prediction.predicted_mean, 3 * (new.year - 2015), rtol=0.15)
    assert (np.diff(prediction.se_mean) > 0).all()
    band = prediction.conf_int()
    assert (3 * (new.year - 2015)).between(band.lower, band.upper).all()
