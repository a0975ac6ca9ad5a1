"""Every registered family against numerical derivatives, its own draws, and scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.genmod import families

from semireg._families import FAMILIES, Labels, read_family
from semireg._families.family import trigamma

links = families.links
CASES = {name: read_family(name).for_classes("abcd") for name in FAMILIES}
CASES |= {f"uneven {name}": read_family(name, True) for name in FAMILIES if CASES[name].spread_name}
CASES |= {
    f"{type(one).__name__}, {type(one.link).__name__}": read_family(one)
    for one in (
        families.Gaussian(links.Log()),
        families.Binomial(links.Probit()),
        families.Binomial(links.CLogLog()),
        families.Binomial(links.LogLog()),
        families.Binomial(links.Cauchy()),
        families.Poisson(links.Sqrt()),
        families.Gamma(),
        families.InverseGaussian(links.Log()),
        families.Tweedie(var_power=1.2),
    )
}
# Each family's law in scipy, at a mean m, a first parameter s and a weight w.
SCIPY = {
    "gaussian": lambda m, s, w: stats.norm(m, np.sqrt(s / w)),
    "student": lambda m, s, w: stats.t(4, m, np.sqrt(s / w)),
    "gamma": lambda m, s, w: stats.gamma(w / s, scale=m * s / w),
    "inversegaussian": lambda m, s, w: stats.invgauss(m * s / w, scale=w / s),
    "beta": lambda m, s, w: stats.beta(m * w / s, (1 - m) * w / s),
    "binomial": lambda m, s, w: stats.binom(w, m),
    "poisson": lambda m, s, w: stats.poisson(m),
    "negative_binomial": lambda m, s, w: stats.nbinom(1 / s, 1 / (1 + s * m)),
}
ROWS = 4000


def draw(family, eta, parameters, weights, rng):
    """Draw labels from the family's law as written here, which owes nothing to its own cdf."""
    if family.classes:
        below = family.predicted(eta).cumsum(axis=1)[:, :-1]
        return (below < rng.uniform(size=(len(eta), 1))).sum(axis=1).astype(float)
    if family.name == "square_root":
        return rng.normal(eta, np.sqrt(parameters[0] / weights)).clip(0) ** 2
    mean = family.predicted(eta)
    scale = family.scales(eta, parameters) if eta.ndim > 1 else np.r_[parameters, 1][0]
    if family.name == "tweedie":
        p, scale = family.power(parameters), scale / weights
        count = rng.poisson(mean ** (2 - p) / (scale * (2 - p)))
        return rng.gamma(count * (2 - p) / (p - 1), scale * (p - 1) * mean ** (p - 1))
    y = SCIPY[family.name](mean, scale, weights.astype(int)).rvs(random_state=rng)
    return y / weights if family.is_binary else y.astype(float)


@pytest.fixture(params=CASES)
def case(request):
    """A family, labels that it drew, their linear predictors, and its parameters."""
    family, rng = CASES[request.param], np.random.default_rng(0)
    eta = rng.uniform(0.3, 1.2, (ROWS, len(family.predictors))).squeeze()
    eta.reshape(ROWS, -1)[:, 1:] -= 1
    if family.name == "square_root":
        eta += 3  # a root below 0 is a label of 0, which least squares does not allow for
    parameters = np.array([0.3, 1.4, 1.0])[: len(family.parameter_names)]
    ones = np.ones(ROWS)
    weights = rng.integers(1, 4, ROWS) * ones if family.has_scale or family.is_binary else ones
    y = draw(family, eta, parameters, weights, rng)
    return family, Labels(y, y, y, weights, weights if family.is_binary else ones), eta, parameters


def slopes(function, eta):
    steps = 1e-6 * np.eye(eta[0].size).reshape(-1, *eta.shape[1:])
    return np.transpose([function(eta + s) - function(eta - s) for s in steps]).squeeze() / 2e-6


def test_the_scores_are_the_slopes_of_the_log_likelihood(case):
    family, labels, eta, parameters = case
    scores = family.working(labels, eta, parameters).scores
    expected = slopes(lambda at: family.log_likelihoods(labels, at, parameters), eta)
    assert_allclose(scores / family.scale(parameters), expected, 1e-5, 1e-6)
    assert_allclose(
        -2 * scores, slopes(lambda at: family.misfits(labels, at, parameters), eta), 1e-5, 1e-6
    )


def test_the_weights_are_the_variance_of_the_scores(case):
    family, labels, eta, parameters = case
    working, count = family.working(labels, eta, parameters), len(family.predictors)
    roots = np.linalg.cholesky(working.weights.reshape(ROWS, count, count))
    white = np.linalg.solve(roots, working.scores.reshape(ROWS, count, 1))[:, :, 0]
    assert_allclose(white.T @ white / ROWS / family.scale(parameters), np.eye(count), atol=0.12)


def test_a_deviance_is_what_the_log_likelihood_lacks(case):
    family, labels, eta, parameters = case
    other = eta.copy()
    other.reshape(ROWS, -1)[:, 0] += 0.4
    deviances = [family.deviances(labels, at, parameters) for at in (eta, other)]
    logs = [family.log_likelihoods(labels, at, parameters) for at in (eta, other)]
    assert_allclose(
        np.diff(deviances, axis=0), -2 * family.scale(parameters) * np.diff(logs, axis=0), atol=1e-9
    )
    assert 0 <= deviances[0].min() < 0.3 * deviances[0].mean() or family.is_discrete


def test_draws_are_uniform_under_the_distribution_function(case):
    family, labels, eta, parameters = case
    low, high = family.cdf_bounds(labels, eta, parameters)
    places = np.random.default_rng(1).uniform(np.minimum(low, high), high)
    assert stats.kstest(places, "uniform").pvalue > 0.001


def test_the_law_is_scipys(case):
    family, labels, eta, parameters = case
    found = (
        family.cdf_bounds(labels, eta, parameters)[1],
        family.log_likelihoods(labels, eta, parameters),
    )
    if family.name in SCIPY and eta.ndim == 1:
        law = SCIPY[family.name](family.mean(eta), np.r_[parameters, 1][0], labels.weights)
        y = np.round(labels.y * labels.trials) if family.is_discrete else labels.y
        assert_allclose(
            found, [law.cdf(y), (law.logpmf if family.is_discrete else law.logpdf)(y)], 1e-8, 1e-10
        )
    elif family.name == "tweedie":
        p, m, s = family.power(parameters), np.exp(eta[:200]), parameters[0] / labels.weights[:200]
        y, count = labels.y[:200], np.arange(1, 120)[:, None]
        masses = stats.poisson(m ** (2 - p) / (s * (2 - p))).pmf
        law = stats.gamma(count * (2 - p) / (p - 1), scale=s * (p - 1) * m ** (p - 1))
        density = np.where(y > 0, (masses(count) * law.pdf(y)).sum(axis=0), masses(0))
        assert_allclose(
            found[0][:200], masses(0) + (masses(count) * law.cdf(y)).sum(axis=0), atol=5e-4
        )
        assert_allclose(found[1][:200], np.log(density), atol=1e-6)


@pytest.mark.parametrize("power", [1.01, 1.3, 1.7, 1.99])
def test_tweedies_series_is_the_whole_sum(power):
    family, y = read_family("tweedie"), np.geomspace(1e-3, 100, 200)
    ones, shape = np.ones(len(y)), (2 - power) / (power - 1)
    count = y ** (2 - power) / (0.5 * (2 - power))
    own = np.arange(1, 3000)[:, None]
    terms = stats.poisson.logpmf(own, count) + stats.gamma.logpdf(
        y, own * shape, scale=y / (count * shape)
    )
    found = family.saturated(Labels(y, y, y, ones, ones), np.array([0.5, power, 1.0]))
    assert_allclose(found, special.logsumexp(terms, axis=0), atol=1e-6)


@pytest.mark.parametrize("power", [1.01, 1.1, 1.49, 1.51, 1.9])
@pytest.mark.parametrize("mean", [0.1, 3, 200])
def test_tweedies_cdf_is_the_whole_sum(power, mean):
    y, number = mean * np.linspace(0, 3, 200), np.arange(1, 3000)[:, None]
    counts = stats.poisson(mean ** (2 - power) / (0.5 * (2 - power)))
    shape, scale = (2 - power) / (power - 1), 0.5 * (power - 1) * mean ** (power - 1)
    sums = counts.pmf(number) * stats.gamma.cdf(y, number * shape, scale=scale)
    parameters = np.array([0.5, power, 1.0])
    cdf = read_family("tweedie").cdf(y, np.full(200, np.log(mean)), parameters, np.ones(200))
    assert_allclose(cdf, counts.pmf(0) + sums.sum(axis=0), atol=1e-5)


def test_trigamma():
    x = np.geomspace(1e-3, 1e9, 100)
    assert_allclose(trigamma(x), special.polygamma(1, x), 1e-9)
