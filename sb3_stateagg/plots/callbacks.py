"""Draw a partition while it learns."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback

from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.partitions import ODAPartition, Partition
from sb3_stateagg.plots.cells import plot_cells
from sb3_stateagg.plots.colors import COLORS
from sb3_stateagg.plots.growth import plot_annealing
from sb3_stateagg.plots.sources import parts_of
from sb3_stateagg.settings import choice, integer


class GrowthRecorder(BaseCallback):
    """Keep a copy of the partition after each adaptation, in ``snapshots``."""

    def __init__(self) -> None:
        super().__init__()
        self.snapshots: list[Partition] = []

    def _on_step(self) -> bool:
        partition, _ = parts_of(self.model)
        if partition.n_adaptations > (self.snapshots[-1].n_adaptations if self.snapshots else 0):
            self.snapshots.append(partition_of(partition))
        return True


class PartitionPlotCallback(BaseCallback):
    """
    Log the figures to TensorBoard, under ``partition/``.

    :param every: steps between two sets of figures; one more comes at the end
    :param colors: which colourings of :func:`plot_cells` to draw; by default all that the model has
    :param kwargs: for :func:`plot_cells`
    """

    def __init__(self, every: int = 10_000, colors: Sequence[str] | None = None, **kwargs: Any) -> None:
        super().__init__()
        self.every, self.kwargs = integer("every", every, 1), kwargs
        self.colors = [choice("colors", color, COLORS) for color in ([colors] if isinstance(colors, str) else colors or ())]
        self._drawn_at = 0

    def _on_training_start(self) -> None:
        self._drawn_at = self.model.num_timesteps

    def _on_step(self) -> bool:
        if self.num_timesteps - self._drawn_at >= self.every:
            self._draw()
        return True

    def _on_training_end(self) -> None:
        if self.num_timesteps > self._drawn_at:
            self._draw()

    def _draw(self) -> None:
        self._drawn_at = self.num_timesteps
        boards = [output for output in self.logger.output_formats if isinstance(output, logger.TensorBoardOutputFormat)]
        if not boards:
            return
        partition, policy = parts_of(self.model)
        colors = self.colors or (COLORS[:4] if policy else ("cell", "visits"))
        figures = {color: plot_cells(self.model, color=color, **self.kwargs) for color in colors}
        if isinstance(partition, ODAPartition):
            figures["annealing"] = plot_annealing(partition)
        # Straight to TensorBoard: logger.dump() would also flush the algorithm's half-filled table.
        for board in boards:
            for name, figure in figures.items():
                board.writer.add_figure(f"partition/{name}", figure, self.num_timesteps, close=False)
            board.writer.flush()
