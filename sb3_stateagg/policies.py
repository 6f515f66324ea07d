"""The SB3 policy: prediction in NumPy, and all learned state as tensors."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_stateagg._utils.state import FORMAT_VERSION, Stateful, all_or_nothing, check_version
from sb3_stateagg.agent.exploration import NO_MASKS, Explorer, epsilon_greedy
from sb3_stateagg.agent.learner import Learner
from sb3_stateagg.agent.normalization import Normalization
from sb3_stateagg.agent.spaces import ActionCodec, ObservationCodec
from sb3_stateagg.partitions import make_partition
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.settings import build, choice
from sb3_stateagg.values import ESTIMATORS, ActionSet, Task


class AggregationPolicy(BasePolicy):
    """
    A partition, the values on it, and the translation from and to the env's spaces.

    The algorithms build it; see :class:`~sb3_stateagg.base.AggregationAlgorithm` for the arguments.
    Saved files name this class by its import path, which therefore must not change.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule | None = None,
        partition: str = "oda",
        estimator: str | None = None,
        max_cells: int | None = None,
        partition_kwargs: dict[str, Any] | None = None,
        estimator_kwargs: dict[str, Any] | None = None,
        joint_actions: bool = False,
        action_levels: int | None = None,
        seed: int | None = None,
        **task: Any,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.observations = ObservationCodec(observation_space)
        self.action_codec = ActionCodec(action_space, action_levels)
        self.normalization = Normalization(self.observations)
        self.explorer = Explorer()
        self.reseed(seed)

        coordinates, actions = self.observations.coordinates, ActionSet(self.action_codec.positions, joint_actions)
        default = "fitted_table" if coordinates.states else "fitted_gp"
        estimator = choice("estimator", default if estimator is None else estimator, ESTIMATORS)
        self.estimator = build(ESTIMATORS[estimator], "estimator_kwargs", estimator_kwargs)
        partition_seed = int(self.explorer.rng.integers(2**48))
        self.partition = make_partition(partition, actions.extend(coordinates), max_cells, partition_kwargs, partition_seed)
        if joint_actions and (coordinates.states or not isinstance(self.partition, Codebook)):
            raise ValueError("joint_actions needs codevectors: use ODAQ or SOMQ, on observations that are not Discrete.")
        self.learner = Learner(self.partition, self.estimator, Task(actions, **task))
        self._arguments = {
            "partition": partition,
            "estimator": estimator,
            "max_cells": max_cells,
            "partition_kwargs": partition_kwargs,
            "estimator_kwargs": estimator_kwargs,
            "joint_actions": joint_actions,
            "action_levels": action_levels,
            **task,
        }

    def reseed(self, seed: int | None) -> None:
        """Seed training and, separately, prediction, so that evaluating cannot change what is learned."""
        self.explorer.rng, self.rng = np.random.default_rng(seed).spawn(2)

    def encode(self, observation: Any, row_name: str = "observation") -> tuple[np.ndarray, bool]:
        """Checked rows in the env's own units, and whether ``observation`` was a batch."""
        x, batched = self.observations.flatten(observation)
        if self.normalization.active:
            x = self.normalization.undo(x)
        self.partition.check(x, row_name)
        return x, batched

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The greedy action (the first, among ties), or an epsilon-greedy one unless ``deterministic``. Changes nothing.

        :param action_masks: which actions are allowed, as in sb3-contrib
        """
        x, batched = self.encode(observation)
        if deterministic:
            numbers = self.greedy(x, action_masks)
        else:
            masks = NO_MASKS if action_masks is None else self.action_codec.masks(action_masks, len(x))
            numbers = epsilon_greedy(self.estimator.q_values(x), masks, self.explorer.rate, self.rng)[0]
        actions = self.action_codec.table.take(numbers, 0)
        return (actions if batched else actions[0, ...]), state

    def greedy(self, x: np.ndarray, action_masks: np.ndarray | None = None) -> np.ndarray:
        """The number of the best allowed action for each encoded row."""
        q = self.estimator.q_values(x)
        return (q if action_masks is None else np.where(self.action_codec.masks(action_masks, len(x)), q, -np.inf)).argmax(1)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if th.jit.is_tracing() or th.compiler.is_compiling():  # a trace would record one action as a constant
            raise RuntimeError("This policy computes in NumPy, so torch cannot trace it. Use sb3_stateagg.export.to_c.")
        if isinstance(observation, dict):
            arrays: Any = {key: value.cpu().numpy() for key, value in observation.items()}
        else:
            arrays = observation.cpu().numpy()
        return th.as_tensor(self.predict(arrays, deterministic=deterministic)[0])

    def forward(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Actions for a batch of tensors."""
        return self._predict(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, **self._arguments}

    def _components(self) -> dict[str, Stateful]:
        """In the order of loading. The names say which kind of partition and estimator a state belongs to."""
        return {
            self.partition.name: self.partition,
            self.estimator.name: self.estimator,
            "explorer": self.explorer,
            "normalization": self.normalization,
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}format_version"] = th.tensor(FORMAT_VERSION)
        for name, component in self._components().items():
            for key, array in component.state_dict().items():
                destination[f"{prefix}{name}.{key}"] = th.from_numpy(array)

    def _load_from_state_dict(  # type: ignore[override]
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        components = self._components()
        given = {key.removeprefix(prefix): th.as_tensor(value).cpu().numpy() for key, value in state_dict.items()}
        part = "header"
        try:
            check_version(given.get("format_version", FORMAT_VERSION))
            with all_or_nothing(*components.values()):
                for part, component in components.items():
                    state = component.state_dict()
                    component.load_state_dict({key: given.get(f"{part}.{key}", state[key]) for key in state})
        except ValueError as error:  # SB3's load() would mistake a ValueError for an old DQN file
            raise RuntimeError(
                f"The saved state is damaged or does not fit this model. In its {part} part, {error}"
            ) from error

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        """Adopt a state of any number of cells, or change nothing. With ``strict=False``, absent entries stay as they are."""
        expected = {f"{name}.{key}" for name, part in self._components().items() for key in part.learned} | {"format_version"}
        missing, unexpected = sorted(expected - set(state_dict)), sorted(set(state_dict) - expected)
        if strict and (missing or unexpected) and state_dict.get("format_version", FORMAT_VERSION) == FORMAT_VERSION:
            raise RuntimeError(
                f"The saved state does not fit this model ({self.partition.name} with {self.estimator.name}). It is damaged, "
                f"or was learned with another algorithm or estimator. Missing keys: {missing}. Unexpected keys: {unexpected}."
            )
        return super().load_state_dict(state_dict, strict=False)._replace(missing_keys=missing, unexpected_keys=unexpected)


MlpPolicy = MultiInputPolicy = AggregationPolicy
