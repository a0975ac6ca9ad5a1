"""A Gaussian process under the hierarchical prior, and the modes of its posterior.

This is the one place where lengths are learned from the labels. A mode is found by Newton's
method, with the average information in place of the Hessian.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from semireg._default.marginal import LEAST_NOISE, Marginal, ProcessParts, ProcessResponse
from semireg._default.prior import Hierarchy, Role, hierarchy
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats

MOST_STEPS, TOLERANCE = 12, 0.05  # a mode stands for a draw, so it need not be exact
DAMPING = 0.4  # far from the mode, a normal moves by about its inverse in a step
SHARP_RATES, SHARP_SIGNALS = (30.0, 1000.0), (1.0, 10.0)  # tried for each term by itself
SHARP_OTHERS = -2.0  # added to the log rates of the other terms


class Mode(NamedTuple):
    """Variances are those of the standardized response."""

    normals: Floats
    noise: float
    variances: Floats  # of each penalty
    signal: float  # the variance of the surface
    rates: Floats  # one over each term's squared length
    evidence: float  # the log marginal likelihood by Laplace's approximation, with any prior odds
    determined: float  # the effective number of parameters that the labels determine
    residuals: Floats  # with a column for each response
    leverages: Floats


class _State(NamedTuple):
    cost: float
    normals: Floats
    parameters: Floats
    jacobian: Floats
    marginal: Marginal


class Process(NamedTuple):
    """Several responses are independent, and share the parameters."""

    design: ProcessParts
    response: ProcessResponse
    prior: Hierarchy
    log_odds: float = 0.0  # of this model beforehand

    @classmethod
    def of(
        cls,
        design: ProcessParts,
        response: ProcessResponse,
        roles: Sequence[Role],
        noise: float | None = None,
    ) -> "Process":
        """``roles`` say what each penalty is for, and ``noise`` is given if it is known.

        Terms take their normals in the order of their straight lines' strength. So a fixed draw
        follows its term, whatever the order of the columns.
        """
        squares = ((response.y.T / response.variances @ design.x) ** 2).sum(axis=0)
        strength = np.bincount(design.term, squares).round(7)
        rank, count = np.argsort(np.argsort(-strength, kind="stable")), len(strength)
        roles = [Role("noise"), *roles, Role("surface"), *(Role("rate", j) for j in range(count))]
        prior = hierarchy([Role(kind, None if j is None else rank[j]) for kind, j in roles], count)
        if noise is not None:
            prior.center[0], prior.shared[0] = np.log(noise + LEAST_NOISE), 0
        return cls(design, response, prior)

    def sharpened(self) -> "Process":
        """With its prior centred at the one term, and short length, that alone fits the best.

        A term that matters only on a fine scale is invisible from long lengths. Each term is
        equally likely to be the one, which lowers the odds.
        """
        (x, terms, *_, kernel), first, tried = self.design, self.design.surface + 1, []
        assert kernel
        rest = self.response.flat + np.diag(self.response.variances)
        for term in range(count := len(self.prior.center) - first):
            heartbeat()
            squares = cdist(x[:, terms == term], x[:, terms == term], "sqeuclidean")
            for rate in SHARP_RATES:
                correlation = kernel(rate * squares)[0]
                for signal in SHARP_SIGNALS:
                    cost = _profiled(signal * correlation + rest, self.response.y)
                    tried.append((round(cost, 6), rate, term))
        (_, rate, term), prior = min(tried), deepcopy(self.prior)
        prior.center[first:] += SHARP_OTHERS
        prior.center[first + term] = np.log(rate)
        prior.own[first + term] /= 2
        return self._replace(prior=prior, log_odds=self.log_odds - np.log(count))

    def _at(self, normals: Floats, center: Floats) -> _State:
        logs, jacobian = self.prior.at(normals)
        marginal = Marginal(self.design, self.response, np.exp(logs))
        cost = marginal.cost + np.sum((normals - center) ** 2) / 2
        return _State(cost, normals, np.exp(logs), jacobian, marginal)

    def mode(
        self, center: Floats | None = None, start: Floats | None = None, steps: int = MOST_STEPS
    ) -> Mode:
        """Of the posterior, with the prior of the normals centred at ``center`` in place of 0."""
        zero = np.zeros(self.prior.shared.shape[1])
        center = zero if center is None else center
        starts = (self._at(one, center) for one in (start, zero) if one is not None)
        state = next(one for one in starts if one.cost < np.inf)
        for taken in range(steps + 1):
            heartbeat()
            gradient, root = state.marginal.derivatives()
            gradient = gradient @ state.jacobian + state.normals - center
            root = root @ state.jacobian
            step = -_damped_solve(root, 1 + DAMPING * np.abs(gradient), gradient)
            if taken == steps or -gradient @ step < TOLERANCE:
                break
            trials = (self._at(state.normals + step / 3**cut, center) for cut in range(4))
            if (better := next((one for one in trials if one.cost < state.cost), None)) is None:
                break
            state = better
        information = root @ root.T if len(root) < len(zero) else root.T @ root
        learned = np.maximum(np.linalg.eigvalsh(information), 0)
        found, at, marginal = state.parameters, self.design.surface, state.marginal
        return Mode(
            state.normals,
            float(found[0] + LEAST_NOISE),
            found[1:at],
            float(found[at]),
            found[at + 1 :],
            self.log_odds - float(state.cost + np.log1p(learned).sum() / 2),
            float(np.sum(learned / (1 + learned))),
            marginal.solved * marginal.noise[:, None],
            1 - marginal.noise * marginal.precisions,
        )


def _profiled(covariance: Floats, y: Floats) -> float:
    """Minus the log likelihood of ``y``, at the best multiple of this covariance."""
    root = lapack.dpotrf(covariance, lower=True)[0]
    squares = np.vdot(y, lapack.dpotrs(root, y, lower=True)[0])
    return float(y.size / 2 * np.log(squares + 1e-12) + y.shape[1] * np.log(root.diagonal()).sum())


def _damped_solve(root: Floats, diagonal: Floats, right: Floats) -> Floats:
    """With the matrix root'root + diag(diagonal), in the smaller of its two dimensions."""
    if len(root) >= len(diagonal):
        return lapack.dposv(root.T @ root + np.diag(diagonal), right)[1]
    scaled = root / diagonal
    inner = lapack.dposv(np.eye(len(root)) + scaled @ root.T, scaled @ right)[1]
    return right / diagonal - inner @ scaled
