"""A sparse Gaussian process with the cells' centres as inducing points, refitted on remembered transitions."""

import json
import os
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import blas

from sb3_stateagg import compiled
from sb3_stateagg.settings import setting
from sb3_stateagg.values.fitted import Fitted
from sb3_stateagg.values.gp import CHUNK, Smoothed, lower_inverse
from sb3_stateagg.values.memory import Transitions
from sb3_stateagg.values.ridge import SharedRidge

X = {}
JITTER = 1e-6
MAX_CACHED_FEATURES = 2**30  # 4 GiB
RELEVANCE_POINTS = 512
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


@dataclass(eq=False, kw_only=True)
class FittedGP(Fitted, Smoothed):
    """
    :param action_variance: the prior variance of what an action's value does not share with the others'
    :param learn_relevance: stretch each coordinate by how much the values depend on it
    """

    off_trace: float = setting(0.8, 0.0, 1.0)
    action_variance: float = setting(0.01, 1e-6, 1e3)
    learn_relevance: bool = setting(True)

    name: ClassVar[str] = "fitted_gp"
    learned: ClassVar[dict[str, str]] = {**Fitted.learned, **Smoothed.learned}

    def _start(self) -> None:
        cells, actions = self.partition.max_cells, self.actions
        slopes = np.zeros((1, 0)) if actions.joint else actions.positions
        self._shared = np.c_[np.ones(actions.n_columns), np.sqrt(X.get("slope", 1.0) * self.action_variance) * slopes]
        super()._start()
        self._require_room(max(actions.n_columns, self._shared.shape[1] ** 2) * cells**2, "Gram matrices")
        features = self.task.buffer_size * actions.n_points * cells
        self._require_room(features, f"features at buffer_size={self.task.buffer_size:,}", MAX_CACHED_FEATURES)
        self._features = np.empty((0, 0), np.float32)

    def relevance(self) -> np.ndarray | None:
        """The root of the mean slope of Q along each standardised coordinate, scaled to a mean square of 1."""
        partition = self.partition
        points = partition.sample[: partition.seen]
        points = np.ascontiguousarray(points[:: max(len(points) // RELEVANCE_POINTS, 1)])
        if not self.learn_relevance or len(self.basis) < 8:
            return None
        features = self.basis.features(points)
        z = (points - self.basis.shift) * self.basis.scale
        slopes = np.zeros(len(partition.shift))
        gaps = np.zeros(len(partition.shift))
        gs = []
        for weights in self.weights:
            pull = features**2 * weights
            gs.append(z * pull.sum(axis=1, keepdims=True) - pull @ self.basis.centres.T)
        gs = np.array(gs) * self.basis.scale * partition.deviation
        slopes = np.abs(gs).mean(axis=(0, 1))
        gaps = np.abs(gs - gs.mean(0)).mean(axis=(0, 1))
        if not slopes.max() > 0:
            return None
        slopes = slopes / slopes.mean() + X.get("gap", 0) * gaps / (gaps.mean() + 1e-300)
        slopes = slopes ** (2 * X.get("rp", 0.5))
        moving = partition.deviation > 0
        return np.where(moving, np.maximum(np.sqrt(slopes / slopes[moving].mean()), MIN_RELEVANCE), 1.0)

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
        noise = self.noise * (len(self._rows) / 25000) ** X.get("np", 0)
        self._ridge = SharedRidge(grams, kernel, kernel_inverse, self._shared, self.action_variance, noise)

    def _remembered_q(self) -> np.ndarray:
        weights, offset = self._latest
        rows = len(self._rows) * self.actions.n_points
        q = np.empty((rows + len(self._loose_ends), len(weights)))
        unit = np.abs(weights).max() or 1.0
        _project(self._features[:rows], (weights / unit).astype(np.float32), offset, unit, q)
        q[rows:] = offset + self.at_points(self._loose_ends, weights)
        return q.reshape(-1, self.actions.n)

    def _fit(self, returns: np.ndarray) -> None:
        offset = float(returns.mean() + X.get("opt", 0) * returns.std()) if self._prior is None else self._latest[1]
        totals = np.zeros_like(self.weights)
        _accumulate(self._features, self._rows, self._columns, returns - offset, totals)
        if self._prior is None:
            self._latest = self._ridge.solve(totals), offset
        else:
            self._latest = self._prior + self._ridge.solve(totals - self._prior_totals), offset

    def _finish(self) -> None:
        weights, offset = self._latest
        new = self.seen - getattr(self, "_at", 0)
        self._at = self.seen
        tau = min(1, new / (X.get("avg", 1e-9) * self.seen))
        self.weights, self.offset = self.weights + tau * (weights - self.weights), self.offset + tau * (offset - self.offset)
        self.values = self.offset + self.at_points(self.basis.points, self.weights)
        self._cached_inverse = None
        del self._ridge
