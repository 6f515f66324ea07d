"""Translate between Gymnasium's action spaces and the learner's factors."""

import itertools
import math
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg.agent.observations import FLAT_SPACES, limits
from sb3_stateagg.values import ActionSet

MAX_ACTIONS = 1024  # in a list, or values of all factors together
MAX_FACTORS = 32
FEW_COMBINATIONS = 16  # up to here they are listed by default, which also captures how the factors interact


class ActionCodec:
    """
    Each coordinate of an action is a factor of its own, or else all their combinations form one list.

    :param levels: make each coordinate of a Box a choice among so many values, bounds included
    :param factored: whether to keep the factors apart; None to list only a few combinations
    :param joint: list the actions, for codevectors in the joint state-action space
    :param given_names: one for each coordinate; for Discrete, one for each action
    """

    def __init__(
        self,
        space: spaces.Space,
        levels: int | None = None,
        factored: bool | None = None,
        joint: bool = False,
        given_names: list[str] | None = None,
    ) -> None:
        if not isinstance(space, FLAT_SPACES):
            raise ValueError(
                f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or Box, "
                "if need be through a gymnasium.ActionWrapper."
            )
        self.space, self._shape = space, space.shape or ()
        self.low, self.high = low, high = [np.ravel(limit).astype(float) for limit in limits(space)]
        self._whole = not np.issubdtype(space.dtype, np.floating)
        counts, commands = high - low + 1, isinstance(space, spaces.Box) and levels is None
        if isinstance(space, spaces.Box):
            if not np.isfinite([low, high]).all():
                raise ValueError(f"Box actions need finite bounds, got {space}. Use gymnasium.wrappers.TransformAction.")
            most = counts if self._whole else np.where(high > low, np.inf, 1)
            counts = np.minimum(levels or (5 if len(low) == 1 else 3), most)
            commands = commands and bool((counts < most).any())
        #: The values of each coordinate in the list of actions. For commands, that list is only for display.
        self.counts = [int(count) for count in counts]
        if factored is None:
            factored = commands or math.prod(self.counts) > FEW_COMBINATIONS
        if factored and not joint and (commands or len(low) > 1):
            if len(low) > MAX_FACTORS or (not commands and sum(self.counts) > MAX_ACTIONS):
                raise ValueError(
                    f"{space} has too many actuators or values; the limits are {MAX_FACTORS} and {MAX_ACTIONS:,}. "
                    "Offer fewer through an ActionWrapper, or use SAC or PPO."
                )
            self.actions = ActionSet([0] * len(low) if commands else self.counts)
        else:
            share = self._digits / np.maximum(counts - 1, 1)
            positions = share[:, :0] if isinstance(space, spaces.Discrete) else (2 * share - 1)[:, counts > 1]
            self.actions = ActionSet([len(share)], positions if joint else None)
        self.continuous = not self.actions.levels.any()
        self._name(given_names)

    def _name(self, given: list[str] | None) -> None:
        size, discrete = len(self.low), isinstance(self.space, spaces.Discrete)
        #: Of each coordinate, and of each action of a Discrete space if the user named them.
        self.names = ["action" + (str(list(index)) if size > 1 else "") for index in np.ndindex(self._shape)]
        self.labels: list[str] | None = None
        if given is not None and len(given) == size:
            self.names = given
        elif given is not None and discrete and len(given) == self.counts[0]:
            self.labels = given
        elif given is not None:
            needed = f"{self.counts[0]} actions" if discrete else f"{size} coordinates"
            raise ValueError(f"action_names has {len(given)} names, and {self.space} has {needed}.")

    @cached_property
    def _digits(self) -> np.ndarray:
        if math.prod(self.counts) > MAX_ACTIONS:
            raise ValueError(
                f"A list of the actions of {self.space} has {Decimal(math.prod(self.counts)):.4g} entries; the limit is "
                f"{MAX_ACTIONS:,}. fitted_gp with factored_actions needs no list, and q_values() takes particular actions."
            )
        return np.array(list(itertools.product(*map(range, self.counts))))

    @cached_property
    def table(self) -> np.ndarray:
        """The list of actions, as the env takes them."""
        return self._from_shares(self._digits / self._steps)

    @property
    def _steps(self) -> np.ndarray:
        return np.maximum(np.array(self.counts) - 1.0, 1)

    def _from_shares(self, share: np.ndarray) -> np.ndarray:
        values = self.low * (1 - share) + self.high * share
        values = values.round() if self._whole else np.minimum(np.maximum(values, self.low), self.high)
        return values.astype(self.space.dtype).reshape(len(values), *self._shape)

    def decode(self, action: np.ndarray) -> np.ndarray:
        """A batch of the learner's actions, as the env takes them."""
        if self.actions.listed:
            return self.table.take(action, 0)
        return self._from_shares(0.5 * action + 0.5 if self.continuous else action / self._steps)

    def encode(self, actions: Any) -> np.ndarray:
        """The inverse of :meth:`decode`. For a Box it gives the nearest action."""
        given = np.asarray(actions, float)
        if given.size % len(self.low) or not np.isfinite(given).all():
            raise ValueError(f"{actions} is not an action of {self.space}")
        given = given.reshape(-1, len(self.low))
        share = ((given - self.low) / np.where(self.high > self.low, self.high - self.low, 1.0)).clip(0, 1)
        if self.continuous:
            return 2 * share - 1
        digits = (share * self._steps).round() * (self.high > self.low)
        if not isinstance(self.space, spaces.Box) and len(wrong := np.flatnonzero((self.low + digits != given).any(axis=1))):
            raise ValueError(f"{given[wrong[0]].squeeze()} is not an action of {self.space}")
        return np.ravel_multi_index(tuple(digits.astype(np.int64).T), self.counts) if self.actions.listed else digits

    def masks(self, masks: Any, n: int) -> np.ndarray:
        """
        One flag per row and score, from masks in sb3-contrib's layout, in any shape.

        That is a flag per action; for MultiDiscrete, the flags of each coordinate's values, one after another.
        """
        if self.continuous:
            raise ValueError("Continuous actions cannot be masked. Set action_levels to make them a grid of choices.")
        flags, width = np.array(masks, dtype=bool, order="C"), sum(self.counts)
        if flags.size not in (width, n * width):
            raise ValueError(f"action_masks needs {width} flags for each of {n} observations, got shape {flags.shape}")
        flags = flags.reshape(-1, width)
        if len(flags) < n:
            flags = flags.repeat(n, axis=0)
        if self.actions.listed and len(self.counts) > 1:
            flags = np.ascontiguousarray(flags[:, self._digits + np.cumsum([0, *self.counts[:-1]])].all(axis=2))
        possible = np.logical_or.reduceat(flags, self.actions.firsts, axis=1)
        if not possible.all():
            raise ValueError(f"The action mask of env {possible.all(axis=1).argmin()} allows no action.")
        return flags

    def env_masks(self, flags: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`masks`."""
        if not self.actions.listed:
            return flags
        return np.hstack(
            [flags @ (digit[:, None] == np.arange(n)) for digit, n in zip(self._digits.T, self.counts, strict=True)]
        )
