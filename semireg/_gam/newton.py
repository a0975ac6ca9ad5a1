"""The damped Newton step that the searches for log variances share."""

import numpy as np
from scipy.linalg import lapack

from semireg._utils.types import Floats

DAMPING = 0.4  # far from the optimum, a parameter moves by about its inverse in a step
LEAST_CURVATURE = 1e-9  # keeps the step finite along a direction that is flat


def damped_step(gradient: Floats, information: Floats) -> Floats:
    """Give Newton's step downhill, with each curvature raised in proportion to its gradient.

    The damping fades as the gradient does, so the last steps are Newton's own.
    """
    damping = np.diag(DAMPING * np.abs(gradient) + LEAST_CURVATURE)
    return -np.asarray(np.linalg.solve(information + damping, gradient), float)


def damped_step_from_root(gradient: Floats, root: Floats) -> Floats:
    """Give that step where the information is root' root + I, in the root's smaller dimension."""
    diagonal = 1 + DAMPING * np.abs(gradient)
    if len(root) >= len(diagonal):
        return -lapack.dposv(root.T @ root + np.diag(diagonal), gradient)[1]
    scaled = root / diagonal  # for Woodbury's identity
    inner = lapack.dposv(np.eye(len(root)) + scaled @ root.T, scaled @ gradient)[1]
    return inner @ scaled - gradient / diagonal
