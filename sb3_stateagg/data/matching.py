"""Match a log to a model or an env by name: the parts of a Dict by their keys, and named actions by their names."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg.data.cells import is_idle
from sb3_stateagg.data.columns import key
from sb3_stateagg.data.spaces import width


def ordered_like(space: spaces.Space, source: spaces.Space, names: Sequence[str] | None) -> spaces.Space:
    """``space``, with its parts in the order that they have in ``source``, whose coordinates are called ``names``."""
    if not (isinstance(space, spaces.Dict) and (parts := _parts(source, names, space))):
        return space
    return spaces.Dict([(name, space[name]) for name in parts])


def coordinate_order(source: spaces.Space, names: Sequence[str] | None, space: spaces.Space) -> np.ndarray:
    """The flat coordinates of ``source``, which are called ``names``, in the order of ``space``."""
    if not (isinstance(space, spaces.Dict) and (parts := _parts(source, names, space))):
        return np.arange(width(source))
    starts = dict(zip(parts, np.cumsum([0, *parts.values()]), strict=False))
    return np.concatenate([starts[name] + np.arange(parts[name]) for name in space.spaces])


def _parts(source: spaces.Space, names: Sequence[str] | None, space: spaces.Dict) -> dict[Any, int] | None:
    """The widths of the parts of ``space``, in the order of ``source``; or None if that does not name them."""
    wanted: dict[Any, int] = {name: width(part) for name, part in space.spaces.items()}
    if isinstance(source, spaces.Dict):
        found = {name: width(part) for name, part in source.spaces.items()}
        if found != wanted:
            raise ValueError(f"The log's observations have the parts and sizes {found}, which do not match {wanted}.")
        return found
    # A table's columns may be called as the parts are: speed, or position[0] and position[1].
    spelled = {key(name): name for name in wanted}
    owners = (spelled.get(key(name), spelled.get(key(re.sub(r"\[[\d, ]+\]$", "", name)))) for name in names or ())
    runs = {name: len(list(run)) for name, run in itertools.groupby(owners)}
    return runs if runs == wanted and sum(runs.values()) == width(source) else None


def action_codes(labels: list[str], names: Sequence[str], space: spaces.Discrete) -> np.ndarray:
    """The action of ``space`` that each of a log's ``labels`` stands for, in a model whose ``action_names`` are ``names``."""
    if len(names) == space.n:
        known = list(map(key, names))
        if unknown := [label for label in labels if key(label) not in known]:
            raise ValueError(f"The log has the action {unknown[0]!r}, and the model's actions are {list(names)}.")
        return space.start + np.array([known.index(key(label)) for label in labels])
    if space.n == len(labels) == 2 and is_idle(labels[0]) and not is_idle(labels[1]):
        return space.start + np.arange(2)
    raise ValueError(
        f"The log's actions are {labels}, and those of the model's {space} have no names. "
        "Give the model action_names, one for each action, in the env's order."
    )
