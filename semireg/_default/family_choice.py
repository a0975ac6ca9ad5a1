"""The choice of a family, for a call that names none and a formula of plain terms.

Labels of 0 and 1 get the binomial family. Labels that are never negative are fitted on the scale
of their square roots if that predicts them clearly better, and any others are Gaussian. The root
suits counts, amounts and concentrations, whose noise grows with their mean. The logarithm would
suit some better still, but its predictions explode at rows beyond the labels.
"""

import numpy as np

from semireg._core.sample import Sample
from semireg._default import size
from semireg._default.models import named_model
from semireg._default.parts import PriorTerms
from semireg._default.regression import Regression
from semireg._families import BINOMIAL, GAUSSIAN, SQUARE_ROOT, Family
from semireg._families.square_root import log_jacobians
from semireg._gam.assembly import Assembly

LEAST_GAIN = 3.0  # in the log density of all the held-out labels; short of it, the scale is kept


def chosen_family(sample: Sample) -> Family:
    """Choose among the binomial, square-root and Gaussian families."""
    if not (sample.is_plain and sample.is_exact):
        return GAUSSIAN
    values = np.unique(sample.y)
    if values.tolist() == [0, 1]:
        # A binomial weight would count as repeats of its label, which a precision does not.
        is_weighted = (sample.labels().weights != 1).any()
        return GAUSSIAN if is_weighted else BINOMIAL
    # A new group's mean would need the groups' variance, which the root's link leaves out.
    if values[0] < 0 or len(values) < 3 or sample.groups is not None:
        return GAUSSIAN
    return SQUARE_ROOT if root_gain(sample) > LEAST_GAIN else GAUSSIAN


def root_gain(sample: Sample) -> float:
    """Measure how much better the roots predict each label from the others than the labels do.

    The measure is the sum of the labels' log densities, both on the response's own scale. Each
    comes from the main model of the prior at its mode, which costs a fraction of the whole search.
    """
    plain = size.some_labels(Assembly(sample.with_family(GAUSSIAN)), size.COMPARED_LABELS)
    if plain.joint is None:
        return 0.0
    roots = Assembly(sample.with_family(SQUARE_ROOT).transformed, plain.labels)
    jacobian = log_jacobians(sample.y[plain.labels]).sum()
    return float(_held_out_density(roots) + jacobian - _held_out_density(plain))


def _held_out_density(assembly: Assembly) -> float:
    terms = PriorTerms(assembly)
    landmarks = size.surface_landmarks(assembly)
    fit = Regression(terms, landmarks).mode(named_model(terms.joint, "terms", landmarks))
    y = assembly.sample.y[assembly.labels]
    variance = np.cov(y, aweights=assembly.sample.weights[assembly.labels], ddof=0)
    return float(fit.log_densities.sum() - len(y) * np.log(variance or 1.0) / 2)
