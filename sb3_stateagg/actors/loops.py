"""
Control loops: which coordinates follow which set points, and what a controller remembers of them.

The memory is a delay line with shape (n, stages, readings + commands + 1). Each stage moves towards the one before it, and
later ones more slowly, so six stages span about 40 steps. The last column fills from 0 to 1, and so tells how much of a stage
is real history. A memory of zeros is that of an episode's start.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.settings import number
from sb3_stateagg.values.functions import shaped

RATES = np.array([1, 1, 0.5, 0.25, 0.12, 0.05])
BASE_STAGES = 5  # a command starts from the mean of the past ones in so many stages
MAX_COORDINATES = 32


@dataclass(frozen=True, eq=False)
class Loops:
    """The errors are ``levels + x @ signs``: each set point less its coordinate. All but :meth:`recall` is affine."""

    signs: np.ndarray  #: shape (coordinates, loops): -1 at the controlled coordinate, and 1 at its set point if that is one
    levels: np.ndarray  #: each loop's constant set point, or 0

    @classmethod
    def of(cls, setpoints: Mapping[str, str | float], names: Sequence[str]) -> "Loops":
        """From the user's argument, for coordinates with these ``names``; or ``ValueError``."""
        if len(names) > MAX_COORDINATES:
            raise ValueError(f"setpoints takes at most {MAX_COORDINATES} coordinates, and the observation has {len(names)}.")
        signs, levels = np.zeros((len(names), len(setpoints))), np.zeros(len(setpoints))
        known = f"The coordinates are {', '.join(names)}; observation_names names them."
        for loop, (name, target) in enumerate(setpoints.items()):
            if name not in names:
                raise ValueError(f"setpoints controls {name!r}, which is no coordinate. {known}")
            signs[names.index(name), loop] = -1
            if target in list(setpoints):
                raise ValueError(f"In setpoints, {target!r} is both a set point and a controlled coordinate.")
            if target in names:
                signs[names.index(target), loop] = 1
                continue
            try:
                levels[loop] = number(name, target)
            except ValueError:
                raise ValueError(f"The set point of {name}, {target!r}, is no coordinate and no number. {known}") from None
        return cls(signs, levels)

    @cached_property
    def readings(self) -> np.ndarray:
        """The coordinates that are no set points."""
        return np.flatnonzero(self.signs.max(axis=1) <= 0)

    def errors(self, x: np.ndarray) -> np.ndarray:
        """Shape (n, loops)."""
        return self.levels + x @ self.signs

    def blank(self, n: int, n_commands: int) -> np.ndarray:
        """The memory of ``n`` episodes that are about to start."""
        return np.zeros((n, len(RATES), len(self.readings) + n_commands + 1))

    def recall(self, past: np.ndarray, x: np.ndarray, start: np.ndarray) -> np.ndarray:
        """``past``, with blank rows filled as if the readings ``x`` and the commands ``start`` had always held."""
        rest = np.concatenate([x[:, self.readings], np.tile(np.append(start, 0), (len(x), 1))], axis=1)
        return np.where(past[:, :1, -1:] > 0, past, rest[:, None])

    def advance(self, past: np.ndarray, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The memory after the commands ``u`` at ``x``."""
        return past + RATES[:, None] * self.steps(past, x, u)[:, 1:]

    def steps(self, past: np.ndarray, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The present readings and commands, and then how far each stage lags behind the one before it."""
        now = np.concatenate([x[:, self.readings], u, np.ones((len(x), 1))], axis=1)[:, None]
        return np.concatenate([now, np.concatenate([now, past[:, :-1]], axis=1) - past], axis=1)

    def base(self, past: np.ndarray) -> np.ndarray:
        """The commands that a controller with no gains would give."""
        return past[:, :BASE_STAGES, len(self.readings) : -1].mean(axis=1)

    def deviations(self, past: np.ndarray, x: np.ndarray) -> np.ndarray:
        """
        What the gains act on: the errors, each reading less each stage of it, and each last command less each later stage.

        At rest only the errors are left, so nothing else can balance them, and the loop has no offset.
        """
        n, y, u = len(x), past[:, :, : len(self.readings)], past[:, :, len(self.readings) : -1]
        changes = x[:, None, self.readings] - y, u[:, :1] - u[:, 1:]
        return np.concatenate([self.errors(x), *(each.reshape(n, each.shape[1] * each.shape[2]) for each in changes)], axis=1)

    def state(self) -> State:
        """Under the keys of the file format."""
        return {"signs": self.signs, "levels": self.levels}

    @classmethod
    def restored(cls, state: State, size: int) -> "Loops":
        """The inverse of :meth:`state`, for ``size`` coordinates; or ``ValueError``."""
        count = state["levels"].size
        return cls(shaped(state, "signs", size, count), shaped(state, "levels", count))
