"""Real and simulated tables for trying the estimators. ``list_datasets()`` lists them.

Every call returns a new DataFrame. In the real tables, ``attrs["units"]`` maps each column that
has a unit to that unit.
"""

from semireg.datasets._labels import hide_labels
from semireg.datasets._listing import list_datasets
from semireg.datasets._real import (
    load_airquality,
    load_alligators,
    load_auto_mpg,
    load_breast_cancer,
    load_chickweight,
    load_grouseticks,
    load_mcycle,
    load_meuse,
    load_meuse_grid,
    load_oats,
    load_schools,
    load_tecator,
    load_video_frames,
)
from semireg.datasets._simulated import make_gong, make_spiral, make_swiss_roll

__all__ = [
    "hide_labels",
    "list_datasets",
    "load_airquality",
    "load_alligators",
    "load_auto_mpg",
    "load_breast_cancer",
    "load_chickweight",
    "load_grouseticks",
    "load_mcycle",
    "load_meuse",
    "load_meuse_grid",
    "load_oats",
    "load_schools",
    "load_tecator",
    "load_video_frames",
    "make_gong",
    "make_spiral",
    "make_swiss_roll",
]
