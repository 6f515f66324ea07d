"""What a logged controller or a teacher usually did, and how much its actions scattered about that."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.values.actions import NO_MASKS, ActionSet
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.cloning import Cloner, linear_loads
from sb3_stateagg.values.functions import Expansion, Function, Table

NOTICEABLE = 0.05  # a difference between two commands: 2.5% of their range
RANDOM = 0.85  # with this share of the variance of uniformly random actions, a log supports any action
WIDESPREAD = 0.3  # scatter in fewer of the states is taken for the controller's own switching
LANDMARKS = 128
REFINING = 2.6e6  # cells times demonstrations times rounds of descent, at full effort


class Habit:
    """
    Demonstrations on one function's cells. Arrays have a row per demonstration.

    :param guess: the scores of an earlier clone at ``x``
    """

    def __init__(self, function: Function, x: np.ndarray, action: np.ndarray, guess: np.ndarray | None) -> None:
        self.x, self.action, self.importance, self._function = x, action, rarity(x), function
        actions, loads = function.actions, linear_loads(function.actions, action)
        self._cloner = None
        if isinstance(function, Expansion):
            self._cloner = Cloner(function.basis, actions, x, action, self.importance)
        self.clone = self.cloned(action, loads if guess is None else guess)
        slips = np.zeros(len(actions.levels)) if self._cloner is None else self._cloner.slips
        #: The clone's chance of each choice, and its commands, in the layout of the scores.
        self.usual = _expected_loads(actions, self.clone.scores(x), slips)
        self._residuals = loads - self.usual
        self._misfit = np.add.reduceat(np.square(self._residuals), actions.firsts, axis=1)
        uniform = np.where(actions.levels > 0, 1 - 1 / np.maximum(actions.levels, 1), 1 / 3)
        #: Whether the actions hardly depend on the state.
        self.random = bool((self._misfit.mean(axis=0) >= RANDOM * uniform).all())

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
        noise = in_cell(np.add.reduceat(jumps, actions.firsts, axis=1))
        real = (noise > 0.5 * in_cell(self._misfit)) & (noise > (NOTICEABLE / 2) ** 2 + 0.02 * (actions.levels > 0))
        return np.sqrt(noise) * real * (real.mean(axis=0) > WIDESPREAD)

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
        change = function.best(self.x) - self.usual_action
        return float((np.abs(change).reshape(len(change), -1) > NOTICEABLE).any(axis=1).mean())


def rarity(x: np.ndarray) -> np.ndarray:
    """
    How far each state is from the others, relative to the mean.

    A good controller's log sits at its set point, but the brief transients are what the controller is for.
    """
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    marks = z[np.random.default_rng(0).integers(len(z), size=LANDMARKS)]
    squares = np.square(z).sum(axis=1, keepdims=True) + np.square(marks).sum(axis=1) - 2 * z @ marks.T
    distances = np.sqrt(np.maximum(np.partition(squares, 2, axis=1)[:, 2], 0)) + 1e-6
    return (distances / distances.mean()).clip(0.1, 5)


def evenly(x: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most ``most`` rows, in order. Crowded states are the likeliest to be left out."""
    rows = np.arange(0, len(x), -(-len(x) // (5 * most)))
    tickets = np.random.default_rng(0).exponential(size=len(rows)) / rarity(x[rows])
    return rows[np.sort(np.argsort(tickets)[:most])]


def _expected_loads(actions: ActionSet, scores: np.ndarray, slips: np.ndarray) -> np.ndarray:
    def per_factor(reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(reduce.reduceat(values, actions.firsts, axis=1), actions.sizes, axis=1)

    odds = np.exp(scores - per_factor(np.maximum, scores))
    slips, levels = np.repeat(slips, actions.sizes), np.repeat(actions.levels, actions.sizes)
    chances = (1 - slips) * odds / per_factor(np.add, odds) + slips / np.maximum(levels, 1)
    return np.where(levels > 0, chances, scores.clip(-1, 1))


def _neighbours(function: Function, x: np.ndarray) -> np.ndarray:
    """For each row of ``x``, another that is near it under the partition's metric."""
    partition = function.partition
    z = x if partition.coordinates.states else (partition.taming(x) - partition.shift) @ partition.metric
    z = z + np.random.default_rng(0).normal(size=z.shape) * 1e-6  # so that equal states pair off at random
    z = z @ np.linalg.eigh(z.T @ z)[1][:, -6:]  # a tree is slow in more directions
    return KDTree(z).query(z, 2, eps=1.0)[1][:, 1].clip(max=len(z) - 1)
