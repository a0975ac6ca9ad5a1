"""Small groups of neighbouring points, whose means can be kept in place of the points."""

import numpy as np

from semireg._utils.types import Floats, Ints

SMALLEST_CELL = 4  # points, so that no mean is one row's
MOST_CELLS = 500


def cells_of(points: Floats) -> list[Ints]:
    """Split the points into cells, by cutting the widest coordinate at a gap near its middle."""

    def cut(members: Ints, most: int) -> list[Ints]:
        if most < 2 or len(members) < 2 * SMALLEST_CELL:
            return [members]
        widest = np.ptp(points[members], axis=0).round(6).argmax()  # rounding must settle no tie
        members = members[np.argsort(points[members, widest].round(9), kind="stable")]
        gaps = np.diff(points[members, widest]).round(9)
        least = max(SMALLEST_CELL, len(members) // 4)
        at = least + int(gaps[least - 1 : len(members) - least].argmax())
        below = max(most * at // len(members), 1)
        return cut(members[:at], below) + cut(members[at:], most - below)

    return cut(np.arange(len(points)), MOST_CELLS)
