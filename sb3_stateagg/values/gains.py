"""
Spell out a controller's feedback gains as more demonstrations.

A well-damped plant nears its set point along one line, and then stays there. Kernels that copy only those states get any
gains at all across that line, and an unstable plant then falls. The transients show the true gains if the law is linear.
"""

import numpy as np

from sb3_stateagg.values.coverage import evenly

PLACES, POINTS = 32, 80  # where a linear law is sought, and the demonstrations that are made around each
POOL = 1500  # the most states that a law is fitted to
MISFIT = 0.05  # the most that it may leave unexplained, as a share of the commands' standard deviation
NEAREST, FURTHEST = 0.02, 0.5  # a new state from its place, as a share of the distance between two of the fitted states


def around(x: np.ndarray, commands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """States near ``x`` and their commands, wherever ``commands`` follow a linear law up to their bounds. Noise gives none."""
    rng, pool = np.random.default_rng(0), evenly(x, POOL)
    unit = 1 / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    states, labels = [x[:0]], [commands[:0]]
    for place in x[np.r_[rng.choice(len(x), PLACES // 2), rng.choice(pool, PLACES // 2)]]:
        near = pool[np.argsort(np.square((x[pool] - place) * unit).sum(axis=1))]
        while len(near) >= 20 * (x.shape[1] + 1):  # the widest neighbourhood that has such a law
            if (law := _linear_law((x[near] - place) * unit, commands[near])) is not None:
                one, other = x[rng.choice(near, (2, POINTS))]
                moves = np.exp(rng.uniform(np.log(NEAREST), np.log(FURTHEST), (POINTS, 1))) * (one - other)
                states.append(place + moves)
                labels.append((law[0] + moves * unit @ law[1:]).clip(-1, 1))
                break
            near = near[: len(near) // 2]
    return np.vstack(states), np.vstack(labels)


def _linear_law(z: np.ndarray, commands: np.ndarray) -> np.ndarray | None:
    """A column for each command: its constant, then its gains."""
    design, free = np.c_[np.ones(len(z)), z], np.abs(commands) < 1
    if free.sum(axis=0).min() < 10 * design.shape[1]:
        return None
    law = np.transpose(
        [np.linalg.lstsq(design[rows], one[rows], 1e-6)[0] for one, rows in zip(commands.T, free.T, strict=True)]
    )
    misfit = np.sqrt(np.square((design @ law).clip(-1, 1) - commands).mean(axis=0))
    return law if (misfit <= MISFIT * commands.std(axis=0) + 1e-9).all() else None
