"""Find where a column of times jumps."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sb3_stateagg.data.cells import Notation, is_number, numbers

#: A step is a jump past this many usual steps: halfway between jitter and one lost row.
TOLERANCE = 1.5


def find_jumps(
    column: pd.Series, starts: np.ndarray, notation: Notation, time_format: str | None, max_interval: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """
    The rows that come too late or no later than the row before, and the rows that have no time.

    :param starts: the rows that start an episode, where time may do anything
    """
    readings = _readings(column, notation, time_format)
    most = max((np.isfinite(times).sum() for times in readings.values()), default=0)
    if most * 2 < column.count() or most == 0:
        example = f", such as {column.dropna().iloc[0]!r}" if column.count() else ""
        raise ValueError(
            f"Cannot read the times in column {column.name!r}{example}. Pass their time_format, like '%d/%m/%Y %H:%M:%S'."
        )
    readings = {form: times for form, times in readings.items() if np.isfinite(times).sum() == most}
    jumps = [_jumps(times, starts, max_interval, column.name) for times in readings.values()]
    if len(jumps) == 2 and (disputed := jumps[0] != jumps[1]).any():
        row = disputed.argmax()
        raise ValueError(
            f"Row {column.index[row]}, column {column.name!r}: {column.iloc[row]!r} is ambiguous, as the day or the month "
            f"may come first. Pass {' or '.join(f'time_format={form!r}' for form in readings)}."
        )
    return jumps[0], ~np.isfinite(next(iter(readings.values())))


def _jumps(times: np.ndarray, starts: np.ndarray, max_interval: float | None, name: str) -> np.ndarray:
    steps = np.diff(np.where(np.isfinite(times), times, np.nan), prepend=np.nan)
    steps[starts] = np.nan
    known = steps[~np.isnan(steps)]
    if len(known) == 0:
        return np.zeros(len(times), bool)
    usual = np.median(known)
    if usual < 0 or (usual == 0 and max_interval is None):
        advice = "Sort the rows oldest first" if usual < 0 else "If the clock is coarser than the steps, pass max_interval"
        raise ValueError(f"Column {name!r} does not increase from row to row. {advice}.")
    if max_interval is None:
        return (steps <= 0) | (steps > TOLERANCE * usual)
    return (steps < 0) | (steps > max_interval * (1 + 1e-6))


def _readings(column: pd.Series, notation: Notation, time_format: str | None) -> dict[str, np.ndarray]:
    """The times as numbers, by each format that they may have."""
    if column.dtype.kind in "mM":
        return {"": _seconds(column)}
    if column.dtype.kind != "O" and time_format is None:
        return {"": numbers(column, notation)}
    texts = column.astype("string").str.strip()
    forms = [time_format]
    if time_format is None:
        first = next((text for text in texts.dropna() if re.search(r"\d", text) and not text.startswith("#")), "")
        if is_number(first):
            return {"": numbers(column, notation)}
        if clock := re.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?", first):
            return {"": _seconds(pd.to_timedelta(texts.str.replace(",", ".") + ("" if clock[1] else ":00"), errors="coerce"))}
        # pandas guesses a twelve-hour clock only in the morning.
        first = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"11\1AM", first, flags=re.IGNORECASE)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pandas warns when only the other order fits.
            forms = [guess_datetime_format(first, dayfirst=dayfirst) for dayfirst in (False, True)]
        if re.match(r"\d{4}", first):  # Nobody puts the day between the year and the month.
            forms = ["ISO8601" if re.fullmatch(r"\d{4}-\d\d-\d\d[T \d:.+Z-]*", first) else forms[0]]
    return {
        form: _seconds(pd.to_datetime(texts, format=form, errors="coerce", utc=True)) for form in dict.fromkeys(forms) if form
    }


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - times.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
