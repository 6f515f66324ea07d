"""How the values tell a partition where its cells are needed."""

import numpy as np

from sb3_stateagg.values.functions import Expansion
from sb3_stateagg.values.targets import Backup

BY_NEED = 0.8  # the share of the sample that is drawn by need; the rest is drawn evenly, half of it from recent steps
BY_RETURN = 0.3  # the share of need that goes by high returns, and not by errors
SLOPE_POINTS = 1024
MAX_SLOPE_COLUMNS = 16


def draw_by_need(
    points: np.ndarray, judged: np.ndarray, backup: Backup, chance: float, size: int, rng: np.random.Generator
) -> np.ndarray:
    """
    ``size`` points: most of them from the ``judged`` ones, where the fit is poor or the return is high.

    :param backup: the targets of ``judged``
    :param chance: the share of their variance that no fit could explain
    """
    returns, errors = backup.returns, np.abs(backup.error - np.median(backup.error))
    errors = np.minimum(errors, np.quantile(errors, 0.998))  # a few errors must not draw all the cells
    errors = np.square(errors / (errors.max() or 1.0)) + 1e-12
    good = np.exp(np.minimum((returns - returns.mean()) / (returns.std() or 1.0), 3))
    need = (1 - BY_RETURN) * errors / errors.sum() + BY_RETURN * good / good.sum()
    rows = rng.integers(len(points), size=size)
    rows = np.where(rng.random(size) < 0.5, len(points) - 1 - rows // 4, rows)
    by_need = rng.random((size, 1)) < BY_NEED * (1 - min(chance, 1)) ** 2
    return np.where(by_need, judged[rng.choice(len(need), size, p=need)], points[rows])


def mix_in(sample: np.ndarray, shown: np.ndarray, need: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """``sample`` with ``share`` of it replaced by the points ``shown``, drawn in proportion to their ``need``."""
    return np.where(
        rng.random((len(sample), 1)) < share, shown[rng.choice(len(need), len(sample), p=need / need.sum())], sample
    )


def few_distinct(points: np.ndarray, most: int) -> np.ndarray | None:
    """The different rows of ``points``, if there are no more than ``most``."""
    for rows in (points[-4 * most - 1 :], points):  # a short look settles most cases
        distinct = np.unique(np.ascontiguousarray(rows).view(f"V{8 * points.shape[1]}"))
        if len(distinct) > most:
            return None
    return distinct.view(np.float64).reshape(len(distinct), -1)


def haste(seen: int) -> float:
    """Each adaptation is one step towards the right metric, so they should come often while they are cheap."""
    return float(np.clip(0.4 * np.sqrt(seen / 12_000), 0.4, 1))


def slopes_of(function: Expansion, sample: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gradients of the state value, and those of the differences between actions, at the first points of ``sample``."""
    actions, basis, x = function.actions, function.basis, sample[:SLOPE_POINTS]
    value, scores = function.weights[0].copy(), function.weights[1:].copy()
    for first, level in zip(actions.firsts, np.minimum(actions.levels, actions.n_columns), strict=True):
        if level:
            value += (mean := scores[first : first + level].mean(axis=0))
            scores[first : first + level] -= mean
    if len(scores) > MAX_SLOPE_COLUMNS:  # random mixtures have the same mean outer product
        scores = np.random.default_rng(0).normal(size=(MAX_SLOPE_COLUMNS, len(scores))) @ scores
    weights = np.vstack([value, scores])
    slopes = basis.gradients(x, weights)
    # A switch, such as a contact sensor, may have no slope where it is seen. Its effect is the step between its two values.
    low, high = sample.min(axis=0), sample.max(axis=0)
    for j in np.flatnonzero(((sample == low) | (sample == high)).all(axis=0) & (high > low)):
        off, on = (basis.combine(np.where(np.arange(len(low)) == j, end, x), weights) for end in (low, high))
        slopes[:, :, j] = (on - off).T / (high[j] - low[j])
    return slopes[:1], slopes[1:]
