"""The Zoo has no plugin hook, so registering changes its tables, and a few of its functions, in place."""

import io
import os
from contextlib import closing, redirect_stdout
from functools import cache, partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.base import AggregationAlgorithm
from sb3_stateagg.envs.callbacks import find_wrapper
from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.zoo import search
from sb3_stateagg.zoo.wrapped import WRAPPED

#: Name in the Zoo -> the config to use without ``--conf-file``.
_configs: dict[str, str] = {}


def register(
    name: str | None = None, algorithm: type[AggregationAlgorithm] | None = None, config: str | os.PathLike[str] | None = None
) -> None:
    """
    Make ``rl_zoo3``'s ``train()`` and ``enjoy()`` know our algorithms, their configs and their search spaces.

    With the three arguments, add one of your own as well.

    :param name: for ``--algo``, in lower case
    :param algorithm: a subclass of :class:`~sb3_stateagg.base.AggregationAlgorithm`, or of a preset such as ``ODAQ``
    :param config: its hyperparameters, as ``--conf-file`` takes them: a YAML file, a Python file or a module's name
    """
    from rl_zoo3 import ALGOS

    _register_ours()
    if name is None and algorithm is None and config is None:
        return
    if not name or config is None or not (isinstance(algorithm, type) and issubclass(algorithm, AggregationAlgorithm)):
        raise ValueError("To add an algorithm, give register() a name, a subclass of AggregationAlgorithm and a config.")
    if name != name.lower():
        raise ValueError(f"The Zoo's plots find only names in lower case: use {name.lower()!r}.")
    if name in ALGORITHMS or (name in ALGOS and not _is_ours(name)):
        raise ValueError(f"The Zoo already has an algorithm called {name!r}. Choose another name.")
    ALGOS[name], _configs[name] = algorithm, os.fspath(config)


@cache
def _register_ours() -> None:
    from rl_zoo3 import ALGOS
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    ALGOS.update(ALGORITHMS)
    for name, (algorithm, original) in WRAPPED.items():
        ALGOS[name] = algorithm
        HYPERPARAMS_SAMPLER[name], HYPERPARAMS_CONVERTER[name] = HYPERPARAMS_SAMPLER[original], HYPERPARAMS_CONVERTER[original]
    _configs.update({name: str(files("sb3_stateagg.zoo_configs") / f"{name}.yml") for name in (*ALGORITHMS, *WRAPPED)})
    _find_configs()
    _search_by_estimator()
    _merge_loaded_trials()
    _link_saved_partitions()


def _is_ours(name: str) -> bool:
    from rl_zoo3 import ALGOS

    return issubclass(ALGOS[name], AggregationAlgorithm)


def _find_configs() -> None:
    from rl_zoo3.exp_manager import ExperimentManager

    construct = ExperimentManager.__init__

    def with_our_config(self: Any, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        construct(self, *args, config=config, **kwargs)  # type: ignore[misc]
        if config is None:
            self.config = _configs.get(self.algo, self.config)

    ExperimentManager.__init__ = with_our_config  # type: ignore[method-assign]


def _search_by_estimator() -> None:
    """The Zoo tells a sampler of neither the config nor the env, and those two decide which estimator runs."""
    from rl_zoo3 import ALGOS
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

    optimize = ExperimentManager.hyperparameters_optimization

    def with_our_sampler(self: Any) -> None:
        if _is_ours(self.algo):
            with closing(self.create_envs(1, no_log=True)) as env:
                model: Any = ALGOS[self.algo](env=env, **self._hyperparams)
            HYPERPARAMS_SAMPLER[self.algo] = partial(search.sample, search.space(model.policy.estimator), self._hyperparams)
        optimize(self)

    ExperimentManager.hyperparameters_optimization = with_our_sampler  # type: ignore[method-assign]


def _merge_loaded_trials() -> None:
    """With ``--trial-id``, the Zoo would let the trial's ``estimator_kwargs`` replace all of the config's."""
    from rl_zoo3.exp_manager import ExperimentManager

    read = ExperimentManager.read_hyperparameters

    def with_the_trial(self: Any) -> Any:
        if _is_ours(self.algo) and self.storage and self.study_name and self.trial_id is not None:
            tuned = search.convert(self.load_trial(self.storage, self.study_name, self.trial_id, convert=False))
            self.trial_id = None
            with redirect_stdout(io.StringIO()):
                config = read(self)[0]
            self.custom_hyperparams = search.merge(config, tuned, self.custom_hyperparams or {})
        return read(self)

    ExperimentManager.read_hyperparameters = with_the_trial  # type: ignore[method-assign]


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
