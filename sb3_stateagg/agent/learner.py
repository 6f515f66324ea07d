"""A partition and an estimator on their two timescales."""

from collections.abc import Callable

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
    :param after: called after each slow update
    """

    def __init__(
        self, partition: Partition, estimator: Estimator, task: Task, after: Callable[[], None] | None = None
    ) -> None:
        self.partition = partition
        self.estimator = estimator.setup(partition, task)
        self.actions, self.after = task.actions, after
        partition.on_change = self._follow

    def update(self, block: Transitions, learning_rate: float = 1.0) -> None:
        """
        Learn from ``block``. The result does not depend on how a sequence of transitions is cut into blocks.

        :param learning_rate: for online estimators
        """
        start, size = 0, len(block.action)
        while start < size:
            room = max(min(self.partition.until_due, self.estimator.until_due), 1)
            self.record(block if start == 0 and size <= room else block.rows(slice(start, start + room)), learning_rate)
            start += room
            if start <= size:
                self.catch_up()

    def record(self, block: Transitions, learning_rate: float = 1.0) -> None:
        """The fast part of :meth:`update` alone."""
        self.estimator.update(block, learning_rate)
        self.partition.gather(self.actions.taken(block.obs, block.action))

    def catch_up(self) -> None:
        """The slow part: whatever is due."""
        if self.partition.until_due <= 0 and self.estimator.holds_cells:
            self.partition.postpone()
        if self.partition.until_due <= 0:
            self.partition.adapt(self.estimator.guide())
        if self.estimator.until_due <= 0:
            self.estimator.refit()
        if self.after is not None:
            with one_thread():
                self.after()

    def reconfigure(self) -> None:
        """Put new settings of the estimator into effect, on the same cells."""
        self._follow(np.arange(self.partition.n_cells))

    def _follow(self, parents: np.ndarray) -> None:
        with all_or_nothing(self.estimator), one_thread():
            self.estimator.repartition(parents)
