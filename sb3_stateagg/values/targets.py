"""Lambda-returns over a memory: the targets of the fitted estimators."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.base import Task
from sb3_stateagg.values.costs import Fines
from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.memory import NO_ACTION, Transitions

MAX_GAIN = 0.99  # the quantile at which the gain from a better action is capped


@kernel()
def lambda_returns(
    reward: np.ndarray,
    successor: np.ndarray,
    next_value: np.ndarray,
    baseline: np.ndarray,
    trace: np.ndarray,
    gamma: float,
    low: float,
    high: float,
    returns: np.ndarray,
) -> None:
    """
    Backwards along each episode: G = r + gamma * (next_value + trace * (next G - baseline)).

    :param successor: as from ``Memory.successors``
    :param low: the least value that the rewards allow
    :param high: the greatest
    """
    for i in range(len(reward) - 1, -1, -1):
        row, total = successor[i], reward[i]
        if row >= 0:
            value = next_value[i]
            if row < len(reward):
                value += trace[i] * (returns[row] - baseline[i])
            total += gamma * min(max(value, low), high)
        returns[i] = total


@kernel()
def _taken(base: np.ndarray, scores: np.ndarray, columns: np.ndarray, loads: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        total = base[i]
        for j in range(columns.shape[1]):
            total += loads[i, j] * scores[i, columns[i, j]]
        out[i] = total


class Backup(NamedTuple):
    """One target per remembered transition."""

    returns: np.ndarray
    error: np.ndarray  #: the return less the present value of the action that was taken


class Targets:
    """
    What all sweeps of one refit share.

    :param successor: as from ``Memory.successors``
    :param acting: the function whose temperature and softness define the policies
    :param trace: lambda, where the next action is one that the values prefer
    :param stale_trace: lambda where it was preferred only when it was taken. Exploratory actions cut the trace.
    :param smoothed: the values are smoothed across cells, and so are not exact
    :param fines: the rewards that stand for larger costs
    """

    def __init__(
        self,
        data: Transitions,
        successor: np.ndarray,
        task: Task,
        acting: Function,
        trace: float,
        stale_trace: float,
        smoothed: bool = False,
        fines: Fines | None = None,
    ) -> None:
        self.fines = fines
        self.data, self.successor, self.task, self.softness = data, successor, task, acting.softness
        self.temperature, self.trace = acting.temperature(task.randomness * (smoothed or task.on_policy)), trace
        self.linked = (successor >= 0) & (successor < len(successor))
        self.probed = np.flatnonzero(self.linked)[:: len(successor) // 4096 + 1] if smoothed else np.zeros(0, np.int64)
        self.next_row = np.maximum(successor, 0)
        self.stale = stale_trace * data.greedy.take(self.next_row, mode="clip")
        self.terms = task.actions.terms(data.action)
        self.followed = np.flatnonzero(task.fixed * (data.next_action.reshape(len(successor), -1)[:, 0] != NO_ACTION))
        # A value is a weighted mean of last rewards and of other rewards repeated for ever.
        ends = np.where(data.terminated, data.reward, data.reward / max(1 - task.gamma, 1e-12))
        ends = ends if fines is None else np.append(ends, fines.reward.min() * task.horizon)
        ends = np.append(ends, 0.0) if task.gamma > 0.999 else ends  # values then start far short of "for ever"
        self.low, self.high = float(ends.min()), float(ends.max())

    def __call__(self, base: np.ndarray, scores: np.ndarray) -> Backup:
        """From the values of every remembered state, then of the states that no remembered transition starts from."""
        data, task, rows = self.data, self.task, self.next_row
        taken, returns = np.empty((2, len(rows)))
        _taken(base, scores, *self.terms, taken)
        # Smoothed values are the Boltzmann policy's, as in maximum-entropy methods. Only SARSA counts epsilon too.
        policy = task.epsilon * task.on_policy, self.temperature
        best, expected, _ = task.actions.outlook(scores, rows, data.next_mask, self.softness, *policy)
        next_base, next_taken = base[rows], taken.take(rows, mode="clip")
        next_value, regret = next_base + expected, np.maximum(next_base + best - next_taken, 0)
        if self.temperature:
            preferred = np.exp((regret / (-2 * len(task.actions.levels) * self.temperature)).astype(np.float32))
            trace, baseline = np.maximum(self.trace * preferred, self.stale), next_value
        else:
            trace, baseline = np.where(regret > 0, self.stale, self.trace), np.where(regret > 0, next_value, next_taken)
        if len(self.probed):
            # Where data are sparse, a chance peak promises gains that raise the peak further. Capping the largest ends that.
            cap = np.quantile((next_value - next_taken)[self.probed], MAX_GAIN)
            excess = np.maximum(next_value - next_taken - max(cap, 0.0), 0) * self.linked
            next_value, baseline = next_value - excess, baseline - excess * (baseline == next_value)
        if len(i := self.followed):  # the values of a fixed policy
            next_value[i] = baseline[i] = next_base[i] + task.actions.part(scores[rows[i]], data.next_action[i])
            trace[i] = self.trace
        reward = data.reward if self.fines is None else self._deterring(self.fines, base, scores, next_value)
        lambda_returns(reward, self.successor, next_value, baseline, trace, task.gamma, self.low, self.high, returns)
        return Backup(returns, returns - taken)

    def _deterring(self, fines: Fines, base: np.ndarray, scores: np.ndarray, next_value: np.ndarray) -> np.ndarray:
        """
        The rewards, with each fine large enough to leave its action a margin behind the best one.

        Where no action avoids a fine, the best one sinks with it from sweep to sweep, until it counts in full.
        """
        rows, reward = fines.rows, self.data.reward.copy()
        best = base[rows] + self.task.actions.part(
            scores[rows], self.task.actions.greedy(scores[rows], NO_MASKS, self.softness)
        )
        even = best - self.task.gamma * next_value[rows] * (self.successor[rows] >= 0)  # the reward at which it would tie
        deterring = fines.least + (np.minimum(even - fines.least, 0) - fines.margin) / fines.chance
        reward[rows] = np.maximum(fines.reward, deterring)
        return reward
