"""The interface that every estimator offers to the learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from sb3_stateagg._utils.state import State, Stateful
from sb3_stateagg.partitions import Guide, Partition
from sb3_stateagg.partitions.base import MAX_CELLS, NEVER
from sb3_stateagg.settings import Settings
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.functions import Function, Table
from sb3_stateagg.values.memory import Transitions

MAX_NUMBERS = 2**27  # in any one array that grows with cells and actions: 1 GiB
MAX_GLITCHES = 256  # rewards that are kept on record

E = TypeVar("E", bound="Estimator")


@dataclass
class Task:
    """What an estimator is told by its algorithm."""

    actions: ActionSet
    gamma: float
    buffer_size: int
    train_freq: int
    #: Value the exploring policy, as SARSA does, and not the greedy one.
    on_policy: bool = False
    #: Actions come from a fixed policy, and the values are that policy's.
    fixed: bool = False
    #: Learning began from demonstrations, so most remembered states may sit at a set point.
    demonstrated: bool = False
    #: A log is being fitted, in which later transitions are no better than earlier ones.
    logged: bool = False
    #: How it explores now: the chance of a uniformly random action, and the randomness of its Boltzmann choice.
    epsilon: float = 0.0
    randomness: float = 0.0

    @property
    def horizon(self) -> float:
        """What a reward of 1 at every step is worth, capped so that it stays finite without discounting."""
        return 1 / max(1 - self.gamma, 1e-3)


@dataclass(eq=False, kw_only=True)
class Estimator(Settings, Stateful, ABC):
    """Learns ``function``, the action values on a partition's cells. It starts as a table of zeros."""

    name: ClassVar[str]
    #: Learns from each transition as it comes, and so can follow the action that was really taken next.
    online: ClassVar[bool] = True
    #: Takes commands and several factors. If not, it is given a list of all their combinations.
    factored: ClassVar[bool] = False
    learned: ClassVar[dict[str, str]] = {"n_updates": "", "loss": ""}

    def setup(self: E, partition: Partition, task: Task) -> E:
        """Start with every value at zero."""
        self.partition, self.task, self.actions = partition, task, task.actions
        self._require_room(partition.max_cells * self.actions.n_columns, "values")
        self.function: Function = Table.zero(partition, self.actions)
        self.n_updates = 0
        self.loss = 0.0  # recent mean squared TD error
        self.until_due = NEVER  # transitions left until refit()
        self._start()
        return self

    @abstractmethod
    def update(self, block: Transitions, learning_rate: float) -> None:
        """Learn from ``block``."""

    def refit(self) -> None:
        """The work that falls due after ``until_due`` transitions."""

    @property
    def holds_cells(self) -> bool:
        """Whether the cells must stay as they are for now, since there is too little data to learn the values again."""
        return False

    def changed_rewards(self) -> dict[str, np.ndarray]:
        """By what became of them, the rewards that were not learned as they came: a row each, of its age and its value."""
        return {}

    def guide(self) -> Guide | None:
        """Where the values need cells, if the estimator can tell."""
        return None

    def repartition(self, parents: np.ndarray) -> None:
        """Follow a change of cells. Like ``refit``, it replaces attributes and does not write into them."""
        self.function = self.function.remap(self.partition, parents)

    def state_dict(self) -> State:
        return super().state_dict() | {key: np.array(array) for key, array in self.function.state().items()}

    def _restore_from(self, state: State) -> None:
        self.function = self.function.restored(state, self.partition)

    def _start(self) -> None:
        """Create the subclass's own state."""

    def _require_distances(self) -> None:
        if self.partition.coordinates.states:
            raise ValueError(
                f"{self.name} needs distances between observations, and the states of a Discrete space have none. "
                "Use fitted_table or td_table."
            )
        if self.partition.max_cells > MAX_CELLS:
            raise ValueError(f"{self.name} takes at most {MAX_CELLS:,} cells. Lower max_cells, or use a table estimator.")

    def _require_room(self, numbers: int, what: str, limit: int = MAX_NUMBERS) -> None:
        if numbers > limit:
            raise ValueError(
                f"{self.name} with {self.partition.max_cells:,} cells and {self.actions.width} actions needs {numbers:,} "
                f"numbers for its {what}; the limit is {limit:,}. Use a smaller max_cells or fewer actions."
            )
