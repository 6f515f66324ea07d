"""What there is to draw in a model, a wrapper or a partition."""

from typing import Any, NamedTuple

import numpy as np

from sb3_stateagg.envs.callbacks import find_wrapper
from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.partitions import Coordinates, Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.reading.view import View, Visited, sample_of

STATES = 2048


def parts_of(source: Any) -> tuple[Partition, AggregationPolicy | None]:
    """The live partition of a model, wrapper or partition, and the policy on it if there is one."""
    holder = find_wrapper(getattr(source, "env", None)) or source
    partition = getattr(holder, "partition", holder)
    if not (isinstance(partition, Partition) and hasattr(partition, "coordinates")):
        partition = partition_of(source)
    policy = getattr(holder, "policy", holder)
    return partition, policy if isinstance(policy, AggregationPolicy) else None


class Scene(NamedTuple):
    """One version of the cells, the values on them if there are any, and some visited states."""

    partition: Partition  #: its cells are drawn, unless the actor has its own
    view: View | None
    coordinates: Coordinates  #: of a state; joint codevectors have more
    visited: Visited

    @classmethod
    def of(cls, source: Any) -> "Scene":
        """Of a model, a wrapper or a partition."""
        partition, policy = parts_of(source)
        if policy is None:
            x = sample_of(partition, STATES)
            return cls(partition, None, partition.coordinates, Visited(x, np.zeros((len(x), 0), bool)))
        view = View(policy)
        return cls(view.partition, view, view.coordinates, view.visited(STATES))

    @property
    def centres(self) -> np.ndarray:
        """The cells' centres, as states."""
        return (self.view.survey.points if self.view else self.partition.centres)[:, : len(self.coordinates)]

    @property
    def title(self) -> str:
        """What the cells are."""
        view = self.view
        if view and view.regulator:
            return f"regulator of {view.cells.count} cells, at an episode's first step"
        return "gain schedule of " * bool(view and view.laws) + f"{view.cells.count if view else self.partition.n_cells} cells"

    @property
    def points(self) -> np.ndarray:
        """The visited states without their wild readings, or the centres while there are none."""
        x = self.visited.x
        return x.clip(*self.partition.taming.table[:2, : x.shape[1]]) if len(x) else self.centres

    def cells(self, x: np.ndarray) -> np.ndarray:
        """The cell of each state."""
        return self.view.cells.locate(x) if self.view else self.partition.locate(x)
