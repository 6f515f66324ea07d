"""The form that every reader produces, and the one rule that turns its rows into transitions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import spaces


class Gap(NamedTuple):
    """Consecutive rows where data were missing, numbered as their source numbers them. Both ends are included."""

    first_row: int
    last_row: int
    reason: str

    def __str__(self) -> str:
        where = f"row {self.first_row}" if self.first_row == self.last_row else f"rows {self.first_row} to {self.last_row}"
        return f"{where} ({self.reason})"


class Links(NamedTuple):
    """The rows that make transitions, with each one's successor and whether a stretch is cut short there."""

    kept: np.ndarray
    next_observations: np.ndarray
    truncations: np.ndarray
    gaps: list[Gap]


@dataclass(kw_only=True)
class Rows:
    """
    Steps in time order, flat and as logged. A value that is not finite is missing.

    :param terminations: 1, 0 or missing; likewise ``truncations``
    :param next_observations: if ``None``, each row's successor is the next row
    :param final_observation: the last row's successor, where the others have theirs in the next row
    :param action_labels: for each column of actions that were logged as names, the names in the order of their codes
    :param numbers: what the source calls each row; by default its position
    :param ends: rows after which another episode starts, flagged or not
    :param jumps: rows that do not follow the row before in time
    :param unplaced: by the name of a time or episode column, the rows where it is missing
    :param labels: what to call the rewards, terminations and truncations in messages
    :param from_env: whether an env gave the observations and their space. Many envs overstep their own bounds.
    :param action_masks: the actions that the env allowed in each row
    :param rewarded: whether the source has rewards; otherwise they are 0
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space | None
    next_observations: np.ndarray | None = None
    final_observation: np.ndarray | None = None
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    action_labels: dict[int, list[str]] = field(default_factory=dict)
    numbers: np.ndarray | None = None
    ends: np.ndarray | None = None
    jumps: np.ndarray | None = None
    unplaced: dict[str, np.ndarray] = field(default_factory=dict)
    labels: tuple[str, str, str] = ("rewards", "terminations", "truncations")
    from_env: bool = False
    action_masks: np.ndarray | None = None
    rewarded: bool = True

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(len(self.rewards)) if self.numbers is None else self.numbers

    def link(self, unusable: Sequence[tuple[str, np.ndarray]] = ()) -> Links:
        """
        Pair each complete row with its successor, and break episodes wherever something is missing.

        :param unusable: what to call actions that count as missing, and their rows
        """
        terminated = self.terminations == 1
        last = terminated | (self.truncations == 1) | (False if self.ends is None else self.ends)
        last[-1] = True
        jumps = np.zeros_like(last) if self.jumps is None else self.jumps & ~np.roll(last, 1)

        state = [*_missing(self.observations, self.observation_names, "observations"), *self.unplaced.items()]
        step = [*_missing(self.actions, self.action_names, "actions"), *unusable]
        for label, values in zip(self.labels, (self.rewards, self.terminations, self.truncations), strict=True):
            step += _missing(values[:, None], None, label)
        if self.next_observations is not None:
            step += _missing(self.next_observations, None, "next_observations")
        seen = ~_any(state, len(last))
        usable = seen & ~_any(step, len(last))

        if self.next_observations is None:
            joined = ~last & np.roll(seen & ~jumps, -1)
            observations = self.observations
            if self.final_observation is not None:
                observations = np.vstack([observations, self.final_observation])
                joined[-1] = np.isfinite(self.final_observation).all()
                state.append(("the final observation", (np.arange(len(last)) == len(last) - 1) & ~joined[-1]))
            kept = np.flatnonzero(usable & (joined | terminated))
            # A terminal state is worth nothing wherever it is, so the row's own observation stands in for it.
            successors = observations[kept + joined[kept]]
            # The final state of an episode needs no action or reward. It may yet have terminated, if it has both.
            closing = last & ~terminated & ~(np.isfinite(self.actions).all(axis=1) & np.isfinite(self.rewards))
            closing[-1] &= self.final_observation is None
            step = [(name, missing & ~closing) for name, missing in step]
        else:
            # An unflagged reset shows as a successor that the next row does not start from.
            same = np.isclose(self.next_observations[:-1], self.observations[1:], rtol=1e-6, atol=1e-12).all(axis=1)
            joined = ~last & np.append(same, False)
            kept = np.flatnonzero(usable)
            successors = self.next_observations[kept]
        goes_on = joined[kept] & (np.diff(kept, append=-1) == 1)
        gaps = _gaps(state + step, jumps, self.row_numbers)
        return Links(kept, successors, ~goes_on & ~terminated[kept], gaps)


def _missing(values: np.ndarray, names: list[str] | None, label: str) -> list[tuple[str, np.ndarray]]:
    """The columns that lack values, each with the rows where it does."""
    missing = ~np.isfinite(values)
    columns = zip(names, missing.T, strict=True) if names else [(label, missing.any(axis=1))]
    return [(name, rows) for name, rows in columns if rows.any()]


def _any(columns: list[tuple[str, np.ndarray]], n: int) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(n, bool), *(rows for _, rows in columns)])


def _gaps(columns: list[tuple[str, np.ndarray]], jumps: np.ndarray, numbers: np.ndarray) -> list[Gap]:
    columns = list(dict(columns).items())  # A column may serve twice, as observation and as reward.
    edges = np.flatnonzero(np.diff(_any(columns, len(numbers)), prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    hits = zip(*(np.logical_or.reduceat(rows, starts).tolist() for _, rows in columns), strict=True)
    gaps = [
        Gap(first, last, "no value for " + ", ".join(name for (name, _), hit in zip(columns, lacking, strict=True) if hit))
        for first, last, lacking in zip(numbers[starts].tolist(), numbers[stops - 1].tolist(), hits, strict=True)
    ]
    return sorted(gaps + [Gap(row, row, "time jumps before this row") for row in numbers[jumps].tolist()])
