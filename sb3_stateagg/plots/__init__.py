"""Pictures of a partition and its values. Needs matplotlib: install the ``plots`` extra."""

from sb3_stateagg.plots.callbacks import GrowthRecorder, PartitionPlotCallback
from sb3_stateagg.plots.cells import plot_cells
from sb3_stateagg.plots.colors import COLORS
from sb3_stateagg.plots.growth import animate_growth, plot_annealing

__all__ = ["COLORS", "GrowthRecorder", "PartitionPlotCallback", "animate_growth", "plot_annealing", "plot_cells"]
