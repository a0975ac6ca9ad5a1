"""The caps on the default's work. An exact process costs the cube of the number of labels."""

import numpy as np

from semireg._core.sample import Sample
from semireg._gam.assembly import Assembly
from semireg._utils.types import Floats

COMPARED_LABELS = 400  # with more, the models compete on this many, and the best one's mode is kept
LEARNING_LABELS = 1200  # its lengths come from this many, and then its variances from all
GROUP_RUN = 20  # those labels come in runs of this many from a group, so that both scales show
MOST_PAIRS = 3  # of draws from the posterior
PAIRS_TIMES_LABELS = 600  # at most, since more labels make the draws dearer and more alike
MOST_CURVES = 40  # with more numeric columns than this, none has a curve of its own
SPREAD_ROWS = 100  # where a surface is nearly exact too, so its variance holds away from labels
OFFERED_LANDMARKS = 500  # of which a surface keeps those that tell most
FEWEST_KEPT = 50  # in case all the labels show more of a surface than some of them did
LANDMARKS_IN_ALL = 1000  # of several classes, whose fit costs the cube of this
FEWEST_PER_CLASS = 200
MOST_REFINED = 500  # coefficients of several classes, whose joint smooth REML can afford


def pairs_of_draws(sample: Sample) -> float:
    return min(MOST_PAIRS, PAIRS_TIMES_LABELS / len(sample.labeled) / sample.family.label_df)


def surface_landmarks(assembly: Assembly) -> int:
    """Count the landmarks of a surface: enough to be exact at every label, if those are few."""
    labels = len(assembly.x)
    wanted = max(assembly.landmarks, labels) if labels <= COMPARED_LABELS else assembly.landmarks
    return min(wanted, max(LANDMARKS_IN_ALL // assembly.sample.family.label_df, FEWEST_PER_CLASS))


def landmarks_needed(columns: Floats, signal: float) -> int:
    """Count a surface's leading columns, without the last ones that would earn half a df in all.

    ``signal`` is the prior variance of a coefficient times the total precision of the labels.
    """
    earned = signal * (columns**2).mean(axis=0)
    return max(int(np.sum(np.cumsum(earned[::-1]) > 0.5)), FEWEST_KEPT)


def some_labels(whole: Assembly, count: int) -> Assembly:
    """Take ``count`` of the labels at random, but in runs from each group if there are groups."""
    sample = whole.sample
    labels = sample.shuffled
    if sample.groups is not None:
        groups = sample.groups[sample.labeled[labels]]
        _, first, of_label = np.unique(groups, return_index=True, return_inverse=True)
        place_in_group = np.argsort(np.argsort(groups, kind="stable"))
        place_in_group -= np.searchsorted(np.sort(groups), groups)
        labels = labels[np.lexsort((first[of_label], place_in_group // GROUP_RUN))]
    return Assembly(sample, np.sort(labels[:count]))
