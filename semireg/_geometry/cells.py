"""Small groups of neighbouring points, whose means can be kept in place of the points."""

import numpy as np

from semireg._utils.types import Floats, Ints

FEWEST, MOST_CELLS = 4, 500  # points in a cell, so that no mean is one row's; and cells


def cells_of(points: Floats) -> list[Ints]:
    """They are made by cutting the widest coordinate at a gap near its middle, again and again."""

    def cut(own: Ints, most: int) -> list[Ints]:
        if most < 2 or len(own) < 2 * FEWEST:
            return [own]
        widest = np.ptp(points[own], axis=0).round(6).argmax()  # rounding must not settle a tie
        own = own[np.argsort(points[own, widest].round(9), kind="stable")]
        least, gaps = max(FEWEST, len(own) // 4), np.diff(points[own, widest]).round(9)
        at = least + int(gaps[least - 1 : len(own) - least].argmax())
        first = max(most * at // len(own), 1)
        return cut(own[:at], first) + cut(own[at:], most - first)

    return cut(np.arange(len(points)), MOST_CELLS)
