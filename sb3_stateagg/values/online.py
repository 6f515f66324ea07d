"""
The papers' estimators: one TD step for each transition, and no memory.

Equation numbers are those of "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning",
which minimises cost where we maximise reward.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg._utils.state import State
from sb3_stateagg.partitions.glitches import ALIKE, REWARD_GAP, Circumstances, supported
from sb3_stateagg.partitions.notices import CLIPPED, EVENED
from sb3_stateagg.settings import setting
from sb3_stateagg.values.base import MAX_GLITCHES, Estimator
from sb3_stateagg.values.basis import CHUNK, Basis
from sb3_stateagg.values.costs import LIKELY
from sb3_stateagg.values.functions import Expansion, Table, shaped
from sb3_stateagg.values.memory import Transitions

LOSS_WINDOW = 1000
SETTLED = 100  # steps after which the rewards so far say what an ordinary one is
_UNWEIGHTED = np.empty(0)
_NO_CELLS = np.empty(0, np.int64)


@inlined
def _next_value(q: np.ndarray, row: int, masks: np.ndarray, i: int, next_action: int) -> float:
    """Of the action that was taken next (SARSA), or else of the best that ``masks[i]`` allows."""
    if next_action >= 0:
        return q[row, next_action]
    best = -np.inf
    for a in range(q.shape[1]):
        if masks.shape[1] == 0 or masks[i, a]:
            best = max(best, q[row, a])
    return best


@kernel()
def _next_suspect(reward: np.ndarray, terminated: np.ndarray, settled: int, ordinary: np.ndarray) -> int:
    """
    The first row whose reward is far from all earlier ones, or -1. Those before it widen ``ordinary``.

    :param settled: the first row that can be judged
    """
    for i in range(len(reward)):
        low, high = ordinary[0], ordinary[1]
        reach = REWARD_GAP * (high - low)
        if i >= settled and reach > 0 and not terminated[i] and not low - reach <= reward[i] <= high + reach:
            return i
        ordinary[0] = min(low, reward[i], 0.0 if terminated[i] else low)
        ordinary[1] = max(high, reward[i], 0.0 if terminated[i] else high)
    return -1


@kernel()
def td_steps(
    values: np.ndarray,
    visits: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    next_cells: np.ndarray,
    next_action: np.ndarray,
    next_mask: np.ndarray,
    probability: np.ndarray,
    gamma: float,
    offset: float,
    rate: float,
    decay: float,
    q: np.ndarray,
    smoother: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None,
) -> float:
    """
    One TD step per transition, in place: Algorithm 2, or eq. 13 with a ``smoother``. Q is ``offset + values``.

    The step size is ``rate / visits**decay``, divided by ``probability`` unless that is empty, and at most 1.

    :param q: scratch, of shape (1, actions)
    :param smoother: kernel features of the next states, and of the present ones unless the cell's own value is to be
        subtracted; the inverse in eq. 11; and that inverse times ``values``, transposed, which is kept up to date
    :return: the sum of squared TD errors
    """
    n_columns = values.shape[1]
    n_points = q.shape[1] // n_columns
    loss = 0.0
    for i in range(len(cells)):
        cell, column = cells[i], columns[i]
        target, present = reward[i], values[cell, column]
        if not terminated[i]:
            if smoother is not None:
                features, _, _, weights = smoother
                for a in range(q.shape[1]):
                    point, total = i * n_points + a // n_columns, 0.0
                    for k in range(len(values)):
                        total += features[point, k] * weights[a % n_columns, k]
                    q[0, a] = total
                target += gamma * (offset + _next_value(q, 0, next_mask, i, next_action[i]))
            elif n_points == 1:
                target += gamma * (offset + _next_value(values, next_cells[i], next_mask, i, next_action[i]))
            else:
                for a in range(n_points):
                    q[0, a] = values[next_cells[i * n_points + a], 0]
                target += gamma * (offset + _next_value(q, 0, next_mask, i, next_action[i]))
        if smoother is not None:
            _, features, _, weights = smoother
            if len(features):
                present = 0.0
                for k in range(len(values)):
                    present += features[i, k] * weights[column, k]
        visits[cell, column] += 1
        step = rate
        if decay:
            step *= np.exp(-decay * np.log(visits[cell, column]))
        if len(probability):
            step /= probability[i]
        error = target - offset - present
        change = min(step, 1.0) * error
        values[cell, column] += change
        if smoother is not None:
            _, _, inverse, weights = smoother
            for k in range(len(values)):
                weights[column, k] += change * inverse[cell, k]
        loss += error * error
    return loss


@dataclass(eq=False, kw_only=True)
class TDTable(Estimator):
    """
    A value per cell and action, learned by Algorithm 2 of the ODA paper, or by SARSA as in the PASA paper.

    :param step_decay: the step size is ``learning_rate / n**step_decay`` at the n-th visit to a cell and action.
        With a rate of 1, the ODA paper's two schedules are 1 and 2/3.
    :param weight_by_probability: also divide it by the chance of the action, as the PASA paper does
    :param initial_value: where every value starts; the papers take 0. By default it is 0 once an episode has
        terminated, and until then the first reward repeated for ever, so that an offset of the rewards changes no action.
    """

    step_decay: float = setting(0.3, 0.0, 1.0)
    weight_by_probability: bool = setting(False)
    initial_value: float | None = setting(None)

    name: ClassVar[str] = "td_table"
    learned: ClassVar[dict[str, str]] = {
        **Estimator.learned,
        "ordinary": "two",
        "suspects": "suspects facts",
        "risks": "risks",
    }

    def _start(self) -> None:
        self.ordinary = np.array([np.inf, -np.inf])  # the least and the greatest reward that counted
        self.suspects = np.zeros((0, 0))  # for each that did not: its time, its value, the action and the observation
        self.risks = np.zeros(0)  # each action's mean cost from those that proved real, if there are any
        self._scratch = np.empty((1, self.actions.width))

    def update(self, block: Transitions, learning_rate: float) -> None:
        while (row := _next_suspect(block.reward, block.terminated, SETTLED - self.n_updates, self.ordinary)) >= 0:
            if row:
                self._accept(block.rows(slice(row)), learning_rate)
            self._accept(self._judged(block.rows(slice(row, row + 1))), learning_rate)
            block = block.rows(slice(row + 1, None))
        if len(block.action):
            self._accept(block, learning_rate)

    def _accept(self, block: Transitions, learning_rate: float) -> None:
        """Learn from transitions whose rewards have been judged."""
        if len(self.risks):
            block = block._replace(reward=block.reward + self.risks[block.action])
        if not self.n_updates:
            forever = block.reward[0] * self.task.horizon
            self.function = replace(self.function, offset=forever if self.initial_value is None else self.initial_value)
        if self.function.offset and self.initial_value is None and block.terminated[first := int(block.terminated.argmax())]:
            self._learn(block.rows(slice(first)), learning_rate)
            self.function, block = replace(self.function, offset=0.0), block.rows(slice(first, None))
        self._learn(block, learning_rate)

    def _judged(self, step: Transitions) -> Transitions:
        """One transition with a far reward: as it is if that counts in full there, and otherwise with the reward clipped."""
        (low, high), partition, reward = self.ordinary, self.partition, step.reward[0]
        new = np.r_[self.n_updates, reward, step.action[0], step.obs[0]]
        suspects = np.vstack([self.suspects.reshape(-1, len(new)), new])[-MAX_GLITCHES:]
        times, rewards, action, x = np.split(suspects[(suspects[:, 1] < low) | (suspects[:, 1] > high)], [1, 2, 3], axis=1)
        places = (partition.sample[: partition.seen] if len(partition.sample) else partition.centres)[:, : x.shape[1]]
        usual = Circumstances(np.linspace(0, self.n_updates, 2048), np.arange(self.actions.width), (places,))
        sizes = rewards[:, 0] - (low + high) / 2
        if supported(len(x) - 1, sizes, Circumstances(times, action, (x,)), usual):
            # A step size would soon forget a cost that comes by chance, so each step pays the mean of its action's.
            costs, visits = (sizes < 0) & (sizes > ALIKE * sizes[-1]), self.function.visits.sum(axis=0)
            tries = 1 + visits * (1 - (len(suspects) == MAX_GLITCHES) * suspects[0, 0] / self.n_updates)
            rare = not self.actions.joint and 0 < (costs & (action[:, 0] == new[2])).sum() < LIKELY * tries[step.action[0]]
            if not rare or supported(len(x) - 1, sizes, Circumstances(places=(x,)), usual, doubtful=True):
                self.ordinary, self.risks = (
                    np.array([min(low, reward), max(high, reward)]),
                    self.risks[: 0 if reward < low else None],
                )
                return step
            self.risks = np.bincount(action[costs, 0].astype(int), rewards[costs, 0] - low, len(tries)) / tries
        self.suspects = suspects
        return step._replace(reward=step.reward.clip(low, high))

    def changed_rewards(self) -> dict[str, np.ndarray]:
        times, rewards = self.suspects[:, :2].reshape(-1, 2).T
        costs = self.ordinary[0] - rewards
        shared = (costs > 0) & (costs <= -self.risks.sum() * self.n_updates)  # no part is larger than the whole
        rows = np.c_[self.n_updates - times, rewards]
        return {CLIPPED: rows[~shared], EVENED: rows[shared]}

    def _learn(self, block: Transitions, rate: float) -> None:
        assert isinstance(self.function, Table)
        self._step(block, rate, self.function.values, self.partition.locate(self.actions.points(block.next_obs)), None)

    def _step(
        self, block: Transitions, rate: float, values: np.ndarray, next_cells: np.ndarray, smoother: tuple | None
    ) -> None:
        actions, n = self.actions, len(block.action)
        loss = td_steps(
            values,
            self.function.visits,
            self.partition.locate(actions.taken(block.obs, block.action)),
            actions.column(block.action),
            block.reward,
            block.terminated,
            next_cells,
            block.next_action,
            block.next_mask,
            block.probability if self.weight_by_probability else _UNWEIGHTED,
            self.task.gamma,
            self.function.offset,
            rate,
            self.step_decay,
            self._scratch,
            smoother,
        )
        self.n_updates += n
        self.loss += (loss - n * self.loss) / max(min(self.n_updates, LOSS_WINDOW), n, 1)


@dataclass(eq=False, kw_only=True)
class TDGP(TDTable):
    """
    Eq. 11-15 of the ODA paper: the same step, with a Gaussian process through the cells' values.

    :param length_scale: the kernel's width, where 1 is the typical distance of a point from the mean
    :param noise: the variance sigma^2 of a cell's value, relative to the prior variance
    :param subtract: what the TD error subtracts: the ``gp``'s own value, which the policy follows, or the ``cell``'s,
        as eq. 13 is printed
    """

    length_scale: float = setting(1.0, 1e-3, 1e3)
    noise: float = setting(0.01, 1e-4, 1e4)
    subtract: str = setting("gp", options=("gp", "cell"))

    name: ClassVar[str] = "td_gp"

    def _start(self) -> None:
        super()._start()
        self._require_distances()
        self.values = np.zeros((self.partition.n_cells, self.actions.n_columns))
        basis = Basis.even(self.partition, self.length_scale)
        self.function = Expansion.zero(self.partition, self.actions, basis, self.noise, self.actions.n_columns)
        self.repartition(np.arange(len(basis)))

    def _learn(self, block: Transitions, rate: float) -> None:
        function, actions = self.function, self.actions
        assert isinstance(function, Expansion)
        for start in range(0, len(block.action), CHUNK):
            part = block if len(block.action) <= CHUNK else block.rows(slice(start, start + CHUNK))
            points = actions.points(part.next_obs)
            features = function.basis.features(np.concatenate([points, actions.taken(part.obs, part.action)]))
            present = features[len(points) :] if self.subtract == "gp" else features[:0]
            self._step(part, rate, self.values, _NO_CELLS, (features, present, function.precision, function.weights[1:]))

    def repartition(self, parents: np.ndarray) -> None:
        before, basis = self.function, Basis.even(self.partition, self.length_scale)
        assert isinstance(before, Expansion)
        self.values, weights = self.values[parents], np.zeros((len(before.weights), len(parents)))
        function = replace(
            before.rebased(self.partition, parents, basis, weights),
            noise=self.noise,
            centre_noise=np.full(len(parents), self.noise),
        )
        weights[1:] = self.values.T @ function.precision
        self.function = function

    def state_dict(self) -> State:
        return super().state_dict() | {"values": self.values.copy()}

    def _restore_from(self, state: State) -> None:
        super()._restore_from(state)
        self.values = shaped(state, "values", self.partition.n_cells, self.actions.n_columns)
