"""What the colours of a picture stand for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize

from sb3_stateagg.plots.planes import index_of
from sb3_stateagg.plots.sources import Scene
from sb3_stateagg.reading.text import action_text, brief, plain
from sb3_stateagg.reading.view import View

COLORS = ("value", "action", "visits", "uncertainty", "cell")
MAX_CATEGORIES = 20


class Coloring(NamedTuple):
    """A number for each state and its masks, and how to paint it."""

    field: Callable[[np.ndarray, np.ndarray], np.ndarray]
    label: str
    cmap: Colormap | str
    norm: Normalize
    ticks: dict[float, str] | None = None  #: the name of each number, if there are only a few


def coloring(scene: Scene, color: str, actuator: int | str | None) -> Coloring:
    """One of ``COLORS``."""
    view, partition = scene.view, scene.partition
    if color == "cell":
        return Coloring(lambda x, _: scene.cells(x) % 20, "cell", "tab20", Normalize(0, 19))
    if view is None:
        seen = partition.locate(partition.sample[: partition.seen])
        shares = np.bincount(seen, minlength=partition.n_cells) / max(len(seen), 1)
        return Coloring(lambda x, _: shares[scene.cells(x)], "share of visits", "cividis", Normalize())
    if color == "visits":
        visits = view.survey.visits.clip(1)
        return Coloring(lambda x, _: visits[scene.cells(x)], "visits", "cividis", LogNorm())
    if color == "uncertainty":
        return Coloring(lambda x, _: view.function.variance(x), "uncertainty", "cool", LogNorm(0.01, 1.0))
    if color == "value":
        return Coloring(view.value, "value", "viridis", Normalize())
    return _actions(view, actuator)


def _actions(view: View, actuator: int | str | None) -> Coloring:
    """A short list of actions as categories, or else the setting of one actuator."""
    codec, n = view.codec, view.actor.actions.width
    j = index_of("an actuator", 0 if actuator is None else actuator, codec.names)
    single = len(codec.names) == 1
    label = "greedy action" if codec.names == ["action"] else plain(codec.names[j])
    if view.actor.actions.listed and n <= MAX_CATEGORIES and (actuator is None or single):
        ordered = n <= 2 or (single and codec.table.ndim > 1)
        categories = colormaps["tab10" if n <= 10 else "tab20"](np.arange(n))
        cmap = ListedColormap(colormaps["coolwarm"](np.linspace(0, 1, n)) if ordered else categories)
        ticks = {float(k): action_text(codec, action) for k, action in enumerate(codec.table)}
        return Coloring(view.actor.best, label if single else "greedy action", cmap, Normalize(-0.5, n - 0.5), ticks)

    def setting(x: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return view.act(x, masks).reshape(len(x), -1)[:, j].astype(float)

    few = not codec.continuous and codec.counts[j] <= MAX_CATEGORIES
    levels = np.linspace(codec.low[j], codec.high[j], codec.counts[j] * few)
    return Coloring(setting, label, "coolwarm", Normalize(codec.low[j], codec.high[j]), {v: brief(v) for v in levels})
