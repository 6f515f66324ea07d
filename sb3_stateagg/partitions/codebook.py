"""Partitions whose cells are the points nearest to each of a set of codevectors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions.base import Partition
from sb3_stateagg.partitions.divergences import DIVERGENCES, ITAKURA_SAITO, SQUARED_EUCLIDEAN, linear_map, nearest
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import setting

METRICS = [(divergence, standardize) for divergence in DIVERGENCES for standardize in (True, False)]  # saved by index
_NO_DISTANCES = np.empty(0)
_NO_FENCES = np.empty((0, 0))
_TINY = 1e-12  # codevectors stay inside the domain of the logarithmic divergences


@dataclass(eq=False, kw_only=True)
class Codebook(Partition):
    """
    :param divergence: ``squared_euclidean``, ``mahalanobis``, ``kl`` (generalised; data >= 0) or ``itakura_saito`` (data > 0)
    :param standardize: measure each coordinate in units of its own spread; if False, as it comes
    :param precision: the matrix M of the Mahalanobis distance (x - y)' M (x - y); by default the inverse covariance
    """

    divergence: str = setting("squared_euclidean", options=DIVERGENCES)
    standardize: bool = setting(True)
    precision: Any = None

    learned: ClassVar[dict[str, str]] = {**Partition.learned, "whitening": "whitened whitened", "metric_kind": ""}
    structural: ClassVar[tuple[str, ...]] = ("divergence", "standardize", "precision")

    def _start(self) -> None:
        self.code = DIVERGENCES[self.divergence]
        self.whitening = np.zeros((0, 0))  # the linear map of a Mahalanobis distance, given or learned
        self.metric_kind = METRICS.index((self.divergence, self.standardize))
        if self.precision is not None:
            self._given_whitening()
        self._index()

    def check(self, x: np.ndarray, row_name: str = "row") -> None:
        self.coordinates.check(x, row_name)
        if self.code != SQUARED_EUCLIDEAN:
            bad, needs = (x <= 0, "positive") if self.code == ITAKURA_SAITO else (x < 0, "non-negative")
            if bad.any():
                i, j = np.argwhere(bad)[0]
                raise ValueError(
                    f"The {self.divergence} divergence needs {needs} data, but in {row_name} {i}, coordinate {j} "
                    f"({self.coordinates.names[j]}) is {x[i, j]:g}. Use divergence='squared_euclidean'."
                )

    def locate(self, x: np.ndarray) -> np.ndarray:
        if not self._plain:
            return self._nearest(self._encode(x), self.codebook)[0]
        cells = np.empty(len(x), np.int64)
        nearest(x, self.taming.table, self.origin, self.factors, self.codebook, self.code, cells, _NO_DISTANCES)
        return cells

    @property
    def _tames(self) -> bool:
        return self.standardize and self.code == SQUARED_EUCLIDEAN and self.precision is None

    def _geometry(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        return self._encode(x), self.codebook, self.code

    def _nearest(self, z: np.ndarray, codebook: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cell and divergence of points that are already encoded."""
        cells, least = np.empty(len(z), np.int64), np.empty(len(z))
        nearest(z, _NO_FENCES, np.zeros(z.shape[1]), np.ones(z.shape[1]), codebook, self.code, cells, least)
        return cells, least

    def _encode(self, x: np.ndarray) -> np.ndarray:
        """From the user's units to those in which the divergence is measured."""
        if self.whitening.size:
            z = np.zeros(x.shape)
            linear_map(np.ascontiguousarray(self.taming(x) - self.shift), np.ascontiguousarray(self.whitening), z)
            return z
        return (self.taming(x) - self.origin) * self.factors

    def _decode(self, z: np.ndarray) -> np.ndarray:
        if self.whitening.size:
            with one_thread():
                tamed = z @ np.linalg.pinv(self.whitening * self.deviation[:, None]) * self.deviation + self.shift
        else:
            moving = self.factors > 0
            tamed = np.where(moving, z / np.where(moving, self.factors, 1.0) + self.origin, self.shift)
        return self.taming.undo(tamed)

    def _rescale(self, sample: np.ndarray, guide: Guide | None) -> None:
        super()._rescale(sample, guide)
        if self.precision is not None:
            self.whitening = self._given_whitening()
        elif self.divergence == "mahalanobis":
            z = (self.taming(sample) - self.shift) * self._unit
            with one_thread():
                variances, axes = np.linalg.eigh(z.T @ z / len(z))
            self.whitening = self._unit[:, None] * axes / np.sqrt(variances + 1e-6)
        elif self.stretch.size and self._tames:
            self.whitening = self.metric
        self._index()

    def _given_whitening(self) -> np.ndarray:
        size = len(self.coordinates)
        try:
            matrix = np.array(self.precision, dtype=float).reshape(size, size)
            if self.divergence == "mahalanobis" and np.allclose(matrix, matrix.T):
                return np.linalg.cholesky(matrix)
        except ValueError:
            pass
        raise ValueError(f"precision needs divergence='mahalanobis' and a symmetric positive definite {size}x{size} matrix")

    def _measure(self, sample: np.ndarray) -> None:
        self.distortion = float(self._nearest(self._encode(sample), self.codebook)[1].mean())

    def _index(self) -> None:
        """Derive what ``nearest`` needs from the centres and the scaling."""
        self.origin, self.factors = np.zeros_like(self.shift), np.ones_like(self.shift)
        if self.standardize and not self.whitening.size:
            if self.code == SQUARED_EUCLIDEAN:
                self.origin, self.factors = self.shift, self.scale
            else:  # centring would leave the domain
                self.factors = 1 / np.where(self.shift > 0, self.shift, 1.0)
        self._plain = not (self.whitening.size or self.taming.table[3].any())
        self.codebook = self._inside(self._encode(self.centres).T)

    def _inside(self, codebook: np.ndarray) -> np.ndarray:
        """A C-ordered copy within the divergence's domain."""
        return np.array(codebook if self.code == SQUARED_EUCLIDEAN else np.maximum(codebook, _TINY), order="C")

    def _restore(self) -> None:
        super()._restore()
        divergence, standardize = METRICS[self.metric_kind % len(METRICS)]
        if (divergence, standardize) != (self.divergence, self.standardize):
            raise ValueError(f"it was learned with divergence={divergence!r} and standardize={standardize}")
        if len(self.whitening) not in (0, len(self.coordinates)):
            raise ValueError("its Mahalanobis matrix is cut short")
        self._index()
