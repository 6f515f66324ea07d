"""
Stay near what a logged controller or a teacher did.

At each demonstrated state the policy may move from the demonstrated action towards the greedy one, but only as far as
the actions that were tried near that state reach. A controller that always acts alike leaves no evidence about other
actions, so it is copied. A noisy one is rid of its noise and improved by a small step, since values that were learned
from its narrow band of states mislead outside it. Random actions leave the policy free.
The actions that result are regressed on the cells.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from sb3_stateagg._utils.state import State
from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.values.actions import NO_MASKS, ActionSet
from sb3_stateagg.values.functions import Function, Table
from sb3_stateagg.values.memory import Memory, Transitions

CAPACITY = 20_000
RELEASE = 10_000  # steps of the model's own, over which the anchor loosens and after which it is dropped
MAX_REACH = 0.1  # a command may depart by the standard deviation of those that were tried, and at most by 5% of its range
NOTICEABLE = 0.05  # a difference between two commands: 2.5% of their range
COMMON = 0.5  # a choice is allowed where it was made this often, relative to the most common one
RANDOM = 0.85  # with this share of the variance of uniformly random actions, a log supports any action
WIDESPREAD = 0.3  # scatter in fewer of the states is taken for the controller's own switching
STRENGTH = 100.0  # of the pull, in typical differences between the values of actions


@dataclass(frozen=True, eq=False)
class Habit:
    """What was demonstrated, on one function's cells. Arrays have a row per demonstration."""

    x: np.ndarray
    action: np.ndarray
    regress: Callable[[np.ndarray], Function]  #: from targets at ``x`` to a function with those scores
    mean: Function  #: its scores are the mean loads of the actions; for a command, only that of u
    usual: np.ndarray  #: the same at ``x``
    misfit: np.ndarray  #: the squared distance of each action from that
    scatter: np.ndarray  #: per factor, the standard deviation that the state does not explain; 0 where there is none
    random: bool  #: the actions hardly depend on the state
    edition: tuple

    @property
    def evidence(self) -> float:
        """The share of the states near which different actions were tried."""
        return float(self.scatter.any(axis=1).mean())


@dataclass(eq=False)
class Anchor:
    """
    Demonstrations to stay near.

    :param logged: they were really taken, so that their scatter is evidence about actions. Labels are only copied.
    :param since: the model's transitions when they ended
    """

    shown: Memory
    logged: bool
    since: int

    @classmethod
    def to(cls, x: np.ndarray, action: np.ndarray, logged: bool, since: int) -> "Anchor":
        """From states and their actions."""
        anchor, stride = cls(Memory(CAPACITY), logged, since), -(-len(x) // CAPACITY) or 1
        anchor.add(x[::stride], action[::stride])
        return anchor

    def add(self, x: np.ndarray, action: np.ndarray) -> None:
        """More demonstrations."""
        self.shown.add(Transitions.last(x, action, np.zeros(len(x))))

    def slack(self, seen: int) -> float:
        """From 0 when the demonstrations ended, to 1 when the model's own experience has taken over."""
        return min(max(seen - self.since, 0) / RELEASE, 1.0) ** 2

    def habit(self, function: Function, last: Habit | None) -> Habit:
        """The demonstrations on the cells of ``function``. The ``last`` one serves while nothing has changed."""
        data, actions, edition = self.shown.transitions, function.actions, (self.shown, self.shown.n_added)
        if last is not None and last.edition == edition and last.mean.partition is function.partition:
            return last
        x, loads, regress = data.obs, _linear_loads(actions, data.action), function.regression(data.obs)
        mean, cells = regress(loads), function.partition.locate(x)
        residuals = loads - (usual := mean.scores(x))

        def in_cell(values: np.ndarray) -> np.ndarray:
            return cell_means(values, cells, np.zeros((function.partition.n_cells, values.shape[1])))[cells]

        misfit, scatter = (
            np.add.reduceat(np.square(residuals), actions.firsts, axis=1),
            np.zeros((len(x), len(actions.levels))),
        )
        if self.logged and len(x) > 1:
            # A poor fit leaves neighbouring states the same residual. Real scatter does not.
            jumps = np.square(residuals - residuals[_neighbours(function, x)]) / 2
            noise = in_cell(np.add.reduceat(jumps, actions.firsts, axis=1))
            real = (noise > 0.5 * in_cell(misfit)) & (noise > (NOTICEABLE / 2) ** 2 + 0.02 * (actions.levels > 0))
            scatter = np.sqrt(noise) * real * (real.mean(axis=0) > WIDESPREAD)
        uniform = np.where(actions.levels > 0, 1 - 1 / np.maximum(actions.levels, 1), 1 / 3)
        random = self.logged and bool((misfit.mean(axis=0) >= RANDOM * uniform).all())
        return Habit(x, data.action, regress, mean, usual, misfit.sum(axis=1), scatter, random, edition)

    def hold(self, function: Function, habit: Habit, seen: int) -> Function:
        """``function``, pulled towards the best actions that the evidence supports."""
        if habit.random:
            return (
                function.pulled(habit.mean, 0.0) if isinstance(function, Table) else function
            )  # a table shuns what was not tried
        actions, scores, slack = function.actions, function.scores(habit.x), self.slack(seen)
        shown = habit.action.reshape(len(scores), -1)
        free = actions.greedy(scores, NO_MASKS, function.softness).reshape(shown.shape)
        if actions.levels.any():
            most = np.repeat(np.maximum.reduceat(habit.usual, actions.firsts, axis=1), actions.sizes, axis=1)
            scattered = np.repeat(habit.scatter > 0, actions.sizes, axis=1)
            allowed = np.where(scattered, habit.usual >= np.minimum(COMMON * most, most), actions.loads(shown) > 0)
            best = actions.greedy(scores, allowed).reshape(shown.shape)
            gain = actions.part(scores, free) - actions.part(scores, best)
            best = np.where((gain > np.quantile(gain, 1 - slack))[:, None], free, best)
        else:
            usual = np.where(habit.scatter > 0, habit.usual[:, actions.firsts], shown)
            reach = np.minimum(habit.scatter, MAX_REACH) + 2 * slack
            best = free.clip(usual - reach, usual + reach).clip(-1, 1)
        pull = STRENGTH * (actions.gaps(scores) + function.softness or 1.0)
        return replace(function.pulled(habit.regress(_linear_loads(actions, best)), pull), softness=pull)

    def review(self, function: Function) -> tuple[float, float]:
        """The shares of the demonstrated states that have evidence about other actions, and where ``function`` departs."""
        habit, actions = self.habit(function, None), function.actions
        usual, chosen = actions.greedy(habit.usual, NO_MASKS, 1.0), function.best(habit.x)
        return habit.evidence, float((np.abs(chosen - usual).reshape(len(usual), -1) > NOTICEABLE).any(axis=1).mean())

    def state_dict(self) -> State:
        """For files."""
        data = self.shown.transitions
        return {
            "x": data.obs.copy(),
            "action": data.action.copy(),
            "logged": np.array(self.logged),
            "since": np.array(self.since),
        }

    @classmethod
    def restored(cls, state: State, n_coordinates: int, actions: ActionSet) -> "Anchor":
        """The inverse of :meth:`state_dict`, or ``ValueError``."""
        x, action = state["x"], state["action"]
        if x.shape != (len(action), n_coordinates) or not actions.contains(action):
            raise ValueError("its demonstrations do not fit the model's spaces")
        return cls.to(x, action, bool(state["logged"]), int(state["since"]))


def _linear_loads(actions: ActionSet, action: np.ndarray) -> np.ndarray:
    loads = actions.loads(action)
    loads[:, actions.firsts[actions.levels == 0] + 1] = 0
    return loads


def _neighbours(function: Function, x: np.ndarray) -> np.ndarray:
    """For each row of ``x``, another that is near it under the partition's metric."""
    partition = function.partition
    z = x if partition.coordinates.states else (partition.taming(x) - partition.shift) @ partition.metric
    z = z + np.random.default_rng(0).normal(size=z.shape) * 1e-6  # so that equal states pair off at random
    z = z @ np.linalg.eigh(z.T @ z)[1][:, -6:]  # a tree is slow in more directions
    return KDTree(z).query(z, 2, eps=1.0)[1][:, 1]
