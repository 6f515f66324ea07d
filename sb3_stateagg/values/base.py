"""The interface that every estimator offers to the learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from sb3_stateagg._utils.state import Stateful
from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.base import NEVER
from sb3_stateagg.settings import Settings
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.memory import Transitions

MAX_NUMBERS = 2**27  # in any one array that grows with cells and actions: 1 GiB

E = TypeVar("E", bound="Estimator")


@dataclass
class Task:
    """What an estimator is told by its algorithm."""

    actions: ActionSet
    gamma: float
    buffer_size: int
    train_freq: int


@dataclass(eq=False, kw_only=True)
class Estimator(Settings, Stateful, ABC):
    """Action values on a partition's cells. Unless a subclass smooths them, they are constant in each cell."""

    name: ClassVar[str]
    #: Learns from each transition as it comes, and so can follow the action that was really taken next.
    online: ClassVar[bool]
    learned: ClassVar[dict[str, str]] = {"values": "cells columns", "visits": "cells columns", "n_updates": "", "loss": ""}

    def setup(self: E, partition: Partition, task: Task) -> E:
        """Start with every value at zero."""
        self.partition, self.task, self.actions = partition, task, task.actions
        self._require_room(partition.max_cells * self.actions.n_columns, "values")
        self.values = np.zeros((partition.n_cells, self.actions.n_columns))
        self.visits = np.zeros_like(self.values)
        self.n_updates = 0
        self.loss = 0.0  # recent mean squared TD error
        self.until_due = NEVER  # transitions left until refit()
        self._start()
        return self

    def cells(self, x: np.ndarray) -> np.ndarray:
        """The cells of each state's points, in one flat array."""
        return self.partition.locate(self.actions.points(x))

    def q_values(self, x: np.ndarray) -> np.ndarray:
        """Shape (n, actions)."""
        return self.values.take(self.cells(x), axis=0).reshape(len(x), self.actions.n)

    def greedy_cells(self, x: np.ndarray) -> np.ndarray:
        """One cell per state: with joint codevectors, the one that goes with the best action."""
        return self.partition.locate(self.actions.taken(x, self.q_values(x).argmax(axis=1)) if self.actions.joint else x)

    def visit_counts(self, x: np.ndarray) -> np.ndarray:
        """How often each action was taken in each state's cell. Shape (n, actions)."""
        return self.visits[self.cells(x)].reshape(len(x), self.actions.n)

    def next_masks(self, block: Transitions) -> np.ndarray:
        """The block's masks. Where one is unknown, the actions tried in that cell are the best guess."""
        masks = block.next_mask
        if masks.size and len(unknown := np.flatnonzero(~masks.any(axis=1))):
            tried, masks = self.visit_counts(block.next_obs[unknown]) > 0, masks.copy()
            masks[unknown] = tried | ~tried.any(axis=1, keepdims=True)
        return masks

    def uncertainty(self, x: np.ndarray) -> np.ndarray:
        """Variance left at each state, where 1 is the variance before any data."""
        return 1 / (1 + self.visit_counts(x).sum(axis=1))

    def influence(self, points: np.ndarray) -> np.ndarray:
        """The weight of each cell's values in those at each point. Shape (n, cells)."""
        return 1.0 * (self.partition.locate(points)[:, None] == np.arange(len(self.values)))

    def relevance(self) -> np.ndarray | None:
        """How much to stretch each coordinate, if the estimator can tell."""
        return None

    @abstractmethod
    def update(self, block: Transitions, learning_rate: float, epsilon: float) -> None:
        """
        Learn from ``block``, which is no longer than ``until_due``.

        :param epsilon: the exploration of the policy being valued; 0 for Q-learning
        """

    def refit(self) -> None:
        """The work that falls due after ``until_due`` transitions."""

    def repartition(self, parents: np.ndarray) -> None:
        """Follow a change of cells. Like ``refit``, it replaces arrays and does not write into them."""
        self.values = self.values[parents]
        self.visits = share_out(self.visits, parents)

    def _start(self) -> None:
        """Create the subclass's own state."""

    def _require_room(self, numbers: int, what: str, limit: int = MAX_NUMBERS) -> None:
        if numbers > limit:
            raise ValueError(
                f"{self.name} with {self.partition.max_cells:,} cells and {self.actions.n} actions needs {numbers:,} "
                f"numbers for its {what}; the limit is {limit:,}. Use a smaller max_cells or fewer actions."
            )

    def _fixed_sizes(self) -> dict[str, int]:
        return {"cells": self.partition.n_cells, "columns": self.actions.n_columns}


def share_out(counts: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Divide each old cell's counts equally among its heirs."""
    return counts[parents] / np.bincount(parents)[parents, None]
