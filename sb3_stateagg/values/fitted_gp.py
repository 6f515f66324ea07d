"""A sparse Gaussian process with the cells' centres as inducing points, refitted on remembered transitions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import blas

from sb3_stateagg._utils import compiled
from sb3_stateagg.settings import setting
from sb3_stateagg.values.fitted import Fitted
from sb3_stateagg.values.gp import CHUNK, Smoothed, lower_inverse
from sb3_stateagg.values.memory import Transitions
from sb3_stateagg.values.ridge import SharedRidge

JITTER = 1e-6
MAX_CACHED_FEATURES = 2**30  # 4 GiB
RELEVANCE_POINTS = 512
MIN_RELEVANCE_CELLS = 8
MIN_RELEVANCE = 0.1


@compiled.kernel(reorder=True)
def _project(features: np.ndarray, weights: np.ndarray, offset: float, unit: float, out: np.ndarray) -> None:
    """``out = offset + unit * features @ weights.T``. BLAS is slow on so few columns."""
    for i in range(len(features)):
        for c in range(len(weights)):
            total = np.float32(0.0)
            for k in range(features.shape[1]):
                total += features[i, k] * weights[c, k]
            out[i, c] = offset + unit * total


@compiled.kernel(reorder=True)
def _accumulate(features: np.ndarray, rows: np.ndarray, columns: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    """``totals[columns[i]] += targets[i] * features[rows[i]]``."""
    for i in range(len(targets)):
        total, row, target = totals[columns[i]], features[rows[i]], targets[i]
        for k in range(len(row)):
            total[k] += target * row[k]


@compiled.kernel(reorder=True)
def _swap_each_coordinate(z: np.ndarray, centres: np.ndarray, spans: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """``out[j, i]``: how the values at ``z[i]`` change when its coordinate j is another point's. ``spans`` is 1 + r^2."""
    for i in range(len(z)):
        for j in range(len(centres)):
            own, other = z[i, j], z[(i + len(z) // 2) % len(z), j]
            for c in range(len(weights)):
                total = 0.0
                for k in range(centres.shape[1]):
                    added = (other - own) * (other + own - 2 * centres[j, k])
                    total -= weights[c, k] * added / (spans[i, k] * (spans[i, k] + added))
                out[j, i, c] = total


@dataclass(eq=False, kw_only=True)
class FittedGP(Fitted, Smoothed):
    """
    :param action_variance: the prior variance of what an action's value does not share with the others'
    :param learn_relevance: stretch each coordinate by how much the values depend on it
    :param averaging: act on a moving average of the fits, over this share of the transitions so far
    """

    stale_trace: float = setting(0.8, 0.0, 1.0)
    action_variance: float = setting(0.01, 1e-6, 1e3)
    learn_relevance: bool = setting(True)
    averaging: float = setting(0.1, 0.0, 1.0)

    name: ClassVar[str] = "fitted_gp"
    learned: ClassVar[dict[str, str]] = {**Fitted.learned, **Smoothed.learned, "fitted_at": ""}

    def _start(self) -> None:
        cells, actions = self.partition.max_cells, self.actions
        slopes = np.zeros((1, 0)) if actions.joint else actions.positions
        self._shared = np.c_[np.ones(actions.n_columns), np.sqrt(self.action_variance) * slopes]
        self.fitted_at = 0
        super()._start()
        self._require_room(max(actions.n_columns, self._shared.shape[1] ** 2) * cells**2, "Gram matrices")
        features = self.task.buffer_size * actions.n_points * cells
        self._require_room(features, f"features at buffer_size={self.task.buffer_size:,}", MAX_CACHED_FEATURES)
        self._features = np.empty((0, 0), np.float32)

    def relevance(self) -> np.ndarray | None:
        """
        How much Q, and the gaps between actions, change when a coordinate is swapped for another point's.

        A swap also shows the effect of a switch such as a contact sensor, whose slope is zero wherever it is seen.
        The result is the root of that change, scaled to a mean square of 1.
        """
        basis, moving = self.basis, self.partition.deviation > 0
        if not self.learn_relevance or len(basis) < MIN_RELEVANCE_CELLS or not moving.any():
            return None
        points = self.partition.sample[: self.partition.seen]
        points = np.ascontiguousarray(points[:: max(len(points) // RELEVANCE_POINTS, 1)])
        changes = np.empty((points.shape[1], len(points), len(self.weights)))
        z, weights = (points - basis.shift) * basis.scale, self.weights / (np.abs(self.weights).max() or 1.0)
        _swap_each_coordinate(z, basis.centres, 1 / basis.features(points), weights, changes)
        importance = np.zeros(len(moving))
        for part in (changes, changes - changes.mean(axis=2, keepdims=True)):
            size = np.sqrt(np.square(part).mean(axis=(1, 2)))
            importance += size / (size.sum() or 1.0)
        if not importance.any():
            return None
        return np.where(moving, np.maximum(np.sqrt(importance / importance[moving].mean()), MIN_RELEVANCE), 1.0)

    def _interval(self) -> int:
        """A factorisation costs cells cubed. Spacing them out keeps the cost per step linear in the cells."""
        return max(self.task.train_freq, len(self.basis) ** 2 // 500)

    def _centre_noise(self) -> np.ndarray:
        """A centre's value is the mean of its cell's targets."""
        return self.noise / np.maximum(self.visits.sum(axis=1), 1e-6) + JITTER

    def _inherit(self) -> None:
        self._prior = self.weights if self._inherited.any() else None
        self._latest = self.weights, self.offset

    def _rebase(self) -> None:
        super()._rebase()
        self._kernel: tuple[np.ndarray, np.ndarray] | None = None

    def _kernel_and_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        if self._kernel is None:
            kernel = self.basis.covariance(JITTER).T
            self._kernel = kernel, lower_inverse(kernel.copy(order="F"))
        return self._kernel

    def _carry_over(self, parents: np.ndarray) -> None:
        """Interpolate each function's old values at the new centres."""
        old = self.basis.features(np.ascontiguousarray(self.partition.centres))
        self._rebase()

        def moved(weights: np.ndarray) -> np.ndarray:
            return blas.dsymm(1.0, self._kernel_and_inverse()[1], old @ weights.T, lower=True).T

        self.weights, self._latest = moved(self.weights), (moved(self._latest[0]), self._latest[1])
        self._prior = None if self._prior is None else moved(self._prior)

    def _index(self, data: Transitions, start: int) -> None:
        super()._index(data, start)
        actions, size, n = self.actions, len(self.basis), len(data.action)
        if not start:
            self._grams = [np.zeros((size, size), order="F") for _ in range(actions.n_columns)]
        if self._features.shape[1] != size or len(self._features) < n * actions.n_points:
            kept = self._features[: start * actions.n_points]
            self._features = np.empty((max(n, self.task.buffer_size) * actions.n_points, size), np.float32)
            self._features[: len(kept)] = kept.reshape(-1, size)
        self._columns = actions.column(data.action)
        self._rows = np.arange(n) * actions.n_points + data.action // actions.n_columns
        for column, gram in enumerate(self._grams):
            fresh = start + np.flatnonzero(self._columns[start:] == column)
            for first in range(0, len(fresh), CHUNK):
                chunk = fresh[first : first + CHUNK]
                features = self.basis.features(actions.points(data.obs[chunk]))
                self._features.reshape(-1, actions.n_points, size)[chunk] = features.reshape(len(chunk), -1, size)
                if actions.joint:
                    features = features[np.arange(len(chunk)) * actions.n + data.action[chunk]]
                blas.dsyrk(1.0, features.T, beta=1.0, c=gram, lower=True, overwrite_c=True)

    def _prepare(self, loose_ends: np.ndarray, inherited: np.ndarray) -> None:
        self._loose_ends = self.actions.points(loose_ends)
        kernel, kernel_inverse = self._kernel_and_inverse()
        grams = self._grams
        if self._prior is not None:
            # Inherited evidence: observations at the centres that agree with the prior function.
            self._prior_totals = np.array([blas.dsymv(1.0, g, w, lower=True) for g, w in zip(grams, self._prior, strict=True)])
            grams = [
                blas.dsyrk(1.0, kernel * np.sqrt(counts), beta=1.0, c=gram, lower=True)
                for gram, counts in zip(grams, inherited.T, strict=True)
            ]
        self._ridge = SharedRidge(grams, kernel, kernel_inverse, self._shared, self.action_variance, self.noise)

    def _remembered_q(self) -> np.ndarray:
        weights, offset = self._latest
        rows = len(self._rows) * self.actions.n_points
        q = np.empty((rows + len(self._loose_ends), len(weights)))
        unit = np.abs(weights).max() or 1.0
        _project(self._features[:rows], (weights / unit).astype(np.float32), offset, unit, q)
        q[rows:] = offset + self.at_points(self._loose_ends, weights)
        return q.reshape(-1, self.actions.n)

    def _fit(self, returns: np.ndarray) -> None:
        offset = float(returns.mean()) if self._prior is None else self._latest[1]
        totals = np.zeros_like(self.weights)
        _accumulate(self._features, self._rows, self._columns, returns - offset, totals)
        if self._prior is None:
            self._latest = self._ridge.solve(totals), offset
        else:
            self._latest = self._prior + self._ridge.solve(totals - self._prior_totals), offset

    def _finish(self) -> None:
        weights, offset = self._latest
        share = min((self.seen - self.fitted_at) / (self.averaging * self._bulk), 1.0) if self.averaging else 1.0
        self.weights, self.offset = (
            self.weights + share * (weights - self.weights),
            self.offset + share * (offset - self.offset),
        )
        self.fitted_at = self.seen
        self.values = self.offset + self.at_points(self.basis.points, self.weights)
        self._cached_inverse = None
        del self._ridge
