"""Which columns of a table the user asked for, and where they are."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sb3_stateagg import settings

#: A column's name or its position.
Name = str | int


@dataclass
class Columns:
    """The arguments of :meth:`Log.from_csv` that say what the columns mean."""

    observations: Any
    actions: Any
    reward: Name | Callable[..., Any] | None
    episode: Name | None
    terminated: Name | None
    truncated: Name | None
    time: Name | None
    max_interval: float | None
    time_format: str | None
    decimal: str | None

    def __post_init__(self) -> None:
        for argument in ("observations", "actions"):
            given = getattr(self, argument)
            names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            if not names or not all(map(_is_name, names)) or len(set(names)) < len(names):
                raise ValueError(f"{argument} must name one or more different columns, got {given!r}")
            setattr(self, argument, names)
        if not (self.reward is None or callable(self.reward) or _is_name(self.reward)):
            raise ValueError(f"reward must name a column or be a function of the rows, got {type(self.reward).__name__}")
        for argument in ("episode", "terminated", "truncated", "time"):
            if not (getattr(self, argument) is None or _is_name(getattr(self, argument))):
                raise ValueError(f"{argument} must name one column, got {getattr(self, argument)!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.time is None and (self.max_interval is not None or self.time_format is not None):
            raise ValueError("max_interval and time_format need a column of times: pass time=...")
        if self.max_interval is not None:
            self.max_interval = settings.number("max_interval", self.max_interval, 0)

    @property
    def numeric(self) -> list[Name]:
        """The columns that hold numbers or flags."""
        names = [*self.observations, *self.actions, self.reward, self.terminated, self.truncated]
        return [name for name in names if name is not None and not callable(name)]

    @property
    def used(self) -> list[Name]:
        return self.numeric + [name for name in (self.episode, self.time) if name is not None]

    @property
    def positions(self) -> list[int]:
        """If all columns are given as whole numbers, those: they may be positions. Otherwise none."""
        return list(map(int, self.used)) if all(str(name).isdecimal() for name in self.used) else []

    def numbered(self, width: int) -> list[int]:
        """A header for ``width`` columns that are given by position."""
        if max(self.positions) >= width:
            raise ValueError(f"There is no column {max(self.positions)}. Positions count from 0, and the last is {width - 1}.")
        return list(range(width))


def _is_name(name: Any) -> bool:
    return isinstance(name, str | Integral)


def title(name: Any) -> str:
    """What to call a column in a model. A bare number would read as a value."""
    return f"column {name}" if str(name).isdecimal() else str(name)


def key(name: Any) -> str:
    """What is left of a name without its letter case and spacing."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def locate(name: Any, header: Sequence[Any]) -> int:
    """The position of the column ``name``. An exact spelling decides between columns such as ``t`` and ``T``."""
    found = [i for i, cell in enumerate(header) if key(cell) == key(name)]
    if len(found) > 1:
        found = [i for i in found if str(header[i]).strip() == str(name).strip()] or found
    if len(found) > 1:
        raise ValueError(f"Columns {found[0] + 1} and {found[1] + 1} are both called {name!r}. Rename one of them.")
    if not found:
        cells = [str(cell).strip() for cell in header]
        close = difflib.get_close_matches(str(name), cells, 1)
        raise ValueError(
            f"There is no column {name!r}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"The columns are: {', '.join(map(repr, cells[:40]))}{', ...' if len(cells) > 40 else ''}"
        )
    return found[0]
