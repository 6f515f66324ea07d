"""Find the table among the rows of a file or a sheet: its header, and the rows that hold no data."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from sb3_stateagg.data.cells import WORDS, is_number
from sb3_stateagg.data.columns import Columns, key, locate

#: The header is looked for in this many rows.
HEAD = 200
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean)\s*:?\s*", re.IGNORECASE)
_NOT_A_UNIT = re.compile(rf"[+-]?[.,]?\d.*|#.+|nan|n/?a|null|none|-?inf|{'|'.join(WORDS)}", re.IGNORECASE)

Head = Sequence[Sequence[str]]


class Layout(NamedTuple):
    """What the columns are called, and how many rows come before the data."""

    header: list[Any]
    skipped: int


def matches(head: Head, columns: Columns) -> list[int]:
    """For each of the first rows, how many of the names it has."""
    wanted = set(map(key, columns.used))
    return [len(wanted.intersection(map(key, row))) for row in head]


def find_layout(head: Head, columns: Columns) -> Layout:
    """The layout of a table with these first rows."""
    if columns.positions:
        # Titles may come first, and a header whose names are not used.
        first = next((i for i, row in enumerate(head) if _holds_data(row, columns) or _is_numbered_header(row, columns)), 0)
        if not _is_numbered_header(head[first], columns):
            return Layout(columns.numbered(max(map(len, head[first:]))), first)
    else:
        counts = matches(head, columns)
        if not any(counts):
            start = next(([cell for cell in row if cell] for row in head if any(row)), [])
            raise ValueError(
                f"None of the first {HEAD} rows is a header with the columns {', '.join(map(repr, columns.used))}. The file "
                f"starts with {', '.join(start)[:120]!r}. Check the names, or pass sep or encoding. "
                "If it has no header, give every column by its position, from 0."
            )
        first = counts.index(max(counts))
    header = [cell.strip() for cell in head[first]]
    numeric = [locate(name, header) for name in columns.numeric]
    return Layout(header, first + 1 + (first + 1 < len(head) and _holds_units(head[first + 1], numeric)))


def _holds_data(row: Sequence[str], columns: Columns) -> bool:
    """Whether the row has a number in a column that is used, and is not the ``Date, 2024`` of a preamble."""
    cells = [row[int(name)] for name in columns.numeric if int(name) < len(row)]
    return 2 * sum(map(is_number, cells)) >= len(cells) > 0 and len(row) > max(columns.positions)


def _is_numbered_header(row: Sequence[str], columns: Columns) -> bool:
    """Whether the numbers that were given are names in this row: it counts its columns, or they cannot be positions."""
    numbers = [int(cell) for cell in row if cell.strip().isdecimal()]
    if not set(columns.positions) <= set(numbers) or len(numbers) < sum(bool(re.search(r"\d", cell)) for cell in row):
        return False
    return max(columns.positions) >= len(row) or numbers in (list(range(start, start + len(numbers))) for start in (0, 1))


def _holds_units(row: Sequence[str], numeric: list[int]) -> bool:
    """Whether this row has text where numbers belong, and no number, date or mark of a missing value anywhere."""
    texts = [cell.strip() for cell in row if not re.fullmatch(r"\s*1/\D+", cell)]
    return any(row[i].strip() for i in numeric if i < len(row)) and not any(map(_NOT_A_UNIT.fullmatch, texts))


def data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """``frame`` without its empty rows, and without the totals at its foot."""
    empty = frame.isna().all(axis=1)
    frame = frame[~empty] if empty.any() else frame

    def totals(row: int) -> set[tuple[int, str]]:
        return {(i, cell) for i, cell in enumerate(frame.iloc[row]) if isinstance(cell, str) and _TOTAL.fullmatch(cell)}

    # A word that the row above has too is data, such as the name of a mode.
    while len(frame) > 1 and totals(-1) - totals(-2):
        frame = frame.iloc[:-1]
    if frame.empty:
        raise ValueError("The file has a header but no rows of data.")
    return frame
