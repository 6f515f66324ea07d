"""Read dates that are written as text, in each order that their day, month and year may have."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

#: Zones by their hours ahead of UTC. They matter only in a column that has several, as where summer time begins.
_HOURS = {
    -10: "HST",
    -9: "AKST HDT",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "AST EDT",
    -3.5: "NST",
    -3: "ADT",
    -2.5: "NDT",
    0: "UTC GMT WET WEZ",
    1: "CET MET MEZ BST WEST WESZ",
    2: "EET OEZ CEST MEST MESZ",
    3: "EEST OESZ",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
ZONES = {name: hours for hours, names in _HOURS.items() for name in names.split()}
#: A column may mix so many layouts, as when midnight has no clock time and whole seconds have no fraction.
LAYOUTS = 6

_ZONE = re.compile(r" \(?(?!OCT|SEPT|SAT)([A-Z]{1,4}[TZ]|UTC|MSK)\)?(?= \d{4}$| %Y$|$)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d)*(\.\d+)?(Z| ?[+-]\d\d(:?\d\d)?)?)?")
_CLOCK = re.compile(r"\d\d?:\d\d(?P<s>:\d\d(?P<f>[.,]\d+)?)?(?P<p> ?[AP]M)?(?P<z>Z| ?[+-]\d\d:?\d\d)?", re.IGNORECASE)
_DATE = re.compile(r"(?<![\w%])(\d+|[a-z]{3,})([ ./-]+)(\d+|[a-z]{3,})([ ,./-]+)(\d+)", re.IGNORECASE)


def read_dates(texts: pd.Series, time_format: str | None) -> dict[str, pd.Series]:
    """The times in UTC, by each format that they may have."""
    texts, ahead = _without_zones(texts)
    if time_format is not None:
        form = _ZONE.sub("", re.sub(r" \(?%Z\)?", "", time_format))
        readings = {form: _parse(texts, form)}
    else:
        readings = dict(filter(None, (_read(texts, order) for order in ("mdy", "dmy", "ymd"))))
    return {form: times if "%z" in form else times - ahead for form, times in readings.items()}


def _without_zones(texts: pd.Series) -> tuple[pd.Series, pd.Series | pd.Timedelta]:
    """The texts without names of zones, which pandas reads in part or not at all, and how far each is ahead of UTC."""
    known = texts.dropna()
    if not any(map(_ZONE.search, known.iloc[:: len(known) // 100 + 1])):
        return texts, pd.Timedelta(0)
    zones, bare = texts.str.extract(_ZONE, expand=False), texts.str.replace(_ZONE, "", regex=True)
    if zones.nunique() == 1:
        return bare, pd.Timedelta(0)
    if (unknown := zones.notna() & ~zones.isin(list(ZONES))).any():
        row = unknown.idxmax()
        raise ValueError(
            f"Row {row}, column {texts.name!r}: the column has several time zones, and {zones[row]!r} has no one known "
            "offset from UTC. Replace each zone's name by its offset, such as +01:00."
        )
    return bare, pd.to_timedelta(zones.map(ZONES).astype(float), unit="h")


def _read(texts: pd.Series, order: str) -> tuple[str, pd.Series] | None:
    """The first format that fits, and the times by all the layouts that were found."""
    found: dict[str, pd.Series] = {}
    unread = texts.dropna()
    for _ in range(LAYOUTS):
        text = next((text for text in unread if re.search(r"\d", text) and not text.startswith("#")), None)
        if text is None:
            break
        if (form := _format(text, order)) and form not in found:
            found[form] = _parse(unread, form).dropna()
            unread = unread.drop(found[form].index)
        unread = unread[unread != text]
    found = {form: times for form, times in found.items() if len(times)}
    return (next(iter(found)), pd.concat(found.values()).reindex(texts.index)) if found else None


def _format(text: str, order: str) -> str | None:
    """The ``strptime`` format of ``text``, if its date can have that order."""
    if _ISO.fullmatch(text):
        return "ISO8601" if order == "ymd" else None
    layout = _CLOCK.sub(_clock_format, text.replace("%", "%%"), count=1)
    date = _DATE.search(layout)
    if date is None or re.search(r"\d|[^\W\d]{3}", date.string[: date.start()] + date.string[date.end() :]):
        # Weekdays, no separators, and the like.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pandas warns when only the other order fits.
            # pandas guesses a twelve-hour clock only in the morning.
            morning = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"11\1AM", text.title(), flags=re.IGNORECASE)
            return guess_datetime_format(morning, dayfirst=order == "dmy" and not re.match(r"\d{4}", text))
    codes = [_code(field, part) for field, part in zip(order, date.group(1, 3, 5), strict=True)]
    if not all(codes):
        return None
    return f"{layout[: date.start()]}{codes[0]}{date[2]}{codes[1]}{date[4]}{codes[2]}{layout[date.end() :]}"


def _clock_format(clock: re.Match) -> str:
    half, offset = (" " * (clock[name] or "").startswith(" ") + f"%{name}" if clock[name] else "" for name in "pz")
    return (
        ("%I:%M" if half else "%H:%M")
        + ":%S" * bool(clock["s"])
        + (f"{clock['f'][0]}%f" if clock["f"] else "")
        + half
        + offset
    )


def _code(field: str, part: str) -> str | None:
    """How ``part`` spells the day, month or year, if it can."""
    if not part.isdigit():
        return ("%b" if len(part) == 3 else "%B") if field == "m" else None
    if field == "y":
        return {2: "%y", 4: "%Y"}.get(len(part))
    return f"%{field}" if len(part) <= 2 else None


def _parse(texts: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(texts, format=form, errors="coerce", utc=True)
