"""Search spaces for the Zoo's ``-optimize``."""

from typing import Any

from sb3_stateagg.base import AggregationAlgorithm


def sample(algorithm: type[AggregationAlgorithm], trial: Any, *_: Any) -> dict[str, Any]:
    """
    Constructor arguments for an Optuna trial.

    The Zoo tells a sampler nothing of the observation space, so every choice here has to suit all of them.
    """
    trial.suggest_float("one_minus_gamma", 1e-3, 0.05, log=True)
    trial.suggest_float("exploration_fraction", 0.02, 0.5, log=True)
    trial.suggest_float("exploration_final_eps", 0.005, 0.2, log=True)
    trial.suggest_float("interval_growth", 0.05, 1.0, log=True)
    if algorithm.default_estimator is None:
        trial.suggest_int("train_freq", 250, 4000, log=True)
        trial.suggest_int("sweeps", 2, 12, log=True)
        trial.suggest_float("trace", 0.3, 0.95)
    else:
        trial.suggest_float("learning_rate", 0.05, 1.0, log=True)
        trial.suggest_float("step_decay", 0.0, 0.7)
    return convert(algorithm, trial.params)


def convert(algorithm: type[AggregationAlgorithm], params: dict[str, Any]) -> dict[str, Any]:
    """Constructor arguments from a trial's parameters."""
    arguments = dict(params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    arguments["partition_kwargs"] = {"interval_growth": arguments.pop("interval_growth")}
    arguments["estimator_kwargs"] = {key: arguments.pop(key) for key in ("sweeps", "trace", "step_decay") if key in arguments}
    arguments["estimator"] = algorithm.default_estimator
    return arguments
