"""Partitions decide where the cells are. They work on plain arrays and know nothing of SB3 or Gymnasium."""

from sb3_stateagg.partitions.base import Partition
from sb3_stateagg.partitions.boxes import PASABoxPartition
from sb3_stateagg.partitions.coordinates import Coordinates
from sb3_stateagg.partitions.grid import GridPartition
from sb3_stateagg.partitions.oda import ODAPartition
from sb3_stateagg.partitions.pasa import PASAPartition
from sb3_stateagg.partitions.registry import PARTITIONS, make_partition
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.partitions.som import SOMPartition

__all__ = [
    "PARTITIONS",
    "Coordinates",
    "GridPartition",
    "Guide",
    "ODAPartition",
    "PASABoxPartition",
    "PASAPartition",
    "Partition",
    "SOMPartition",
    "make_partition",
]
