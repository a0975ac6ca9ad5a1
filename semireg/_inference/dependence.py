"""Signs that labels are not independent, which flatters every error that leaves out one label."""

import numpy as np
from scipy import stats
from scipy.cluster import hierarchy

from semireg._core.splitters import GivenFolds
from semireg._gam.fit import PenalizedFit
from semireg._inference.autocorrelation import has_runs
from semireg._model.model import Model
from semireg._utils.types import Floats, Ints

FEWEST_SITES = 10  # with fewer, the fit between them is in doubt whatever the labels are like
MOST_LABELS = 5000  # for the check at the same predictors, which refits
FOLDS = 10
# Labels are in one cluster if steps of up to so many usual ones join them. The clusters are tight
# if the steps between them are so many times those within; random points on a line give about 7.
LINKED, TIGHT = 5.0, 10.0
FLATTERY = 3.0  # how many times larger the errors must be without the labels at the same predictors
LEAST_SHARE = 0.25  # of the labels' own spread that those errors must reach
SLOPE_EXCESS, SLOPE_LEVEL = 1.5, 1e-3  # of the variance of the groups' slopes, and of its test
REMEDY = (
    "If they are repeated measurements of a subject, site or batch, the errors here are too "
    "small: name its column with groups=."
)


def dependence_notes(model: Model, has_sound_residuals: bool) -> list[str]:
    """Mistaken labels or the wrong family can make runs of residuals by themselves."""
    if not (model.fit.has_leverage and model.is_sound):
        return []
    is_grouped = model.sample.groups is not None
    if not is_grouped and not is_serial(model) and _alike_at_sites(model):
        return [
            "Labels at the same predictors, or nearly the same, are far more alike than "
            f"others. {REMEDY} If rows were copied by mistake, use drop_duplicates()."
        ]
    if getattr(model.fit, "cov_type", "") == "cluster" or not (
        has_sound_residuals and has_runs(model)
    ):
        return []
    if is_grouped:
        return [
            f"Within levels of {(name := model.frame.group_name)}, successive rows have alike "
            "residuals, so the errors may be too small. If they follow one another in a time t, "
            f"add ar1(t | {name})."
        ]
    return [
        "Successive rows have alike residuals, so the errors are too small and a smooth may follow "
        "the noise. If the rows follow one another in a time t, add ar1(t). If they are repeated "
        "measurements of a subject, site or batch, name its column with groups=. If they "
        "are only sorted by a predictor, the model misses a curve in it."
    ]


def is_serial(model: Model) -> bool:
    """Whether a term of the fit models serial correlation, and so follows each label closely."""
    fit = model.fit
    return isinstance(fit, PenalizedFit) and any(one.is_serial for one in fit.leader.layout.terms)


def slope_notes(model: Model) -> list[str]:
    if not (name := _varying_slope(model)):
        return []
    return [
        f"Within levels of {model.frame.group_name}, the residuals slope along {name} more than "
        "chance explains, so the standard errors may be too small. Check for a curve that the "
        "model misses. Then add a random slope, written (x | g), or use "
        'groups= with cov_type="cluster" and no random terms.'
    ]


def _varying_slope(model: Model) -> str | None:
    """The term along which the groups' residuals slope most, if noise cannot explain that.

    It is the score test of a random slope, with Satterthwaite's chi-squared and a Bonferroni level.
    Unlike the test in `anova` it does not project out the fit, so a column costs only one pass.
    """
    fit, groups = model.fit, model.sample.label_groups
    if not (isinstance(fit, PenalizedFit) and fit.leader.layout.random and model.is_sound):
        return None
    if groups is None or fit.cov_type != "nonrobust" or not fit.leader.scale > 0:
        return None
    design, (residuals, weights), found = model.frame.design, fit.leader.working.first, {}
    single = [one for one in design.terms if one.columns.stop - one.columns.start == 1]
    for term in single:
        x = fit.assembly.x[:, term.columns.start]
        within = x - (np.bincount(groups, weights * x) / np.bincount(groups, weights))[groups]
        variances = fit.leader.scale * np.bincount(groups, weights * within**2)
        if within.std() > 1e-6 * x.std() > 0:
            scores = np.bincount(groups, weights * within * residuals)
            excess = scores @ scores / variances.sum()
            df = variances.sum() ** 2 / (variances @ variances)
            if excess > max(SLOPE_EXCESS, stats.chi2.isf(SLOPE_LEVEL / len(single), df) / df):
                found[term.name] = excess
    return max(found, key=found.__getitem__, default=None)


def _clusters(points: Floats) -> Ints | None:
    """The number of each point's cluster, if the points come in tight ones."""
    tree = hierarchy.linkage(points, "single")
    steps = tree[:, 2]
    is_within = steps <= (longest := LINKED * np.quantile(steps, 0.4))
    if is_within.all() or np.median(steps[~is_within]) < TIGHT * np.median(steps[is_within]):
        return None
    return np.asarray(hierarchy.fcluster(tree, longest, "distance") - 1)


def _alike_at_sites(model: Model) -> bool:
    """Whether a label is far nearer to those in its cluster than to the fit without them."""
    sample, predictors = model.sample, model.sample.predictors
    if not 2 * FEWEST_SITES <= len(sample.y) <= MOST_LABELS or not predictors.is_numeric.any():
        return False
    points = predictors.expand(sample.x[sample.labeled]) * predictors.standard_scales
    spread, some = np.abs(sample.y - sample.center).mean(), sample.some_labels(100)
    gaps = (points**2).sum(axis=1) - 2 * points[some] @ points.T  # squared, less a constant
    pairs = sample.y[np.argpartition(gaps, 1, axis=1)[:, :2]]
    if np.median(np.ptp(pairs, axis=1)) > np.median(np.abs(sample.y - sample.center)) / 2:
        return False  # which saves finding the clusters
    if (site := _clusters(points)) is None:
        return False
    sizes = (counts := np.bincount(site))[site]
    if (counts > 1).sum() < FEWEST_SITES or (repeated := sizes > 1).mean() < 0.5:
        return False
    gaps = sample.y - np.bincount(site, sample.y)[site] / sizes
    gaps = np.sort(np.abs(gaps[repeated] * sizes[repeated] / (sizes[repeated] - 1)))
    seen = gaps[: len(gaps) * 3 // 4].mean()  # without those of any two clusters that touch
    if FLATTERY * seen > spread:
        return False
    refits = model.held_out(GivenFolds.numbered(site % FOLDS), retune=False)
    unseen = np.median(np.abs(sample.residuals(refits.predicted))[repeated])
    return bool(unseen > max(FLATTERY * seen, LEAST_SHARE * spread))
