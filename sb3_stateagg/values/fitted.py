"""Estimators that remember transitions and refit on them, and the table among them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.state import all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.settings import setting
from sb3_stateagg.values.base import Estimator, share_out
from sb3_stateagg.values.memory import Memory, Transitions
from sb3_stateagg.values.targets import lambda_returns

MAX_REFITS_PER_MEMORY = 50  # bounds the cost of refits per transition, however large the memory
FADE = 2.0  # inherited evidence shrinks by exp(-FADE) once as many new transitions have come


@dataclass(eq=False, kw_only=True)
class Fitted(Estimator):
    """
    Fitted Q-iteration: compute targets for all remembered transitions, fit them, and repeat.

    A model that is loaded without its memory *inherits* its values: they count for as many transitions as
    they were fitted to, and give way as new ones come.

    :param sweeps: rounds of targets and fitting in one refit
    :param trace: lambda of the lambda-returns
    :param stale_trace: lambda across an action that was greedy when it was taken and no longer is. Above 0 it
        keeps errors of approximation from piling up, and biases values towards those of earlier policies.
    """

    sweeps: int = setting(5, 1, 1000)
    trace: float = setting(0.8, 0.0, 1.0)
    stale_trace: float = setting(0.0, 0.0, 1.0)

    online: ClassVar[bool] = False
    learned: ClassVar[dict[str, str]] = {**Estimator.learned, "value_range": "two", "seen": "", "until_due": "", "epsilon": ""}

    def _start(self) -> None:
        super()._start()
        self.value_range = np.array([np.inf, -np.inf])
        self.seen = 0
        self.epsilon = 0.0
        self.until_due = min(self.task.train_freq, 100)
        self.remember(Memory(self.task.buffer_size))

    def remember(self, memory: Memory, fitted_to_it: bool = False) -> None:
        """Use ``memory`` from now on. The present values are inherited, but for the share that was fitted to it."""
        self.memory = memory
        self._inherited = self.visits * max(1 - fitted_to_it * len(memory) / max(self.visits.sum(), 1.0), 0.0)
        self._inherited_at = self.seen, self._inherited.sum()
        self._inherit()
        self._indexed: tuple[int, int] | None = None  # the memory's thinnings and size when it was last indexed

    def update(self, block: Transitions, learning_rate: float, epsilon: float) -> None:
        n = len(block.action)
        self.memory.add(block)
        self.epsilon = epsilon
        self.seen += n
        self.until_due -= n

    def repartition(self, parents: np.ndarray) -> None:
        super().repartition(parents)
        self._inherited = share_out(self._inherited, parents)
        self._carry_over(parents)
        self._indexed = None
        self.refit()

    def refit(self) -> None:
        if not len(self.memory):
            return
        # The index is written in place, so it counts as stale until this refit is complete.
        indexed, self._indexed = self._indexed, None
        with all_or_nothing(self), one_thread():
            data, n = self.memory.transitions, len(self.memory)
            start = indexed[1] if indexed and indexed[0] == self.memory.n_thinnings else 0
            self._index(data, start)
            since, total = self._inherited_at
            inherited = self._inherited * np.exp(-FADE * (self.seen - since) / max(total, 1.0))
            counts = np.bincount(self._entries, minlength=self.values.size).reshape(self.values.shape)
            self.visits = inherited + counts
            self._widen_range(data.rows(slice(start, None)))

            successor, loose = self.memory.successors()
            self._prepare(data.next_obs[loose], inherited)
            low, high = self.value_range
            returns, masks = np.empty(n), self.next_masks(data)
            for _ in range(self.sweeps):
                loss = lambda_returns(
                    self._remembered_q(),
                    successor,
                    data.action,
                    data.reward,
                    data.next_action,
                    masks,
                    data.probability,
                    self.task.gamma,
                    self.epsilon,
                    self.trace,
                    self.stale_trace,
                    low,
                    high,
                    returns,
                )
                self._fit(returns)
            self._finish()
            self.loss = loss / n
            self.n_updates += self.sweeps
            self.until_due = max(min(self._interval(), self.seen // 4), self._bulk // MAX_REFITS_PER_MEMORY, 1)
            self._indexed = self.memory.n_thinnings, n

    def _interval(self) -> int:
        return self.task.train_freq

    @property
    def _bulk(self) -> int:
        """The number of transitions that sets the pace: all so far, until the memory has long been full."""
        return min(self.seen, 2 * self.memory.capacity)

    def _index(self, data: Transitions, start: int) -> None:
        """Derive what sweeps need from the rows from ``start`` on; earlier ones are done."""
        actions, action = self.actions, data.action[start:]
        cells = self.partition.locate(actions.taken(data.obs[start:], action))
        entries = cells * actions.n_columns + actions.column(action)  # into values.flat
        self._entries: np.ndarray = np.r_[self._entries[:start], entries] if start else entries

    def _widen_range(self, data: Transitions) -> None:
        """A value is a weighted mean of last rewards and of other rewards repeated for ever."""
        gamma = self.task.gamma
        forever = data.reward[~data.terminated] / max(1 - gamma, 1e-12)
        ends = np.r_[forever, data.reward[data.terminated], 0.0]
        self.value_range = np.array([ends.min(initial=self.value_range[0]), ends.max(initial=self.value_range[1])])

    def _restore(self) -> None:
        super()._restore()
        self.remember(self.memory)

    @abstractmethod
    def _inherit(self) -> None:
        """Take the present function as the one that inherited evidence speaks for."""

    @abstractmethod
    def _carry_over(self, parents: np.ndarray) -> None:
        """Express the present and the inherited function on the new cells."""

    @abstractmethod
    def _prepare(self, loose_ends: np.ndarray, inherited: np.ndarray) -> None:
        """Do what all sweeps of a refit share."""

    @abstractmethod
    def _remembered_q(self) -> np.ndarray:
        """Action values of the remembered states, then of the loose ends."""

    @abstractmethod
    def _fit(self, returns: np.ndarray) -> None:
        """Fit a target for each remembered transition."""

    def _finish(self) -> None:
        """Conclude a refit."""


@dataclass(eq=False, kw_only=True)
class FittedTable(Fitted):
    """The mean target in each cell. With a cell per state it converges to the values of the remembered MDP."""

    name: ClassVar[str] = "fitted_table"

    def _inherit(self) -> None:
        self._prior = self.values

    def _carry_over(self, parents: np.ndarray) -> None:
        self._prior = self._prior[parents]

    def _prepare(self, loose_ends: np.ndarray, inherited: np.ndarray) -> None:
        remembered = self.cells(self.memory.transitions.obs) if self.actions.joint else self._entries // self.actions.n
        self._cells = np.r_[remembered, self.cells(loose_ends)]
        self._prior_total = inherited * self._prior

    def _remembered_q(self) -> np.ndarray:
        return self.values.take(self._cells, axis=0).reshape(-1, self.actions.n)

    def _fit(self, returns: np.ndarray) -> None:
        totals = np.bincount(self._entries, returns, self.values.size).reshape(self.values.shape) + self._prior_total
        self.values = np.divide(totals, self.visits, out=self.values.copy(), where=self.visits > 1e-9)
