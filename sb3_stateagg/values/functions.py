"""
Action values as a table or as a kernel expansion.

Acting, explaining and exporting read only these. A function never changes its cells: a refit builds a new one and
swaps it in whole, so that a reader in another thread gets every answer from one version.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.linalg import blas

from sb3_stateagg._utils.state import State
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.scaling import Taming
from sb3_stateagg.values.actions import NO_MASKS, RATES, ActionSet
from sb3_stateagg.values.algebra import inverse
from sb3_stateagg.values.basis import CHUNK, Basis

F = TypeVar("F", bound="Function")


@dataclass(frozen=True, eq=False, kw_only=True)
class Function(ABC):
    """Q(s, a) = ``base(s)`` + the action's part of ``scores(s)``; see :mod:`sb3_stateagg.values.actions`."""

    actions: ActionSet
    #: The cells, as they were when this function was made.
    partition: Partition
    #: Transitions behind the values, a row per cell. Tables have a column per action.
    visits: np.ndarray
    offset: float = 0.0
    #: Curvature added to each command's parabola.
    softness: float = 0.0
    #: The Boltzmann temperature for each of ``RATES``.
    temperatures: np.ndarray = field(default_factory=lambda: np.zeros(len(RATES)))

    @abstractmethod
    def scores(self, x: np.ndarray) -> np.ndarray:
        """Shape (n, ``actions.width``)."""

    def preferences(self, x: np.ndarray) -> np.ndarray:
        """The scores by which it acts, as every :class:`~sb3_stateagg.actors.Actor` has them."""
        return self.scores(x)

    def base(self, x: np.ndarray) -> np.ndarray:
        """What the values of all actions share."""
        return np.full(len(x), self.offset)

    def value(self, x: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Q of each state and its action."""
        return self.base(x) + self.actions.part(self.scores(x), action)

    def best(self, x: np.ndarray, masks: np.ndarray = NO_MASKS) -> np.ndarray:
        """The greedy action in each state."""
        return self.actions.greedy(self.scores(x), masks, self.softness)

    def cells(self, x: np.ndarray) -> np.ndarray:
        """One cell per state: with joint codevectors, the one that goes with the best action."""
        return self.partition.locate(self.actions.taken(x, self.best(x)) if self.actions.joint else x)

    def variance(self, x: np.ndarray) -> np.ndarray:
        """The variance left at each state, where 1 is the variance before any data."""
        points = self.actions.points(x)
        novelty = self.partition.novelty(points).reshape(len(x), self.actions.n_points).min(axis=1)
        return np.maximum(self._variance(points), novelty) if self.visits.any() else np.ones(len(x))

    def temperature(self, rate: float) -> float:
        """The temperature at which actions have ``rate`` times the variance of uniformly random ones."""
        return float(np.interp(rate, RATES, self.temperatures))

    @abstractmethod
    def influence(self, points: np.ndarray) -> np.ndarray:
        """The weight of each cell's values in those at each of the partition's points. Shape (n, cells)."""

    def remap(self: F, partition: Partition, parents: np.ndarray) -> F:
        """This function on new cells, each with the old cell that it inherits from."""
        visits = self.visits[parents] / np.bincount(parents)[parents, None]
        return replace(self, partition=copy(partition), visits=visits)

    def state(self) -> State:
        """Everything but the partition and the actions, under the keys of the file format."""
        return {
            "visits": self.visits,
            "offset": np.array(self.offset),
            "softness": np.array(self.softness),
            "temperatures": self.temperatures,
        }

    def restored(self: F, state: State, partition: Partition) -> F:
        """A function of this kind from its :meth:`state`, or ``ValueError``."""
        return replace(
            self,
            partition=copy(partition),
            visits=shaped(state, "visits", partition.n_cells, self.visits.shape[1]),
            offset=float(shaped(state, "offset")),
            softness=float(shaped(state, "softness")),
            temperatures=shaped(state, "temperatures", len(RATES)),
        )

    @abstractmethod
    def _variance(self, points: np.ndarray) -> np.ndarray:
        """:meth:`variance` within the range of the data, from the points of each state."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Function):
    """Constant in each cell."""

    values: np.ndarray  #: shape (cells, columns), without the offset

    @classmethod
    def zero(cls, partition: Partition, actions: ActionSet) -> "Table":
        """Nothing learned yet."""
        values = np.zeros((partition.n_cells, actions.n_columns))
        return cls(actions=actions, partition=copy(partition), visits=values.copy(), values=values)

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self._read(x, self.values)

    def _read(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values.take(self.partition.locate(self.actions.points(x)), axis=0).reshape(len(x), self.actions.width)

    def influence(self, points: np.ndarray) -> np.ndarray:
        return 1.0 * (self.partition.locate(points)[:, None] == np.arange(len(self.values)))

    def remap(self, partition: Partition, parents: np.ndarray) -> "Table":
        return replace(super().remap(partition, parents), values=self.values[parents])

    def state(self) -> State:
        return {**super().state(), "values": self.values}

    def restored(self, state: State, partition: Partition) -> "Table":
        values = shaped(state, "values", partition.n_cells, self.actions.n_columns)
        return replace(super().restored(state, partition), values=values)

    def _variance(self, points: np.ndarray) -> np.ndarray:
        return 1 / (1 + self.visits[self.partition.locate(points)].reshape(-1, self.actions.width).sum(axis=1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Expansion(Function):
    """A weighted sum of one kernel per cell."""

    basis: Basis
    #: Shape (1 + columns, cells): the weights of the base value, then those of each column of scores.
    weights: np.ndarray
    #: The variance of an observed value, relative to the prior variance, and that of each centre's value.
    noise: float
    centre_noise: np.ndarray

    @classmethod
    def zero(cls, partition: Partition, actions: ActionSet, basis: Basis, noise: float, columns: int = 1) -> "Expansion":
        """Nothing learned yet, with ``columns`` counts of visits per cell."""
        n = partition.n_cells
        return cls(
            actions=actions,
            partition=copy(partition),
            visits=np.zeros((n, columns)),
            basis=basis,
            weights=np.zeros((1 + actions.n_columns, n)),
            noise=noise,
            centre_noise=np.full(n, noise),
        )

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self._read(x, self.weights[1:])

    def _read(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.actions.joint:
            return self.basis.combine(self.actions.points(x), weights).reshape(len(x), self.actions.width)
        return self.basis.combine(x, weights)

    def base(self, x: np.ndarray) -> np.ndarray:
        return super().base(x) if self.actions.joint else self.offset + self.basis.combine(x, self.weights[:1])[:, 0]

    def influence(self, points: np.ndarray) -> np.ndarray:
        with one_thread():
            return self._covariance(points) @ self.precision

    @cached_property
    def precision(self) -> np.ndarray:
        """(K + sigma^2 I)^-1 of eq. 11-12 of the ODA paper."""
        with one_thread():
            return inverse(self.basis.covariance(self.centre_noise))

    def rebased(self, partition: Partition, parents: np.ndarray, basis: Basis, weights: np.ndarray) -> "Expansion":
        """:meth:`remap` with the kernels on the new cells, and their weights."""
        return replace(self.remap(partition, parents), basis=basis, weights=weights, centre_noise=self.centre_noise[parents])

    def state(self) -> State:
        basis = self.basis
        return {
            **super().state(),
            "weights": self.weights,
            "noise": np.array(self.noise),
            "centre_noise": self.centre_noise,
            "taming": basis.taming.table,
            "shift": basis.shift,
            "metric": basis.metric,
            "sharpness": basis.sharpness,
        }

    def restored(self, state: State, partition: Partition) -> "Expansion":
        n, size = partition.centres.shape
        basis = Basis(
            Taming(shaped(state, "taming", 4, size)),
            shaped(state, "shift", size),
            shaped(state, "metric", size, size),
            np.ascontiguousarray(partition.centres),
            shaped(state, "sharpness", n),
        )
        return replace(
            super().restored(state, partition),
            basis=basis,
            weights=shaped(state, "weights", 1 + self.actions.n_columns, n),
            noise=float(shaped(state, "noise")),
            centre_noise=shaped(state, "centre_noise", n),
        )

    def _covariance(self, points: np.ndarray) -> np.ndarray:
        """The prior covariance of each point with each centre. A point's width is a smooth mean of those around it."""
        basis = self.basis
        features, squares = basis.features(points), 1 / basis.sharpness
        if not np.ptp(squares):
            return features
        distances = np.maximum(1 / features - 1, 0) * squares
        closeness = np.square((distances.min(axis=1, keepdims=True) + 1e-30) / (distances + 1e-30))
        return basis.paciorek(distances, np.exp(closeness @ np.log(squares) / closeness.sum(axis=1)))

    def _variance(self, points: np.ndarray) -> np.ndarray:
        """Eq. 12; with joint codevectors, its mean over actions."""
        explained = np.empty(len(points))
        matrix = self.precision.T  # k' A k needs one triangle of A, twice, less the diagonal once
        with one_thread():
            for start in range(0, len(points), CHUNK):
                k = self._covariance(points[start : start + CHUNK])
                product = blas.dtrmm(2.0, matrix, k.T, lower=True).T - matrix.diagonal() * k
                explained[start : start + CHUNK] = np.einsum("ik,ik->i", product, k)
        return (1 - explained + self.noise).reshape(-1, self.actions.n_points).mean(axis=1)


def shaped(state: State, key: str, *shape: int) -> np.ndarray:
    """A copy of ``state[key]``, or ``ValueError`` if it has another shape or holds NaN."""
    array = np.array(state[key], np.float64, order="C")
    if array.shape != shape:
        raise ValueError(f"{key!r} has shape {array.shape}, where the rest needs {shape}")
    if np.isnan(array).any():
        raise ValueError(f"{key!r} holds NaN")
    return array
