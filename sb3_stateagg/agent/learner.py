"""A partition and an estimator on their two timescales."""

import numpy as np

from sb3_stateagg._utils.state import all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Partition
from sb3_stateagg.values import Estimator, Task, Transitions


class Learner:
    """
    Feeds transitions to both, and adapts or refits when their clocks say so.

    :param partition: set up on ``task.actions.extend(coordinates)``
    :param estimator: not yet set up
    """

    def __init__(self, partition: Partition, estimator: Estimator, task: Task) -> None:
        self.partition = partition
        self.estimator = estimator.setup(partition, task)
        self.actions = task.actions
        partition.on_change = self._follow

    def update(self, block: Transitions, learning_rate: float = 1.0, epsilon: float = 0.0) -> None:
        """
        Learn from ``block``. The result does not depend on how a sequence of transitions is cut into blocks.

        :param learning_rate: for online estimators
        :param epsilon: the exploration of the policy being valued; 0 for Q-learning
        """
        partition, estimator = self.partition, self.estimator
        start, size = 0, len(block.action)
        while start < size:
            room = max(min(partition.until_due, estimator.until_due), 1)
            part = block if start == 0 and size <= room else block.rows(slice(start, start + room))
            estimator.update(part, learning_rate, epsilon)
            partition.gather(self.actions.taken(part.obs, part.action))
            start += room
            if start <= size:
                if partition.until_due <= 0:
                    partition.adapt(estimator.relevance())
                if estimator.until_due <= 0:
                    estimator.refit()

    def _follow(self, parents: np.ndarray) -> None:
        with all_or_nothing(self.estimator), one_thread():
            self.estimator.repartition(parents)
