"""Numbers, names and actions as a person reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_stateagg.agent.actions import ActionCodec

WIDTH = 100  # of a line, where there is a choice


class Text(str):
    """A string that a prompt or a notebook shows as it prints."""

    def __repr__(self) -> str:
        return str(self)


def plain(name: str) -> str:
    """A user's name on one line: newlines and other control characters appear as their escapes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def brief(values: Any, most: int | None = None) -> str:
    """A number or a list of them: whole ones in full, the rest to four digits, and no more than ``most``."""
    numbers = np.ravel(values).astype(float) + 0.0
    items = [f"{v:.0f}" if v.is_integer() and abs(v) <= 2**53 else f"{v:.4g}" for v in numbers[:most]]
    text = ", ".join(items + ["..."] * (len(items) < len(numbers)))
    return f"[{text}]" if np.ndim(values) else text


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def counted(number: float, noun: str) -> str:
    """``1 cell``, ``2 cells``."""
    return f"{number:,.0f} {noun}" + "s" * (round(number) != 1)


def listing(items: Sequence[str], width: int = WIDTH, separator: str = ", ") -> str:
    """As many of ``items`` as fit in ``width``, at least one, and the number of the rest."""
    if len(text := separator.join(items)) <= width or len(items) == 1:
        return text
    ends = np.cumsum([len(item) + len(separator) for item in items])
    n = max(int((ends <= width - len("and 999 more")).sum()), 1)
    return f"{separator.join(items[:n])} and {len(items) - n:,} more"


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """An indented table. ``align`` has a ``<`` or a ``>`` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["".join(f"  {cell:{a}{w}}" for cell, a, w in zip(row, align, widths, strict=True)).rstrip() for row in rows]


def action_text(codec: ActionCodec, action: np.ndarray, most: int | None = None) -> str:
    """One of the env's actions: its name if it has one, or else its numbers."""
    return plain(codec.labels[int(action - codec.low[0])]) if codec.labels else brief(action, most)
