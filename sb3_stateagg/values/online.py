"""The papers' estimators: one TD step for each transition, and no memory."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg.settings import setting
from sb3_stateagg.values.base import Estimator
from sb3_stateagg.values.gp import CHUNK, Smoothed
from sb3_stateagg.values.memory import Transitions
from sb3_stateagg.values.targets import td_steps

LOSS_WINDOW = 1000
_UNWEIGHTED = np.empty(0)
_NO_CELLS = np.empty(0, np.int64)


@dataclass(eq=False, kw_only=True)
class TDTable(Estimator):
    """
    A value per cell and action, learned by Algorithm 2 of the ODA paper, or by SARSA as in the PASA paper.

    :param step_decay: the step size is ``learning_rate / n**step_decay`` at the n-th visit to a cell and action.
        With a rate of 1, the ODA paper's two schedules are 1 and 2/3.
    :param weight_by_probability: also divide it by the chance of the action, as the PASA paper does
    """

    step_decay: float = setting(0.3, 0.0, 1.0)
    weight_by_probability: bool = setting(False)

    name: ClassVar[str] = "td_table"
    online: ClassVar[bool] = True

    def _start(self) -> None:
        super()._start()
        self._scratch = np.empty((1, self.actions.n))

    def update(self, block: Transitions, learning_rate: float, epsilon: float) -> None:
        self._step(block, learning_rate, self.cells(block.next_obs), None)

    def _step(self, block: Transitions, rate: float, next_cells: np.ndarray, smoother: tuple | None) -> None:
        actions, n = self.actions, len(block.action)
        loss = td_steps(
            self.values,
            self.visits,
            self.partition.locate(actions.taken(block.obs, block.action)),
            actions.column(block.action),
            block.reward,
            block.terminated,
            next_cells,
            block.next_action,
            self.next_masks(block),
            block.probability if self.weight_by_probability else _UNWEIGHTED,
            self.task.gamma,
            rate,
            self.step_decay,
            self._scratch,
            smoother,
        )
        self.n_updates += n
        self.loss += (loss - n * self.loss) / max(min(self.n_updates, LOSS_WINDOW), n)


@dataclass(eq=False, kw_only=True)
class TDGP(TDTable, Smoothed):
    """Eq. 11-15 of the ODA paper: the same step, with a Gaussian process through the cells' values as its target."""

    noise: float = setting(0.01, 1e-4, 1e4)

    name: ClassVar[str] = "td_gp"

    def update(self, block: Transitions, learning_rate: float, epsilon: float) -> None:
        if len(block.action) > CHUNK:
            for start in range(0, len(block.action), CHUNK):
                self.update(block.rows(slice(start, start + CHUNK)), learning_rate, epsilon)
            return
        features = self.basis.features(self.actions.points(block.next_obs))
        self._step(block, learning_rate, _NO_CELLS, (features, self._inverse(), self.weights))

    def repartition(self, parents: np.ndarray) -> None:
        super().repartition(parents)
        self._rebase()
        self.weights = np.ascontiguousarray(self.values.T @ self._inverse())
