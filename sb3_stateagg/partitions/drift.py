"""
The one rule that tells drift from a state that changes slowly.

A coordinate is drift if it only rises, only falls or wanders, and if it explains nothing that the other coordinates leave
open. It then tells only when a state was seen, and its past values never return.
"""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.threads import one_thread

ROWS, WAVES, MAX_PRODUCTS = 4096, 64, 16  # the size of the regressions
HELD_OUT_RUN = 8  # every third run of so many rows judges them
#: The share of an outcome's error that a coordinate must remove. A clock stands in for anything that changes slowly
#: and is not measured, so it must do more.
EXPLAINS, CLOCK_EXPLAINS = 0.2, 0.6
CLOCK = 0.9999  # its least correlation with time
NOTICEABLE = 0.02  # of an outcome's variance. Less may be the regression's own misfit, unless nearly no error is left.


class Steps(NamedTuple):
    """Transitions in the order they happened."""

    obs: np.ndarray
    action: np.ndarray  #: as columns for a regression
    reward: np.ndarray
    next_obs: np.ndarray
    follow: np.ndarray  #: rows until the same episode's next transition, or 0 if it ended
    logged: bool = False  #: a fixed controller chose the actions. A learner's change with time whatever it sees.


def slow(sample: np.ndarray, times: np.ndarray, steps: Steps | None = None) -> np.ndarray:
    """Which coordinates of points that were seen at ``times`` look like drift. Only ``steps`` can show a random walk."""
    found = _one_way(sample, times)
    if steps is not None:
        found[: steps.obs.shape[1]] |= _wandering(steps)
    return found if (np.ptp(sample, axis=0)[~found] > 0).any() or steps is not None else np.zeros_like(found)


def drifting(suspects: np.ndarray, steps: Steps) -> np.ndarray:
    """Those of the :func:`slow` ``suspects`` that explain nothing of the logged actions, the rewards or the next states."""
    found, size = np.zeros_like(suspects), steps.obs.shape[1]
    if not suspects[:size].any() or len(steps.obs) < 6 * HELD_OUT_RUN:
        return suspects
    rows = np.random.default_rng(0).permutation(len(steps.obs))[:ROWS]
    rows.sort()
    x, action, held = _standard(steps.obs[rows]), _standard(steps.action[rows]), np.arange(len(rows)) // HELD_OUT_RUN % 3 == 1
    outcomes = _standard(np.c_[steps.next_obs[rows] - steps.obs[rows], steps.reward[rows]])
    # Of two that say the same, such as a timestamp and a falling charge, the one more like a clock is judged first, and goes.
    # Of two that run as evenly as clocks, that is the one with the larger numbers.
    clocklike = np.minimum(np.abs(_standard(rows[:, None]).T @ x)[0] / len(rows), CLOCK)
    order = np.lexsort([-np.abs(steps.obs[rows]).max(axis=0), -clocklike])
    with one_thread():
        for j in order[suspects[order]]:
            others = ~found[:size] & (np.arange(size) != j)
            least = CLOCK_EXPLAINS if clocklike[j] == CLOCK else EXPLAINS
            wanted = outcomes[:, np.r_[others, True]]
            found[j] = x[:, others].any() and not (
                _explains(x[:, j], np.c_[x[:, others], action], wanted, held, least)
                or (steps.logged and _explains(x[:, j], x[:, others], np.c_[wanted, action], held, least))
            )
    return found


def _one_way(sample: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which coordinates only rise or only fall with time, as a counter does."""
    found = np.zeros(sample.shape[1], bool)
    if len(sample) >= 50 and np.ptp(times):
        blocks = [np.sort(block, axis=0) for block in np.array_split(sample[np.argsort(times)], 10)]  # faster than quantile()
        low, high = (np.array([block[round(share * (len(block) - 1))] for block in blocks]) for share in (0.1, 0.9))
        for rising, level in ((low[1:] > high[:-1], low[1:] >= high[:-1]), (high[1:] < low[:-1], high[1:] <= low[:-1])):
            found |= level.all(axis=0) & (rising.sum(axis=0) + (low < high).sum(axis=0) >= 8)
    return found


def _wandering(data: Steps) -> np.ndarray:
    """Which follow a slow random walk that ignores the ends of episodes. A regular one, like the time of day, does not."""
    found, envs = np.zeros(data.obs.shape[1], bool), data.follow.max()
    rows = np.arange(max(len(data.follow) - envs, 0))
    ends, steps = rows[data.follow[rows] == 0], rows[data.follow[rows] > 0][:: len(rows) // ROWS + 1]
    if len(ends) < 8 or len(steps) < 100:
        return found
    change = data.next_obs[steps] - data.obs[steps]
    bend = np.median(np.abs(data.next_obs[steps + envs] - data.obs[steps + envs] - change), axis=0)
    step, jump = np.abs(change).mean(axis=0), np.abs(data.obs[ends + envs] - data.obs[ends]).mean(axis=0)
    sample = data.obs[steps[: len(steps) // 16 * 16]].reshape(16, -1, data.obs.shape[1])
    lingers, carries_on = sample.var(axis=1).mean(axis=0) < 0.4 * sample.var(axis=(0, 1)), jump < 3 * step
    if carries_on[step > 0].all():  # the ends of episodes reset nothing
        return found
    return lingers & carries_on & (bend > 0.3 * step)


def _standard(columns: np.ndarray) -> np.ndarray:
    """With mean 0 and variance 1; all 0 if a column varies only by rounding."""
    centred = columns - columns.mean(axis=0)
    deviation = centred.std(axis=0)
    return centred / np.where(deviation > 1e-11 * np.abs(columns).max(axis=0), deviation, np.inf)


def _explains(column: np.ndarray, given: np.ndarray, outcomes: np.ndarray, held: np.ndarray, least: float) -> bool:
    """Whether adding ``column`` to the ``given`` ones removes the share ``least`` of some outcome's error on ``held`` rows."""
    rng, linear = np.random.default_rng(0), np.c_[np.ones(len(given)), given]
    waves = np.cos(given @ rng.normal(size=(given.shape[1], WAVES)) / np.sqrt(given.shape[1]) * 1.5 + rng.uniform(0, 7, WAVES))
    first, second = np.triu_indices(min(given.shape[1], MAX_PRODUCTS))
    known = np.c_[linear, given[:, first] * given[:, second], waves]
    # What the others leave of it may be small and still decide, as the error between a level and its target does.
    own = _standard(column[:, None] - linear @ np.linalg.lstsq(linear, column[:, None], 1e-9)[0])
    bends = np.c_[column, np.abs(column[:, None] - [-1, 0, 1])]
    products = (bends[:, :, None] * linear[:, None, :MAX_PRODUCTS]).reshape(len(column), -1)
    before, after = (_error(each, outcomes, held) for each in (known, np.c_[known, products, own, np.abs(own)]))
    gain = before - after
    return bool(((gain > least * before) & ((gain > NOTICEABLE) | ((gain > 0.9 * before) & (gain > 1e-5)))).any())


def _error(features: np.ndarray, outcomes: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Each outcome's mean squared error on the ``held`` rows, with the best of a few ridge penalties."""
    fitted = features[~held]
    energy, axes = np.linalg.eigh(fitted.T @ fitted)
    totals, judged = axes.T @ (fitted.T @ outcomes[~held]), features[held] @ axes
    errors = [judged @ (totals / (np.maximum(energy, 0)[:, None] + ridge)) - outcomes[held] for ridge in (1e-4, 0.03, 10)]
    return np.square(errors).mean(axis=1).min(axis=0)
