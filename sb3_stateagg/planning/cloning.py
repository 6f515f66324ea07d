"""
Behaviour cloning: fit a gain schedule to given actions.

One linear law comes first, and the cells stay only if they do better on held-out rows. Least squares alone would not do:
it insists that a saturated command lie exactly at its bound, and follows the mean of noise that the bounds have clipped.
"""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors.schedule import blend, differentiable
from sb3_stateagg.planning import tables
from sb3_stateagg.planning.coverage import rarity
from sb3_stateagg.planning.networks import AVERAGE, WEIGHTS, Adam
from sb3_stateagg.planning.units import Units, inputs_of
from sb3_stateagg.values import ActionSet

OPTIMIZER, BATCH = Adam(0.05, (0.9, 0.99), 0.02), 256
LINEAR_STEPS, CELL_STEPS = 400, 2500  # at most
SATURATED = 0.995  # a command beyond this is at its bound
SMALL_ERROR = 0.05  # in a command, relative to its spread: the loss is quadratic below it, and linear above
EXACT = 1e-3  # a linear law with no larger error is the controller's own
HELD_OUT = 0.1  # of the rows
WORTH_CELLS = 0.97  # of the linear law's loss


class Demonstrations(NamedTuple):
    """States, and the action to take in each."""

    x: np.ndarray
    action: np.ndarray
    masks: np.ndarray  #: what was allowed; no columns if everything was

    def rows(self, index: np.ndarray) -> "Demonstrations":
        """The chosen rows of every column."""
        return Demonstrations(*[column[index] for column in self])


def clone(shown: Demonstrations, actions: ActionSet, units: Units, max_cells: int, rng: np.random.Generator) -> np.ndarray:
    """A table, as :mod:`~sb3_stateagg.planning.tables` describes it. Rare states count for more than crowded ones."""
    z, labels, weights = units.whitened(shown.x), inputs_of(shown.action, actions), rarity(shown.x)
    table, spread = tables.blank(z[_draw(weights, len(z), rng)], actions, max_cells, rng), float(units.action[1].mean())
    loss = _Loss(actions, labels, shown.masks, SMALL_ERROR * spread)
    if not actions.levels.any():
        table[:, 1:, -1] = _least_squares(z, labels)
        if np.abs(loss.errors(blend(tables.plain(table), z)[0], np.arange(len(z)))).max() < EXACT * spread:
            return table

    held = rng.random(len(z)) < HELD_OUT
    line = _descend(table[:, :, -2:], z, loss, _draw(weights, (LINEAR_STEPS, BATCH), rng), spread)
    table[:, 1:, -1] = tables.plain(line)[:, 1:, 0]
    if table.shape[2] == 2 or held.all() or not held.any():
        return table
    # The held-out rows join in for the last steps, since any one of them may be all that shows a rare event.
    steps = min(CELL_STEPS, len(z))
    cells = _descend(table, z, loss, _draw(weights * ~held, (steps, BATCH), rng), spread)
    rows = np.flatnonzero(held)
    one, many = (weights[rows] @ loss(blend(tables.plain(each), z[rows])[0], rows)[0] for each in (table, cells))
    if many >= WORTH_CELLS * one:
        return table
    return _descend(cells, z, loss, _draw(weights, (steps // 3 + 1, BATCH), rng), spread, 0.2)


class _Loss(NamedTuple):
    """The pseudo-Huber error of commands, or the number of wrong choices, for which the log-likelihood gives the gradient."""

    actions: ActionSet
    labels: np.ndarray
    masks: np.ndarray
    small: float

    def __call__(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of each of the ``rows``, and its gradient by their ``outputs``."""
        if not self.actions.levels[0]:
            size = np.sqrt(np.square(errors := self.errors(outputs, rows)) + self.small**2)
            return (size - self.small).sum(axis=1), errors / size
        logits, labels = tables.LOGIT_GAIN * outputs, self.labels[rows]
        chances = tables.chances(np.where(self.masks[rows], logits, -1e30) if self.masks.size else logits, self.actions)
        best = self.actions.per_score(self.actions.per_factor(np.maximum, chances))
        return (labels * (chances < best)).sum(axis=1), chances - labels

    def errors(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of commands. Beyond its bound, a saturated one has none."""
        labels = self.labels[rows]
        errors = outputs - labels
        return errors * ((np.abs(labels) < SATURATED) | (errors * labels < 0))


def _least_squares(z: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """A column for each command, from the rows where it is not saturated: its constant, then its gains."""
    design, free = np.c_[np.ones(len(z)), z], np.abs(commands) < SATURATED
    free |= free.sum(axis=0) < 2 * design.shape[1]
    return np.transpose([np.linalg.lstsq(design[rows], u[rows], 1e-5)[0] for u, rows in zip(commands.T, free.T, strict=True)])


def _descend(
    table: np.ndarray, z: np.ndarray, loss: _Loss, batches: np.ndarray, spread: float, pace: float = 1.0
) -> np.ndarray:
    """``table`` after a step on each of ``batches``, at a falling rate. Laws move in units of the commands' ``spread``."""
    unit = np.where(np.arange(table.shape[1]) > 0, spread, 1.0).astype(np.float32)[:, None]
    state = Adam.start(table / unit)
    for count, rows in enumerate(batches, 1):
        outputs, back = differentiable(tables.plain(state[WEIGHTS] * unit), z[rows])
        back(loss(outputs, rows)[1] / np.float32(len(rows)), gradient := np.zeros_like(table[:, :, 1:]))
        OPTIMIZER.step(state.reshape(4, -1), tables.gradient_by_shared(gradient), count, pace * (1.01 - count / len(batches)))
    return state[AVERAGE] * unit


def _draw(weights: np.ndarray, shape: int | tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), shape, p=weights / weights.sum())
