"""The algorithms: each is a preset that pairs a partition with a target."""

from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file

from sb3_stateagg.agent.migration import migrate_arguments
from sb3_stateagg.base import AggregationAlgorithm


class ODAQ(AggregationAlgorithm):
    """
    Q-learning on a codebook grown by online deterministic annealing.

    Paper: "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning".
    A Discrete observation space gets a cell per state. The arguments are those of :class:`AggregationAlgorithm`;
    ``partition_kwargs`` go to :class:`~sb3_stateagg.partitions.ODAPartition`.
    """

    partition_name = "oda"


class PASASarsa(AggregationAlgorithm):
    """
    SARSA on cells that are split where they are visited most.

    Paper: "Unsupervised Basis Function Adaptation for Reinforcement Learning".
    The arguments are those of :class:`AggregationAlgorithm`; ``partition_kwargs`` go to
    :class:`~sb3_stateagg.partitions.PASAPartition` for Discrete observations and to
    :class:`~sb3_stateagg.partitions.PASABoxPartition` for the rest.
    """

    partition_name = "pasa"
    on_policy = True


class SOMQ(AggregationAlgorithm):
    """Q-learning on a :class:`~sb3_stateagg.partitions.SOMPartition`, the ODA paper's baseline. Uses ``td_table``."""

    partition_name = "som"
    default_estimator = "td_table"


class GridQ(AggregationAlgorithm):
    """Q-learning on a :class:`~sb3_stateagg.partitions.GridPartition`; tabular when every state fits. Uses ``td_table``."""

    partition_name = "grid"
    default_estimator = "td_table"


class GridSarsa(AggregationAlgorithm):
    """SARSA on a :class:`~sb3_stateagg.partitions.GridPartition`, the PASA paper's baseline. Uses ``td_table``."""

    partition_name = "grid"
    on_policy = True
    default_estimator = "td_table"


#: By their names in RL Zoo.
ALGORITHMS: dict[str, type[AggregationAlgorithm]] = {
    "odaq": ODAQ,
    "pasa_sarsa": PASASarsa,
    "som_q": SOMQ,
    "grid_q": GridQ,
    "grid_sarsa": GridSarsa,
}


def load(path: Any, **kwargs: Any) -> AggregationAlgorithm:
    """Load a saved model with whichever of these algorithms made it."""
    name = migrate_arguments(load_from_zip_file(path, device="cpu")[0] or {}).get("preset")
    for algorithm in [*ALGORITHMS.values(), *AggregationAlgorithm.__subclasses__()]:
        if algorithm.__name__ == name:
            return algorithm.load(path, **kwargs)
    raise ValueError(f"{path} was not saved by an algorithm of sb3_stateagg")
