"""Estimators that remember transitions and refit on them."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from sb3_stateagg._utils.state import State, all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Guide
from sb3_stateagg.partitions.base import SAMPLES_PER_CELL
from sb3_stateagg.partitions.glitches import ALIKE
from sb3_stateagg.partitions.notices import CLIPPED, EVENED
from sb3_stateagg.settings import setting
from sb3_stateagg.values.base import MAX_GLITCHES, Estimator
from sb3_stateagg.values.costs import Fines, evened, ordinary
from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.inheritance import Inheritance
from sb3_stateagg.values.memory import Memory, Transitions
from sb3_stateagg.values.screening import NO_REWARDS, Screened, drift_in, real_readings, real_rewards, screen
from sb3_stateagg.values.targets import Backup, Targets

MAX_REFITS_PER_MEMORY = 50  # bounds the cost of refits per transition, however large the memory
SOFTNESS = 2.5  # in temperatures at which actions have a fifth of the variance of random ones
FATES = CLIPPED, EVENED
RECENT = 2000  # transitions on whose states the temperatures are set


class Batch(NamedTuple):
    """The data of one refit."""

    data: Transitions
    weights: np.ndarray
    loose: np.ndarray  #: next states from which no remembered transition starts
    #: Batches of one edition begin with the same rows and weights, so work on those can be kept.
    edition: tuple
    fines: Fines | None = None  #: the rewards in ``data`` that stand for larger costs


class Solver(Protocol):
    """Fits a function to a batch. It lives for one refit."""

    def predict(self) -> tuple[np.ndarray, np.ndarray]:
        """Base values and scores of the batch's states, then of its loose ones."""

    def fit(self, backup: Backup) -> None:
        """Fit a target for each transition."""

    def function(self) -> Function:
        """The result."""


@dataclass(eq=False, kw_only=True)
class Fitted(Estimator):
    """
    Fitted Q-iteration: compute targets for all remembered transitions, fit them, and repeat.

    :param sweeps: rounds of targets and fitting in one refit
    :param trace: lambda of the lambda-returns
    :param stale_trace: lambda across an action that was greedy when it was taken and no longer is. Above 0 it
        keeps errors of approximation from piling up, and biases values towards those of earlier policies.
    """

    sweeps: int = setting(5, 1, 1000)
    trace: float = setting(0.8, 0.0, 1.0)
    stale_trace: float = setting(0.0, 0.0, 1.0)

    online: ClassVar[bool] = False
    learned: ClassVar[dict[str, str]] = {
        **Estimator.learned,
        "seen": "",
        "until_due": "",
        "real_rewards": "two",
        "changed": "changed three",
    }

    def _start(self) -> None:
        self.seen = 0
        self.until_due = min(self.task.train_freq, 100)
        self.real_rewards = NO_REWARDS  # the range that was found real before the memory was thinned
        self.changed = np.zeros((0, 3))  # for each that was changed then: its time, its value, and its place in FATES
        self.remember(Memory(self.task.buffer_size))

    def remember(self, memory: Memory) -> None:
        """Use ``memory`` from now on. If it lacks most of what the function was fitted to, the values are inherited."""
        lacking = len(memory) < min(self.function.visits.sum(), memory.capacity) / 2
        size = len(self.partition.coordinates) - self.actions.embedding.shape[1]
        self.memory, self.inheritance = memory, Inheritance.of(self.function, size, self.seen) if lacking else None

    def update(self, block: Transitions, learning_rate: float) -> None:
        n = len(block.action)
        if len(self.memory) + n > self.memory.capacity and self.memory:
            remembered = self.memory.transitions
            remembered.reward[:] = self._settled(remembered, self.seen - self.memory.ages())
        self.memory.add(block)
        self.seen += n
        self.until_due -= n

    def screened(self) -> Screened:
        """The remembered transitions, with their faults marked or mended."""
        return screen(self.memory.transitions, self.partition, self.real_rewards)

    def vetted(self, data: Transitions) -> Transitions:
        """Judge a whole log, which the partition has just observed, so that no sample of it can lose what it shows."""
        partition = self.partition
        if not (partition.coordinates.states or partition.frozen):
            low, high = real_readings(data)
            partition.vouched = np.array([np.minimum(partition.vouched[0], low), np.maximum(partition.vouched[1], high)])
            self._keep_rare(data)
            slow, drifts = drift_in(data, partition, self.actions, logged=True)
            partition.informative = partition.informative | (slow & ~drifts)
        reward = self._settled(data, self.seen + np.arange(len(data.reward)))
        return data._replace(reward=reward) if len(self.memory) + len(reward) > self.task.buffer_size else data

    def _keep_rare(self, data: Transitions) -> None:
        readings = self.partition.readings()
        rows = readings.rare(data.obs)
        points = np.unique(np.r_[self.partition.rare_points, self.actions.taken(data.obs[rows], data.action[rows])], axis=0)
        self.partition.rare_points = points[readings.rare(points)]

    def _settled(self, data: Transitions, times: np.ndarray) -> np.ndarray:
        """Keep the verdict on these rewards. Returns them with rare costs shared out, which thinning cannot then lose."""
        real = self._mended(data)
        self.changed = self._changes(data, times)[-MAX_GLITCHES:]
        low, high = self.real_rewards
        self.real_rewards = np.array([real.reward.min(initial=low), real.reward.max(initial=high)])
        # A glitch stays as it came, since later ones may yet bear it out.
        return np.where(real.reward == data.reward, evened(real, self.actions.listed, False)[0], data.reward)

    def changed_rewards(self) -> dict[str, np.ndarray]:
        times, rewards, fates = (
            self._changes(self.memory.transitions, self.seen - self.memory.ages()) if self.memory else self.changed
        ).T
        return {fate: np.c_[self.seen - times, rewards][fates == k] for k, fate in enumerate(FATES)}

    def _mended(self, data: Transitions) -> Transitions:
        """``data`` without the glitches in its rewards."""
        return data._replace(reward=real_rewards(data, self.partition, self.real_rewards))

    def _changes(self, data: Transitions, times: np.ndarray) -> np.ndarray:
        """``changed``, with the rewards of ``data`` that a refit changes."""
        real = self._mended(data)
        costs = (real.reward < ordinary(real)[0]) & (evened(real, self.actions.listed, self.smooths)[0] > real.reward)
        if len(shared := self.changed[self.changed[:, 2] == FATES.index(EVENED), 1]):  # their shares are no costs to name
            costs &= real.reward.max() - real.reward > (real.reward.max() - shared.max()) / ALIKE
        glitches = real.reward != data.reward
        rows = np.flatnonzero(glitches | costs)
        judged_again = np.isin(self.changed[:, 0], times) & (self.changed[:, 2] == FATES.index(CLIPPED))
        return np.unique(np.r_[self.changed[~judged_again], np.c_[times[rows], data.reward[rows], ~glitches[rows]]], axis=0)

    def guide(self) -> Guide | None:
        guide, partition = self._need(), self.partition
        if partition.coordinates.states or partition.frozen or not (self.memory and partition.seen):
            return guide
        self._keep_rare(self.memory.transitions)
        drifts = drift_in(self.memory.transitions, partition, self.actions, logged=False)[1]
        return (guide or Guide(partition.sample[: partition.seen]))._replace(ignored=drifts)

    def _need(self) -> Guide | None:
        """Where the values need cells, if not simply where the points are."""
        return None

    def repartition(self, parents: np.ndarray) -> None:
        self.function = self._refitted(self.function.remap(self.partition, parents))

    def refit(self) -> None:
        with all_or_nothing(self), one_thread():
            self.function = self._refitted(self.function)

    @contextmanager
    def remembering(self, most: int) -> Iterator[None]:
        """Inside the block, the memory holds only about ``most`` of its rows."""
        whole, real = self.memory, self._mended(self.memory.transitions)
        few = real._replace(reward=evened(real, self.actions.listed, False)[0]).thinned(most)
        try:
            self.memory = Memory.of(len(few.reward), few)
            yield
        finally:
            self.memory = whole

    def adapt(self) -> None:
        """Adapt the cells now, and refit."""
        if self.partition.adapt(self.guide()) is None:
            self.refit()

    def _refitted(self, function: Function) -> Function:
        if not len(self.memory):
            return function
        batch, successor = self._batch()
        solver = self._solver(function, batch)
        traces = self.trace, self._stale_trace()
        targets = Targets(batch.data, successor, self.task, function, *traces, self.smooths, batch.fines)
        for _ in range(self.sweeps):
            backup = targets(*solver.predict())
            solver.fit(backup)
        function = self._conclude(function, solver, batch, backup)
        self.loss = float(np.square(backup.error).mean())
        self.n_updates += self.sweeps
        self.until_due = max(min(self._interval(), self.seen // 4), self._bulk // MAX_REFITS_PER_MEMORY, 1)
        return self._tempered(function, batch.data)

    def _tempered(self, function: Function, data: Transitions) -> Function:
        """``function`` with the softness and the temperatures that suit the recent states."""
        recent = data.rows(np.arange(len(data.reward))[-RECENT::8])
        function = replace(
            function, temperatures=self.actions.temperatures(function.scores(recent.next_obs), recent.next_mask)
        )
        return replace(function, softness=SOFTNESS * function.temperature(0.2))

    def _batch(self) -> tuple[Batch, np.ndarray]:
        """The inherited evidence, then the memory; and where each row's next state is."""
        data = self._mended(self.memory.transitions)
        reward, fines = evened(data, self.actions.listed, self.smooths)
        data, weights = data._replace(reward=reward), np.ones(len(self.memory))
        share = self.inheritance.share(self.seen) if self.inheritance else 0.0
        if self.inheritance and share:
            data, weights = self.inheritance.rows.before(data), np.r_[share * self.inheritance.weights, weights]
            fines = fines and fines._replace(rows=fines.rows + len(self.inheritance.weights))
        successor, loose = data.successors()
        edition = self.memory, self.memory.n_thinnings, share
        return Batch(data, weights, data.next_obs[loose], edition, fines), successor

    @property
    def max_remembered(self) -> int:
        """The most transitions that the memory may grow to hold."""
        return 1_000_000

    @property
    def smooths(self) -> bool:
        """Whether the values of one cell inform those of others."""
        return False

    def _stale_trace(self) -> float:
        return self.stale_trace

    @property
    def holds_cells(self) -> bool:
        return self.inheritance is not None and self.inheritance.share(self.seen) == 1

    @property
    def _affordable_cells(self) -> int:
        """As many as the transitions so far can support."""
        return min(self.partition.max_cells, self.seen // SAMPLES_PER_CELL)

    def _interval(self) -> int:
        return self.task.train_freq

    @property
    def _bulk(self) -> int:
        """The number of transitions that sets the pace: all so far, until the memory has long been full."""
        return min(self.seen, 2 * self.memory.capacity)

    def _restore_from(self, state: State) -> None:
        super()._restore_from(state)
        self.remember(Memory(self.task.buffer_size))

    @abstractmethod
    def _solver(self, function: Function, batch: Batch) -> Solver:
        """A solver that starts from what is known."""

    def _conclude(self, before: Function, solver: Solver, batch: Batch, backup: Backup) -> Function:
        """The function to act on after a refit."""
        return solver.function()
