"""
Gaussian-process smoothing over the cells' centres.

The kernel is k(x, y) = 1 / (1 + r^2), with r the distance in scaled coordinates: the rational quadratic,
which needs no ``exp``, so it vectorises and runs anywhere.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import blas, lapack

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.base import MAX_CELLS
from sb3_stateagg.settings import setting
from sb3_stateagg.values.base import Estimator

CHUNK = 1024  # rows of features at a time, which keeps them in cache


@inlined
def _kernel_row(x: np.ndarray, i: int, shift: np.ndarray, scale: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = 1.0
    for j in range(len(centres)):
        z = (x[i, j] - shift[j]) * scale[j]
        for k in range(len(out)):
            out[k] += (z - centres[j, k]) * (z - centres[j, k])
    for k in range(len(out)):
        out[k] = 1.0 / out[k]


@kernel(reorder=True)
def _features(x: np.ndarray, shift: np.ndarray, scale: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        _kernel_row(x, i, shift, scale, centres, out[i])


@kernel(allocates=True, reorder=True)
def _combine(
    x: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    centres: np.ndarray,
    weights: np.ndarray,
    offset: float,
    out: np.ndarray,
) -> None:
    row = np.empty(centres.shape[1])
    columns = len(weights)
    for i in range(len(x)):
        _kernel_row(x, i, shift, scale, centres, row)
        for c in range(columns):
            total = 0.0
            for k in range(len(row)):
                total += row[k] * weights[c, k]
            out.flat[i * columns + c] = offset + total


class Basis:
    """One kernel function on each centre of a partition, as it stands now."""

    def __init__(self, partition: Partition, length_scale: float) -> None:
        scale = partition.scale
        size = np.square(partition.relevance[scale > 0]).sum()
        self.shift = partition.shift
        self.scale = scale / (length_scale * np.sqrt(size or 1.0))
        self.points = np.ascontiguousarray(partition.centres)
        self.centres = np.array(((self.points - self.shift) * self.scale).T, order="C")

    def __len__(self) -> int:
        return len(self.points)

    def features(self, x: np.ndarray) -> np.ndarray:
        """k(x, centres), of shape (n, cells)."""
        out = np.empty((len(x), len(self.points)))
        _features(x, self.shift, self.scale, self.centres, out)
        return out

    def covariance(self, noise: float | np.ndarray) -> np.ndarray:
        """k(centres, centres), plus ``noise`` on the diagonal."""
        matrix = self.features(self.points)
        matrix.flat[:: len(matrix) + 1] += noise
        return matrix


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor of a positive definite matrix, given by its lower triangle in Fortran order. Overwrites it."""
    factor, info = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError(f"The kernel matrix is not positive definite (pivot {info})")
    return factor


def lower_inverse(matrix: np.ndarray) -> np.ndarray:
    """The lower triangle of the inverse of a matrix as :func:`cholesky` takes it."""
    return lapack.dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0]


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The whole inverse of a symmetric positive definite matrix. Overwrites it."""
    lower = lower_inverse(matrix.T)
    return np.ascontiguousarray(lower + np.tril(lower, -1).T)


@dataclass(eq=False, kw_only=True)
class Smoothed(Estimator):
    """
    Q(x, a) = offset + sum over k of weights[a, k] k(x, centre k).

    :param length_scale: the kernel's width, where 1 is the typical distance of a point from the mean
    :param noise: the variance sigma^2 of an observed value, relative to the prior variance
    """

    length_scale: float = setting(1.0, 1e-3, 1e3)
    noise: float = setting(0.1, 1e-4, 1e4)

    learned: ClassVar[dict[str, str]] = {**Estimator.learned, "weights": "columns cells", "offset": "", "length_scale": ""}

    def _start(self) -> None:
        super()._start()
        if self.partition.coordinates.states:
            raise ValueError(
                f"{self.name} needs distances between observations, and the states of a Discrete space have none. "
                "Use fitted_table or td_table."
            )
        if self.partition.max_cells > MAX_CELLS:
            raise ValueError(f"{self.name} takes at most {MAX_CELLS:,} cells. Lower max_cells, or use a table estimator.")
        self.weights = np.zeros(self.values.shape[::-1])
        self.offset = 0.0
        self._cached_inverse: np.ndarray | None = None
        self._rebase()

    def q_values(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((len(x), self.actions.n))
        basis = self.basis
        _combine(self.actions.points(x), basis.shift, basis.scale, basis.centres, self.weights, self.offset, out)
        return out

    def at_points(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sum for ``weights``, without the offset, at the partition's own points. Shape (n, columns)."""
        out = np.empty((len(points), len(weights)))
        _combine(points, self.basis.shift, self.basis.scale, self.basis.centres, weights, 0.0, out)
        return out

    def uncertainty(self, x: np.ndarray) -> np.ndarray:
        """Eq. 12; with joint codevectors, its mean over actions."""
        points = self.actions.points(x)
        explained = np.empty(len(points))
        matrix = self._inverse().T  # k' A k needs one triangle of A, twice, less the diagonal once
        with one_thread():
            for start in range(0, len(points), CHUNK):
                features = self.basis.features(points[start : start + CHUNK])
                product = blas.dtrmm(2.0, matrix, features.T, lower=True).T - matrix.diagonal() * features
                explained[start : start + CHUNK] = np.einsum("ik,ik->i", product, features)
        return (1 - explained + self.noise).reshape(len(x), self.actions.n_points).mean(axis=1)

    def influence(self, points: np.ndarray) -> np.ndarray:
        with one_thread():
            return self.basis.features(points) @ self._inverse()

    def _inverse(self) -> np.ndarray:
        """(K + sigma^2 I)^-1 of eq. 11-12, computed when first needed."""
        if self._cached_inverse is None:
            with one_thread():
                self._cached_inverse = inverse(self.basis.covariance(self._centre_noise()))
        return self._cached_inverse

    def _centre_noise(self) -> float | np.ndarray:
        return self.noise

    def _rebase(self) -> None:
        self.basis = Basis(self.partition, self.length_scale)
        self._cached_inverse = None

    def _restore(self) -> None:
        self._rebase()
        super()._restore()
