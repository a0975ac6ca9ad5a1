"""Record what a release promises: its public names and signatures, and its numbers.

Run it once for each release, with that release on the path, and never again:

    PYTHONPATH=path/to/release python tests/release/record.py
"""

import dataclasses
import inspect
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import semireg

MODULES = ("semireg", "semireg.datasets", "semireg.sklearn")
EXACT, CENSORED = "ozone ~ temp + log(wind) + half", "interval(lo, hi) ~ temp + wind"
NEW = {"temp": [60, 75, 88], "wind": [14.0, 10.5, 5.0], "half": ["early", "late", "late"]}
GRAPH = {"neighbors": 15, "gamma": 1, "ridge": 0.05, "scaling": "standardize"}
CALLS = {
    "llsr": ("llsr", EXACT, {"h": 0.8, "gamma": 0.5}),
    "llsr neighbors": ("llsr", EXACT, GRAPH),
    "llsr tangent": ("llsr", EXACT, GRAPH | {"tangent": 2, "weights": "month"}),
    "llsr landmarks": ("llsr", EXACT, {"h": 2, "gamma": 1, "landmarks": 60}),
    "llsr intervals": ("llsr", CENSORED, {"h": 1, "gamma": 0.5}),
    "llsr intervals, gamma 0": ("llsr", CENSORED, {"h": 1, "gamma": 0}),
    "llr": ("llr", EXACT, {"h": 1, "ridge": 0.1}),
    "wkr": ("wkr", EXACT, {"h": 0.5, "weights": "month"}),
    "llreg": ("llreg", EXACT, {"h": 2, "lam": 0.1, "neighbors": 10}),
    "harmonic": ("harmonic", EXACT, {"h": 0.6}),
    "harmonic normalized": ("harmonic", EXACT, {"neighbors": 8, "lam": 0.5, "normalized": True}),
    "lwr": ("lwr", EXACT, {"lam": 0.5}),
    "lwr absolute": ("lwr", EXACT, {"lam": 0.5, "loss": "absolute"}),
    "interval_lwr": ("interval_lwr", CENSORED, {"lam": 0.8}),
}
# The penalized form, from 0.2.0: smoothing that the arguments fix, then models with no smooth.
SURFACE = {"form": "penalized", "scaling": "standardize", "neighbors": 12, "ridge": 0.1, "gamma": 1}
SURFACE["penalties"] = {"straight": 0.1, "roughness": 1, "size": 0.05}
CURVE = {"form": "penalized", "gamma": 0.5, "penalties": {"s(a)": 1}}
MODELS = {
    "surface": ("y ~ a + b + f", SURFACE),
    "surface poisson": ("count ~ a + b", SURFACE | {"family": "poisson"}),
    "curve": ("y ~ s(a) + b", CURVE),
    "curve binomial": ("event ~ s(a) + b", CURVE | {"family": "binomial"}),
    "linear": ("y ~ linear(a * f + b) + offset(c)", {"weights": "n"}),
    "linear HC3": ("y ~ linear(a + f)", {"cov_type": "HC3"}),
    "linear cluster": ("y ~ linear(a + f)", {"cov_type": "cluster", "groups": "g"}),
    "linear censored": ("interval(lo, hi) ~ linear(a + f)", {}),
    "linear student": ("y ~ linear(a + f)", {"family": "student"}),
    "linear binomial": ("event ~ linear(a + f)", {"family": "binomial"}),
    "linear trials": ("cbind(yes, n - yes) ~ linear(a + f)", {"family": "binomial"}),
    "linear poisson": ("count ~ linear(a + f) + offset(log(n))", {"family": "poisson"}),
    "linear negative binomial": ("count ~ linear(a + f)", {"family": "negative_binomial"}),
    "linear gamma": ("exp(y) ~ linear(a + f)", {"family": "gamma"}),
    "mixed": ("y ~ linear(a + f) + (1 | g)", {}),
    "mixed slopes": ("y ~ linear(a + c) + (1 | g) + (0 + c | g)", {}),
    "mixed crossed": ("y ~ linear(a) + (1 | g) + (1 | k)", {}),
    "mixed poisson": ("count ~ linear(a) + offset(log(n)) + (1 | g)", {"family": "poisson"}),
    "mixed trials": ("cbind(yes, n - yes) ~ linear(a) + (1 | g)", {"family": "binomial"}),
}
DEFAULTS = ("y ~ a + b + f", "y ~ a", "y ~ s(a) + s(b, c) + (1 | g)")


def table():
    """Evenly spread columns, with no wild value. Legacy generators never change their numbers."""
    rng, rows = np.random.RandomState(0), 150
    df = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=["a", "b", "c"])
    df = df.assign(f=rng.choice(list("pqr"), rows), n=rng.randint(3, 12, rows))
    df = df.assign(g=rng.randint(12, size=rows), k=rng.randint(8, size=rows))
    u, v, w = rng.normal(0, 0.6, (3, 12))
    eta = np.sin(3 * df.a) + df.b + 0.4 * (df.f == "q") + u[df.g] + 2 * v[df.g] * df.c + w[df.k] - 1
    y, chance = eta + rng.normal(0, 0.3, rows), 1 / (1 + np.exp(-eta))
    responses = {"y": y, "lo": y.where(y > -0.5), "hi": y.clip(lower=-0.5)}
    responses |= {"event": rng.binomial(1, chance), "yes": rng.binomial(df.n, chance)}
    return df.join(pd.DataFrame(responses | {"count": rng.poisson(df.n * np.exp(eta))}).head(120))


def model_numbers(case):
    """A smooth is pinned by its fit, and any other model by its estimates and their errors too."""
    formula, settings = MODELS[case]
    fit = semireg.llsr(formula, table(), **settings)
    found = {"fitted": fit.fittedvalues[::10], "edf": fit.edf}
    if "penalties" not in settings:
        found |= {key: fit.coefficients[key] for key in ("estimate", "std_error")}
    if "|" in formula:
        found["random SDs"] = fit.variance_components
    return _rounded(found)


def default_settings(formula):
    """The ``settings`` of a default fit, as a user might keep them, and what they fitted."""
    fit = semireg.llsr(formula, table())
    return {"settings": fit.settings} | _rounded({"fitted": fit.fittedvalues[::10]})


def _plain(value):
    """A metric or an array, for JSON. ``read`` undoes it."""
    if isinstance(value, semireg.Metric):
        return {"Metric": {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}}
    return {"array": value.tolist()} if isinstance(value, np.ndarray) else dict(value)


def read(version, part):
    def built(entry):
        if "Metric" in entry:
            fields = entry["Metric"].items()
            return semireg.Metric(**{k: tuple(v) if type(v) is list else v for k, v in fields})
        return np.array(entry["array"]) if "array" in entry else entry

    text = Path(__file__).with_name(f"{version}_{part}.json").read_text()
    return json.loads(text, object_hook=built)


def numbers(case):
    """One fit's numbers, at every tenth row. A fit that is not linear has fewer."""
    df = semireg.datasets.load_airquality()
    df = df.assign(half=np.where(df.month < 7, "early", "late"))
    df = df.assign(lo=df.ozone.where(df.ozone > 15), hi=df.ozone.clip(lower=15))
    name, formula, settings = CALLS[case]
    fit = getattr(semireg, name)(formula, df, **settings)
    found = {"fitted": fit.fittedvalues[::10], "predicted": fit.predict(NEW)}
    found |= {f"params {column}": values[::10] for column, values in fit.params.items()}
    if formula == EXACT and settings.get("loss") != "absolute":
        found |= {key: getattr(fit, key) for key in ("edf", "df_resid", "loocv", "scale")}
        found["hat_diag"] = fit.hat_diag[::10]
    return _rounded(found)


def _rounded(found):
    return {key: [float(f"{x:.10g}") for x in np.ravel(values)] for key, values in found.items()}


def interface():
    """The parameters of each public function and method; None for any other public name."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_estimator = hasattr(value, "get_params")
            found[path] = _parameters(value) if inspect.isfunction(value) or is_estimator else None
            if inspect.isclass(value):
                found |= {f"{path}.{key}": entry for key, entry in _members(value).items()}
    return found


def _members(cls):
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("semireg"):
            for name, value in vars(owner).items():
                if not name.startswith(("_", "set_")):
                    found[name] = _parameters(value) if inspect.isfunction(value) else None
    if dataclasses.is_dataclass(cls):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(cls))
    return found


def _parameters(function):
    return [
        [one.name, one.kind.name, "required" if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def main():
    parts = {"interface": interface(), "numbers": {case: numbers(case) for case in CALLS}}
    parts["models"] = {case: model_numbers(case) for case in MODELS}
    parts["settings"] = {formula: default_settings(formula) for formula in DEFAULTS}
    for part, content in parts.items():
        lines = [f"{json.dumps(k)}: {json.dumps(v, default=_plain)}" for k, v in content.items()]
        path = Path(__file__).with_name(f"{semireg.__version__}_{part}.json")
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
