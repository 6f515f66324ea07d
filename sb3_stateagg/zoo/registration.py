"""The Zoo has no plugin hook, so registering changes its tables, and three of its functions, in place."""

from functools import cache, partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.envs.callbacks import find_wrapper
from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.zoo import search

#: Names for SB3's own algorithms behind VecAggregateObservation. Each has a config of its own.
WRAPPED = {"ppo_oda": "ppo", "dqn_oda": "dqn"}


@cache
def register() -> None:
    """Make ``rl_zoo3``'s ``train()`` and ``enjoy()`` know our algorithms, their configs and their search spaces."""
    from rl_zoo3 import ALGOS
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    tables: tuple[dict[str, Any], ...] = ALGOS, HYPERPARAMS_SAMPLER, HYPERPARAMS_CONVERTER
    for name, algorithm in ALGORITHMS.items():
        entries = algorithm, partial(search.sample, algorithm), search.convert
        for table, entry in zip(tables, entries, strict=True):
            table[name] = entry
    for name, original in WRAPPED.items():
        for table in tables:
            table[name] = table[original]
    _find_shipped_configs()
    _link_saved_partitions()


def _find_shipped_configs() -> None:
    from rl_zoo3.exp_manager import ExperimentManager

    construct = ExperimentManager.__init__

    def with_our_config(self: Any, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        construct(self, *args, config=config, **kwargs)  # type: ignore[misc]
        if config is None and self.algo in (*ALGORITHMS, *WRAPPED):
            self.config = str(files("sb3_stateagg.zoo_configs") / f"{self.algo}.yml")

    ExperimentManager.__init__ = with_our_config  # type: ignore[method-assign]


def _link_saved_partitions() -> None:
    """``enjoy`` and ``record_video`` find a model and then build an env, but never introduce the two."""
    utils = import_module("rl_zoo3.utils")
    find_model, create_env = utils.get_model_path, utils.create_test_env
    found: list[str] = []

    def get_model_path(*args: Any, **kwargs: Any) -> tuple[str, str, str]:
        prefix, model_path, log_path = find_model(*args, **kwargs)
        found[:] = [model_path]
        return prefix, model_path, log_path

    def create_test_env(*args: Any, **kwargs: Any) -> Any:
        env = create_env(*args, **kwargs)
        wrapper = find_wrapper(env)
        if wrapper is not None and found and not wrapper.partition.fitted:
            wrapper.partition = partition_of(Path(found.pop()))
        return env

    for module in ("rl_zoo3", "rl_zoo3.utils", "rl_zoo3.enjoy"):
        vars(import_module(module)).update(get_model_path=get_model_path, create_test_env=create_test_env)
