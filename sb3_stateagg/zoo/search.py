"""Search spaces for the Zoo's ``-optimize``."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sb3_stateagg.settings import keywords
from sb3_stateagg.values import TDGP, Estimator, Fitted, FittedGP, TDTable


class Range(NamedTuple):
    """The values to try, on a logarithmic scale unless ``log`` is false."""

    low: float
    high: float
    log: bool = True


NESTED = "estimator_kwargs"
_KERNEL = {f"{NESTED}.length_scale": Range(0.5, 2.0), f"{NESTED}.noise": Range(0.003, 0.3)}
#: An estimator is searched over the ranges of every class that it derives from.
RANGES: dict[type, dict[str, Range]] = {
    Estimator: {
        "one_minus_gamma": Range(1e-3, 0.05),
        "exploration_initial_eps": Range(0.2, 1.0, log=False),
        "exploration_final_eps": Range(0.005, 0.5),
    },
    Fitted: {f"{NESTED}.trace": Range(0.3, 0.95, log=False)},
    FittedGP: {**_KERNEL, f"{NESTED}.action_variance": Range(1e-4, 0.1)},
    TDTable: {f"{NESTED}.step_decay": Range(0.0, 0.7, log=False)},
    TDGP: _KERNEL,
}


def space(estimator: Estimator) -> dict[str, Range]:
    """What to search for this estimator."""
    ranges = {name: each for kind, own in RANGES.items() if isinstance(estimator, kind) for name, each in own.items()}
    return ranges | ({"learning_rate": Range(0.05, 1.0)} if estimator.online else {})


def sample(ranges: Mapping[str, Range], config: Mapping[str, Any], trial: Any, *_: Any) -> dict[str, Any]:
    """The constructor arguments of ``config``, with the values of an Optuna trial."""
    params = {name: trial.suggest_float(name, low, high, log=log) for name, (low, high, log) in ranges.items()}
    return merge(config, convert(params))


def convert(params: Mapping[str, Any]) -> dict[str, Any]:
    """Constructor arguments from a trial's parameters."""
    arguments: dict[str, Any] = {}
    for name, value in params.items():
        if name == "one_minus_gamma":
            arguments["gamma"] = 1 - value
        elif name.startswith(f"{NESTED}."):
            arguments.setdefault(NESTED, {})[name.removeprefix(f"{NESTED}.")] = value
        else:
            arguments[name] = value
    return arguments


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay later arguments over earlier ones. The estimator's settings are replaced one by one, not as a whole."""
    nested = {name: value for layer in layers for name, value in keywords(NESTED, layer.get(NESTED)).items()}
    return {name: value for layer in layers for name, value in layer.items()} | {NESTED: nested}
