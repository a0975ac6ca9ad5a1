"""Notes on rows that the labels do not reach, or do not resemble."""

from semireg._inference.gain import share_in_unlabeled_clusters
from semireg._inference.support import far_beyond_labels
from semireg._model.model import Model
from semireg._study.balance import imbalance_note
from semireg._study.table import Table


def reach_notes(model: Model) -> list[str]:
    found, sample = [], model.sample
    if model.fit.can_miss and (count := int(model.at_rows.unreached.sum())):
        found.append(
            f"No label reaches {count} of the rows, so each takes its nearest label's value; "
            "see unreached. A larger bandwidth would reach them."
        )
    if cut_off := share_in_unlabeled_clusters(model):
        found.append(
            f"About {max(cut_off, 0.01):.0%} of the rows lie in separate clusters that have no "
            "label. Their fitted values are guesses, and their bands may be too narrow: label a "
            "few of them. suggest_labels() picks rows."
        )
    if note := imbalance_note(Table(model)):
        found.append(note)
    elif far := far_beyond_labels(sample):
        columns = ", ".join(f"{name} ({count})" for name, count in list(far.items())[:5])
        found.append(
            f"Some unlabeled rows lie far beyond the labels' range, in {columns}"
            f"{' and more' * (len(far) > 5)}. Their fitted values are extrapolations: check those "
            "rows for mistyped values."
        )
    return found
