"""Search spaces for the Zoo's ``-optimize``."""

from typing import Any

from sb3_stateagg.base import AggregationAlgorithm


def sample(algorithm: type[AggregationAlgorithm], trial: Any, *_: Any) -> dict[str, Any]:
    """
    Constructor arguments for an Optuna trial.

    The Zoo tells a sampler nothing of the observation space, and lets its output replace whole config entries.
    So ``max_cells``, which a Discrete space fixes, and the two dicts of settings stay as the config has them.
    """
    trial.suggest_float("one_minus_gamma", 1e-3, 0.05, log=True)
    trial.suggest_float("exploration_initial_eps", 0.2, 1.0)
    trial.suggest_float("exploration_final_eps", 0.005, 0.2, log=True)
    trial.suggest_float("exploration_fraction", 0.1, 1.0)
    trial.suggest_int("learning_starts", 100, 5000, log=True)
    if algorithm.default_estimator is None:
        trial.suggest_int("train_freq", 250, 4000, log=True)
    else:
        trial.suggest_float("learning_rate", 0.05, 1.0, log=True)
    return convert(trial.params)


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Constructor arguments from a trial's parameters."""
    arguments = dict(params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    return arguments
