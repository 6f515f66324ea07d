"""
The one rule that tells a glitch from a rare event, for readings, commands and rewards.

A glitch is far from all other values and has no support. A value has support if a chain of other values joins it to the
bulk, if values like it recur, or if they share a cause: the same action, the same place, or neighbouring steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from sb3_stateagg._utils.compiled import kernel

#: A gap of so many times the range of the values before it breaks the chain. Rewards are more often lone by nature.
GAP, REWARD_GAP = 3.0, 10.0
FEW_LEVELS = 4  # among so many distinct values, a gap must be twice as wide
MIN_VALUES = 30  # fewer of a signal do not show what is usual
ALIKE, EQUAL = 10.0, 1.02  # the greatest ratios between two values' distances from the bulk
RECURRENCES = 8  # so many alike need no cause
ABSURD = 30.0  # a signal this many times larger than all others needs a cause, however often it comes
CODE_GAP = 0.25  # and so does an error code that lies this share of their range beyond them
#: What loggers write for a missing value: all nines, or the end of an integer type.
CODES = [10.0**n - d for n in range(3, 9) for d in (1, 0.1, 0.01)] + [2.0**n - d for n in (15, 16, 31, 32) for d in (0, 1)]
COMMON, COMMON_LEVEL = 0.03, 0.2  # no glitch fills this share of the rows; the second is for one repeated value
JUDGED, PEERS, BACKGROUND = 32, 64, 2048  # bounds on the work of looking for a cause


class Circumstances(NamedTuple):
    """What may be the cause of a value, with a row for each. NaN is unknown."""

    times: np.ndarray | None = None
    actions: np.ndarray | None = None
    places: tuple[np.ndarray, ...] = ()

    def rows(self, index: slice | np.ndarray) -> "Circumstances":
        """The chosen rows."""
        times, actions = (None if each is None else each[index] for each in self[:2])
        return Circumstances(times, actions, tuple(place[index] for place in self.places))


def bulk(values: np.ndarray, known: Sequence[float] = ()) -> tuple[float, float]:
    """The least and the greatest value that a chain joins to the middle ones. ``known`` ones belong to the scale."""
    distinct, counts = np.unique(values, return_counts=True)
    # The range of a few levels, as of a quantised signal, understates how far apart levels may lie.
    return _chain(distinct, *_core(distinct, counts), GAP * (1 + (FEW_LEVELS / len(distinct)) ** 2), known)


def signal_range(values: np.ndarray, around: Circumstances, known: Sequence[float] = ()) -> tuple[float, float]:
    """
    The least and the greatest real value of a reading or a command. Whatever lies beyond is a glitch.

    :param known: other values that belong to the scale
    """
    return _real_range(values, around, GAP, known, True) if len(values) >= MIN_VALUES else (values.min(), values.max())


def reward_range(rewards: np.ndarray, around: Circumstances, known: Sequence[float] = ()) -> tuple[float, float]:
    """The same for rewards. They have no error codes: -9999 may well be a fine."""
    return _real_range(rewards, around, REWARD_GAP, known, False)


def supported(row: int, sizes: np.ndarray, suspects: Circumstances, usual: Circumstances, doubtful: bool = False) -> bool:
    """
    Whether the other far values bear out the one in ``row``.

    :param sizes: how far each is from the bulk, with its sign
    :param usual: a sample of all rows, which says how likely a coincidence is
    :param doubtful: recurring is not enough
    """
    ratios = sizes / sizes[row]
    ratios[row] = 0
    alike, equal = (np.flatnonzero((ratios > 1 / most) & (ratios < most)) for most in (ALIKE, EQUAL))
    if not doubtful and len(alike) + 1 >= RECURRENCES:
        return True
    if doubtful and (ratios == 1).any():  # an error code comes in spells, and a controller reacts to it as to any reading
        suspects = Circumstances(places=suspects.places)
    # Garbage has either sign. Equal values are a coincidence in themselves, so they need less of one in their circumstances.
    if doubtful or 3 * ((ratios < -1 / ALIKE) & (ratios > -ALIKE)).sum() >= len(alike):
        levels = [(alike, 2, 1e-4, 1e-3)]
    else:
        levels = [(alike, 4, 0.01, 0.002), (equal, 2, 1 / 4, 0.1)]
    for peers, fewest, by_action, by_place in levels:
        if len(peers):
            actions, places = _views(suspects.rows(np.r_[row, peers[:: len(peers) // PEERS + 1]]), usual)
            if len(peers) >= fewest and any(_chance(own, others, tie=0.3) <= by_action for own, others in actions):
                return True
            if any(_chance(own, others) * len(places) * len(own) <= by_place for own, others in places):
                return True
    return False


def _real_range(
    values: np.ndarray, around: Circumstances, gap: float, known: Sequence[float], signal: bool
) -> tuple[float, float]:
    distinct, counts = np.unique(values, return_counts=True)
    plain = ~_error_codes(distinct, counts) if signal else np.ones(len(distinct), bool)
    chained, (low, high) = distinct[plain], _core(distinct[plain], counts[plain])
    while True:
        low, high = _chain(chained, low, high, gap, known)
        if low == distinct[0] and high == distinct[-1]:
            return low, high
        rows = np.flatnonzero((values < low) | (values > high))
        far = values[rows]
        sizes, doubtful = far - (low + high) / 2, np.zeros(len(rows), bool)
        if signal:
            doubtful = (np.abs(sizes) > ABSURD * np.ptp([low, high, 0])) | np.isin(far, distinct[~plain])
        # A sensor that sticks at an absurd value has failed once.
        counted = ~(doubtful & (rows > 0) & (far == values[rows - 1]))
        real = _common(far, sizes, len(values))
        if not real.any():
            far, sizes, doubtful, suspects = far[counted], sizes[counted], doubtful[counted], around.rows(rows[counted])
            usual, real = around.rows(slice(None, None, len(values) // BACKGROUND + 1)), np.zeros(len(far), bool)
            for row in np.argsort(far)[np.unique(np.linspace(0, len(far) - 1, JUDGED).round().astype(int))]:
                # Two alike are enough where a lone reward would be.
                near = signal and not doubtful[row] and abs(sizes[row]) < REWARD_GAP * (high - low)
                few = near and (np.abs(np.log(np.maximum(sizes / sizes[row], 1e-300))) < np.log(ALIKE)).sum() > 1
                real[row] = few or supported(row, sizes, suspects, usual, doubtful[row])
        if not real.any():
            return low, high
        low, high = min(low, far[real].min()), max(high, far[real].max())


def _core(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The middle values. One that is repeated, as an error code may be, has only so much say."""
    total = np.minimum(counts, counts.sum() // 20 + 2).cumsum()
    low, high = distinct[total.searchsorted([0.4 * total[-1], 0.6 * total[-1]])]
    return low, high


def _chain(distinct: np.ndarray, low: float, high: float, gap: float, known: Sequence[float]) -> tuple[float, float]:
    """Widen a range over the sorted values, until a gap on each side is too wide."""
    return _widen(distinct, low, high, gap, min(known, default=np.inf), max(known, default=-np.inf))


@kernel()
def _widen(distinct: np.ndarray, low: float, high: float, gap: float, least: float, most: float) -> tuple[float, float]:
    below, above = np.searchsorted(distinct, low) - 1, np.searchsorted(distinct, high, "right")
    while below >= 0 or above < len(distinct):
        down = low - distinct[below] if below >= 0 else np.inf
        up = distinct[above] - high if above < len(distinct) else np.inf
        width = max(high, most) - min(low, least)
        if min(down, up) > gap * width > 0:  # where all values so far are equal, the nearest other one sets the scale
            break
        if down < up:
            low, below = distinct[below], below - 1
        else:
            high, above = distinct[above], above + 1
    return low, high


def _error_codes(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values look like error codes, and stand apart from the others."""
    coded = np.zeros(len(distinct), bool)
    if max(-distinct[0], distinct[-1]) < min(CODES):
        return coded
    ends = np.arange(-3, 3) % len(distinct)
    coded[ends] = (np.abs(np.abs(distinct[ends, None]) - CODES) < 0.004).any(axis=1)
    others = distinct[~coded]
    if not coded.any() or len(others) < 2:
        return np.zeros_like(coded)
    margin = CODE_GAP * np.ptp([others[0], others[-1], 0])
    return coded & ((distinct < others[0] - margin) | (distinct > others[-1] + margin))


def _common(far: np.ndarray, sizes: np.ndarray, n: int) -> np.ndarray:
    """Which of the ``far`` values, out of ``n`` in all, are too common to be glitches."""
    _, first, which, counts = np.unique(far, return_index=True, return_inverse=True, return_counts=True)
    ordered = sizes[first]
    ends = np.sort([ordered / ALIKE, ordered * ALIKE], axis=0)
    alike = ordered.searchsorted(ends[1]) - ordered.searchsorted(ends[0])
    return ((alike >= max(COMMON * n, RECURRENCES)) | (counts >= max(COMMON_LEVEL * n, RECURRENCES)))[which]


def _views(group: Circumstances, usual: Circumstances) -> tuple[list, list]:
    """For each action, and then each other thing that could be a cause: its values in the group, and its usual ones."""

    def columns(own: np.ndarray | None, others: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray]]:
        if own is None or others is None:
            return []
        own, others = (each.reshape(len(each), -1).astype(float) for each in (own, others))
        return [(own[:, [j]], others[:, [j]]) for j in range(own.shape[1])]

    places = columns(group.times, usual.times)
    for own, others in zip(group.places, usual.places, strict=True):
        spread = np.nan_to_num(others).std(axis=0) + 1e-300
        places += columns(own, others) + [(own / spread, others / spread)] * (own.shape[1] > 1)
    return columns(group.actions, usual.actions), places


def _chance(group: np.ndarray, usual: np.ndarray, tie: float = 1.0) -> float:
    """
    How likely it is that rows drawn from ``usual`` would crowd round the first of ``group`` as its other rows do.

    :param tie: the most that the chance of an equal row counts as. A greedy policy has one action nearly everywhere.
    """
    own, others = (np.sort(np.square(rows - group[0]).sum(axis=1)) for rows in (group[1:], usual))
    shares = (others.searchsorted(own, "right") + 1) / (len(others) + 1)
    shares = np.where(own == 0, np.minimum(shares, tie if (own == 0).all() and len(own) < RECURRENCES else 1), shares)
    chances = bdtrc(np.arange(len(own)), len(own), np.where(np.isnan(own), 1, shares))  # that 1, 2, ... would come so near
    return float(min(chances[-1], len(own) * chances.min()))
