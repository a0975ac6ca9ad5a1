"""The mean squared error of a linear smoother, bias included.

Write the prior's functions as f(x) = Phi(x) a + rest(x), with independent standard normal a and
Phi the features that make the rest vanish at the labels. Then the error S(x) y - f(x) is

    [S(x) Phi(labels) - Phi(x)] a + S(x) noise - rest(x),

three independent parts, whose variances add. Past ``ANCHORS`` labels, the features come from that
many of them, the rest at the others counts as noise, and the noise is sketched by random probes.
Where labels come in groups, the noise has a part that each group shares.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from semireg._core.estimand import SmootherErrors
from semireg._core.fit import Fit
from semireg._geometry.noise import NoiseProfile
from semireg._papers.matern_prior import Prior
from semireg._papers.smoother import probe_matrix
from semireg._papers.space import Space
from semireg._utils.memory import blocks, require_memory
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats

ANCHORS = 1000
JOINT_ROWS = (
    500  # the rest is drawn jointly at this many rows, and independently between such blocks
)
TUNING_ALLOWANCE = 1.5  # how far tuning may have pushed the squared residuals below their due


class MaternErrors(SmootherErrors):
    """The ``ErrorModel`` of a linear fit whose true function is drawn from its Matérn prior."""

    def __init__(self, fit: Fit, space: Space) -> None:
        super().__init__(fit.error_df)
        self.prior = prior = Prior(fit.sample)
        sample = fit.sample
        some, x = sample.some_labels(ANCHORS), sample.x[sample.labeled]
        require_memory(
            len(x) * 5 * len(some),
            f"Standard errors from {len(x):,} labels",
            "Fit to fewer labels, or use cross_validate() for the overall error.",
        )
        self._anchors = prior.project(x[some])
        covariance = prior.covariance(self._anchors, self._anchors)
        covariance.flat[:: len(some) + 1] += 1e-9 * prior.signal
        self._root = linalg.cholesky(covariance, lower=True)
        features = self._features(x)
        standardized = (fit.loo_residuals * np.sqrt(sample.weights))[some]
        profile = NoiseProfile(fit, some, standardized).at(x) ** 2
        noise = prior.noise * profile / profile.mean() / sample.weights
        noise += np.maximum(prior.signal - (features**2).sum(axis=1), 0)
        probes = probe_matrix(space, np.arange(len(x)), ANCHORS).toarray()
        columns = np.hstack([features, probes * np.sqrt(noise)[:, None]])
        if (groups := sample.label_groups) is not None:
            signs = np.random.default_rng(sample.seed).choice([-1.0, 1.0], groups.max() + 1)
            shared = np.zeros((len(x), min(len(signs), ANCHORS)))
            shared[np.arange(len(x)), groups % ANCHORS] = signs[groups] * np.sqrt(prior.shared)
            columns = np.hstack([columns, shared])
        self._smoothed = [fit.bind(columns[:, c]) for c in fit.column_batches(columns.shape[1])]
        self._width = columns.shape[1]
        self._seen = columns[some], sample.response[some] * sample.spread
        expected = ((self._smooth(x[some]) - columns[some]) ** 2).sum(axis=1) @ sample.weights[some]
        seen = sample.residuals(fit.predict(x[some]), some) ** 2 @ sample.weights[some]
        self.scale = sample.spread**2 * sample.response.any()
        if expected > 1e-6 * noise[some].sum():  # an interpolant's residuals say nothing
            self.scale = np.clip(self.scale, seen / expected, TUNING_ALLOWANCE * seen / expected)

    def _features(self, x: Floats) -> Floats:
        covariance = self.prior.covariance(self.prior.project(x), self._anchors)
        return linalg.solve_triangular(self._root, covariance.T, lower=True, check_finite=False).T

    def _smooth(self, x: Floats) -> Floats:
        return np.hstack([smoothed(x) for smoothed in self._smoothed])

    def _parts(self, x: Floats) -> tuple[Floats, Floats]:
        """The error's loading on each feature and each noise column, and the features."""
        loadings, features = self._smooth(x), self._features(x)
        loadings[:, : features.shape[1]] -= features
        return loadings, features

    def _blocks(self, rows: int) -> Iterator[slice]:
        for part in blocks(rows, self._width, 2**21):
            heartbeat()
            yield part

    def _total(self, loadings: Floats, features: Floats, whole: Floats | float) -> Floats:
        rest = np.maximum(whole - (features**2).sum(axis=-1), 0)
        return self.scale * ((loadings**2).sum(axis=-1) + rest)

    def of_values(self, x: Floats) -> Floats:
        variance = np.empty(len(x))
        for part in self._blocks(len(x)):
            variance[part] = self._total(*self._parts(x[part]), self.prior.signal)
        return variance

    def joint_draws(self, x: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        normal = rng.normal(size=(self._width, count))
        for start in range(0, len(x), JOINT_ROWS):
            heartbeat()
            own = x[start : start + JOINT_ROWS]
            (loadings, features), points = self._parts(own), self.prior.project(own)
            rest = self.prior.covariance(points, points) - features @ features.T
            sizes, axes = np.linalg.eigh(rest)
            root = axes * np.sqrt(np.maximum(sizes, 0)) @ axes.T
            yield np.sqrt(self.scale) * (
                loadings @ normal + root @ rng.normal(size=(len(own), count))
            )

    def of_differences(self, a: Floats, b: Floats) -> Floats:
        variance, prior = np.empty(len(a)), self.prior
        for part in self._blocks(len(a)):
            (high, above), (low, below) = self._parts(a[part]), self._parts(b[part])
            whole = prior.gap_variance(prior.project(a[part]), prior.project(b[part]))
            variance[part] = self._total(high - low, above - below, whole)
        return variance

    def of_sum(self, x: Floats, coefficients: Floats) -> float:
        """Of ``coefficients`` times the fit at ``x``, which should have some hundreds of rows.

        In an average the noise fades and the bias does not, and a search favours a fit that is
        biased for these very labels. So this is no less than the mean squared error given them.
        """
        (loadings, features), points = self._parts(x), self.prior.project(x)
        whole = coefficients @ self.prior.covariance(points, points) @ coefficients
        loadings = coefficients @ loadings
        variance = float(self._total(loadings, coefficients @ features, whole))
        columns, y = self._seen
        shared = columns @ loadings
        covariance = columns @ columns.T + 1e-9 * self.prior.signal * np.eye(len(y))
        regression = np.linalg.solve(covariance, shared)
        surprise = float((regression @ y) ** 2 - self.scale * regression @ shared)
        return variance + max(surprise, 0.0)
