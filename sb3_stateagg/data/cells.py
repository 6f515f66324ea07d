"""Read the cells of a column as numbers, flags or labels. A column's index holds its row numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sb3_stateagg.data.columns import key

WORDS = {"true": 1.0, "yes": 1.0, "on": 1.0, "false": 0.0, "no": 0.0, "off": 0.0}
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?") for mark in _OTHER}
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{_OTHER[mark]} ']\d{{3}})+([{mark}]\d*)?") for mark in _OTHER}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Text without digits, such as a historian's "Bad" or "I/O Timeout", and the error codes that have some.
_NO_VALUE = re.compile(r"\D*|#.*|-?1[.,]#.*|Err:\d+")
_NO_LABEL = re.compile(r"|nan|n/a|null|#n/a|#\w.*[!?]", re.IGNORECASE)
# What historians and SCADA systems write in place of a value, without its spaces.
_NO_ACTION = re.compile(
    r"bad(input|data|value|quality|total)?|i/?otimeout|timeout|(comm|calc|scan|unit|sensor)(fail(ed|ure)?|error|off|down)"
    r"|no(data|sample|result|value)|notconnect(ed)?|intfshut|ptcreated|arcoff-?line|configure|(over|under)range"
    r"|err(or)?(:\d+)?|invalid|missing|unknown|unavailable|uncertain|questionable|n\.?a\.?|<na>|-?inf|#.*"
)
_IDLE = {"off", "no", "false", "none", "idle", "closed", "close", "shut", "stop", "stopped", "standby", "noop"}
#: A column with more different words than this holds free text.
MAX_NAMES = 64


class Notation(NamedTuple):
    """
    How a table writes its numbers.

    :param mark: the decimal mark; ``None`` if no cell shows it
    :param stated: whether the user gave it, so that the other mark can only group thousands
    """

    mark: str | None
    stated: bool = False


def tidy(text: str) -> str:
    """``text`` without padding, and with plain digits, spaces and signs for typographic ones."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return text.strip()


def _marks(text: str) -> list[str]:
    """The decimal marks with which ``text`` is a number."""
    return [mark for mark in _OTHER if _PLAIN[mark].fullmatch(text) or _GROUPED[mark].fullmatch(text)]


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark."""
    return bool(_marks(tidy(text)))


def decimal_mark(blocks: Iterable[pd.DataFrame]) -> str | None:
    """The decimal mark of most cells that can be read in only one way, in the first block that has any."""
    for block in blocks:
        cells = (cell for _, column in block.items() if column.dtype.kind == "O" for cell in column.unique())
        readings = (_marks(tidy(cell)) for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
        if votes := Counter(marks[0] for marks in readings if len(marks) == 1):
            return votes.most_common(1)[0][0]
    return None


def numbers(column: pd.Series, notation: Notation, words: bool = True) -> np.ndarray:
    """
    The column as float64, with NaN where it has no value. Text that might be a number is never guessed at.

    :param words: whether true, yes and on count as 1, and their opposites as 0
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind != "O":
        raise ValueError(f"Column {column.name!r} holds {column.dtype} values, not numbers.")
    codes, cells = pd.factorize(column)
    mark = notation.mark or "."
    values = np.full(len(cells) + 1, np.nan)  # Empty cells have the code -1.
    doubtful, grouping = None, notation.stated

    def where(code: int) -> str:
        return f"Row {column.index[np.argmax(codes == code)]}, column {column.name!r}: {cells[code]!r}"

    for code, cell in enumerate(cells.tolist()):
        if isinstance(cell, float | int):
            values[code] = cell
            continue
        text = tidy(str(cell))
        if notation.mark is None and isinstance(cell, str) and _AMBIGUOUS.fullmatch(text):
            doubtful = code if doubtful is None else doubtful
        elif _PLAIN[mark].fullmatch(text):
            values[code] = float(text.replace(",", "."))
        elif _GROUPED[mark].fullmatch(text):
            values[code] = float(re.sub(f"[{_OTHER[mark]} ']", "", text).replace(",", "."))
            if not _AMBIGUOUS.fullmatch(text):
                grouping = grouping or _OTHER[mark] in text
            elif doubtful is None:
                doubtful = code
        elif _NO_VALUE.fullmatch(text):
            values[code] = WORDS.get(text.lower(), math.nan) if words else math.nan
        elif key(text) != key(column.name):  # Joined files repeat their header, which makes a gap.
            hint = f" with the decimal mark {mark!r}. Use one mark throughout, or pass decimal={_OTHER[mark]!r}"
            raise ValueError(f"{where(code)} is not a number{hint if _marks(text) else '. Correct the cell, or empty it'}.")
    if doubtful is not None and not grouping:
        text = tidy(cells[doubtful])
        raise ValueError(
            f"{where(doubtful)} is ambiguous: {text[-4]!r} may mark decimals or group thousands. Pass decimal={text[-4]!r} "
            f"to read {text.replace(',', '.')}, or decimal={_OTHER[text[-4]]!r} to read {text[:-4] + text[-3:]}."
        )
    return values[codes]


def required_numbers(column: pd.Series, notation: Notation) -> np.ndarray:
    """:func:`numbers`, for a column that is of no use without any."""
    values = numbers(column, notation)
    if np.isnan(values).all():
        texts = column.dropna()
        found = f"row {texts.index[0]} has {texts.iloc[0]!r}. Replace the words by numbers" if len(texts) else "it is empty"
        raise ValueError(f"Column {column.name!r} holds no numbers: {found}.")
    return values


def is_idle(name: str) -> bool:
    """Whether an action of this name does nothing, as action 0 does by custom."""
    return key(name) in _IDLE


def named_actions(column: pd.Series) -> tuple[np.ndarray, list[str]] | None:
    """
    If the column holds names of actions: each row's code or NaN, and the names in the order of their codes.

    That order is an ordered Categorical's own. Otherwise names such as Off come first, and the rest by the alphabet.
    """
    if column.dtype.kind != "O":
        return None
    codes, cells = pd.factorize(column, sort=(ordered := getattr(column.dtype, "ordered", False)))
    if len(cells) > 10 * MAX_NAMES:  # too many even for spellings of the same names
        return None
    texts = [tidy(str(cell)).rstrip(".\0 ") for cell in cells.tolist()]
    words = {
        code: key(text)
        for code, text in enumerate(texts)
        if re.match(r"[^\w#]*[^\W\d]", text)
        and not (_NO_LABEL.fullmatch(text) or _NO_ACTION.fullmatch(key(text)) or key(text) == key(column.name))
    }
    spellings = {word: texts[code] for code, word in reversed(words.items())}
    if not 1 < len(spellings) <= MAX_NAMES or set(spellings) - {"none"} <= set(WORDS):
        return None
    numeric = np.isin(codes, [code for code, text in enumerate(texts) if re.match(r"[+-]?[.,]?\d", text)])
    if numeric.any():
        if 10 * numeric.sum() > np.isin(codes, list(words)).sum():
            return None  # The words mark gaps among numbers.
        raise ValueError(
            f"Row {column.index[numeric.argmax()]}, column {column.name!r}: {texts[codes[numeric.argmax()]]!r} is a number "
            f"among the names {sorted(spellings.values())}. Use names or numbers throughout, and empty the other cells."
        )
    order = list(dict.fromkeys(words.values())) if ordered else sorted(spellings, key=lambda word: (not is_idle(word), word))
    values = np.full(len(cells) + 1, np.nan)  # Empty cells have the code -1.
    values[list(words)] = [order.index(word) for word in words.values()]
    return values[codes], [spellings[word] for word in order]


def flags(column: pd.Series, notation: Notation) -> np.ndarray:
    """The column as 1, 0 and NaN."""
    values = required_numbers(column, notation)
    wrong = np.isfinite(values) & (values != 0) & (values != 1)
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(f"Row {column.index[row]}, column {column.name!r}: {values[row]:g} is not true, false, 1 or 0.")
    return values


def labels(column: pd.Series) -> np.ndarray:
    """A code for each distinct label, and -1 where there is none."""
    codes, cells = pd.factorize(column)
    texts: list[Any] = [tidy(str(cell)) for cell in cells.tolist()]
    merged, _ = pd.factorize(np.array([None if _NO_LABEL.fullmatch(text) else text for text in texts], object))
    return np.append(merged, -1)[codes]
