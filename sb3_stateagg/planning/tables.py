"""
A gain schedule's table while it is trained.

It applies to whitened states, and has one more cell, whose law is added to those of all others. What the cells have in
common is then learned from every state at once.
"""

import numpy as np

from sb3_stateagg.actors.schedule import blend, n_outputs
from sb3_stateagg.partitions import ODAPartition
from sb3_stateagg.values import ActionSet

CELLS = 32  # the most that a schedule has
LOGIT_GAIN = 3.0  # from an output to the logit of a choice
PLACING_ROWS = 4096


def blank(z: np.ndarray, actions: ActionSet, max_cells: int, rng: np.random.Generator) -> np.ndarray:
    """With no laws yet, and the cells where ODA puts them among the whitened states ``z``."""
    size, cells = z.shape[1], min(max_cells, CELLS)
    partition = ODAPartition(max_cells=cells, standardize=False, seed=int(rng.integers(2**48)))
    partition.observe(z[rng.integers(len(z), size=PLACING_ROWS)])
    partition.adapt()
    centres = np.resize(partition.centres, (cells, size)) + 0.05 * rng.normal(size=(cells, size))  # twins must be able to part
    table = np.zeros((1 + size, 1 + n_outputs(actions), cells + 1), np.float32)
    table[:, 0, :cells] = np.vstack([-np.square(centres).sum(axis=1), 2 * centres.T]) / np.sqrt(size)
    return table


def plain(table: np.ndarray) -> np.ndarray:
    """With the shared law added to each cell's."""
    added = table[:, :, :-1].copy()
    added[:, 1:] += table[:, 1:, -1:]
    return added


def softened(table: np.ndarray, z: np.ndarray, actions: ActionSet) -> np.ndarray:
    """With the same choices at the states ``z``, but less sure of them: a certain choice has no gradient. Commands stay."""
    if not actions.levels.any():
        return table
    gap = actions.gaps(blend(plain(table), z)[0]) * LOGIT_GAIN
    return np.concatenate([table[:, :1], table[:, 1:] / np.float32(max(gap, 1.0))], axis=1)


def gradient_by_shared(gradient: np.ndarray) -> np.ndarray:
    """The chain rule through :func:`plain`, as a vector. The shared cell has no gate, and the gates' gradients sum to 0."""
    return np.concatenate([gradient, gradient.sum(axis=2, keepdims=True)], axis=2).ravel()


def chances(logits: np.ndarray, actions: ActionSet) -> np.ndarray:
    """The softmax within each factor."""
    odds = np.exp(np.maximum(logits - actions.per_score(actions.per_factor(np.maximum, logits)), -30))
    return odds / actions.per_score(actions.per_factor(np.add, odds))
