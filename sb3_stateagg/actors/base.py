"""The interface of whatever chooses actions."""

from typing import Protocol

import numpy as np

from sb3_stateagg.values import ActionSet
from sb3_stateagg.values.actions import NO_MASKS


class Actor(Protocol):
    """
    A policy: a function of action values, which takes the best action, or a gain schedule.

    It gives each state a row of scores, as :mod:`sb3_stateagg.values.actions` defines them.
    """

    @property
    def actions(self) -> ActionSet:
        """The factors of an action."""

    @property
    def softness(self) -> float:
        """Curvature added to each command's parabola."""

    def preferences(self, x: np.ndarray) -> np.ndarray:
        """The scores by which actions are chosen. Shape (n, ``actions.width``)."""

    def best(self, x: np.ndarray, masks: np.ndarray = NO_MASKS) -> np.ndarray:
        """The action in each state."""

    def temperature(self, rate: float) -> float:
        """The Boltzmann temperature for an exploration rate from 0 to 1."""
