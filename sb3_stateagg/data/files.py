"""Open a file by the end of its name: a workbook, Parquet, or text that may be compressed."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from sb3_stateagg.data import limits
from sb3_stateagg.data.columns import Columns
from sb3_stateagg.data.layout import HEAD, data_rows, find_layout, matches
from sb3_stateagg.data.tables import Table, read_frame
from sb3_stateagg.data.text import read_text

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET = (".parquet", ".pq")


def read_file(source: str | os.PathLike | IO, columns: Columns, sep: str | None, encoding: str, sheet: str | None) -> Table:
    """The table in a file that is given by its path, or open."""
    if isinstance(source, str | os.PathLike):
        with Path(source).expanduser().open("rb") as file:
            return read_file(file, columns, sep, encoding, sheet)
    if not hasattr(source, "read"):
        raise ValueError(f"Expected a path, an open file or a DataFrame, got {type(source).__name__}.")
    content = _read(source)
    # A file from gzip.open() has the archive's name, and is unpacked already.
    name = str(getattr(source, "name", "")).lower() if isinstance(source, io.BufferedReader) else ""
    if sheet is not None and not name.endswith(WORKBOOKS):
        raise ValueError(f"sheet is for workbooks, whose names end in {', '.join(WORKBOOKS)}.")
    if name.endswith(WORKBOOKS):
        with _opening(name):
            # Without na_filter, an empty cell is "" and an error such as #N/A is NaN.
            sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
        return _read_sheet(_choose_sheet(sheets, sheet, columns), columns)
    if name.endswith(PARQUET):
        with _opening(name):
            frame = pd.read_parquet(io.BytesIO(content))
        return read_frame(frame, columns)
    if compression := infer_compression(name, "infer"):
        with _opening(name), get_handle(io.BytesIO(content), "rb", compression=compression, is_text=False) as archive:
            content = _read(archive.handle)
    return read_text(content, columns, sep, encoding)


def _read(file: IO) -> bytes:
    content = file.read(limits.MAX_BYTES + 1)
    if len(content) > limits.MAX_BYTES:
        raise ValueError(f"The file is over the limit of {limits.MAX_BYTES / 1e6:g} MB. Use fewer episodes or fewer columns.")
    return content


@contextmanager
def _opening(name: str) -> Iterator[None]:
    """Give a reason that users can act on, whichever library pandas reads the file with."""
    kind = Path(name).suffix
    try:
        yield
    except ImportError as error:
        extra = " Install sb3_stateagg with its extra, '.[tables]'." if kind in (".xlsx", ".xlsm", *PARQUET) else ""
        raise ImportError(f"pandas needs another package to read {kind} files.{extra} {error}") from None
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        raise ValueError(f"Cannot read the file as {kind}: {error}") from error


def _head(cells: pd.DataFrame) -> list[list[str]]:
    return [list(map(str, row)) for row in cells.iloc[:HEAD].to_numpy().tolist()]


def _choose_sheet(sheets: dict[str, pd.DataFrame], name: str | None, columns: Columns) -> pd.DataFrame:
    """The sheet of that name, or else the only one that has the columns."""
    if name is not None and name not in sheets:
        raise ValueError(f"There is no sheet {name!r}. The sheets are: {', '.join(map(repr, sheets))}")
    counts = {
        title: 1 if columns.positions else max(matches(_head(cells), columns))
        for title, cells in sheets.items()
        if name in (None, title) and not cells.empty
    }
    if not counts:
        raise ValueError("The sheet is empty.")
    best = [title for title, count in counts.items() if count == max(counts.values())]
    if len(best) > 1 and counts[best[0]]:
        raise ValueError(
            f"The log may be on any of the sheets {', '.join(map(repr, best))}. Pass sheet={best[0]!r}, or another."
        )
    return sheets[best[0]]


def _read_sheet(cells: pd.DataFrame, columns: Columns) -> Table:
    """The rows of data, numbered as the sheet shows them."""
    header, skipped = find_layout(_head(cells), columns)
    cells = cells.iloc[skipped:]
    empty = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
    frame = data_rows(cells.where(cells.notna(), "#N/A").where(~empty)).infer_objects()
    return read_frame(frame.set_axis(header, axis=1), columns, frame.index.to_numpy() + 1)
