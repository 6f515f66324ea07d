"""Find the logged commands that are glitches, before they can stretch the action space."""

import numpy as np

from sb3_stateagg.data.rows import Rows
from sb3_stateagg.partitions.glitches import Circumstances, signal_range


def wild_commands(rows: Rows) -> list[tuple[str, np.ndarray]]:
    """For each column that has such commands: what to call them, and their rows. A given space is the judge of its own."""
    found, places = [], None
    for j, column in enumerate(rows.actions.T if rows.action_space is None else ()):
        if j in rows.action_labels or not _wild(column).any():
            continue
        if places is None:  # a row in which the readings failed too is no place that could explain a command
            sound = ~np.any([_wild(each) for each in rows.observations.T], axis=0)
            places = np.where(sound[:, None], rows.observations, np.nan)
        if (wild := _wild(column, places)).any():
            name = rows.action_names[j] if rows.action_names else "actions"
            values = " to ".join(f"{value:.6g}" for value in np.unique([column[wild].min(), column[wild].max()]))
            found.append((f"{name} but {values}, which is taken for a glitch; pass an action_space if it is real", wild))
    return found


def _wild(column: np.ndarray, *places: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(np.isfinite(column))
    if not len(rows):
        return np.zeros(len(column), bool)
    around = Circumstances(rows, None, tuple(place[rows] for place in places))
    low, high = signal_range(column[rows], around, [0.0])  # a command that hardly moves may still be switched off, or doubled
    return np.isfinite(column) & ((column < low) | (column > high))
