"""
Real costs that dwarf the other rewards, in a form that a regression can fit.

A breakage that comes by chance would mark only the few states where it happened to, so every step that ran the same risk
pays its expected cost. A fine that is nearly certain would drown the differences between the other actions, so it is cut
to what deters: :class:`~sb3_stateagg.values.targets.Targets` raises it again wherever it would be worth paying.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from sb3_stateagg.partitions.glitches import bulk
from sb3_stateagg.values.memory import Transitions

LIKELY = 0.05  # a cost with this chance comes often enough for a fit to find its mean
MARGIN = 0.5  # by which a fine must leave an action behind, in ranges of the ordinary rewards
CUTS = 32  # the most values of a coordinate at which a split is tried
#: The gain in log-likelihood that a split must bring, beyond the price of choosing it. Actions are the likelier cause.
BY_STATE, BY_ACTION = 4.0, -1.0


class Fines(NamedTuple):
    """The rows whose cost was cut."""

    rows: np.ndarray
    reward: np.ndarray  #: what they really paid
    chance: np.ndarray  #: of that, after such a state and action
    least: float  #: of the ordinary rewards
    margin: float


def ordinary(data: Transitions) -> tuple[float, float]:
    """The range of the rewards that no wide gap parts from the rest. The 0 after a termination counts too."""
    return bulk(data.reward, [0.0] * bool(data.terminated.any()))


def evened(data: Transitions, choices: bool, cut: bool) -> tuple[np.ndarray, Fines | None]:
    """
    The rewards to fit, and the fines among them.

    :param data: without glitches
    :param choices: the actions are numbers in a list
    :param cut: whether to cut fines. A table needs no such help.
    """
    low, high = ordinary(data)
    costly = data.reward < low
    if not costly.any():
        return data.reward, None
    group = _risk_groups(data, costly, choices)
    sizes = np.bincount(group)
    chance = (np.bincount(group, costly) / sizes)[group]
    excess = np.where(costly & (chance < LIKELY), data.reward - low, 0.0)
    reward = data.reward - excess + (np.bincount(group, excess) / sizes)[group]
    rows = np.flatnonzero(costly & (chance >= LIKELY))
    if not (cut and len(rows)):
        return reward, None
    fines = Fines(rows, data.reward[rows], chance[rows], low, MARGIN * (high - low))
    reward[rows] = np.maximum(fines.reward, low - fines.margin / fines.chance)
    return reward, fines


def _risk_groups(data: Transitions, costly: np.ndarray, choices: bool) -> np.ndarray:
    """Number the leaves of a decision tree that splits the rows only where the chance of a cost clearly differs."""
    columns = np.vstack([data.obs.T, *([] if choices else data.action.T)])
    needed = np.where(np.arange(len(columns)) < data.obs.shape[1], BY_STATE, BY_ACTION)
    group, leaves = np.zeros(len(costly), np.int64), 0
    open_ = [np.flatnonzero(data.action == a) for a in np.unique(data.action)] if choices else [np.arange(len(costly))]
    while open_:
        rows = open_.pop()
        inside = _best_split(columns[:, rows], costly[rows], needed) if 0 < costly[rows].sum() < len(rows) else None
        if inside is None:
            group[rows], leaves = leaves, leaves + 1
        else:
            open_ += [rows[inside], rows[~inside]]
    return group


def _best_split(columns: np.ndarray, costly: np.ndarray, needed: np.ndarray) -> np.ndarray | None:
    """The rows up to, from or at some value of one column, if their chance of a cost differs enough from the others'."""

    def likelihood(k: np.ndarray, n: np.ndarray) -> np.ndarray:
        return xlogy(k, k) + xlogy(n - k, n - k) - xlogy(n, n)

    n, k, best, inside = np.array(len(costly)), costly.sum(), 0.0, None
    for column, price in zip(columns, needed, strict=True):
        everything, events = np.sort(column), np.sort(column[costly])
        cuts = np.unique(events[np.linspace(0, k - 1, CUTS).round().astype(int)])
        lows, highs = np.r_[np.full(len(cuts), -np.inf), cuts, cuts], np.r_[cuts, np.full(len(cuts), np.inf), cuts]
        hits, sizes = np.array([each.searchsorted(highs, "right") - each.searchsorted(lows) for each in (events, everything)])
        valid = (sizes < n) & ((hits > 1) | (hits * n < k * sizes))  # one event is no pattern
        valid &= (lows < highs) | (hits > 1)
        if valid.any():
            gains = (likelihood(hits, sizes) + likelihood(k - hits, n - sizes) - likelihood(k, n)) * valid
            i = gains.argmax()
            tried = len(np.unique(sizes[valid])) * (len(columns) if price > 0 else 1)
            if (gain := gains[i] - price - 1.5 * np.log(tried)) > best:
                best, inside = gain, (column >= lows[i]) & (column <= highs[i])
    return inside
