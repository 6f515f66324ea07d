"""A gain schedule with memory, which holds set points with no offset."""

from dataclasses import dataclass, replace

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.actors.loops import Loops
from sb3_stateagg.actors.schedule import GainSchedule
from sb3_stateagg.values import ActionSet
from sb3_stateagg.values.functions import shaped


@dataclass(frozen=True, eq=False)
class Regulator(GainSchedule):
    """
    The command is ``loops.base`` plus the cells' weighted ``gains`` times ``loops.deviations``. PI control is a special case.

    The ``table`` has the gates, and the laws that are left at an episode's first step. Only the gates see the ``fences``:
    a reading that was clipped would leave an error that no command could remove.
    """

    loops: Loops
    start: np.ndarray  #: the commands that are taken to have held before an episode
    gains: np.ndarray  #: shape (deviations, commands, cells)
    past: np.ndarray | None = None  #: the memory with which it acts; None at the start of episodes

    @classmethod
    def of(
        cls, actions: ActionSet, loops: Loops, start: np.ndarray, gains: np.ndarray, gates: np.ndarray, fences: np.ndarray
    ) -> "Regulator":
        """:param gates: shape (1 + coordinates, cells), about the middle of the ``fences``"""
        origin = fences.mean(axis=0)
        laws = np.tensordot(np.vstack([loops.errors(origin[None]), loops.signs]), gains[: len(loops.levels)], 1)
        laws[0] += start[:, None]
        return cls(actions, fences, origin, np.concatenate([gates[:, None], laws], axis=1), loops, start, gains)

    def after(self, past: np.ndarray | None) -> "Regulator":
        """The same policy, to act on a row of states for each row of the memory ``past``."""
        return replace(self, past=past)

    def remember(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The memory after the commands ``u`` at ``x``."""
        return self.loops.advance(self._recall(x), x, u)

    def laws(self, x: np.ndarray) -> np.ndarray:
        past = self._recall(x)
        return self.loops.base(past)[:, :, None] + np.tensordot(self.loops.deviations(past, x), self.gains, 1)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return (self.laws(x) * self.weights(x)[:, None]).sum(axis=2)

    def state(self) -> State:
        return super().state() | self.loops.state() | {"start": self.start, "gains": self.gains}

    @classmethod
    def restored(cls, state: State, size: int, actions: ActionSet) -> "Regulator":
        first, loops, n = GainSchedule.restored(state, size, actions), Loops.restored(state, size), len(actions.levels)
        gains = shaped(state, "gains", loops.deviations(loops.blank(1, n), first.origin[None]).size, n, first.n_cells)
        return cls(actions, first.fences, first.origin, first.table, loops, shaped(state, "start", n), gains)

    def _recall(self, x: np.ndarray) -> np.ndarray:
        return self.loops.recall(self.loops.blank(len(x), len(self.start)) if self.past is None else self.past, x, self.start)
