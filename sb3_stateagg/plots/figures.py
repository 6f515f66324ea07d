"""Pictures of a partition and its values."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from sb3_stateagg.envs.callbacks import find_wrapper
from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.partitions import ODAPartition, Partition
from sb3_stateagg.settings import choice, integer
from sb3_stateagg.values import Estimator

COLORS = ("value", "action", "visits", "uncertainty", "cell")
RESOLUTION = 300


def parts_of(source: Any) -> tuple[Partition, Estimator | None]:
    """The partition of a model, wrapper or partition, and the values on it if there are any."""
    holder = find_wrapper(getattr(source, "env", None)) or source
    partition = getattr(holder, "partition", holder)
    if not (isinstance(partition, Partition) and hasattr(partition, "coordinates")):
        partition = partition_of(source)
    return partition, getattr(getattr(source, "policy", None), "estimator", None) if holder is source else None


def _axes(ax: Axes | None) -> Axes:
    return ax or Figure(figsize=(6, 4.5), layout="constrained").subplots()


def _extent(partition: Partition) -> np.ndarray:
    """Lower and upper limits that show the centres and the observed points."""
    points = np.vstack([partition.centres, partition.sample[: partition.seen]])
    if partition.coordinates.states:
        return np.array([partition.coordinates.low, partition.coordinates.high])
    margin = np.where(np.ptp(points, axis=0) > 0, 0.03 * np.ptp(points, axis=0), 0.5)
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])


def plot_cells(
    source: Any,
    coordinates: Sequence[int] = (0, 1),
    color: str | None = None,
    at: Sequence[float] | None = None,
    names: Sequence[str] | None = None,
    limits: np.ndarray | None = None,
    ax: Axes | None = None,
) -> Figure:
    """
    Draw a slice through the cells. Dots are the centres of the cells that the slice meets.

    :param source: a model, a wrapper or a partition
    :param coordinates: the two to draw; a space with one coordinate becomes a strip
    :param color: ``value`` (the default), ``action``, ``visits``, ``uncertainty``; without values, ``cell`` or ``visits``
    :param at: a flattened observation that fixes the other coordinates; by default their means
    :param names: labels for the two axes
    :param limits: lower and upper limits of every coordinate, of shape (2, coordinates)
    """
    partition, estimator = parts_of(source)
    color = choice("color", color or ("value" if estimator else "cell"), COLORS if estimator else ("cell", "visits"))
    size = len(partition.coordinates) - (estimator.actions.embedding.shape[1] if estimator else 0)
    shown = [0] if size == 1 else [integer("a coordinate", j, 0, size - 1) for j in coordinates]
    if len(set(shown)) != min(size, 2):
        raise ValueError(f"coordinates must be two different numbers, got {coordinates}")

    low, high = _extent(partition) if limits is None else limits
    across = np.linspace(low[shown[0]], high[shown[0]], RESOLUTION * (4 if size == 1 else 1))
    up = np.linspace(low[shown[1]], high[shown[1]], RESOLUTION) if size > 1 else np.arange(2.0)
    x = np.tile(partition.shift[:size] if at is None else np.ravel(at).astype(float).reshape(size), (len(up) * len(across), 1))
    x[:, shown] = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)[:, : len(shown)]
    x = np.where(
        partition.coordinates.whole[:size],
        x.round().clip(partition.coordinates.low[:size], partition.coordinates.high[:size]),
        x,
    )
    cells = estimator.greedy_cells(x) if estimator else partition.locate(x)

    ax = _axes(ax)
    field, style, label = _field(color, partition, estimator, x, cells)
    mesh = ax.pcolormesh(across, up, field.reshape(len(up), -1), rasterized=True, **style)
    figure = ax.get_figure(root=True)
    assert figure is not None
    if color != "cell":
        bar = figure.colorbar(mesh, ax=ax, label=label)
        if color == "action" and len(source.actions) <= 12:
            bar.set_ticks(range(len(source.actions)), labels=[str(np.round(action, 2)) for action in source.actions])
    if size > 1 or len(np.unique(cells)) < 150:
        ax.add_collection(LineCollection(_borders(cells.reshape(len(up), -1), across, up), colors="white", linewidths=0.5))
    if size > 1:
        centres = partition.centres[np.unique(cells)]
        ax.scatter(centres[:, shown[0]], centres[:, shown[1]], s=5, c="black", linewidths=0)
    labels = [*(names or [partition.coordinates.names[j] for j in shown]), ""]
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=across[[0, -1]], ylim=up[[0, -1]], title=f"{partition.n_cells} cells")
    if size == 1:
        ax.set_yticks([])
    return figure


def _field(
    color: str, partition: Partition, estimator: Estimator | None, x: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, dict[str, Any], str]:
    """What to paint at each point, how, and its label."""
    if color == "cell":
        return cells % 20, {"cmap": "tab20", "vmin": 0, "vmax": 19}, "cell"
    if estimator is None:
        seen = partition.locate(partition.sample[: partition.seen])
        return (
            (np.bincount(seen, minlength=partition.n_cells) / max(len(seen), 1))[cells],
            {"cmap": "cividis"},
            "share of visits",
        )
    if color == "visits":
        return estimator.visits.sum(axis=1)[cells].clip(1), {"cmap": "cividis", "norm": "log"}, "visits"
    if color == "uncertainty":
        return estimator.uncertainty(x), {"cmap": "cool", "norm": "log"}, "uncertainty"
    q = estimator.q_values(x)
    if color == "value":
        return q.max(axis=1), {"cmap": "viridis"}, "value"
    n = q.shape[1]
    return q.argmax(axis=1), {"cmap": colormaps["coolwarm"].resampled(n), "vmin": -0.5, "vmax": n - 0.5}, "greedy action"


def _borders(cells: np.ndarray, across: np.ndarray, up: np.ndarray) -> list[np.ndarray]:
    """A short segment wherever two neighbouring pixels lie in different cells."""
    half = np.array([across[1] - across[0], up[1] - up[0]]) / 2
    segments = []
    for axis, start in ((1, [1, -1]), (0, [-1, 1])):
        row, column = np.diff(cells, axis=axis).nonzero()
        pixels = np.c_[across[column], up[row]]
        segments += list(np.stack([pixels + half * start, pixels + half], axis=1))
    return segments


def plot_annealing(source: Any, ax: Axes | None = None) -> Figure:
    """Draw the number of cells and the distortion against the temperature, for an ODA partition."""
    partition, _ = parts_of(source)
    if not isinstance(partition, ODAPartition):
        raise ValueError(f"Only an ODA partition has a temperature; this is a {type(partition).__name__}.")
    temperature, cells, distortion = partition.history.T
    ax = _axes(ax)
    right = ax.twinx()
    for axes, values, label, color in ((ax, cells, "cells", "C0"), (right, distortion, "distortion", "C1")):
        axes.plot(temperature, np.where(values > 0, values, np.nan), ".-", color=color, markersize=3, linewidth=1)
        axes.set_yscale("log" if (values > 0).any() else "linear")
        axes.set_ylabel(label, color=color)
    ax.set(xlabel="temperature (falling)", xscale="log")
    ax.invert_xaxis()
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def animate_growth(snapshots: Sequence[Partition], path: str | os.PathLike[str], fps: int = 3, **kwargs: Any) -> None:
    """Write a GIF with a frame per partition, as from :class:`GrowthRecorder`. ``kwargs`` go to :func:`plot_cells`."""
    if not snapshots:
        raise ValueError("There is nothing to animate: the partition has not adapted yet.")
    ax = _axes(None)
    last = snapshots[-1]
    options = {"limits": _extent(last), "at": last.shift, **kwargs, "color": "cell"}

    def draw(partition: Partition) -> list[Any]:
        ax.clear()
        plot_cells(partition, ax=ax, **options)
        ax.set_title(f"{partition.n_cells} cells after {partition.seen:,} observations")
        return []

    FuncAnimation(plot_cells(last, ax=ax, **options), draw, snapshots).save(Path(path), writer="pillow", fps=fps)
