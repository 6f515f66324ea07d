"""What a logged controller or a teacher usually did, and how much its actions scattered about that."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.cloning import Cloner
from sb3_stateagg.values.coverage import rarity
from sb3_stateagg.values.functions import Expansion, Function, Table

NOTICEABLE = 0.05  # a difference between two commands: 2.5% of their range
RANDOM = 0.85  # with this share of the variance of uniformly random actions, a log supports any action
WIDESPREAD = 0.3  # scatter in fewer of the states is taken for the controller's own switching
MIN_RANDOM = 200  # with fewer rows there are too few kernels to tell a poor fit from random actions
REFINING = 2.6e6  # cells times demonstrations times rounds of descent, at full effort


class Habit:
    """
    Demonstrations on one function's cells. Arrays have a row per demonstration.

    :param guess: the scores of an earlier clone at ``x``
    :param least: the least importance of a row
    """

    def __init__(
        self, function: Function, x: np.ndarray, action: np.ndarray, guess: np.ndarray | None, least: float = 0.0
    ) -> None:
        self.x, self.action, self.importance, self._function = x, action, np.maximum(rarity(x), least), function
        actions, loads = function.actions, function.actions.linear_loads(action)
        self._cloner = None
        if isinstance(function, Expansion):
            self._cloner = Cloner(function.basis, actions, x, action, self.importance)
        self.clone = self.cloned(action, loads if guess is None else guess)
        slips = np.zeros(len(actions.levels)) if self._cloner is None else self._cloner.slips
        #: The clone's chance of each choice, and its commands, in the layout of the scores.
        self.usual = actions.expected_loads(self.clone.scores(x), slips)
        self._residuals = loads - self.usual
        self._misfit = actions.per_factor(np.add, np.square(self._residuals))

    def cloned(self, action: np.ndarray, guess: np.ndarray) -> Function:
        """A function on the same cells that takes ``action`` at ``x``, with scores as ``Cloner`` defines them."""
        function, cloner = self._function, self._cloner
        if cloner is not None:
            return self._scoring(cloner.basis, cloner.fit(action, cloner.nearest(guess)))
        assert isinstance(function, Table)
        shares = cell_means(function.actions.loads(action), function.partition.locate(self.x), np.zeros_like(function.values))
        return replace(function, values=np.log1p(1e4 * shares), pull=None)  # 0 for what was never taken

    def refined(self, effort: float, movable: bool) -> Expansion:
        """The clone, with its kernels shaped to the demonstrations. ``effort`` is up to 1."""
        assert isinstance(self.clone, Expansion) and self._cloner is not None
        basis, weights, cloner = self.clone.basis, self.clone.weights[1:], self._cloner
        for done in range(int(np.clip(effort * REFINING / (len(basis) * len(self.x)), 1, 8 * effort))):
            cloner = Cloner(basis, cloner.actions, self.x, self.action, self.importance) if done else cloner
            basis, weights = cloner.refine(self.action, weights, movable)
        return self._scoring(basis, weights)

    def _scoring(self, basis: Basis, weights: np.ndarray) -> Expansion:
        assert isinstance(self._function, Expansion)
        return replace(self._function, basis=basis, weights=np.vstack([np.zeros(len(basis)), weights]), pull=None)

    @cached_property
    def scatter(self) -> np.ndarray:
        """Per factor, the standard deviation of the actions that the state does not explain; 0 where there is none."""
        function = self.clone
        actions, cells = function.actions, function.partition.locate(self.x)

        def in_cell(values: np.ndarray) -> np.ndarray:
            return cell_means(values, cells, np.zeros((function.partition.n_cells, values.shape[1])))[cells]

        # A poor fit leaves neighbouring states the same residual. Real scatter does not.
        jumps = np.square(self._residuals - self._residuals[_neighbours(function, self.x)]) / 2
        noise = in_cell(actions.per_factor(np.add, jumps))
        real = (noise > 0.5 * in_cell(self._misfit)) & (noise > (NOTICEABLE / 2) ** 2 + 0.02 * (actions.levels > 0))
        return np.sqrt(noise) * real * (real.mean(axis=0) > WIDESPREAD)

    @cached_property
    def random(self) -> bool:
        """Whether the actions hardly depend on the state."""
        levels = self.clone.actions.levels
        uniform = np.where(levels > 0, 1 - 1 / np.maximum(levels, 1), 1 / 3)
        enough = len(self.x) >= MIN_RANDOM or self._cloner is None
        return enough and bool((self._misfit.mean(axis=0) >= RANDOM * uniform).all()) and self.evidence > 0.5

    @property
    def evidence(self) -> float:
        """The share of the states near which different actions were tried."""
        return float(self.scatter.any(axis=1).mean())

    @property
    def need(self) -> np.ndarray:
        """How much each state needs more cells. They would not explain noise."""
        errors = (self._misfit * (self.scatter == 0)).sum(axis=1)
        return self.importance * (errors + 0.5 * errors.mean() + 1e-30)

    @property
    def usual_action(self) -> np.ndarray:
        """The demonstrated actions without their noise."""
        return self.clone.actions.greedy(self.usual, NO_MASKS, 1.0)

    def departure(self, function: Function) -> float:
        """The share of the states in which ``function`` does not take the usual action."""
        return float(differs(function.best(self.x), self.usual_action).mean())


def differs(action: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which rows of two batches of actions differ noticeably."""
    return (np.abs(action - other).reshape(len(action), -1) > NOTICEABLE).any(axis=1)


def _neighbours(function: Function, x: np.ndarray) -> np.ndarray:
    """For each row of ``x``, another that is near it under the partition's metric."""
    partition = function.partition
    z = x if partition.coordinates.states else (partition.taming(x) - partition.shift) @ partition.metric
    z = z + np.random.default_rng(0).normal(size=z.shape) * 1e-6  # so that equal states pair off at random
    z = z @ np.linalg.eigh(z.T @ z)[1][:, -6:]  # a tree is slow in more directions
    return KDTree(z).query(z, 2, eps=1.0)[1][:, 1].clip(max=len(z) - 1)
