"""A whole model as rows, one per cell."""

from collections import Counter
from typing import Any

import numpy as np

from sb3_stateagg.reading.laws import Laws
from sb3_stateagg.reading.text import action_text, brief
from sb3_stateagg.reading.view import View


def cell_table(view: View) -> list[dict[str, Any]]:
    """Each cell's place and visits, the values and the action at its centre, and its law if it has one."""
    function, partition, codec = view.function, view.partition, view.codec
    x, bounds = view.centres(), view.cells.bounds()
    centres, best = np.c_[x, view.survey.points[:, x.shape[1] :]], view.actor.best(x)
    columns: list[tuple[str, Any]] = [("cell", np.arange(len(x)))]
    for j, name in enumerate(partition.coordinates.names):
        columns.append((f"centre {name}", centres[:, j]))
        if bounds:
            columns += [(f"low {name}", bounds[0][:, j]), (f"high {name}", bounds[1][:, j])]
    columns += [("visits", view.survey.visits), ("uncertainty", function.variance(x))]
    if len(function.actions.levels) == 1:  # combinations of factors would be exponentially many
        names = codec.labels or [brief(action) for action in codec.table]
        columns += [(f"q {name}", q) for name, q in zip(names, view.q_values(x, codec.table).T, strict=True)]
        if view.noun and not (view.laws or codec.continuous):
            columns += [(f"{view.noun} {name}", each) for name, each in zip(names, view.actor.preferences(x).T, strict=True)]
    actions = codec.decode(best)
    columns += [("value", function.value(x, best)), ("action", actions)]
    if codec.labels:
        columns.append(("action name", np.array([action_text(codec, action) for action in actions])))
    elif codec.names != ["action"]:
        columns += [(f"chosen {name}", each) for name, each in zip(codec.names, actions.reshape(len(x), -1).T, strict=True)]
    if view.laws:
        columns += _laws(view, view.laws, x)
    keys = _distinct([key for key, _ in columns])
    return [dict(zip(keys, row, strict=True)) for row in zip(*(column.tolist() for _, column in columns), strict=True)]


def _laws(view: View, laws: Laws, centres: np.ndarray) -> list[tuple[str, Any]]:
    visits, own, gains = view.survey.visits, laws.at(centres).diagonal(), laws.gains
    columns = [("share", visits / (visits.sum() or 1.0))]
    for i, output in enumerate(laws.names):
        columns.append((f"{laws.noun} {output}", own[i]))
        columns += [(f"gain {output} per {name}", gains[:, i, j]) for j, name in enumerate(view.coordinates.names)]
    return columns


def _distinct(keys: list[str]) -> list[str]:
    """Number the keys that repeat, so that no column hides another."""
    seen: Counter[str] = Counter()
    distinct = []
    for key in keys:
        seen[key] += 1
        distinct.append(key if seen[key] == 1 else f"{key} ({seen[key]})")
    return distinct
