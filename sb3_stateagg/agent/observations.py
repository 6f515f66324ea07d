"""Translate Gymnasium's observations into the flat rows that the learner uses."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_stateagg.partitions import Coordinates
from sb3_stateagg.partitions.coordinates import check_size

FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def limits(space: spaces.Space) -> tuple[Any, Any]:
    """The least and the greatest value of each coordinate of a flat space."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)


class ObservationCodec:
    """
    Flattens observations, in the space's own order, into rows of float64.

    :param given_names: one for each coordinate
    """

    def __init__(self, space: spaces.Space, given_names: list[str] | None = None) -> None:
        self.space = space
        parts: dict[Any, spaces.Space] = {None: space}
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))
        for part in parts.values():
            if not isinstance(part, FLAT_SPACES):
                raise ValueError(
                    f"Observations of {part} are not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, or one Dict "
                    "or Tuple of those; gymnasium.wrappers.FlattenObservation converts most others."
                )
            if is_image_space(part):
                raise ValueError(
                    f"Images ({part}) are not supported: distances between pixels say little about states. "
                    "Extract a few features with an ObservationWrapper, or use DQN with CnnPolicy."
                )
        self.shapes = {key: part.shape or () for key, part in parts.items()}
        check_size(size := sum(math.prod(shape) for shape in self.shapes.values()))
        if given_names is not None and len(given_names) != size:
            raise ValueError(f"observation_names has {len(given_names)} names, and the observation has {size} coordinates.")
        self._shape = self.shapes.get(None)
        if isinstance(space, spaces.Discrete):
            self.coordinates = Coordinates.of_states(int(space.n), int(space.start))
            self.coordinates.names = given_names or self.coordinates.names
            return
        names, whole = [], []
        for key, shape in self.shapes.items():
            label = key if isinstance(key, str) else "obs" if key is None else f"obs[{key}]"
            names += [label + (str(list(index)) if index else "") for index in np.ndindex(shape)]
            whole += [not isinstance(parts[key], spaces.Box)] * math.prod(shape)
        low, high = (np.concatenate([np.ravel(limits(part)[side]) for part in parts.values()], dtype=float) for side in (0, 1))
        self.coordinates = Coordinates(given_names or names, low, high, np.array(whole))

    def flatten(self, observation: Any) -> tuple[np.ndarray, bool]:
        """New rows for one observation or a batch, and whether it was a batch."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "Got an (obs, info) tuple instead of an observation. You are probably mixing Gym API with SB3 VecEnv API: "
                "`obs, info = env.reset()` (Gym) vs `obs = vec_env.reset()` (SB3 VecEnv)."
            )
        if self._shape is not None:
            return _rows(observation, self._shape)
        if isinstance(observation, list):
            raise ValueError(f"A batch of {self.space} is one array per part, as a VecEnv gives it, and not a list.")
        try:
            pieces = [_rows(observation[key], shape) for key, shape in self.shapes.items()]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"Expected an observation with the parts {list(self.shapes)}, got {observation!r}") from None
        return np.hstack([rows for rows, _ in pieces]), any(batched for _, batched in pieces)

    def from_env(self, observation: Any, n: int) -> np.ndarray:
        """New rows for the observations of ``n`` envs. As for DQN, only sizes must match: a bare number fills a Box of one."""
        if self._shape is not None:
            return np.array(observation, np.float64, order="C").reshape(n, len(self.coordinates))
        return np.hstack(
            [np.array(observation[key], np.float64).reshape(n, math.prod(shape)) for key, shape in self.shapes.items()]
        )

    def unflatten(self, x: np.ndarray, floats: bool = False) -> Any:
        """A batch of observations, as a VecEnv gives it, from rows. With ``floats``, each Box is float32."""
        parts, start = {}, 0
        for key, shape in self.shapes.items():
            part = self.space if key is None else self.space[key]  # type: ignore[index]
            dtype = np.float32 if floats and isinstance(part, spaces.Box) else part.dtype
            parts[key] = x[:, start : (start := start + math.prod(shape))].reshape(len(x), *shape).astype(dtype)
        return parts[None] if None in parts else parts if isinstance(self.space, spaces.Dict) else tuple(parts.values())


def _rows(value: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    array = np.array(value, np.float64, order="C")
    if array.shape == shape or (array.ndim == 0 and math.prod(shape) == 1):
        return array.reshape(1, -1), False
    if array.shape[1:] == shape:
        return (array if len(shape) == 1 else array.reshape(len(array), math.prod(shape))), True
    raise ValueError(f"Unexpected observation shape {array.shape}: expected {shape}, or that with a batch axis in front.")
