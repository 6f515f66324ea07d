"""
From the user's units to coordinates in which distances mean something.

First each coordinate is *tamed* on its own, so that a wild reading or a long tail cannot set its scale. Then a linear
map standardises the points, and stretches the directions along which the values change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.threads import one_thread

TRIMMED = 0.005  # this share of a sample, at each end of a coordinate, has no say in its scale
HEAVY_TAIL = 30.0  # a range of this many interquartile ranges
LEAST_VARIANCE = 0.003  # whitening stops here, or it would blow rounding errors up
METRIC_FLOOR = 0.05  # no direction vanishes, so that it can still prove to matter


class Guide(NamedTuple):
    """What the values tell a partition about where its cells are needed."""

    #: Points, drawn in proportion to need.
    sample: np.ndarray
    #: Gradients at the first of those points, of shape (functions, points, coordinates). Each counts equally.
    slopes: tuple[np.ndarray, ...] = ()
    #: The share of the usual growing interval after which the values would like the next adaptation.
    haste: float = 1.0
    #: Which coordinates are drift, and should not count in distances. By default the partition judges by its points alone.
    ignored: np.ndarray | None = None
    #: Judge long tails by ``sample``. A log of a good controller sits at its set point, and every transient looks like one.
    sets_tails: bool = False


@dataclass(frozen=True, eq=False)
class Taming:
    """
    ``middle + knee * asinh((clip(x, low, high) - middle) / knee)`` in each coordinate; a knee of 0 means only the clip.

    :param table: the rows low, high, middle and knee
    """

    table: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Taming":
        """Leaves every point as it is."""
        return cls(np.repeat([[-np.inf], [np.inf], [0.0], [0.0]], size, axis=1))

    @classmethod
    def of(cls, sample: np.ndarray, whole: np.ndarray) -> "Taming":
        """Fences one range beyond the central values of ``sample``, and a knee for each real coordinate with a long tail."""
        ordered, n = np.sort(sample, axis=0), len(sample)
        skip, (low, high) = _skipped(n), central(ordered, whole)
        middle, knee = ordered[n // 2], np.zeros(len(low))
        for j in np.flatnonzero(~whole & (high - low > HEAVY_TAIL * (ordered[3 * n // 4] - ordered[n // 4]))):
            # Repeated values, such as the zeros of an idle sensor, say nothing about the tail.
            values = np.unique(ordered[skip : n - skip, j])
            first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
            if len(values) > 20 and high[j] - low[j] > HEAVY_TAIL * (third - first):
                middle[j], knee[j] = median, 2 * min(third - median, median - first)
        return cls(np.array([2 * low - high, 2 * high - low, middle, knee]))

    def reaching(self, extent: np.ndarray, rare: np.ndarray) -> "Taming":
        """With fences beyond all values within ``extent``, and a knee in each coordinate that has ``rare`` ones."""
        low, high, middle, knee = self.table
        bend = rare & (knee == 0)
        middle, knee = np.where(bend, (low + high) / 2, middle), np.where(bend, (high - low) / 6, knee)
        least, most = np.minimum(extent[0], self.support[0]), np.maximum(extent[1], self.support[1])
        wider = [least - (most - least) / 4, most + (most - least) / 4]
        return Taming(np.array([*np.where((extent[0] < low) | (extent[1] > high), wider, [low, high]), middle, knee]))

    def eased(self, other: "Taming") -> "Taming":
        """With the knees of ``other`` where those bend less."""
        ours, theirs = self.table[3], other.table[3]
        return Taming(np.vstack([self.table[:3], np.maximum(ours, theirs) * (ours > 0) * (theirs > 0)]))

    @property
    def support(self) -> np.ndarray:
        """Lower and upper limits, halfway between the bulk of the data and the fences."""
        low, high = self.table[:2]
        return np.array([low + (high - low) / 6, high - (high - low) / 6])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._bend(self._fenced(x), np.arcsinh)

    def undo(self, tamed: np.ndarray) -> np.ndarray:
        """Back to the user's units."""
        return self._bend(tamed.copy(), np.sinh)

    def slope(self, x: np.ndarray) -> np.ndarray:
        """The derivative in each coordinate, as if there were no fences."""
        _, _, middle, knee = self.table
        slopes, bent = np.ones(x.shape), knee > 0
        slopes[..., bent] = 1 / np.hypot(1, (self._fenced(x)[..., bent] - middle[bent]) / knee[bent])
        return slopes

    def _fenced(self, x: np.ndarray) -> np.ndarray:
        fenced = np.maximum(x, self.table[0])  # faster than clip()
        return np.minimum(fenced, self.table[1], out=fenced)

    def _bend(self, x: np.ndarray, function: np.ufunc) -> np.ndarray:
        _, _, middle, knee = self.table
        for j in knee.nonzero()[0]:
            x[..., j] = middle[j] + knee[j] * function((x[..., j] - middle[j]) / knee[j])
        return x


def central(ordered: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The lower and upper ends of the central 99% of each sorted column; of all of it, for a flag that is seldom set."""
    skip = _skipped(len(ordered))
    low, high = ordered[skip], ordered[-1 - skip]
    return np.where((low == high) | whole, ordered[[0, -1]], [low, high])


def _skipped(n: int) -> int:
    return min(max(int(TRIMMED * n), 2), (n - 1) // 20)


def learn_stretch(z: np.ndarray, slopes: list[np.ndarray]) -> np.ndarray:
    """
    A symmetric matrix that stretches the standardised points ``z`` along the mean outer product of ``slopes``.

    An unstable plant's value is a narrow, oblique ridge, which no scaling of single coordinates can follow. The points
    are whitened first, so that rotated or repeated coordinates change nothing, and they keep their total variance.
    """
    size = z.shape[1]
    with one_thread():
        covariance = z.T @ z / len(z)
        regular = covariance + LEAST_VARIANCE * np.eye(size)
        whiten, unwhiten = _power(regular, -0.5), _power(regular, 0.5)
        outer = 1e-9 * np.eye(size)
        for each in slopes:
            rows = each.reshape(-1, size) @ unwhiten
            rows /= np.abs(rows).max(initial=1e-300)
            outer += rows.T @ rows / (np.square(rows).sum() or 1.0)
        values, axes = np.linalg.eigh(outer)
        stretch = whiten @ axes * np.sqrt(np.maximum(values / values.mean(), METRIC_FLOOR))
        stretch = _power(stretch @ stretch.T, 0.5)
        return stretch * np.sqrt((np.trace(covariance) or 1.0) / (np.trace(stretch @ covariance @ stretch) or 1.0))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(values, 1e-30) ** exponent @ axes.T
