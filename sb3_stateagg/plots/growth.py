"""Pictures of how a partition grew."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_stateagg.partitions import ODAPartition, Partition
from sb3_stateagg.plots.cells import axes_or_new, draw, extent_of, plane_of
from sb3_stateagg.plots.colors import coloring
from sb3_stateagg.plots.sources import Scene, parts_of


def plot_annealing(source: Any, ax: Axes | None = None) -> Figure:
    """Draw the number of cells and the distortion against the temperature, for an ODA partition."""
    partition, _ = parts_of(source)
    if not isinstance(partition, ODAPartition):
        raise ValueError(f"Only an ODA partition has a temperature; this is a {type(partition).__name__}.")
    temperature, cells, distortion = partition.history.T
    ax, figure = axes_or_new(ax)
    right = ax.twinx()
    for axes, values, label, color in ((ax, cells, "cells", "C0"), (right, distortion, "distortion", "C1")):
        axes.plot(temperature, np.where(values > 0, values, np.nan), ".-", color=color, markersize=3, linewidth=1)
        axes.set_yscale("log" if (values > 0).any() else "linear")
        axes.set_ylabel(label, color=color)
    ax.set(xlabel="temperature (falling)", xscale="log")
    ax.invert_xaxis()
    return figure


def animate_growth(snapshots: Sequence[Partition], path: str | os.PathLike[str], fps: int = 3, **kwargs: Any) -> None:
    """
    Write a GIF with a frame per partition, as from :class:`GrowthRecorder`.

    :param kwargs: ``coordinates``, ``at``, ``names`` and ``limits``, as for :func:`plot_cells`
    """
    if not snapshots:
        raise ValueError("There is nothing to animate: the partition has not adapted yet.")
    (ax, figure), last = axes_or_new(None), Scene.of(snapshots[-1])
    kwargs.pop("color", None)
    plane = plane_of(last, **kwargs)
    extent = extent_of(last, plane, kwargs.get("limits"))

    def frame(partition: Partition) -> list[Any]:
        ax.clear()
        scene = Scene.of(partition)
        draw(ax, scene, plane, extent, coloring(scene, "cell", None), "cell")
        ax.set_title(f"{partition.n_cells} cells after {partition.seen:,} observations")
        return []

    FuncAnimation(figure, frame, snapshots, init_func=list).save(Path(path), writer="pillow", fps=fps)
