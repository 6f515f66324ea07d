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
            or not all(_is_amount(j, actions, observations, successors, rewards) for j in np.flatnonzero(counts > 2))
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
    Whether neighbouring values of that column have like effects, and are chosen in like states.

    This is the lack-of-fit test of regression: a low polynomial in the value, against a mean for each value.
    """
    rows = slice(None, None, len(actions) // SAMPLE_ROWS + 1)
    actions, states = actions[rows], _ranged(observations[rows, :SAMPLE_COORDINATES])
    values, level = np.unique(actions[:, column], return_inverse=True)
    if len(values) < 3:
        return True
    degree = min(3, len(values) // 3)
    curve = np.polynomial.polynomial.polyvander((values[level] - values.mean()) / np.ptp(values), degree)
    each, constant = np.eye(len(values))[level], np.ones((len(level), 1))
    causes = np.hstack([constant, states, _ranged(np.delete(actions, column, axis=1))])
    changes = successors[rows, :SAMPLE_COORDINATES] - observations[rows, :SAMPLE_COORDINATES]
    # What follows a value is its effect only as far as the value was free to vary.
    free = _unexplained(causes, curve[:, 1]) / curve[:, 1].var()
    smooth = total = chance = 0.0
    for given, targets, weight in ((causes, _ranged(np.c_[changes, rewards[rows]]), free), (constant, states, 1.0)):
        before, by_curve, by_value = (_unexplained(np.hstack([given, *more]), targets) for more in ([], [curve], [each]))
        varied = before > 1e-12
        smooth += weight * (1 - by_curve[varied] / before[varied]).sum()
        total += weight * (1 - by_value[varied] / before[varied]).sum()
        # The standard deviation of that sum if the values meant nothing, however alike the targets are.
        chance += weight * varied.sum() * np.sqrt(2 * len(values)) / max(len(level) - given.shape[1] - len(values), 1)
    return total > 5 * chance and smooth > SMOOTH_SHARE * total


def _ranged(x: np.ndarray) -> np.ndarray:
    """The columns in like units, with wild readings brought in."""
    low, centre, high = np.quantile(x, [0.01, 0.5, 0.99], axis=0) if x.size else np.zeros((3, 0))
    span = np.where(high > low, high - low, 1.0)
    return ((x - centre) / span).clip(-3, 3)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The variance that a linear regression leaves in each target."""
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=1e-9)
    return np.square(targets - inputs @ weights).sum(axis=0) / max(len(inputs) - rank, 1)
