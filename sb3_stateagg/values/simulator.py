"""
A simulator learned from a log, which knows where it stops being right.

A simulated step is the regression's prediction, plus its error on a logged transition from a nearby state. So the simulator
keeps the log's noise, and where the regression is poor it is noisy too. A step beyond the evidence ends the episode with a
low reward, as in "MOReL: Model-Based Offline Reinforcement Learning".
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sb3_stateagg.values.anchor import mishaps
from sb3_stateagg.values.costs import evened
from sb3_stateagg.values.coverage import rarity
from sb3_stateagg.values.dynamics import Dynamics
from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.memory import Transitions
from sb3_stateagg.values.screening import screen
from sb3_stateagg.values.support import FAMILIAR, Support

MIN_ROWS, MAX_ROWS = 500, 16_384
MAX_COORDINATES, MAX_SCORES = 32, 64
MAX_ERROR = 0.3  # a prediction is unknown if its standard error exceeds this share of a typical step
NEIGHBOURS = 3
FEW_COORDINATES = 5
ENOUGH_STARTS = 24  # with fewer logged episodes, simulated ones also begin elsewhere
JITTER = 0.3  # of a start, as a share of the difference between two others
FEW_VALUES = 8  # a coordinate with no more is a switch, which is replayed and not predicted


class Step(NamedTuple):
    """What follows a batch of states and actions."""

    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    unknown: np.ndarray  #: the log holds no evidence about the step, so it counts as a costly end


class Simulator:
    """
    :param data: a log that :meth:`suits`
    :param function: one that was fitted to it
    :param horizon: what a reward of 1 at every step is worth
    """

    def __init__(self, data: Transitions, function: Function, horizon: float) -> None:
        data, wild, rare, _ = screen(data, function.partition)
        odd = wild | (rare & (rare.mean() < 0.02))  # its regression takes readings as they come, uncompressed
        first = ~np.isin(np.arange(len(data.obs)), data.successors()[0])  # before thinning, which cuts episodes
        self.starts = data.obs[first & ~odd if (first & ~odd).any() else ~odd]
        self.data = data = data._replace(reward=evened(data, function.actions.listed, True)[0]).rows(~odd).thinned(MAX_ROWS)
        self.actions, self.horizon, x, going = function.actions, horizon, data.obs, ~data.terminated

        #: The share of the usual work that is spent in it. Steps cost more where there are many coordinates.
        self.effort = 1.0 if x.shape[1] <= FEW_COORDINATES else 0.6
        rare, bad = rarity(x), mishaps(data)
        self.spread = np.random.default_rng(0).choice(len(x), 4096, p=rare / rare.sum())  # rows that cover the states evenly
        self.support = Support.of(function, x[self.spread])
        self._mean, deviation = x[self.spread].mean(axis=0), x[self.spread].std(axis=0)
        self._unit = np.divide(1.0, deviation, out=np.zeros_like(deviation), where=deviation > 1e-11 * np.abs(self._mean))
        z = self._standardised(x)
        self._tree, self._rules = KDTree(self._key(z, data.action)), _Rules.of(data.next_obs)
        # A neighbour that only lends its noise need not be so near, which makes the search quicker.
        self._roughly = 2.0 if bad.any() or self._rules.switches.any() else 6.0

        # A step that a wall cut short does not show the law of motion.
        free = going & ~((data.next_obs[:, None] == self._rules.walls) & ~self._rules.switches).any(axis=(1, 2))
        fitted = free if free.sum() >= MIN_ROWS else going
        outcomes, rewards = np.c_[data.next_obs - x, data.reward][fitted], data.reward[going]
        self._usual, self._scale = outcomes.mean(axis=0), outcomes.std(axis=0) + 1e-9 * np.abs(outcomes).max(axis=0) + 1e-300
        self.dynamics = Dynamics(self.actions, z[fitted], data.action[fitted], (outcomes - self._usual) / self._scale)
        self._residuals = np.zeros((len(x), outcomes.shape[1]))
        self._residuals[fitted] = self.dynamics.residuals
        self._rewards = rewards.min(), rewards.max()
        #: What an unknown step pays in learning, and in judging. In learning a sheer cliff would draw all cells to its edge.
        low, lowest = horizon * np.quantile(rewards, [0.05, 0.002])
        ending = data.reward[~going].min(initial=np.inf if np.ptp(self._rewards) else 0.0)  # equal rewards pay for lasting
        self.penalty, self.strict_penalty = min(low, ending), min(lowest, ending)
        #: What a step pays when things go badly, and when they go best.
        self.stakes = min(np.quantile(data.reward[~bad], 0.002), ending / horizon), rewards.max()

    @staticmethod
    def suits(data: Transitions, function: Function) -> bool:
        """Whether there are enough transitions that lead somewhere, in few enough dimensions."""
        small = data.obs.shape[1] <= MAX_COORDINATES and function.actions.width <= MAX_SCORES
        return small and int((~data.thinned(MAX_ROWS).terminated).sum()) >= MIN_ROWS

    def evidence(self) -> float:
        """The share of the log's states at which the outcome of a random action is known."""
        z, rng = self._standardised(self.data.obs[self.spread[:1024]]), np.random.default_rng(0)
        varied = np.ptp(self.data.action) > 0
        return float(varied and 1 - self._doubtful(self.dynamics.features(z, self.actions.random(len(z), rng))).mean())

    def reset(self, n: int, anywhere: float, rng: np.random.Generator) -> np.ndarray:
        """
        ``n`` states like those in which episodes began, or with the chance ``anywhere`` like any.

        A log has few episodes, so each start is moved by part of the difference between two others.
        """
        anywhere = max(anywhere, 1 - len(self.starts) / ENOUGH_STARTS)  # a log may be one long run
        x, one, other = self.starts[rng.integers(len(self.starts), size=(3, n))]
        moved = self._rules.enforce(x + JITTER * (one - other), x)
        x = np.where((self.support.status(moved) == FAMILIAR)[:, None], moved, x)
        return np.where(rng.random((n, 1)) < anywhere, self.data.obs[rng.choice(self.spread, n)], x)

    def step(self, x: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> Step:
        """One step from each state. It terminates if the nearby logged one did."""
        data, z, n = self.data, self._standardised(x), len(x)
        neighbours = self._tree.query(self._key(z, action), NEIGHBOURS, eps=self._roughly)[1]
        near = neighbours[np.arange(n), rng.integers(NEIGHBOURS, size=n)]
        features, ended = self.dynamics.features(z, action), data.terminated[near]
        outcome = self._usual + self._scale * (self.dynamics.predict(features) + self._residuals[near])
        next_obs = self._rules.enforce(x + outcome[:, :-1], data.next_obs[near])
        unknown = self._doubtful(features) | (~ended & (self.support.status(next_obs) != FAMILIAR))
        reward = np.where(ended, data.reward[near], outcome[:, -1].clip(*self._rewards))
        return Step(next_obs, np.where(unknown, self.penalty, reward), ended | unknown, unknown)

    def expect(self, x: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean next states and rewards, which is quick. Nothing ends: states stop at the limits of the logged ones."""
        outcome = self._usual + self._scale * self.dynamics.predict(self.dynamics.features(self._standardised(x), action))
        return self._rules.enforce(x + outcome[:, :-1], x).clip(*self.support.limits), outcome[:, -1]

    def knows(self, x: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Whether the log shows what each action does in its state."""
        return ~self._doubtful(self.dynamics.features(self._standardised(x), action))

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        return (x - self._mean) * self._unit

    def _key(self, z: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Neighbours should have made the same choices too."""
        return np.hstack([z, 0.2 * self.actions.loads(action)[:, self.actions.choices]])

    def _doubtful(self, features: np.ndarray) -> np.ndarray:
        return (self.dynamics.error(features)[:, :-1] * ~self._rules.switches).max(axis=1) > MAX_ERROR


class _Rules(NamedTuple):
    """What every logged state obeys exactly. Small errors of prediction would otherwise lead away from all of them."""

    switches: np.ndarray  #: which coordinates have few values
    walls: np.ndarray  #: the lower and upper limits at which coordinates stop
    circles: np.ndarray  #: pairs of coordinates that are a cosine and a sine

    @classmethod
    def of(cls, x: np.ndarray) -> "_Rules":
        switches = np.array([len(np.unique(column)) <= FEW_VALUES for column in x.T])
        ends = np.array([x.min(axis=0), x.max(axis=0)])
        walls = np.where((x[:, None] == ends).sum(axis=0) > 3, ends, [[-np.inf], [np.inf]])
        squares = np.square(x[:: len(x) // 256 + 1])
        unit = (np.abs(squares[:, :, None] + squares[:, None] - 1) < 0.01).all(axis=0) & ~switches & ~switches[:, None]
        unit &= (np.ptp(squares, axis=0) > 0.1) & (unit.sum(axis=0) == 1)
        return cls(switches, walls, np.argwhere(np.triu(unit, 1)))

    def enforce(self, x: np.ndarray, logged: np.ndarray) -> np.ndarray:
        x = np.where(self.switches, logged, x.clip(*self.walls))
        x[:, self.circles] /= np.linalg.norm(x[:, self.circles], axis=2, keepdims=True) + 1e-300
        return x
