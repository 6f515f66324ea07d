"""Put a partition in front of any algorithm."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_stateagg.agent.observations import ObservationCodec
from sb3_stateagg.partitions import PARTITIONS, Partition, make_partition
from sb3_stateagg.partitions.files import pack, unpack
from sb3_stateagg.settings import choice

#: The attribute under which PartitionUpdateCallback keeps the partition on a model, and so in its saved files.
MODEL_ATTRIBUTE = "aggregation_partition"
OUTPUTS = ("centre", "center", "cell", "membership")


def partition_of(source: Any) -> Partition:
    """
    A copy of the learned partition of ``source``.

    That is a partition, its ``.npz`` file, one of this package's models, any model trained behind
    :class:`VecAggregateObservation`, or that model's ``.zip`` file.
    """
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix == ".npz" or Path(f"{source}.npz").exists():
            return Partition.load(source)  # type: ignore[type-abstract]
        attributes = load_from_zip_file(Path(source), device="cpu")[0] or {}
    else:
        own = getattr(source, "partition", source)
        if isinstance(own, Partition):
            if not own.fitted:
                raise ValueError("The partition has learned nothing yet: fit it, or train its model, first.")
            return unpack(pack(own))
        attributes = getattr(source, "__dict__", {})
    if MODEL_ATTRIBUTE not in attributes:
        raise ValueError(
            f"Found no partition in {source}. It must be trained with PartitionUpdateCallback; "
            "for a saved ODAQ or PASASarsa, pass the loaded model."
        )
    return unpack(attributes[MODEL_ATTRIBUTE])


def _is_file(name: str) -> bool:
    return any(Path(name + suffix).is_file() for suffix in ("", ".zip", ".npz"))


class _Aggregator:
    """What both wrappers do to observations."""

    def __init__(self, codec: ObservationCodec, partition: Partition, output: str) -> None:
        self.codec, self.partition, self.output = codec, partition, choice("output", output, OUTPUTS)
        ours, theirs = codec.coordinates, partition.coordinates
        if len(ours) != len(theirs) or (theirs.states and (ours.low, ours.high) != (theirs.low, theirs.high)):
            raise ValueError(f"The partition divides {theirs.names}, which does not fit observations of {codec.space}.")
        self.dtype = np.float64 if codec.space.dtype == np.float64 else np.float32
        self.space: spaces.Space = spaces.Box(-np.inf, np.inf, (len(ours),), self.dtype)
        # Sized for every cell there will ever be, since a space cannot grow.
        if self.output == "cell":
            self.space = spaces.Discrete(partition.max_cells)
        elif self.output == "membership":
            self.space = spaces.Box(0, 1, (partition.max_cells,), np.float32)

    def __call__(self, obs: Any, n: int = 1, learn: bool = False) -> np.ndarray:
        partition, x = self.partition, self.codec.from_env(obs, n)
        partition.check(x, "env")
        if learn:
            partition.gather(x)
        if self.output == "membership":
            shares = np.zeros((len(x), partition.max_cells), np.float32)
            shares[:, : partition.n_cells] = partition.soften(x)
            return shares
        cells = partition.locate(x)
        return cells if self.output == "cell" else partition.centres.take(cells, 0).astype(self.dtype)


class VecAggregateObservation(VecEnvWrapper):
    """
    Replace each observation by its cell. :class:`~sb3_stateagg.envs.callbacks.PartitionUpdateCallback` adapts the cells.

    :param venv: the envs; ``VecNormalize``, if any, goes outside this wrapper
    :param partition: ``oda``, ``pasa``, ``som``, ``grid`` or a class for a new one; a :class:`Partition`, which is used
        as it is; or anything else that :func:`partition_of` takes, for a copy
    :param output: ``centre`` (the cell's, in the env's units), ``cell`` (its number) or ``membership`` (soft, of all cells)
    :param max_cells: for a new partition
    :param partition_kwargs: for a new partition
    :param seed: for a new partition
    """

    def __init__(
        self,
        venv: VecEnv,
        partition: Any = "oda",
        output: str = "centre",
        max_cells: int | None = None,
        partition_kwargs: dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise ValueError("VecAggregateObservation wraps a VecEnv: use make_vec_env, or AggregateObservation for one env.")
        if unwrap_vec_normalize(venv) is not None:
            raise ValueError(
                "The partition scales observations itself, and VecNormalize's moving statistics would shift its cells. "
                "Drop VecNormalize, or wrap in this order: VecNormalize(VecAggregateObservation(env))."
            )
        codec = ObservationCodec(venv.observation_space)
        named = isinstance(partition, str) and (partition in PARTITIONS or not _is_file(partition))
        if named or isinstance(partition, type):
            partition = make_partition(partition, codec.coordinates, max_cells, partition_kwargs, seed)
        elif partition_kwargs:
            raise ValueError("partition_kwargs are for a new partition; this one already has its settings.")
        elif not isinstance(partition, Partition):
            partition = partition_of(partition)
        elif not hasattr(partition, "coordinates"):
            partition.setup(codec.coordinates)
        self._aggregate = _Aggregator(codec, partition, output)
        self.learning = False  # whether steps feed the partition's statistics
        self.linked = False  # whether it belongs to a model in training, and so may still be empty
        super().__init__(venv, self._aggregate.space)

    @property
    def partition(self) -> Partition:
        """The partition in use. A new one must fit the wrapper's spaces."""
        return self._aggregate.partition

    @partition.setter
    def partition(self, partition: Partition) -> None:
        aggregate = _Aggregator(self._aggregate.codec, partition, self._aggregate.output)
        if aggregate.space != self.observation_space:
            raise ValueError(f"The partition has max_cells={partition.max_cells}, and the wrapper {self.partition.max_cells}.")
        self._aggregate = aggregate

    def reset(self) -> VecEnvObs:
        return self._aggregate(self.venv.reset(), self.num_envs)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        # Not in reset(): learn() resets before any callback can link the wrapper.
        if not (self.linked or self.partition.fitted):
            raise RuntimeError(
                "VecAggregateObservation has no learned partition. To train, pass PartitionUpdateCallback() to learn(). "
                "To evaluate, wrap with VecAggregateObservation(env, model)."
            )
        infos = [self._last_info(info) if done else info for info, done in zip(infos, dones.tolist(), strict=True)]
        return self._aggregate(obs, self.num_envs, self.learning), rewards, dones, infos

    def _last_info(self, info: dict[str, Any]) -> dict[str, Any]:
        """A copy, since envs may share one dict. Not every VecEnv keeps the last observation, and none casts it."""
        info = dict(info)
        if (last := info.pop("terminal_observation", None)) is not None:
            info["terminal_observation"] = self._aggregate(last)[0]
        return info


class AggregateObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """
    Apply a frozen copy of a learned partition to one env, outside SB3.

    :param partition: anything that :func:`partition_of` takes
    :param output: as for :class:`VecAggregateObservation`
    """

    def __init__(self, env: gym.Env, partition: Any, output: str = "centre") -> None:
        self.partition = partition_of(partition).freeze()
        # The spec keeps the copy: the source may be a whole model, or a file that changes.
        gym.utils.RecordConstructorArgs.__init__(self, partition=self.partition, output=output)
        gym.ObservationWrapper.__init__(self, env)
        self._aggregate = _Aggregator(ObservationCodec(env.observation_space), self.partition, output)
        self.observation_space = self._aggregate.space

    def observation(self, observation: Any) -> Any:
        return self._aggregate(observation)[0]
