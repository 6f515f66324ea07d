"""What a model still knows when its memory is gone."""

from dataclasses import dataclass

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.functions import Function, Table, shaped
from sb3_stateagg.values.memory import Transitions

HALVINGS = 3  # of the inherited weight, by the time that as many new transitions have come
POINTS = 4096


@dataclass(frozen=True, eq=False)
class Inheritance:
    """
    A function's values as weighted evidence: made-up transitions that end at once, and pay the value.

    They count for as many transitions as the function was fitted to, and give way as new ones come.
    """

    rows: Transitions
    weights: np.ndarray
    since: int  #: the transitions that the model had seen by then

    @classmethod
    def of(cls, function: Function, size: int, seen: int) -> "Inheritance | None":
        """From a function of states with ``size`` coordinates; None if it has learned nothing."""
        total, partition, actions = function.visits.sum(), function.partition, function.actions
        if not total:
            return None
        if isinstance(function, Table) and not actions.joint:
            cells, action = function.visits.nonzero()
            x, weights = (
                np.floor(partition.centres[cells]) if partition.coordinates.states else partition.centres[cells],
                function.visits[cells, action],
            )
        else:
            states = np.vstack([partition.centres, partition.sample[: min(partition.seen, POINTS)]])[:, :size]
            x = np.vstack([states, states])
            action = np.concatenate([function.best(x[: len(states)]), actions.random(len(states), np.random.default_rng(0))])
            # The centres are where the values needed resolution, so they weigh as much as all the visited states.
            weights = np.tile(np.where(np.arange(len(states)) < partition.n_cells, len(states) / partition.n_cells, 1.0), 2)
            weights *= total / weights.sum()
        return cls(Transitions.last(x, action, function.value(x, action)), weights, seen)

    def state_dict(self) -> State:
        """For files."""
        rows = self.rows
        return {
            "x": rows.obs.copy(),
            "action": rows.action.copy(),
            "value": rows.reward.copy(),
            "weights": self.weights.copy(),
            "since": np.array(self.since),
        }

    @classmethod
    def restored(cls, state: State, n_coordinates: int, actions: ActionSet) -> "Inheritance":
        """The inverse of :meth:`state_dict`, or ``ValueError``."""
        n = len(state["action"])
        if not actions.contains(state["action"]):
            raise ValueError("its actions are not the model's")
        rows = Transitions.last(shaped(state, "x", n, n_coordinates), state["action"], shaped(state, "value", n))
        return cls(rows, shaped(state, "weights", n), int(state["since"]))

    def share(self, seen: int) -> float:
        """What is left of the weights. It falls in steps, so that a fit need not start afresh each time."""
        halvings = int(HALVINGS * (seen - self.since) / self.weights.sum())
        return 0.5**halvings if halvings < 3 * HALVINGS else 0.0
