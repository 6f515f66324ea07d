"""Translate between Gymnasium's spaces and the flat arrays and action numbers that the learner uses."""

import itertools
import math
from decimal import Decimal
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_stateagg.partitions import Coordinates
from sb3_stateagg.partitions.coordinates import check_size

MAX_ACTIONS = 1024
_FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def _limits(space: spaces.Space) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)


class ObservationCodec:
    """Flattens observations, in the space's own order, into rows of float64."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        parts: dict[Any, spaces.Space] = {None: space}
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))
        for part in parts.values():
            if not isinstance(part, _FLAT_SPACES):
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
        check_size(sum(math.prod(shape) for shape in self.shapes.values()))
        self._shape = self.shapes.get(None)
        if isinstance(space, spaces.Discrete):
            self.coordinates = Coordinates.of_states(int(space.n), int(space.start))
            return
        names, whole = [], []
        for key, shape in self.shapes.items():
            label = key if isinstance(key, str) else "obs" if key is None else f"obs[{key}]"
            names += [label + (str(list(index)) if index else "") for index in np.ndindex(shape)]
            whole += [not isinstance(parts[key], spaces.Box)] * math.prod(shape)
        low, high = (
            np.concatenate([np.ravel(_limits(part)[side]) for part in parts.values()], dtype=float) for side in (0, 1)
        )
        self.coordinates = Coordinates(names, low, high, np.array(whole))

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


def _rows(value: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    array = np.array(value, np.float64, order="C")
    if array.shape == shape:
        return array.reshape(1, -1), False
    if array.shape[1:] == shape:
        return (array if len(shape) == 1 else array.reshape(len(array), math.prod(shape))), True
    raise ValueError(f"Unexpected observation shape {array.shape}: expected {shape}, or that with a batch axis in front.")


class ActionCodec:
    """
    Numbers the actions. A Box becomes a grid that includes its bounds.

    :param levels: values per coordinate of a Box; by default 5 for one coordinate and 3 for more
    """

    def __init__(self, space: spaces.Space, levels: int | None = None) -> None:
        if not isinstance(space, _FLAT_SPACES):
            raise ValueError(
                f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or Box, "
                "if need be through a gymnasium.ActionWrapper."
            )
        self.space = space
        low, high = (np.ravel(limit).astype(float) for limit in _limits(space))
        if isinstance(space, spaces.Box):
            if not np.isfinite([low, high]).all():
                raise ValueError(f"Box actions need finite bounds, got {space}. Use gymnasium.wrappers.TransformAction.")
            most = high - low + 1 if np.issubdtype(space.dtype, np.integer) else np.where(high > low, np.inf, 1)
            counts = np.minimum(levels or (5 if len(low) == 1 else 3), most)
        else:
            counts = high - low + 1
        self.counts = [int(count) for count in counts]
        if math.prod(self.counts) > MAX_ACTIONS:
            raise ValueError(
                f"{space} makes {Decimal(math.prod(self.counts)):.4g} distinct actions; the limit is {MAX_ACTIONS:,}. "
                "Lower action_levels, offer fewer actions through an ActionWrapper, or use SAC or PPO."
            )
        self._digits = np.array(list(itertools.product(*map(range, self.counts))))
        share = self._digits / np.maximum(counts - 1, 1)
        values = low * (1 - share) + high * share
        values = values if np.issubdtype(space.dtype, np.floating) else values.round()
        #: The env's action for each action number.
        self.table = values.astype(space.dtype).reshape(len(values), *(space.shape or ()))
        self.positions = share[:, :0] if isinstance(space, spaces.Discrete) else (2 * share - 1)[:, counts > 1]

    def __len__(self) -> int:
        return len(self.table)

    def numbers(self, actions: Any) -> np.ndarray:
        """The numbers of a batch of the env's actions; for a Box, of the nearest ones."""
        flat = self.table.reshape(len(self), -1).astype(float)
        given = np.asarray(actions, float).reshape(-1, 1, flat.shape[1])
        distance = np.square(given - flat).sum(axis=2)
        if not (distance.min(axis=1) <= (np.inf if isinstance(self.space, spaces.Box) else 0)).all():
            raise ValueError(f"{actions} is not an action of {self.space}")
        return distance.argmin(axis=1)

    def masks(self, masks: Any, n: int) -> np.ndarray:
        """
        One flag per row and action number, from masks in sb3-contrib's layout.

        That is a flag per action; for MultiDiscrete, the flags of each coordinate's values, one after another.
        """
        flags = np.array(masks, dtype=bool, order="C")
        width = sum(self.counts)
        if flags.size not in (width, n * width) or flags.shape[-1] != width:
            raise ValueError(f"action_masks needs {width} flags for each of {n} observations, got shape {flags.shape}")
        flags = flags.reshape(-1, width)
        if len(flags) < n:
            flags = flags.repeat(n, axis=0)
        if len(self.counts) > 1:
            flags = np.ascontiguousarray(flags[:, self._digits + np.cumsum([0, *self.counts[:-1]])].all(axis=2))
        if not flags.any(axis=1).all():
            raise ValueError(f"The action mask of env {flags.any(axis=1).argmin()} allows no action.")
        return flags

    def env_masks(self, flags: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`masks`."""
        return np.hstack(
            [flags @ (digit[:, None] == np.arange(n)) for digit, n in zip(self._digits.T, self.counts, strict=True)]
        )
