"""The ``methods`` argument, read into named methods with checked arguments."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from semireg._core.estimator import Arguments
from semireg._geometry.metric import Metric
from semireg._methods import METHODS
from semireg._model.call import Call, Method, Options

Function = str | Callable[..., Any]
Entry = Function | tuple[Function, Mapping[str, Any]]
Methods = Entry | Iterable[Entry] | Mapping[str, Entry] | None


def read_methods(methods: Any, formula: str, shared: Arguments, family: Any) -> dict[str, Call]:
    """Each method's call, by name. Its own arguments go before the ``shared`` ones.

    The ``family`` is for the methods that take one.
    """
    if methods is None:
        methods = _usual_methods(shared)
    if isinstance(methods, Mapping):
        names, entries = [str(name) for name in methods], list(methods.values())
    else:
        alone = isinstance(methods, str) or _is_pair(methods) or not isinstance(methods, Iterable)
        entries = [methods] if alone else list(methods)
        names = [""] * len(entries)
    if not entries:
        raise ValueError(f"`methods` is empty. Name some of {', '.join(METHODS)}.")
    calls = []
    for place, entry in enumerate(entries):
        method, own = _read_entry(entry)
        calls.append(_call(names[place] or method.name, method, formula, own, shared, family))
        names[place] = names[place] or _label(calls[-1].estimator.label, own)
    require_distinct(names, "methods")
    return dict(zip(names, calls, strict=True))


def _usual_methods(shared: Arguments) -> dict[str, Entry]:
    paper: dict[str, Any] = {"form": "paper"}
    if shared["scaling"] == "learn" or isinstance(shared["scaling"], Metric):
        paper["scaling"] = "standardize"
    return {
        "Default": ("llsr", {"form": "penalized"}),
        "LLSR (paper)": ("llsr", paper),
        "WKR": "wkr",
        "LLR": "llr",
        "LL-Reg": "llreg",
        "Interval LWR": "interval_lwr",
    }


def require_distinct(names: list[str], argument: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"Two of the {argument} would both be called {repeated[0]!r}. Give a dict, whose keys "
            "name the rows of the table."
        )


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _read_entry(entry: Any) -> tuple[Method, dict[str, Any]]:
    estimator, own = entry if _is_pair(entry) else (entry, {})
    if isinstance(estimator, partial) and not estimator.args:
        own = estimator.keywords | dict(own)
        estimator = estimator.func
    for name, method in METHODS.items():
        if estimator is method.function or (isinstance(estimator, str) and estimator == name):
            return method, dict(own)
    raise (ValueError if isinstance(estimator, str) else TypeError)(
        f"Each of `methods` must be one of {', '.join(map(repr, METHODS))}, the function of that "
        f"name, or a pair such as ('llr', {{'h': 0.5}}); got {entry!r}. Fitted results go in "
        "place of the formula, as in compare({'a': fit_a, 'b': fit_b})."
    )


def _label(label: str, own: Mapping[str, Any]) -> str:
    given = [
        f"{k}={v}" if isinstance(v, str | int | float) else f"{k}=..."
        for k, v in own.items()
        if k != "form"
    ]
    return f"{label} ({', '.join(given)})".replace(") (", ", ", 1) if given else label


def _call(
    name: str, method: Method, formula: str, own: Arguments, shared: Arguments, family: Any
) -> Call:
    if own.get("form") == "penalized" or own.get("family", "gaussian") != "gaussian":
        own = {"search": "auto", **own}  # the shared search is one of the local form's
    keywords = method.keywords({**shared, **own})
    for key, value in own.items():
        if key in Options._fields and not (
            isinstance(value, str | int | None) and value == shared[key]
        ):
            raise ValueError(
                f"`{key}` must be the same for every method. Pass it beside `methods`, not among "
                f"the arguments of {name!r}."
            )
    try:
        call = Call.of(method, formula, keywords)
        if family is not None and call.estimator.takes_terms and "family" not in own:
            call = Call.of(method, formula, keywords | {"family": family})
        return call
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
