"""The ``methods`` argument, read into a named call of each method with checked arguments."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from semireg._comparison.regressor import ScikitLearn, is_scikit_learn
from semireg._core.estimator import Arguments
from semireg._geometry.metric import Metric
from semireg._methods import METHODS
from semireg._model.call import Call, Method, Options

# A function, its name, a pair of either and its arguments, or a scikit-learn estimator; or a list
# or dict of those.
Methods = Any

FORM_NAMES = {"default": "penalized", "paper": "paper", "local": "local"}  # each names an llsr


def read_methods(
    methods: Methods, formula: str, shared: Arguments, options: Options, family: Any
) -> dict[str, Call]:
    """Make each method's call, by name. Its own arguments override the ``shared`` ones."""
    if methods is None:
        methods = _usual_methods(shared["scaling"])
    if isinstance(methods, Mapping):
        named = [(str(name), entry) for name, entry in methods.items()]
    else:
        is_single = isinstance(methods, str) or _is_pair(methods) or is_scikit_learn(methods)
        entries = methods if isinstance(methods, Iterable) and not is_single else [methods]
        named = [("", entry) for entry in entries]
    if not named:
        raise ValueError(f"`methods` is empty. Name some of {', '.join(METHODS)}.")
    names = []
    calls = []
    for name, entry in named:
        if is_scikit_learn(entry):
            arguments: Arguments = {}
            estimator = ScikitLearn(entry, family)
            method = Method(type(entry), partial(_constant, estimator))
            call = Call(method, formula, arguments, options)
        else:
            method, arguments = _read_entry(entry)
            call = _call(name or method.name, method, formula, arguments, shared, options, family)
        names.append(name or _row_name(call.estimator.label, arguments))
        calls.append(call)
    require_distinct(names, "methods")
    return dict(zip(names, calls, strict=True))


def require_distinct(names: list[str], argument: str) -> None:
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise ValueError(
            f"Two of the {argument} would both be called {repeated[0]!r}. Give a dict, whose keys "
            "name the rows of the table."
        )


def _usual_methods(scaling: Any) -> dict[str, Any]:
    is_learned = scaling == "learn" or isinstance(scaling, Metric)  # which the paper never does
    return {
        "Default": "default",
        "LLSR (paper)": ("paper", {"scaling": "standardize"}) if is_learned else "paper",
        "WKR": "wkr",
        "LLR": "llr",
        "LL-Reg": "llreg",
        "Interval LWR": "interval_lwr",
    }


def _constant(estimator: ScikitLearn, arguments: Arguments) -> ScikitLearn:
    return estimator


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _read_entry(entry: Any) -> tuple[Method, dict[str, Any]]:
    function, arguments = entry if _is_pair(entry) else (entry, {})
    if isinstance(function, partial) and not function.args:
        arguments = function.keywords | dict(arguments)
        function = function.func
    if isinstance(function, str) and function in FORM_NAMES:
        return METHODS["llsr"], {"form": FORM_NAMES[function], **arguments}
    for name, method in METHODS.items():
        if function is method.function or (isinstance(function, str) and function == name):
            return method, dict(arguments)
    error = ValueError if isinstance(function, str) else TypeError
    raise error(
        f"Each of `methods` must be one of {', '.join(map(repr, [*METHODS, *FORM_NAMES]))}, a "
        "function of such a name, a pair such as ('llr', {'h': 0.5}), or an instance of a "
        f"scikit-learn regressor; got {entry!r}. Fitted results go in place of the formula, as in "
        "compare({'a': fit_a, 'b': fit_b})."
    )


def _row_name(label: str, arguments: Arguments) -> str:
    """Name a row by its model and its own arguments, as in "LLSR (paper, h=1)"."""
    given = [
        f"{name}={value}" if isinstance(value, str | int | float) else f"{name}=..."
        for name, value in arguments.items()
        if name != "form"
    ]
    return f"{label} ({', '.join(given)})".replace(") (", ", ", 1) if given else label


def _call(
    name: str,
    method: Method,
    formula: str,
    arguments: Arguments,
    shared: Arguments,
    options: Options,
    family: Any,
) -> Call:
    """Make one method's call. It gets the ``family`` if it takes one and has none of its own."""
    has_family = arguments.get("family") not in (None, "gaussian")
    if has_family or arguments.get("form") == "penalized":
        shared = {**shared, "search": "auto"}  # the paper's searches are for local fits
    keywords = method.keywords({**shared, **options._asdict(), **arguments})
    for key, common in options._asdict().items():
        value = arguments.get(key, common)
        if not (isinstance(value, str | int | None) and value == common) and key in arguments:
            raise ValueError(
                f"`{key}` must be the same for every method. Pass it beside `methods`, not among "
                f"the arguments of {name!r}."
            )
    try:
        call = Call.of(method, formula, keywords)
        if family is not None and call.estimator.takes_terms and "family" not in arguments:
            call = Call.of(method, formula, keywords | {"family": family})
        return call
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
