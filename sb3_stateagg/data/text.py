"""Find the table in a CSV file as people save it. Rows are numbered as a spreadsheet shows them."""

import contextlib
import csv
import io
import itertools
import re
import warnings
from typing import Any

import pandas as pd

from sb3_stateagg.data import limits
from sb3_stateagg.data.cells import Notation, decimal_mark
from sb3_stateagg.data.columns import Columns, locate
from sb3_stateagg.data.layout import HEAD, data_rows, find_layout, matches
from sb3_stateagg.data.tables import BLOCK, Table

#: A comma may be a decimal mark, so it comes last.
SEPARATORS = "\t;|,"


def read_text(content: bytes | str, columns: Columns, sep: str | None, encoding: str) -> Table:
    """The rows below the header that names ``columns``, without empty rows, units and totals."""
    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character, got {sep!r}")
    data = _decode(content, encoding)
    if not data.strip():
        raise ValueError("The file is empty.")
    sep = sep or _find_separator(data, columns)
    head = _head(data, sep)
    header, skipped = find_layout(head, columns)
    positions = {name: locate(name, header) for name in columns.used}
    numeric = [positions[name] for name in columns.numeric]
    limits.check_size(data.count(b"\n") + (not data.endswith(b"\n")) - skipped, len(header))

    # Spare columns catch cells beyond the header, which pandas would drop or shift the row for.
    width = max(map(len, [header, *head[skipped:]])) + 1
    options: dict[str, Any] = {
        "sep": sep,
        "header": 0,
        "names": range(width),
        "index_col": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "keep_default_na": False,
        "na_values": [""],
    }
    data = _below(data, skipped, sep, width)
    try:
        mark = columns.decimal
        if mark is None:
            evidence = None if callable(columns.reward) else {i for name, i in positions.items() if name != columns.episode}
            with pd.read_csv(io.BytesIO(data), dtype=object, usecols=evidence, chunksize=BLOCK, **options) as blocks:
                # Semicolons suggest decimal commas, so there 1.234 alone proves nothing.
                mark = decimal_mark(blocks) or (None if sep == ";" else ".")
        # Labels 1.1 and 1.10 differ, and a time of 0830 needs its zero.
        as_text = [positions[name] for name in (columns.episode, columns.time_format and columns.time) if name is not None]
        as_text += numeric if mark is None else []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Text among numbers is dealt with cell by cell.
            frame = pd.read_csv(io.BytesIO(data), decimal=mark or ".", dtype=dict.fromkeys(as_text, object), **options)
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(int(line[1]) + skipped - 1, sep) from None
        if line := re.search(r"inside string starting at row (\d+)", str(error)):
            raise ValueError(f"Row {int(line[1]) + skipped} opens a quote that is never closed.") from None
        raise
    frame.index += skipped + 1
    beyond = frame.iloc[:, len(header) :].notna().any(axis=1)
    if beyond.any():
        raise _too_many_cells(beyond.idxmax(), sep)
    frame = data_rows(frame.iloc[:, : len(header)])
    return Table(frame.set_axis(header, axis=1), frame.index.to_numpy(), Notation(mark, columns.decimal is not None))


def _decode(content: bytes | str, encoding: str) -> bytes:
    """The file as UTF-8, with one kind of line end."""
    advice = "such as encoding='cp1252' or 'utf-16'."
    try:
        text = content if isinstance(content, str) else content.decode(encoding)
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}. Pass the file's own, {advice}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} of the file is not {encoding} text. Pass its encoding, {advice} "
            "A workbook or an archive is known by the end of its name, such as .xlsx or .gz."
        ) from None
    data = text.removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _records(stream: io.BytesIO, sep: str) -> Any:
    return csv.reader((line.decode() for line in stream), delimiter=sep, skipinitialspace=True)


def _head(data: bytes, sep: str) -> list[list[str]]:
    head: list[list[str]] = []
    # Under the wrong separator, a quote can swallow the file.
    with contextlib.suppress(csv.Error):
        head.extend(itertools.islice(_records(io.BytesIO(data), sep), HEAD))
    return head or [[]]


def _find_separator(data: bytes, columns: Columns) -> str:
    """The one that gives a row with most of the names. With no names, the first that splits the last of the first rows."""
    if not columns.positions:
        return max(SEPARATORS[::-1], key=lambda sep: max(matches(_head(data, sep), columns)))
    for sep in SEPARATORS:
        rows = [row for row in _head(data, sep) if any(row)][-3:]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            return sep
    return " "


def _below(data: bytes, rows: int, sep: str, width: int) -> bytes:
    """``data`` with a blank header of ``width`` cells in place of its first ``rows``."""
    stream = io.BytesIO(data)
    for _ in itertools.islice(_records(stream, sep), rows):
        pass
    return sep.join(['""'] * width).encode() + b"\n" + memoryview(data)[stream.tell() :]


def _too_many_cells(row: int, sep: str) -> ValueError:
    advice = (
        "Numbers with commas need quotes, or semicolons between cells" if sep == "," else f"Text with {sep!r} needs quotes"
    )
    return ValueError(f"Row {row} has more cells than the header. {advice}.")
