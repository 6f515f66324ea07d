"""
A gain schedule: a few cells, each with a linear law, blended by their Gibbs probabilities.

ODA associates a point z with codevector k in proportion to ``mass_k * exp(-|z - centre_k|^2 / T)``. The term in z alone
cancels, which leaves the softmax of a linear function of the state: the cell's *gate*.

A *table* holds the gates and the laws, with shape (1 + coordinates, 1 + outputs, cells). Row 0 has the constants, and
column 0 the gates. The outputs are the commands before clipping, or a logit for each choice.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg._utils.state import State
from sb3_stateagg.values import ActionSet
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.functions import shaped

NOISE = 0.5  # the standard deviation of a command at an exploration rate of 1
_LEAST_EXPONENT = -30.0  # smaller weights would only slow the arithmetic down


@kernel(reorder=True)
def _blend(terms: np.ndarray, constants: np.ndarray, outputs: np.ndarray) -> None:
    """Add ``constants`` to each row of ``terms``, turn its gates into weights, and take the weighted mean of its laws."""
    cells, zero = terms.shape[2], terms.dtype.type(0)
    for i in range(len(terms)):
        for c in range(len(constants)):
            for k in range(cells):
                terms[i, c, k] += constants[c, k]
        most, total = terms[i, 0, 0], zero
        for k in range(cells):
            most = max(most, terms[i, 0, k])
        for k in range(cells):
            terms[i, 0, k] = np.exp(max(terms[i, 0, k] - most, terms.dtype.type(_LEAST_EXPONENT)))
            total += terms[i, 0, k]
        for k in range(cells):
            terms[i, 0, k] /= total
        for c in range(outputs.shape[1]):
            total = zero
            for k in range(cells):
                total += terms[i, 0, k] * terms[i, c + 1, k]
            outputs[i, c] = total


@kernel(reorder=True)
def _unblend(terms: np.ndarray, outputs: np.ndarray, by_outputs: np.ndarray, by_terms: np.ndarray) -> None:
    """The chain rule through :func:`_blend`."""
    for i in range(len(terms)):
        for k in range(terms.shape[2]):
            by_terms[i, 0, k] = 0
        for c in range(outputs.shape[1]):
            for k in range(terms.shape[2]):
                share = by_outputs[i, c] * terms[i, 0, k]
                by_terms[i, c + 1, k] = share
                by_terms[i, 0, k] += share * (terms[i, c + 1, k] - outputs[i, c])


def blend(table: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs for the rows ``z``; and in the layout of the table, each cell's weight and its own outputs."""
    terms = np.dot(z, table[1:].reshape(z.shape[1], -1)).reshape(len(z), *table.shape[1:])
    outputs = np.empty((len(z), table.shape[1] - 1), z.dtype)
    _blend(terms, table[0], outputs)
    return outputs, terms


def differentiable(table: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    """
    The outputs for the rows ``z``, and their chain rule.

    That takes the gradient by the outputs, adds the gradient by the table to its second argument, and returns that by ``z``.
    """
    outputs, terms = blend(table, z)

    def back(by_outputs: np.ndarray, by_table: np.ndarray) -> np.ndarray:
        by_terms = np.empty_like(terms)
        _unblend(terms, outputs, by_outputs, by_terms)
        flat = by_terms.reshape(len(z), -1)
        by_table += np.dot(np.concatenate([np.ones((1, len(z)), z.dtype), z.T]), flat).reshape(table.shape)
        return np.dot(flat, table[1:].reshape(z.shape[1], -1).T)

    return outputs, back


def n_outputs(actions: ActionSet) -> int:
    """One for each command, or for each value of each choice."""
    return actions.width if actions.levels.any() else len(actions.levels)


@dataclass(frozen=True, eq=False)
class GainSchedule:
    """A table that applies to ``clip(x, *fences) - origin``, so that its gains are in the user's units."""

    actions: ActionSet
    fences: np.ndarray
    origin: np.ndarray
    table: np.ndarray

    softness: ClassVar[float] = 1.0

    @property
    def n_cells(self) -> int:
        """The number of laws."""
        return self.table.shape[2]

    def weights(self, x: np.ndarray) -> np.ndarray:
        """Each cell's share in the action. Shape (n, cells)."""
        return blend(self.table, self._centred(x))[1][:, 0]

    def laws(self, x: np.ndarray) -> np.ndarray:
        """Each cell's own outputs. Shape (n, outputs, cells)."""
        return blend(self.table, self._centred(x))[1][:, 1:]

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The weighted mean of the laws."""
        return blend(self.table, self._centred(x))[0]

    def about(self, origin: np.ndarray) -> "GainSchedule":
        """The same policy, with its constants taken at another origin."""
        constants = self.table[:1] + np.tensordot(origin - self.origin, self.table[1:], 1)
        return replace(self, origin=origin, table=np.concatenate([constants, self.table[1:]]))

    def preferences(self, x: np.ndarray) -> np.ndarray:
        """As for every :class:`~sb3_stateagg.actors.Actor`. A command's parabola peaks at its output."""
        outputs = self.outputs(x)
        if outputs.shape[1] == self.actions.width:
            return outputs
        scores = np.zeros((len(x), self.actions.width))
        scores[:, ::2] = outputs
        return scores

    def best(self, x: np.ndarray, masks: np.ndarray = NO_MASKS) -> np.ndarray:
        """The action in each state."""
        return self.actions.greedy(self.preferences(x), masks, self.softness)

    def temperature(self, rate: float) -> float:
        """The variance of the noise on a command."""
        return (NOISE * rate) ** 2

    def state(self) -> State:
        """Under the keys of the file format."""
        return {"fences": self.fences, "origin": self.origin, "table": self.table}

    @classmethod
    def restored(cls, state: State, size: int, actions: ActionSet) -> "GainSchedule":
        """The inverse of :meth:`state`, for ``size`` coordinates; or ``ValueError``."""
        table = shaped(state, "table", 1 + size, 1 + n_outputs(actions), max(*state["table"].shape[-1:], 1))
        return cls(actions, shaped(state, "fences", 2, size), shaped(state, "origin", size), table)

    def _centred(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(x, self.fences[0]), self.fences[1]) - self.origin
