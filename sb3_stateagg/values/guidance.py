"""How the values tell a partition where its cells are needed."""

import numpy as np

from sb3_stateagg._utils.knobs import X
from sb3_stateagg.values.functions import Expansion
from sb3_stateagg.values.targets import Backup

BY_NEED = 0.8  # the share of the sample that is drawn by need; the rest is drawn evenly, half of it from recent steps
BY_RETURN = 0.3  # the share of need that goes by high returns, and not by errors
SLOPE_POINTS = 1024
MAX_SLOPE_COLUMNS = 16


def need_of(backup: Backup) -> np.ndarray:
    """A probability per transition: high where the fit is poor, or the return is high."""
    returns, errors = backup.returns, np.abs(backup.error - X.get("centre", 1) * np.median(backup.error))
    errors = np.minimum(errors, np.quantile(errors, X.get("cap", 0.998)))  # a glitch must not draw the cells
    errors = (errors / (errors.max() or 1.0)) ** X.get("epow", 2) + 1e-12
    good = np.exp(np.minimum((returns - returns.mean()) / (returns.std() or 1.0), 3))
    by_return = X.get("by_return", BY_RETURN)
    return (1 - by_return) * errors / errors.sum() + by_return * good / good.sum()


def draw_by_need(points: np.ndarray, judged: np.ndarray, need: np.ndarray, size: int, rng: np.random.Generator, k) -> np.ndarray:
    """``size`` of the ``points``, or of the ``judged`` ones in proportion to their ``need``."""
    rows = rng.integers(len(points), size=size)
    rows = np.where(rng.random(size) < X.get("recent", 0.5), len(points) - 1 - rows // 4, rows)
    return np.where(rng.random((size, 1)) < k * X.get("by_need", BY_NEED), judged[rng.choice(len(need), size, p=need)], points[rows])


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
