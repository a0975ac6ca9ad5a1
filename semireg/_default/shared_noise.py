"""Noise that labels with the same predictors share, as copied rows or repeated readings do.

Such labels make a site. Taken as independent, their close agreement would say that there is next
to no noise, and the fit would pass through every label. If the noise of m labels at a site has the
correlation rho, their mean has the variance scale * (1 + (m - 1) rho) / m. So the search runs on
the sites' means, and the fit divides each label's weight by 1 + (m - 1) rho. No label is dropped.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from semireg._core.sample import Sample
from semireg._default import size
from semireg._default.models import named_model
from semireg._default.parts import PriorTerms
from semireg._default.regression import Regression
from semireg._gam.assembly import Assembly
from semireg._utils.types import Floats

SITE_CORRELATION = "site correlation"  # names rho among the `penalties` of a fit's settings
LACK_OF_FIT_LEVEL = 0.01
LEAST_EVIDENCE = 1.0  # for noise beyond the pure error, as a log Bayes factor


def site_means(sample: Sample, weights: Floats) -> Sample:
    """Give each site one label, which is the mean of its labels and has all their ``weights``."""
    first, of_label, _ = sample.label_sites
    rows = sample.labeled[first]
    precision = sample.precision.copy()
    precision[rows] = np.bincount(of_label, weights)
    lower = np.full(len(precision), -np.inf)
    lower[rows] = np.bincount(of_label, weights * sample.y) / precision[rows]
    upper = np.where(np.isfinite(lower), lower, np.inf)
    return replace(sample, lower=lower, upper=upper, precision=precision)


def site_correlation(sample: Sample) -> float:
    """Estimate rho from the noise between the sites and the pure error within them.

    It is 0 unless a lack-of-fit test is significant, and most of the noise is shared. Where the
    sites are the few cells of a design, what their labels share is a part of the mean, and rho is
    0 too. The unlabeled rows show that by lying at labeled sites. Without any, the evidence must
    show that the function cannot take the place of the shared noise.
    """
    if not (sample.is_plain and sample.likelihood.is_quadratic and sample.groups is None):
        return 0.0
    sites = sample.label_sites
    repeats = len(sample.y) - len(sites.first)
    if not repeats:
        return 0.0
    of_row = sample.predictors.sites.of_row
    is_at_labels = np.isin(of_row[~sample.is_labeled], of_row[sample.labeled])
    if is_at_labels.sum() > len(is_at_labels) / 2:
        return 0.0

    weights = sample.labels().weights
    means = site_means(sample, weights)
    deviations = sample.y - means.lower[sample.labeled[sites.first]][sites.of_row]
    within = float(weights @ deviations**2) / repeats
    assembly = size.some_labels(Assembly(means), size.COMPARED_LABELS)
    if assembly.joint is None:
        return 0.0
    regression = Regression(PriorTerms(assembly), assembly.landmarks)
    model = named_model(assembly.joint, "terms", assembly.landmarks)
    free = regression.mode(model)
    between = regression.noise_variance(free.mode)
    if between <= within * special.fdtri(len(assembly.x), repeats, 1 - LACK_OF_FIT_LEVEL):
        return 0.0
    regression.fix_noise(within)
    if not len(is_at_labels) and free.evidence - regression.mode(model).evidence < LEAST_EVIDENCE:
        return 0.0
    shared = (between - within) / sites.counts.mean()
    return float(shared / (shared + within)) if shared > within else 0.0
