"""The cells of whatever acts: those of the values' partition, or those of a gain schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors import Actor, GainSchedule
from sb3_stateagg.values import Function


class Survey(NamedTuple):
    """Where the cells are, and how busy."""

    points: np.ndarray  #: the centres; joint codevectors have more coordinates than a state
    visits: np.ndarray


class Cells(ABC):
    """A numbering of the regions of an actor."""

    count: int

    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The lower and upper corners, if the cells are boxes."""
        return None

    @abstractmethod
    def locate(self, x: np.ndarray) -> np.ndarray:
        """The cell of each state."""

    @abstractmethod
    def deciding(self, x: np.ndarray, action: np.ndarray) -> tuple[int, np.ndarray]:
        """For one state and its action: its cell, and the weight of every cell."""

    @abstractmethod
    def survey(self, visited: Callable[[], np.ndarray], transitions: float) -> Survey:
        """Cells that keep no record consult ``visited()``, a sample of so many ``transitions``."""


class ValueCells(Cells):
    """The partition under action values."""

    def __init__(self, function: Function) -> None:
        self.function, self.partition, self.count = function, function.partition, function.partition.n_cells

    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.partition.bounds()

    def locate(self, x: np.ndarray) -> np.ndarray:
        return self.function.cells(x)

    def deciding(self, x: np.ndarray, action: np.ndarray) -> tuple[int, np.ndarray]:
        point = self.function.actions.taken(x, action)
        return int(self.partition.locate(point)[0]), self.function.influence(point)[0]

    def survey(self, visited: Callable[[], np.ndarray], transitions: float) -> Survey:
        return Survey(self.partition.centres, self.function.visits.sum(axis=1))


class ScheduleCells(Cells):
    """A state belongs to the cell that leads there: the one with the greatest weight."""

    def __init__(self, schedule: GainSchedule) -> None:
        self.schedule, self.count = schedule, schedule.n_cells

    def locate(self, x: np.ndarray) -> np.ndarray:
        return self.schedule.weights(x).argmax(axis=1)

    def deciding(self, x: np.ndarray, action: np.ndarray) -> tuple[int, np.ndarray]:
        weights = self.schedule.weights(x)[0]
        return int(weights.argmax()), weights

    def survey(self, visited: Callable[[], np.ndarray], transitions: float) -> Survey:
        """A centre is the mean of the states where the cell leads; if there are none, the mean of all by its weights."""
        x = visited().clip(*self.schedule.fences)
        if not len(x):
            return Survey(np.tile(self.schedule.origin, (self.count, 1)), np.zeros(self.count))
        weights = self.schedule.weights(x)
        leads = weights.argmax(axis=1)[:, None] == np.arange(self.count)
        shares = np.where(leads.any(axis=0), leads, weights)
        centres = x[0] + (shares / shares.sum(axis=0)).T @ (x - x[0])  # so that a constant stays exact
        return Survey(centres, leads.mean(axis=0) * transitions)


def cells_of(actor: Actor) -> Cells:
    """Those of one version of a policy."""
    if isinstance(actor, GainSchedule):
        return ScheduleCells(actor)
    assert isinstance(actor, Function)
    return ValueCells(actor)
