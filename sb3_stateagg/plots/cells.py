"""A picture of the cells and their values."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, StrMethodFormatter

from sb3_stateagg.plots.colors import COLORS, Coloring, coloring
from sb3_stateagg.plots.planes import Plane, along_coordinates, along_directions
from sb3_stateagg.plots.sources import Scene
from sb3_stateagg.reading.text import brief, percent, plain
from sb3_stateagg.settings import choice
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.functions import Table

RESOLUTION = 300
PIXELS = 8192  # at a time, since a gain schedule works out every cell's law for each
DOTS = 500
STRAYS = 0.025  # of the visited states may lie beyond each end of an axis that combines coordinates
PALE = 0.45
MAX_BORDERS = 0.25  # of the pixels; more would hide the colours
LABEL_LINE = 52  # letters


def axes_or_new(ax: Axes | None) -> tuple[Axes, Figure]:
    """``ax``, or the axes of a new figure; and its figure."""
    ax = ax or Figure(figsize=(6.4, 4.8), layout="constrained").subplots()
    figure = ax.get_figure(root=True)
    assert figure is not None
    return ax, figure


def plot_cells(
    source: Any,
    coordinates: Sequence[int | str] | None = None,
    color: str | None = None,
    at: Sequence[float] | None = None,
    names: Sequence[str] | None = None,
    limits: np.ndarray | None = None,
    ax: Axes | None = None,
    actuator: int | str | None = None,
) -> Figure:
    """
    Draw a slice through the cells, and visited states as dots in the colour that each really has.

    :param source: a model, a wrapper or a partition
    :param coordinates: the two to draw, by number or name; a space with one coordinate becomes a strip. By default
        the axes are the two combinations of coordinates that matter most; with ``at`` or ``limits``, the two coordinates.
    :param color: ``value`` (the default), ``action``, ``visits``, ``uncertainty``; without values, ``cell`` or ``visits``
    :param at: a flattened observation that fixes the other coordinates; by default their means
    :param names: labels for the two axes, which are then coordinates 0 and 1 unless ``coordinates`` says otherwise
    :param limits: lower and upper limits of every coordinate, of shape (2, coordinates)
    :param actuator: whose setting ``color="action"`` shows, by number or name; by default the first
    """
    scene = Scene.of(source)
    color = choice("color", color or ("value" if scene.view else "cell"), COLORS if scene.view else ("cell", "visits"))
    paint, plane = coloring(scene, color, actuator), plane_of(scene, coordinates, at, names, limits)
    ax, figure = axes_or_new(ax)
    draw(ax, scene, plane, extent_of(scene, plane, limits), paint, color)
    return figure


def plane_of(
    scene: Scene,
    coordinates: Sequence[int | str] | None = None,
    at: Sequence[float] | None = None,
    names: Sequence[str] | None = None,
    limits: np.ndarray | None = None,
) -> Plane:
    """The plane that these arguments of :func:`plot_cells` ask for."""
    if names:
        plane = along_coordinates(scene, (0, 1) if coordinates is None else coordinates, at)
        return plane._replace(labels=[plain(name) for name in names])
    if coordinates is None and at is None and limits is None:
        return along_directions(scene)
    return along_coordinates(scene, coordinates, at)


def extent_of(scene: Scene, plane: Plane, limits: np.ndarray | None = None) -> np.ndarray:
    """The lower and upper limit of each axis: by default, around the visited states."""
    space = scene.coordinates
    if limits is not None:
        if np.shape(limits) not in ((2, len(space)), (2, len(scene.partition.coordinates))):
            raise ValueError(f"limits must have shape (2, {len(space)}), got {np.shape(limits)}")
        return np.array(limits, float)[:, plane.shown]
    if space.states:
        return np.array([space.low - 0.5, space.high + 0.5])
    places = scene.points @ plane.weights
    low, high = places.min(axis=0), places.max(axis=0)
    if not plane.shown:  # a controller that holds a set point is seldom far from it, and the detail is there
        first, last = np.quantile(places, [STRAYS, 1 - STRAYS], axis=0)
        slack = np.where(last > first, (last - first) / 5, np.inf)
        low, high = np.maximum(low, first - slack), np.minimum(high, last + slack)
    margin = np.where((high > low) & ~(space.whole[plane.shown] if plane.shown else np.False_), 0.03 * (high - low), 0.5)
    return np.array([low - margin, high + margin])


def draw(ax: Axes, scene: Scene, plane: Plane, extent: np.ndarray, paint: Coloring, color: str) -> None:
    """Paint the slice, its borders, the dots and the labels."""
    (low, high), strip = extent, extent.shape[1] == 1
    across = np.linspace(low[0], high[0], RESOLUTION * (4 if strip else 1))
    up = np.array([0.25, 0.75]) if strip else np.linspace(low[1], high[1], RESOLUTION)
    x = _legal(scene, plane.states(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)[:, : len(low)]))
    parts = np.array_split(x, 1 + len(x) // PIXELS)
    cells = np.concatenate([scene.cells(part) for part in parts])
    field = np.concatenate([paint.field(part, NO_MASKS) for part in parts])
    dotted = color != "cell" and len(scene.visited.x) and not scene.coordinates.states
    cmap = _pale(paint.cmap) if dotted and color == "action" else paint.cmap  # so that the dots stand out
    ax.pcolormesh(across, up, field.reshape(len(up), -1), cmap=cmap, norm=paint.norm, rasterized=True)

    # A smooth function does not change at the borders, which would only crowd its picture.
    stepped = color in ("cell", "visits") or scene.view is None or isinstance(scene.view.actor, Table)
    borders = _borders(cells.reshape(len(up), -1), across, up)
    if len(borders) < MAX_BORDERS * len(x):
        ax.add_collection(LineCollection(borders, colors="white", linewidths=0.5, alpha=1.0 if stepped else 0.3))
    if color == "cell" and not strip:
        centres = scene.centres[np.unique(cells)] @ plane.weights
        ax.scatter(centres[:, 0], centres[:, 1], s=5, c="black", linewidths=0)
    elif color != "cell":
        _colorbar(ax, paint)
    if dotted:
        _dots(ax, scene, plane, paint, color)

    for axis, label in zip((ax.xaxis, ax.yaxis), plane.labels[: len(low)], strict=False):
        axis.set_label_text(_wrapped(label), parse_math=False)
    ax.set(xlim=across[[0, -1]], ylim=(0, 1) if strip else up[[0, -1]], title=scene.title)
    if strip:
        ax.set_yticks([])


def _pale(cmap: Colormap | str) -> Colormap:
    cmap = colormaps.get_cmap(cmap)
    return ListedColormap(1 - PALE * (1 - cmap(np.arange(cmap.N))))


def _colorbar(ax: Axes, paint: Coloring) -> None:
    bar = ax.figure.colorbar(ScalarMappable(paint.norm, paint.cmap), ax=ax)
    bar.set_label(paint.label, parse_math=False)
    if paint.ticks:
        bar.set_ticks(list(paint.ticks), labels=list(paint.ticks.values()), parse_math=False)
    elif isinstance(paint.norm, LogNorm):
        bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.formatter = StrMethodFormatter("{x:,g}")
        bar.minorticks_off()


def _legal(scene: Scene, x: np.ndarray) -> np.ndarray:
    space = scene.coordinates
    return np.where(space.whole, x.round().clip(space.low, space.high), x)


def _dots(ax: Axes, scene: Scene, plane: Plane, paint: Coloring, color: str) -> None:
    """Visited states in their own colours, and for actions, how well the slice behind them matches."""
    x, masks = scene.visited
    places, real = x @ plane.weights, paint.field(x, masks)
    heights = places[:, 1] if places.shape[1] > 1 else np.linspace(0.05, 0.95, DOTS)
    style: dict[str, Any] = {"s": 13, "cmap": paint.cmap, "norm": paint.norm, "edgecolors": "black", "linewidths": 0.35}
    if color == "action":
        style |= {"s": 11, "linewidths": 0.15}
    ax.scatter(places[:DOTS, 0], heights[: min(len(x), DOTS)], c=real[:DOTS], **style)
    note = "dots: visited states"
    if color == "action" and scene.view and (x.shape[1] > 2 or masks.size):
        behind = paint.field(_legal(scene, plane.states(places)), NO_MASKS)
        if scene.view.codec.continuous:
            note += f"; the slice is off by {brief(float(f'{np.abs(behind - real).mean():.2g}'))} on average"
        else:
            note += f"; the slice matches {percent((behind == real).mean())}"
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
    ax.text(0.01, 0.012, note, transform=ax.transAxes, fontsize="small", va="bottom", bbox=box, in_layout=False)


def _wrapped(label: str) -> str:
    """On lines that fit an axis, broken between the terms of a sum."""
    glued = re.sub(r"([+-]) (\S+) \* ", "\\1\0\\2\0*\0", label)
    return textwrap.fill(glued, LABEL_LINE, break_on_hyphens=False).replace("\0", " ")


def _borders(cells: np.ndarray, across: np.ndarray, up: np.ndarray) -> list[np.ndarray]:
    """A short segment wherever two neighbouring pixels lie in different cells."""
    half = np.array([across[1] - across[0], up[1] - up[0]]) / 2
    segments = []
    for axis, start in ((1, [1, -1]), (0, [-1, 1])):
        row, column = np.diff(cells, axis=axis).nonzero()
        pixels = np.c_[across[column], up[row]]
        segments += list(np.stack([pixels + half * start, pixels + half], axis=1))
    return segments
