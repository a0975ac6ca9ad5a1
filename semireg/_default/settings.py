"""The settings of one penalized model, and how they are read from the arguments of `llsr`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from semireg._core.estimator import Arguments
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.joint import usual_neighborhood
from semireg._gam.term import Penalty
from semireg._geometry.metric import Metric, Scaling, read_scaling
from semireg._utils.checks import require_landmarks, require_number, setting_values
from semireg._utils.types import Floats

MOST_LANDMARKS = 1000  # a basis costs the cube of their number
PLANE_SETTINGS = ("neighbors", "ridge", "h", "tangent")  # of the paper's local planes
MEMBER_KEYS = (*PLANE_SETTINGS, "gamma", "kernel", "scaling", "penalties")
ALLOWED = {  # any other value of these arguments is for the local form
    "kernel": ("None", "gaussian"),
    "criterion": ("None",),
    "search": ("auto",),
    "solver": ("auto", "direct"),
}


@dataclass(frozen=True, eq=False)
class MemberSettings:
    """The keywords of `llsr` for one member of an average. None leaves a setting to be chosen.

    With any of the `PLANE_SETTINGS`, the plain terms get the paper's penalty. Without them they
    get the model of the default's prior that ``scaling`` names.
    """

    scaling: Scaling = "learn"
    neighbors: int | None = None
    ridge: float | None = None
    h: float | None = None
    tangent: int | None = None
    gamma: float | None = None
    landmarks: int | None = None
    penalties: Mapping[str, float] | None = None  # those on curvature are multiples of gamma
    weight: float = 1.0  # in the average

    @property
    def metric(self) -> Metric:
        assert isinstance(self.scaling, Metric)
        return self.scaling

    @property
    def plane_settings(self) -> dict[str, Any]:
        """Those of the `PLANE_SETTINGS` that are given."""
        values = {name: getattr(self, name) for name in PLANE_SETTINGS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def is_default(self) -> bool:
        """Whether all the smoothing is left to the default's prior."""
        return self.scaling == "learn" and not self.plane_settings and self.gamma is None

    @property
    def neighborhood(self) -> Neighborhood:
        """How the local planes are fitted, with the usual value for any setting not given."""
        neighborhood = usual_neighborhood(self.metric)._replace(**self.plane_settings)
        return neighborhood._replace(neighbors=None) if self.h else neighborhood

    def with_planes(self, neighborhood: Neighborhood) -> "MemberSettings":
        return replace(self, **neighborhood._asdict())

    def with_weights(self, penalties: Sequence[Penalty], weights: Floats) -> "MemberSettings":
        """Fix the penalties' weights. Unless it is given, gamma is the first on roughness."""
        pairs = list(zip(penalties, weights.tolist(), strict=True))
        on_roughness = (weight for p, weight in pairs if p.kind in ("roughness", "smooth"))
        gamma = self.gamma or next(on_roughness, 1.0)
        named = {p.name: weight / gamma if p.is_on_curvature else weight for p, weight in pairs}
        return replace(self, gamma=gamma, penalties=named)

    def weights(self, penalties: Sequence[Penalty]) -> dict[str, float]:
        """Give the weight of each of these penalties that it fixes, by name."""
        given = self.penalties or {}
        units = {p.name: (self.gamma or 1.0) if p.is_on_curvature else 1.0 for p in penalties}
        return {name: given[name] * unit for name, unit in units.items() if name in given}

    def keywords(self) -> dict[str, Any]:
        """Give the keywords of `llsr` that ask for this member."""
        keywords = {"scaling": self.scaling, **self.plane_settings, "gamma": self.gamma}
        if isinstance(self.scaling, Metric):
            keywords["kernel"] = "gaussian"
        return keywords | {"penalties": dict(self.penalties or {}), "landmarks": self.landmarks}


def search_columns(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the keywords of a member that ``Result.search`` shows."""
    names = (*PLANE_SETTINGS, "gamma")
    columns = {name: keywords[name] for name in names if keywords.get(name) is not None}
    if isinstance(keywords["scaling"], Metric):
        columns["scaling"] = keywords["scaling"].name
    return columns


def objection(arguments: Arguments) -> str | None:
    """Say why the penalized form cannot take these arguments, if one is for the local form."""
    for name, allowed in ALLOWED.items():
        if str(arguments[name]) not in allowed:
            return (
                f"{name}={arguments[name]!r} is for the local form: the penalized form has a "
                "Gaussian kernel, chooses its smoothing by REML and solves directly. Leave "
                f"`{name}` out, or pass form='local'."
            )
    if 0 in (setting_values("gamma", arguments["gamma"], zero=True) or ()):
        return (
            "`gamma` must be above 0 in the penalized form, which is not determined without its "
            "penalty. For local linear regression, pass form='local'."
        )
    return None


def _listed_values(arguments: Arguments) -> dict[str, Any]:
    """Check the settings that may list several values. Each gives a tuple, or None."""
    reason = objection(arguments)
    if reason:
        raise ValueError(reason)
    if arguments["h"] is not None and arguments["neighbors"] is not None:
        raise ValueError("Give `h` or `neighbors`, not both. Set the other to None.")
    return {
        "neighbors": setting_values("neighbors", arguments["neighbors"], least=1),
        "ridge": setting_values("ridge", arguments["ridge"], zero=True),
        "h": setting_values("h", arguments["h"]),
        "tangent": setting_values("tangent", arguments["tangent"], least=0),
        "gamma": setting_values("gamma", arguments["gamma"]),
    }


def read_candidates(arguments: Arguments) -> list[MemberSettings]:
    """Give the settings for each combination of the values that the arguments list."""
    listed = _listed_values(arguments)
    scaling = read_scaling(arguments["scaling"], "standardize" if listed["h"] else "learn")
    asked = require_landmarks(arguments["landmarks"])
    landmarks = None if isinstance(asked, str) else min(asked or MOST_LANDMARKS, MOST_LANDMARKS)
    shared = MemberSettings(scaling, landmarks=landmarks)
    combinations = product(*(values or [None] for values in listed.values()))
    return [replace(shared, **dict(zip(listed, values, strict=True))) for values in combinations]


def _read_member(arguments: Arguments, weight: float) -> MemberSettings:
    penalties = arguments["penalties"]
    if not isinstance(penalties, Mapping):
        raise TypeError(
            "`penalties` must map the name of each penalty to its weight, as in "
            f"fit.settings['penalties']; got {penalties!r}."
        )
    for name, values in _listed_values(arguments).items():
        if len(values or ()) > 1:
            raise ValueError(f"`penalties` fixes the fit, so `{name}` must be a single number.")
    (settings,) = read_candidates(arguments)
    return replace(
        settings,
        scaling="standardize" if settings.scaling == "learn" else settings.scaling,
        gamma=settings.gamma or 1.0,
        penalties={str(k): require_number(f"penalties[{k!r}]", v) for k, v in penalties.items()},
        weight=weight,
    )


def read_members(arguments: Arguments) -> list[MemberSettings]:
    """Read a fit that `penalties` fixes: its first member, then those that `average` lists."""
    listed = arguments["average"] if isinstance(arguments["average"], list | tuple) else ()
    others = []
    for keywords in listed:
        is_dict = isinstance(keywords, Mapping)
        if not is_dict or set(keywords) - set(MEMBER_KEYS) != {"weight"}:
            raise ValueError(
                "Each member of `average` must be a dict with a 'weight' and some of "
                f"{', '.join(MEMBER_KEYS)}, as in fit.settings['average']; got {keywords!r}."
            )
        weight = require_number("weight", keywords["weight"])
        others.append(_read_member({**arguments, **dict.fromkeys(MEMBER_KEYS), **keywords}, weight))
    remainder = 1 - sum(member.weight for member in others)
    if remainder <= 0:
        raise ValueError("The weights in `average` must sum to less than 1.")
    return [_read_member(arguments, remainder), *others]
