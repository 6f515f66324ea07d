"""What was dropped, compressed or ignored, in words for the user."""

import inspect
import json
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

SHOWN = 6  # runs of rows in one notice
SETTLED = 1000  # points, before which what looks like drift may be one episode's course
#: What may become of a value.
CLIPPED, COMPRESSED = "taken for a glitch, and clipped", "rare but real, so only compressed"
EVENED = "a real cost that dwarfs the other rewards, so it is shared among like steps or cut to what deters"


class DataWarning(UserWarning):
    """Some of the data were dropped, compressed or ignored."""


class Source(NamedTuple):
    """A log or a run, whose rows are the latest ``length`` that were learned from."""

    unit: str  #: what to call a row
    numbers: int | np.ndarray  #: the user's number for each, or for the first if they count up
    length: int
    serial: int = 0  #: tells it from other sources

    def named(self, ages: np.ndarray) -> str:
        """``row 7``, or ``rows 7, 20 to 24 and at least 3 more``. The last row has an age of 1."""
        rows = np.unique(self.length - ages).astype(np.int64)
        numbers = self.numbers[rows] if isinstance(self.numbers, np.ndarray) else self.numbers + rows
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1)[:SHOWN] + 1)
        listed = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:SHOWN])
        rest = f" and at least {len(runs[-1]):,} more" if len(runs) > SHOWN else ""
        return f"{self.unit}{'s' * (len(numbers) > 1)} {listed}{rest}"


@dataclass(frozen=True)
class Notices:
    """
    The latest word on each subject. A subject is warned of only when it first comes up.

    :param origin: a model's steps before its last log. What was said of those stays as it is.
    :param texts: by subject; empty if it no longer holds
    """

    origin: int = 0
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def lines(self) -> list[str]:
        """Those that hold."""
        return [text for text in self.texts.values() if text]

    def saying(self, subject: str, text: str, warn: bool = True) -> "Notices":
        """With ``text`` on ``subject``."""
        if text == self.texts.get(subject, ""):
            return self
        if warn and subject not in self.texts:
            warnings.warn(text, DataWarning, stacklevel=_depth())
        return replace(self, texts=self.texts | {subject: text})

    def of_values(self, name: str, values: np.ndarray, ages: np.ndarray, source: Source, fate: str) -> "Notices":
        """Say that ``name`` had ``values`` in rows of these ``ages``, if any are of ``source``, and what became of them."""
        own, text = ages <= source.length, ""
        if own.any():
            low, high = f"{values[own].min():.6g}", f"{values[own].max():.6g}"
            text = f"{name} is {low if low == high else f'{low} to {high}'} at {source.named(ages[own])}: {fate}."
        return self.saying(f"{source.unit} {source.serial} {name} {fate}", text)

    def of_gaps(self, gaps: Sequence[object], source: Source) -> "Notices":
        """Record the ``gaps`` of a log, without another warning."""
        rest = f"; and {len(gaps) - SHOWN:,} more" if len(gaps) > SHOWN else ""
        text = f"Left out {'; '.join(map(str, gaps[:SHOWN]))}{rest}." if gaps else ""
        return self.saying(f"{source.serial} gaps", text, warn=False)

    def of_drift(self, names: list[str], ignored: np.ndarray) -> "Notices":
        """Name the ``ignored`` coordinates."""
        notices = self
        for name, drifts in zip(names, ignored, strict=True):
            text = f"{name} only rises, falls or wanders: taken for drift, and ignored in all rows."
            notices = notices.saying(f"{name} drift", text if drifts else "")
        return notices

    def encoded(self) -> np.ndarray:
        """As bytes."""
        return np.frombuffer(json.dumps([self.origin, self.texts]).encode(), np.uint8)

    @classmethod
    def decoded(cls, text: np.ndarray) -> "Notices":
        """The inverse of :meth:`encoded`."""
        return cls(*json.loads(text.tobytes()))


def _depth() -> int:
    """The ``stacklevel`` of the user's line, for the caller of this function."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((depth for depth, name in enumerate(modules) if not name.startswith("sb3_stateagg.")), 1)
