"""A table of values, refitted on remembered transitions."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sb3_stateagg.partitions import Partition
from sb3_stateagg.values.fitted import Batch, Fitted, Solver
from sb3_stateagg.values.functions import Function, Table
from sb3_stateagg.values.targets import Backup


class TableSolver:
    """
    The mean target of each cell and action. An action that was never tried there has the value ``untried``.

    :param cells: of the points of the batch's states
    """

    def __init__(self, table: Table, batch: Batch, cells: np.ndarray, untried: float, start: float) -> None:
        data, actions = batch.data, table.actions
        self.table, self.weights = table, batch.weights
        self.cells = np.r_[cells, table.partition.locate(actions.points(batch.loose))]
        self.entries = self.cells[np.arange(len(data.action)) * actions.n_points + data.action // actions.n_columns]
        self.entries = self.entries * actions.n_columns + actions.column(data.action)  # into values.flat
        self.visits = np.bincount(self.entries, self.weights, table.values.size).reshape(table.values.shape)
        self.values = np.where(table.visits > 0, table.values, np.where(self.visits > 0, start, untried))

    def predict(self) -> tuple[np.ndarray, np.ndarray]:
        scores = self.values.take(self.cells, axis=0).reshape(-1, self.table.actions.width)
        return np.zeros(len(scores)), scores

    def fit(self, backup: Backup) -> None:
        totals = np.bincount(self.entries, self.weights * backup.returns, self.values.size).reshape(self.values.shape)
        np.divide(totals, self.visits, out=self.values, where=self.visits > 0)

    def function(self) -> Table:
        return replace(self.table, values=self.values, visits=self.visits)


@dataclass(eq=False, kw_only=True)
class FittedTable(Fitted):
    """The mean target in each cell. With a cell per state it converges to the values of the remembered MDP."""

    name: ClassVar[str] = "fitted_table"

    def _start(self) -> None:
        self._located: tuple[Partition | None, tuple, np.ndarray] = None, (), np.zeros(0, np.int64)
        super()._start()

    def _cells(self, partition: Partition, batch: Batch) -> np.ndarray:
        """The cells of the batch's points. While the partition and the edition last, only new rows are located."""
        earlier, edition, known = self._located
        if earlier is not partition or edition != batch.edition:
            known = known[:0]
        new = batch.data.obs[len(known) // self.actions.n_points :]
        cells = np.r_[known, partition.locate(self.actions.points(new))]
        self._located = partition, batch.edition, cells
        return cells

    def _solver(self, function: Function, batch: Batch) -> Solver:
        assert isinstance(function, Table)
        data, cells = self.memory.transitions, self._cells(function.partition, batch)
        if data.terminated.any():
            return TableSolver(function, batch, cells, 0.0, 0.0)
        # Where nothing terminates, 0 is no special value: an offset of the rewards must change no action.
        rewards, horizon = batch.data.reward[-len(data.reward) :], self.task.horizon
        return TableSolver(function, batch, cells, horizon * rewards.max(), horizon * rewards.mean())
