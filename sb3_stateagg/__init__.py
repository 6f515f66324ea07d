"""Reinforcement learning with adaptive state aggregation, for Stable-Baselines3."""

from sb3_stateagg import export, mdp, zoo
from sb3_stateagg.algorithms import ODAQ, SOMQ, GridQ, GridSarsa, PASASarsa
from sb3_stateagg.callbacks import PartitionUpdateCallback
from sb3_stateagg.masks import InfoActionMasks
from sb3_stateagg.partitions import GridPartition, ODAPartition, Partition, PASABoxPartition, PASAPartition, SOMPartition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.wrappers import AggregateObservation, VecAggregateObservation

__version__ = "0.1.0"

__all__ = [
    "ODAQ",
    "SOMQ",
    "AggregateObservation",
    "AggregationPolicy",
    "GridPartition",
    "GridQ",
    "GridSarsa",
    "InfoActionMasks",
    "ODAPartition",
    "PASABoxPartition",
    "PASAPartition",
    "PASASarsa",
    "Partition",
    "PartitionUpdateCallback",
    "SOMPartition",
    "VecAggregateObservation",
    "export",
    "mdp",
    "zoo",
]
