"""Weigh and pick states so that they cover their region evenly, however crowded parts of it are."""

import numpy as np

LANDMARKS = 128


def rarity(x: np.ndarray) -> np.ndarray:
    """
    How far each state is from the others, relative to the mean.

    A good controller's log sits at its set point, but the brief transients are what the controller is for.
    """
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    marks = z[np.random.default_rng(0).integers(len(z), size=LANDMARKS)]
    squares = np.c_[z, np.ones(len(z))] @ np.c_[-2 * marks, np.square(marks).sum(axis=1)].T  # less each row's own square
    squares.partition(2, axis=1)
    distances = np.sqrt(np.maximum(squares[:, 2] + np.square(z).sum(axis=1), 0)) + 1e-6
    return (distances / distances.mean()).clip(0.1, 5)


def evenly(x: np.ndarray, most: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The numbers of at most ``most`` rows, in order. Crowded states are the likeliest to be left out."""
    rng = rng or np.random.default_rng(0)
    # A fixed stride could skip one of several envs, whose steps come in turn.
    rows = np.sort(rng.choice(len(x), 5 * most, replace=False)) if len(x) > 5 * most else np.arange(len(x))
    tickets = rng.exponential(size=len(rows)) / rarity(x[rows])
    return rows[np.sort(np.argsort(tickets)[:most])]
