"""Pictures of a partition and its values. Needs matplotlib: install the ``plots`` extra."""

from sb3_stateagg.plots.callbacks import GrowthRecorder, PartitionPlotCallback
from sb3_stateagg.plots.figures import COLORS, animate_growth, plot_annealing, plot_cells

__all__ = ["COLORS", "GrowthRecorder", "PartitionPlotCallback", "animate_growth", "plot_annealing", "plot_cells"]
