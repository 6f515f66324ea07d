"""Infer the space of logged actions: whole numbers may be codes of choices, or amounts."""

import numpy as np
from gymnasium import spaces

#: Whole numbers that span at most this many values are choices: each can be tried, whether or not they have an order.
FEW_CHOICES = 5
#: Those that span more than this many are amounts. In between, the log must show that they are.
MAX_CHOICES = 16
#: For amounts, a smooth curve explains this share of all that the values explain one by one.
SMOOTH_SHARE = 0.8
#: The order is judged on about this many transitions, and this many coordinates of the observation.
SAMPLE_ROWS, SAMPLE_COORDINATES = 20_000, 64


def infer_action_space(
    actions: np.ndarray, observations: np.ndarray, successors: np.ndarray, rewards: np.ndarray, labels: dict[int, list[str]]
) -> spaces.Space:
    """
    A space that holds the logged actions and nothing outside their range.

    :param labels: for each column of names, the names in the order of their codes
    """
    low, high = actions.min(axis=0), actions.max(axis=0)
    for column, names in labels.items():
        low[column], high[column] = 0, len(names) - 1
    counts, whole = high - low + 1, (actions == actions.round()).all()
    numeric = [column for column in range(len(low)) if column not in labels]
    unordered = next((names for names in labels.values() if len(names) > 2), None)
    if whole and (counts[numeric] <= MAX_CHOICES).all():
        if (
            unordered
            or counts.max() <= FEW_CHOICES
            or not all(_is_amount(j, actions, observations, successors, rewards) for j in np.flatnonzero(counts > 2).tolist())
        ):
            sizes, starts = counts.astype(np.int64), low.astype(np.int64)
            return spaces.Discrete(sizes[0], start=starts[0]) if len(low) == 1 else spaces.MultiDiscrete(sizes, start=starts)
    elif unordered:
        raise ValueError(
            f"A choice among {unordered} cannot be learned together with a continuous command. If the names have an order, "
            "replace them by numbers in that order."
        )
    # Settings such as 0, 50 and 100 are round numbers, and say nothing of the actuator's resolution.
    if whole and abs(actions).max() < 2**31 and any((np.diff(np.unique(column)) == 1).any() for column in _wide(actions)):
        return spaces.Box(low, high, dtype=np.int64)
    return spaces.Box(low, high, dtype=np.float64)  # float32 could round a bound outwards.


def _wide(actions: np.ndarray) -> np.ndarray:
    return actions.T[np.ptp(actions, axis=0) >= FEW_CHOICES]


def _is_amount(
    column: int, actions: np.ndarray, observations: np.ndarray, successors: np.ndarray, rewards: np.ndarray
) -> bool:
    """
    Whether that column follows a linear law of the state, or else its neighbouring values have like effects.

    The second is the lack-of-fit test of regression: a low polynomial in the value, against a mean for each value.
    """
    # A value that is merely held may be in the observation, which would pass for a law.
    rows = np.flatnonzero(np.diff(actions[:, column], prepend=np.nan))
    rows = rows[:: len(rows) // SAMPLE_ROWS + 1]
    value, others = actions[rows, column], np.delete(actions[rows], column, axis=1)
    before, after = observations[rows, :SAMPLE_COORDINATES], successors[rows, :SAMPLE_COORDINATES]
    each = value[:, None] == np.unique(value)
    count, constant, states = each.shape[1], np.ones((len(rows), 1)), _ranged(before)
    causes = np.hstack([constant, states, _ranged(others)])
    spare = len(rows) - causes.shape[1] - count
    if count < 3 or spare < 2 * causes.shape[1]:
        return False
    if _unexplained(np.c_[constant, states], value) < (1 - SMOOTH_SHARE) * value.var():
        return True

    curve = np.vander((value - value.mean()) / np.ptp(value), 1 + np.clip((count - 1) // 3, 1, 3))
    changes = (after - before)[:, (after != value[:, None]).any(axis=0)]  # An echo of the value is no effect.
    # The first of these that depends on the value decides.
    for given, targets in ((causes, _ranged(changes)), (causes, _ranged(rewards[rows, None])), (constant, states)):
        left, by_curve, by_value = (_unexplained(np.hstack([given, *more]), targets) for more in ([], [curve], [each]))
        varied = left > 1e-12
        smooth, total = (1 - by[varied] / left[varied] for by in (by_curve, by_value))
        telling = total > 6 * np.sqrt(2 * count) / spare  # standard deviations, if the values meant nothing
        if telling.any():
            return smooth[telling].sum() > SMOOTH_SHARE * total[telling].sum()
    return False


def _ranged(x: np.ndarray) -> np.ndarray:
    """The columns in like units, with wild readings brought in."""
    low, centre, high = np.quantile(x, [0.01, 0.5, 0.99], axis=0) if x.size else np.zeros((3, 0))
    span = np.where(high > low, high - low, 1.0)
    return ((x - centre) / span).clip(-3, 3)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The variance that a linear regression leaves in each target."""
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=1e-9)
    return np.square(targets - inputs @ weights).sum(axis=0) / max(len(inputs) - rank, 1)
