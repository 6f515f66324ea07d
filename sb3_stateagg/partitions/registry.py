"""Partitions by name."""

from typing import Any

from sb3_stateagg.partitions.base import MAX_TABLE_CELLS, Partition
from sb3_stateagg.partitions.boxes import PASABoxPartition
from sb3_stateagg.partitions.coordinates import Coordinates
from sb3_stateagg.partitions.grid import GridPartition
from sb3_stateagg.partitions.oda import ODAPartition
from sb3_stateagg.partitions.pasa import PASAPartition
from sb3_stateagg.partitions.som import SOMPartition
from sb3_stateagg.settings import build, component, integer, keywords

PARTITIONS: dict[str, type[Partition]] = {
    cls.name: cls for cls in (ODAPartition, SOMPartition, GridPartition, PASAPartition, PASABoxPartition)
}
MAX_STATES_PER_TABLE = 100_000  # by default, smaller Discrete spaces get a cell per state


def make_partition(name: str | type[Partition], coordinates: Coordinates, max_cells: Any, kwargs: Any, seed: int) -> Partition:
    """An empty partition of the given family, in the form that suits ``coordinates``."""
    cls = component("partition", name, Partition, PARTITIONS)  # type: ignore[type-abstract]
    given = keywords("partition_kwargs", kwargs)
    if "max_cells" in given:
        raise ValueError("max_cells is an argument of its own: move it out of partition_kwargs.")
    defaults = {"seed": seed} if max_cells is None else {"seed": seed, "max_cells": max_cells}
    if cls is PASAPartition and not coordinates.states:
        cls = PASABoxPartition
    elif coordinates.states and cls in PARTITIONS.values():  # a user's own class is never swapped for another
        n_states = coordinates.n_states
        if not issubclass(cls, PASAPartition | GridPartition):  # state numbers have no geometry to learn
            if given:
                raise ValueError(
                    f"On a Discrete space, the {cls.name} partition keeps a cell per state, so partition_kwargs "
                    f"({', '.join(given)}) would change nothing. Leave them out, or use PASASarsa."
                )
            room = MAX_TABLE_CELLS if max_cells is None else integer("max_cells", max_cells, 1, MAX_TABLE_CELLS)
            if n_states > room:
                raise ValueError(
                    f"On a Discrete space, the {cls.name} partition keeps a cell per state, and {n_states:,} states exceed "
                    f"the limit of {room:,} cells (max_cells). Use PASASarsa, which shares cells among states."
                )
            cls, given, defaults["max_cells"] = GridPartition, {}, n_states
        elif max_cells is None and n_states <= MAX_STATES_PER_TABLE:
            defaults["max_cells"] = n_states
    elif cls is GridPartition and max_cells is None and "bins" in given:
        defaults["max_cells"] = MAX_TABLE_CELLS
    return build(cls, "partition_kwargs", given, **defaults).setup(coordinates)
