"""Find where a column of times jumps."""

import re

import numpy as np
import pandas as pd

from sb3_stateagg.data.cells import Notation, is_number, numbers
from sb3_stateagg.data.dates import read_dates

#: A step is a jump past this many usual steps: halfway between jitter and one lost row.
TOLERANCE = 1.5
#: What clocks round to: a second, a fraction of one or a minute, or a second in milliseconds.
TICKS = (0.001, 0.01, 0.1, 1.0, 60.0, 1000.0)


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
    form, *rivals = _likeliest(readings, starts)
    jumps = _jumps(readings[form], starts, max_interval, column.name)
    for rival in rivals:
        if (disputed := jumps != _jumps(readings[rival], starts, max_interval, column.name)).any():
            row = disputed.argmax()
            raise ValueError(
                f"Row {column.index[row]}, column {column.name!r}: {column.iloc[row]!r} is ambiguous, as the day or the "
                f"month may come first. Pass time_format={form!r} or time_format={rival!r}."
            )
    return jumps, ~np.isfinite(readings[form])


def _likeliest(readings: dict[str, np.ndarray], starts: np.ndarray) -> list[str]:
    """The formats that remain in question. Of 24-03-05 as a year first or last, the wrong one takes days for years."""

    def span(form: str) -> float:
        return np.nansum(abs(_steps(readings[form], starts)))

    first = [form for form in readings if re.search("%y.*%d", form)]
    last = [form for form in readings if form not in first]
    return first if not last or (first and span(first[0]) < min(map(span, last))) else last


def _steps(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The time since the row before, or NaN."""
    return np.where(starts, np.nan, np.diff(np.where(np.isfinite(times), times, np.nan), prepend=np.nan))


def _jumps(times: np.ndarray, starts: np.ndarray, max_interval: float | None, name: str) -> np.ndarray:
    steps = _steps(times, starts)
    known = steps[~np.isnan(steps)]
    if len(known) == 0:
        return np.zeros(len(times), bool)
    usual = np.median(known)
    if max_interval is None and usual >= 0:
        max_interval = _longest_rounded_step(known)
    if usual < 0 or (usual == 0 and max_interval is None):
        advice = "Sort the rows oldest first" if usual < 0 else "If the clock is coarser than the steps, pass max_interval"
        raise ValueError(f"Column {name!r} does not increase from row to row. {advice}.")
    if max_interval is None:
        return (steps <= 0) | (steps > TOLERANCE * usual)
    return (steps < 0) | (steps > max_interval * (1 + 1e-6))


def _longest_rounded_step(steps: np.ndarray) -> float | None:
    """
    The longest step that is no jump, if steps differ only because the clock is coarse.

    Rounding errors cancel, so that any two runs of equally many steps take the same time to within a tick.
    Rows that are lost or repeated add up like a random walk.
    """
    shortest = steps[steps > 0].min(initial=np.inf)
    tick = next((tick for tick in TICKS if abs(shortest / tick - 1) < 0.01), None)
    if tick is None or np.median(steps) > 1.01 * tick:
        return None
    ticks = steps / tick
    ticks = ticks[(ticks >= 0) & (ticks < np.median(ticks) + 1.5)]
    if abs(ticks - ticks.round()).max() > 0.01 or not (variance := ticks.round().var()):
        return None
    run = int(np.ceil(3 / variance))  # Over so many steps, a random walk gains a variance of 3. Rounding gives 1/4.
    if len(ticks) < 4 * run:
        return None
    elapsed = ticks.cumsum()
    durations = elapsed[run:] - elapsed[:-run]
    wander = np.mean((durations[run:] - durations[:-run]) ** 2) / 2
    most = 1.5 if len(ticks) > 50 * run else 1.0  # Over few runs, a random walk may stay close by chance.
    return (ticks.mean() + 1.5) * tick if wander < most else None


def _readings(column: pd.Series, notation: Notation, time_format: str | None) -> dict[str, np.ndarray]:
    """The times as numbers, by each format that they may have."""
    if column.dtype.kind in "mM":
        return {"": _seconds(column)}
    if column.dtype.kind != "O" and time_format is None:
        return {"": numbers(column, notation)}
    texts = column.astype("string").str.strip()
    if time_format is None:
        first = next((text for text in texts.dropna() if re.search(r"\d", text) and not text.startswith("#")), "")
        if is_number(first):
            return {"": numbers(column, notation)}
        if clock := re.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?", first):
            return {"": _seconds(pd.to_timedelta(texts.str.replace(",", ".") + ("" if clock[1] else ":00"), errors="coerce"))}
    return {form: _seconds(times) for form, times in read_dates(texts, time_format).items()}


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - times.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
