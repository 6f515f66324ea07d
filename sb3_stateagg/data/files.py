"""Find the table in a CSV file as people save it. Rows are numbered as a spreadsheet shows them."""

import contextlib
import csv
import io
import itertools
import os
import re
import warnings
from pathlib import Path
from typing import IO, Any

import pandas as pd

from sb3_stateagg.data import limits
from sb3_stateagg.data.cells import WORDS, Notation, decimal_mark
from sb3_stateagg.data.columns import Columns, key, locate
from sb3_stateagg.data.tables import BLOCK, Table

SEPARATORS = ",;\t|"
#: The header is looked for in this many rows.
HEAD = 200
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean)\s*:?\s*", re.IGNORECASE)
_NOT_A_UNIT = re.compile(rf"[+-]?[.,]?\d.*|#.+|nan|n/?a|null|none|-?inf|{'|'.join(WORDS)}", re.IGNORECASE)


def read_file(source: str | os.PathLike | IO, columns: Columns, sep: str | None, encoding: str) -> Table:
    """The rows below the header that names ``columns``, without empty rows, units and totals."""
    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character, got {sep!r}")
    data = _read(source, encoding)
    sep, head, skipped = _find_header(data, columns.used, sep or SEPARATORS)
    header = [cell.strip() for cell in head[skipped - 1]]
    positions = {name: locate(name, header) for name in columns.used}
    numeric = [positions[name] for name in columns.numeric]
    limits.check_size(data.count(b"\n") + (not data.endswith(b"\n")) - skipped, len(header))
    if skipped < len(head) and _holds_units(head[skipped], numeric):
        skipped += 1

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
    frame = _data_rows(frame.iloc[:, : len(header)])
    if frame.empty:
        raise ValueError("The file has a header but no rows of data.")
    return Table(frame.set_axis(header, axis=1), frame.index.to_numpy(), Notation(mark, columns.decimal is not None))


def _read(source: str | os.PathLike | IO, encoding: str) -> bytes:
    """The file as UTF-8, with one kind of line end."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        _check_bytes(path.stat().st_size)
        content = path.read_bytes()
    elif hasattr(source, "read"):
        content = source.read(limits.MAX_BYTES + 1)
        _check_bytes(len(content))
    else:
        raise ValueError(f"Expected a path, an open file or a DataFrame, got {type(source).__name__}.")
    try:
        text = content if isinstance(content, str) else content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} of the file is not {encoding} text. Pass its encoding, such as encoding='cp1252' or 'utf-16'. "
            "For a workbook or an archive, read it with pandas and use Log.from_dataframe."
        ) from None
    data = text.removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _check_bytes(size: int) -> None:
    if size > limits.MAX_BYTES:
        raise ValueError(f"The file is over the limit of {limits.MAX_BYTES / 1e6:g} MB. Use fewer episodes or fewer columns.")


def _records(stream: io.BytesIO, sep: str) -> Any:
    return csv.reader((line.decode() for line in stream), delimiter=sep, skipinitialspace=True)


def _find_header(data: bytes, names: list[str], separators: str) -> tuple[str, list[list[str]], int]:
    """The separator, the first rows, and the number of the row among them that has most of ``names``."""
    wanted = set(map(key, names))
    candidates = []
    for sep in separators:
        head: list[list[str]] = []
        # Under the wrong separator, a quote can swallow the file.
        with contextlib.suppress(csv.Error):
            head.extend(itertools.islice(_records(io.BytesIO(data), sep), HEAD))
        candidates += [(len(wanted.intersection(map(key, row))), sep, head, i + 1) for i, row in enumerate(head)]
    matches, sep, head, number = max(candidates, key=lambda candidate: candidate[0], default=(0, "", [], 0))
    if matches:
        return sep, head, number
    if not data.strip():
        raise ValueError("The file is empty.")
    raise ValueError(
        f"None of the first {HEAD} rows is a header with the columns {', '.join(map(repr, names))}. The file starts with "
        f"{data.lstrip()[:120].decode(errors='ignore').splitlines()[0]!r}. Check the names, or pass sep or encoding."
    )


def _below(data: bytes, rows: int, sep: str, width: int) -> bytes:
    """``data`` with a blank header of ``width`` cells in place of its first ``rows``."""
    stream = io.BytesIO(data)
    for _ in itertools.islice(_records(stream, sep), rows):
        pass
    return sep.join(['""'] * width).encode() + b"\n" + memoryview(data)[stream.tell() :]


def _holds_units(row: list[str], numeric: list[int]) -> bool:
    """Whether this row has text where numbers belong, and no number, date or mark of a missing value anywhere."""
    texts = [cell.strip() for cell in row if not re.fullmatch(r"\s*1/\D+", cell)]
    return any(row[i].strip() for i in numeric if i < len(row)) and not any(map(_NOT_A_UNIT.fullmatch, texts))


def _data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """``frame`` without its empty rows, and without the totals at its foot."""
    empty = frame.isna().all(axis=1)
    frame = frame[~empty] if empty.any() else frame

    def totals(row: int) -> set[tuple[int, str]]:
        return {(i, cell) for i, cell in enumerate(frame.iloc[row]) if isinstance(cell, str) and _TOTAL.fullmatch(cell)}

    # A word that the row above has too is data, such as the name of a mode.
    while len(frame) > 1 and totals(-1) - totals(-2):
        frame = frame.iloc[:-1]
    return frame


def _too_many_cells(row: int, sep: str) -> ValueError:
    advice = (
        "Numbers with commas need quotes, or semicolons between cells" if sep == "," else f"Text with {sep!r} needs quotes"
    )
    return ValueError(f"Row {row} has more cells than the header. {advice}.")
