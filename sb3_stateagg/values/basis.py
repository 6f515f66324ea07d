"""
Kernel functions on the cells' centres.

Centre k carries 1 / (1 + r^2 / width_k^2), with r the distance under the partition's metric. This rational quadratic
needs no ``exp``, so it vectorises and runs anywhere.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.scaling import Taming

CHUNK = 1024  # rows of features at a time, which keeps them in cache
MANY_ROWS, MANY_COORDINATES = 256, 32  # with more of both, products of matrices beat a loop over the rows
NEIGHBOURS = 4
WIDTH = 2.7  # in distances to the nearest centres
APART = 0.2  # the same, where each observation has a centre of its own
MIN_WIDTH = 0.035  # in typical distances from the mean


@inlined
def _kernel_row(z: np.ndarray, centres: np.ndarray, sharpness: np.ndarray, out: np.ndarray) -> None:
    one = out.dtype.type(1)
    for k in range(len(out)):
        out[k] = 0
    for j in range(len(centres)):
        for k in range(len(out)):
            out[k] += (z[j] - centres[j, k]) * (z[j] - centres[j, k])
    for k in range(len(out)):
        out[k] = one / (one + out[k] * sharpness[k])


@kernel(reorder=True)
def _features(z: np.ndarray, centres: np.ndarray, sharpness: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(z)):
        _kernel_row(z[i], centres, sharpness, out[i])


@kernel(allocates=True, reorder=True)
def _total(z: np.ndarray, centres: np.ndarray, sharpness: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    row = np.empty_like(weights)
    for i in range(len(z)):
        _kernel_row(z[i], centres, sharpness, row)
        total = np.float32(0.0)
        for k in range(len(row)):
            total += row[k] * weights[k]
        out[i] = total


@kernel(allocates=True, reorder=True)
def _combine(
    x: np.ndarray,
    taming: np.ndarray,
    shift: np.ndarray,
    metric: np.ndarray,
    centres: np.ndarray,
    sharpness: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """``Basis.features(x) @ weights.T`` in one call, since acting waits for it."""
    row, z = np.empty(centres.shape[1]), np.empty(len(centres))
    for i in range(len(x)):
        z[:] = 0.0
        for j in range(len(metric)):
            value = min(max(x[i, j], taming[0, j]), taming[1, j])
            if taming[3, j]:
                value = taming[2, j] + taming[3, j] * np.arcsinh((value - taming[2, j]) / taming[3, j])
            for m in range(len(z)):
                z[m] += (value - shift[j]) * metric[j, m]
        _kernel_row(z, centres, sharpness, row)
        for c in range(len(weights)):
            total = 0.0
            for k in range(len(row)):
                total += row[k] * weights[c, k]
            out[i, c] = total


def kernels(z: np.ndarray, centres: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    """Every kernel at every row of ``z``, for ``centres`` given as columns."""
    out = np.empty((len(z), len(sharpness)), z.dtype)
    _features(z, centres, sharpness, out)
    return out


@dataclass(frozen=True, eq=False)
class Basis:
    """
    One kernel on each of ``points``. A state x lies at ``(taming(x) - shift) @ metric``.

    :param sharpness: 1 / width^2, for each centre
    """

    taming: Taming
    shift: np.ndarray
    metric: np.ndarray
    points: np.ndarray
    sharpness: np.ndarray

    @classmethod
    def even(cls, partition: Partition, length_scale: float) -> "Basis":
        """On a partition's cells, with every width ``length_scale`` typical distances of a point from the mean."""
        metric, points = (
            partition.metric / np.sqrt((partition.deviation > 0).sum() or 1.0),
            np.ascontiguousarray(partition.centres),
        )
        return cls(partition.taming, partition.shift, metric, points, np.full(len(points), length_scale**-2))

    @classmethod
    def of(cls, partition: Partition, length_scale: float) -> "Basis":
        """With widths that follow the distances to the nearest centres, so that smoothing is fine where cells are."""
        basis = cls.even(partition, length_scale)
        if len(basis) <= NEIGHBOURS + 1:
            return basis
        nearest = np.partition(basis.distances(), NEIGHBOURS, axis=1)[:, : NEIGHBOURS + 1].sum(axis=1) / NEIGHBOURS
        return replace(basis, sharpness=basis.sharpness / np.maximum(WIDTH**2 * nearest, MIN_WIDTH**2))

    @classmethod
    def apart(cls, partition: Partition, length_scale: float) -> "Basis":
        """With kernels so narrow that each centre has values of its own, as in a table."""
        basis = cls.even(partition, length_scale)
        distances = basis.distances()
        nearest = distances.min(axis=1, where=distances > 1e-9, initial=1.0)
        return replace(basis, sharpness=basis.sharpness / (APART**2 * nearest))

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def centres(self) -> np.ndarray:
        """``points`` under the metric, as columns."""
        return np.array(self.place(self.points).T, order="C")

    def place(self, x: np.ndarray) -> np.ndarray:
        """States under the metric."""
        return (self.taming(x) - self.shift) @ self.metric

    def features(self, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Every kernel at every state. Shape (n, cells)."""
        return self.features_at(self.place(x), dtype)

    def features_at(self, z: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """:meth:`features` for states that are already placed."""
        return kernels(np.ascontiguousarray(z, dtype), self.centres.astype(dtype), self.sharpness.astype(dtype))

    def total(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``features_at(z) @ weights``, in float32 and without storing the features."""
        z, centres, sharpness, weights = (
            np.ascontiguousarray(a, np.float32) for a in (z, self.centres, self.sharpness, weights)
        )
        out = np.empty(len(z))
        _total(z, centres, sharpness, weights, out)
        return out

    def combine(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sums of the kernels, for ``weights`` of shape (columns, cells). Shape (n, columns)."""
        out = np.empty((len(x), len(weights)))
        if len(x) < MANY_ROWS or len(self.metric) <= MANY_COORDINATES:
            _combine(x, self.taming.table, self.shift, self.metric, self.centres, self.sharpness, weights, out)
            return out
        with one_thread():
            for start in range(0, len(x), MANY_ROWS):
                rows = slice(start, start + MANY_ROWS)
                out[rows] = 1 / (1 + self._distances_from(self.place(x[rows]).T) * self.sharpness) @ weights.T
        return out

    def gradients(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of :meth:`combine`, in the user's units and as if there were no fences. Shape (columns, n, coordinates)."""
        z = self.place(x)
        squares = np.square(self.features_at(z)) * self.sharpness
        slopes = [squares @ (w * self.centres).T - (squares @ w)[:, None] * z for w in weights]
        return 2 * np.reshape(slopes, (len(weights), *z.shape)) @ self.metric.T * self.taming.slope(x)

    def distances(self) -> np.ndarray:
        """The squared distance between each two centres."""
        return self._distances_from(self.centres)

    def _distances_from(self, z: np.ndarray) -> np.ndarray:
        """The squared distances to the centres, of placed states that are given as columns."""
        norms = np.square(z).sum(axis=0)[:, None] + np.square(self.centres).sum(axis=0)
        return np.maximum(norms - 2 * z.T @ self.centres, 0)

    def covariance(self, noise: float | np.ndarray) -> np.ndarray:
        """The prior covariance of the values at the centres, plus ``noise`` on the diagonal."""
        matrix = self.paciorek(self.distances(), 1 / self.sharpness)
        matrix.flat[:: len(matrix) + 1] += noise
        return matrix

    def paciorek(self, distances: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """
        The prior covariance with the centres, of points with these squared distances to them and squared widths.

        It is the kernel of Paciorek and Schervish, "Nonstationary Covariance Functions for Gaussian Process Regression",
        which stays positive definite when widths differ, and is the plain kernel when they do not.
        """
        both = (squares[:, None] + 1 / self.sharpness) / 2
        overlap = squares[:, None] / self.sharpness / both**2
        return overlap ** (len(self.centres) / 4) / (1 + distances / both)
