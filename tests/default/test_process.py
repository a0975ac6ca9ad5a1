"""The process under the hierarchical prior, and the metrics that the local form takes from it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semireg._default.learned_metrics import learn_metrics
from semireg._default.marginal import Marginal, ProcessParts, standardized
from semireg._default.prior import Part, fixed_draws
from semireg._default.process import Process
from semireg._formula import model_frame
from semireg._geometry.correlation import gaussian_kernel, matern_kernel
from semireg._geometry.log_scale import unskewing
from semireg._model.call import Options
from semireg._model.frames import sample_of

KERNELS = {
    gaussian_kernel: lambda r: np.exp(-(r**2) / 2),
    matern_kernel: lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}
ROLES = [Part("line", 0), Part("curve", 1), Part("detail", 1)]


def learned(truth, seed, labels=100):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(labels, 5))
    df = pd.DataFrame(x).add_prefix("x").assign(y=truth(x) + rng.normal(0, 0.1, labels))
    found = learn_metrics(sample_of(model_frame("y ~ .", df), Options()))
    return {one.metric.name: one for one in found}


def shares(metric):
    lengths = (metric.matrix**2).sum(axis=1)
    return lengths / lengths.sum()


def problem(kernel, responses=1):
    rng = np.random.default_rng(0)
    x, columns = rng.normal(size=(25, 3)), rng.normal(size=(25, 4))
    diagonals = np.array([[1.0, 0, 0, 0], [0, 1, 1, 1], [0, 0.1, 1, 9]])
    y = np.sin(x[:, 0]) + columns[:, 1] + rng.normal(0, 0.3, (responses, 25))
    response, _ = standardized(y.T, rng.uniform(0.5, 1.5, 25), np.ones((25, 1)))
    return ProcessParts(x, np.array([0, 1, 1]), columns, diagonals, kernel), response


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_marginal_likelihood_and_its_derivatives_are_those_of_the_covariance(kernel):
    (design, response), logs = problem(kernel, 2), np.array([-1, 0.3, -0.5, 0.2, -0.4, 0.5, -1])

    def covariance(logs):
        noise, line, size, detail, signal, *rates = np.exp(logs)
        z = design.x * np.sqrt([rates[0], rates[1], rates[1]])
        variances = np.r_[line, 1 / (1 / size + np.array([0.1, 1, 9]) / detail)]
        surface = signal * KERNELS[kernel](np.linalg.norm(z - z[:, None], axis=2))
        rest = design.columns * variances @ design.columns.T + np.diag(noise * response.variances)
        return surface + rest + response.flat

    def cost(logs):
        return -stats.multivariate_normal(cov=covariance(logs)).logpdf(response.y.T).sum()

    found, steps = Marginal(design, response, np.exp(logs)), 1e-5 * np.eye(len(logs))
    gradient, root = found.derivatives()
    assert found.cost + 25 * np.log(2 * np.pi) == pytest.approx(cost(logs))
    assert_allclose(gradient, [(cost(logs + s) - cost(logs - s)) / 2e-5 for s in steps], atol=1e-6)
    inverse = np.linalg.inv(covariance(logs))
    slopes = np.array([(covariance(logs + s) - covariance(logs - s)) / 2e-5 for s in steps])
    moves = slopes @ inverse @ response.y
    assert_allclose(
        root.T @ root, np.einsum("aik,ij,bjk->ab", moves, inverse, moves) / 2, atol=1e-6
    )


def test_the_derivatives_of_the_prior_are_those_of_its_logs():
    design, response = problem(gaussian_kernel)
    prior = Process.of(design, response, ROLES).prior
    normals = np.random.default_rng(1).normal(size=prior.shared.shape[1])
    steps = 1e-6 * np.eye(len(normals))
    rises = [(prior.at(normals + s)[0] - prior.at(normals - s)[0]) / 2e-6 for s in steps]
    assert_allclose(prior.at(normals)[1], np.transpose(rises), atol=1e-7)


def test_the_evidence_is_near_the_mean_of_the_likelihood_over_the_prior():
    design, response = problem(gaussian_kernel)
    process = Process.of(design, response, ROLES)
    draws = np.random.default_rng(2).normal(size=(4000, process.prior.shared.shape[1]))
    costs = [Marginal(design, response, np.exp(process.prior.at(u)[0])).cost for u in draws]
    assert process.mode().evidence == pytest.approx(np.log(np.exp(-np.array(costs)).mean()), abs=1)


@pytest.mark.parametrize("pairs", [1, 4])
def test_the_draws_are_standardized_and_more_terms_leave_the_first_alone(pairs):
    draws = fixed_draws(pairs, 30)
    assert_allclose([draws.mean(axis=0), draws.std(axis=0) - 1], 0, atol=1e-12)
    assert_allclose(fixed_draws(pairs, 50)[:, :30], draws)


def test_only_a_skewed_column_is_taken_to_a_log_scale():
    normal = stats.norm.ppf(np.linspace(0.001, 0.999, 500))
    x = np.column_stack([normal, np.exp(normal), 7 - np.exp(normal)])
    bend = unskewing(x, (x.min(axis=0), x.max(axis=0)), np.arange(3))
    assert_allclose(bend.apply(x)[:, 0], normal, atol=1e-12)
    assert_allclose(np.corrcoef(bend.apply(x).T)[0], [1, 1, -1], atol=2e-3)
    rises = (bend.apply(1.5 * x + 1e-7) - bend.apply(1.5 * x - 1e-7)) / 2e-7
    assert_allclose(bend.derivative(1.5 * x), rises, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_metric_measures_the_two_columns_that_matter(seed):
    found = learned(lambda x: np.sin(6 * x[:, 1]) + np.cos(6 * x[:, 3]), seed)
    best = min(found.values(), key=lambda one: one.pilot_score)
    assert shares(found["even"].metric).max() < 0.3
    assert shares(best.metric)[[1, 3]].min() > 0.3
    assert shares(best.metric)[[1, 3]].sum() > 0.95
    assert best.pilot_score < found["even"].pilot_score - np.log(4)


@pytest.mark.parametrize("seed", range(3))
def test_a_metric_learned_from_noise_pays_for_its_optimism(seed):
    found = learned(lambda x: 0, seed, labels=60)
    even = found.pop("even")
    assert even.optimism == 0 < min(one.optimism for one in found.values())
    assert min(one.pilot_score for one in found.values()) > even.pilot_score - 0.1


def test_the_process_recovers_the_noise_and_ignores_an_idle_column():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, 200)
    response, spread = standardized(y, np.ones(200), np.ones((200, 1)))
    design = ProcessParts(x, np.arange(2), x[:, :0], np.zeros((0, 0)), matern_kernel)
    mode = Process.of(design, response, []).mode()
    assert spread * mode.noise**0.5 == pytest.approx(0.2, rel=0.15)
    assert mode.rates[0] > 50 * mode.rates[1]
