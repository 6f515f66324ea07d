"""A policy that no longer changes, to which a model can always return."""

from copy import copy
from typing import ClassVar

from sb3_stateagg._utils.state import State, Stateful, part_of, prefixed
from sb3_stateagg.actors.regulator import Regulator
from sb3_stateagg.actors.schedule import GainSchedule
from sb3_stateagg.values import Estimator, Function, Table


class Kept(Stateful):
    """Holds ``actor``, if there is one: a gain schedule, or a function with cells of its own."""

    learned: ClassVar[dict[str, str]] = {"present": "", "demonstrated": ""}

    def __init__(self, estimator: Estimator, size: int) -> None:
        self.estimator, self.size = estimator, size
        self.present = self.demonstrated = False  # there is an actor; this one or an earlier came from a log or a teacher
        self.actor: GainSchedule | Function | None = None

    def keep(self, actor: GainSchedule | Function, demonstrated: bool = False) -> None:
        """Replace the actor."""
        vars(self).update(actor=actor, present=True, demonstrated=demonstrated or self.demonstrated)

    def state_dict(self) -> State:
        state, actor = super().state_dict(), self.actor
        if isinstance(actor, Function):
            return state | prefixed("function", actor.state()) | prefixed("partition", actor.partition.state_dict())
        return state if actor is None else state | prefixed("schedule", actor.state())

    def _restore_from(self, state: State) -> None:
        estimator, function, self.actor = self.estimator, part_of(state, "function"), None
        if self.present and function:
            partition = copy(estimator.partition)
            partition.load_state_dict(part_of(state, "partition"))
            like = estimator.function if "weights" in function else Table.zero(partition, estimator.actions)
            self.actor = like.restored(function, partition)
        elif self.present:
            kind = Regulator if "schedule.gains" in state else GainSchedule
            self.actor = kind.restored(part_of(state, "schedule"), self.size, estimator.actions)
