"""Reinforcement learning with adaptive state aggregation, for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from sb3_stateagg import export, mdp, zoo
    from sb3_stateagg.algorithms import ODAQ, SOMQ, GridQ, GridSarsa, PASASarsa
    from sb3_stateagg.data import Log
    from sb3_stateagg.envs.callbacks import PartitionUpdateCallback
    from sb3_stateagg.envs.masks import InfoActionMasks
    from sb3_stateagg.envs.wrappers import AggregateObservation, VecAggregateObservation
    from sb3_stateagg.partitions import GridPartition, ODAPartition, Partition, PASABoxPartition, PASAPartition, SOMPartition
    from sb3_stateagg.policies import AggregationPolicy

__version__ = "0.2.0"

__all__ = [
    "ODAQ",
    "SOMQ",
    "AggregateObservation",
    "AggregationPolicy",
    "GridPartition",
    "GridQ",
    "GridSarsa",
    "InfoActionMasks",
    "Log",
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

# Names are imported on first use, so that partitions and the command's --help need no torch.
_MODULES = {
    "algorithms": ("ODAQ", "SOMQ", "GridQ", "GridSarsa", "PASASarsa"),
    "data": ("Log",),
    "envs.callbacks": ("PartitionUpdateCallback",),
    "envs.masks": ("InfoActionMasks",),
    "envs.wrappers": ("AggregateObservation", "VecAggregateObservation"),
    "partitions": ("GridPartition", "ODAPartition", "Partition", "PASABoxPartition", "PASAPartition", "SOMPartition"),
    "policies": ("AggregationPolicy",),
}
_SUBMODULES = ("algorithms", "base", "data", "export", "mdp", "partitions", "plots", "policies", "settings", "values", "zoo")

gymnasium.register("RandomMDP-v0", "sb3_stateagg.mdp.envs:random_mdp_env", max_episode_steps=1000)
gymnasium.register("RewardGridworld-v0", "sb3_stateagg.mdp.envs:gridworld_env", max_episode_steps=1000)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
