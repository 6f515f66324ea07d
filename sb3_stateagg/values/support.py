"""
Whether a state is like those that the values were learned from: the one rule that Python, C and ONNX apply.

A familiar state has every coordinate within its limits, and lies in one of a few boxes around the data. The boxes
are laid out along decorrelated axes, so they catch a sensor that disagrees with the others, and the gaps between them
catch a state between two regions of operation. State numbers have no geometry: they are familiar if their cell was visited.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.divergences import ITAKURA_SAITO, KL
from sb3_stateagg.partitions.readings import Readings
from sb3_stateagg.partitions.scaling import Taming
from sb3_stateagg.values.base import Estimator
from sb3_stateagg.values.functions import Function

FAMILIAR, NON_FINITE, UNFAMILIAR = range(3)

MIDDLE = 128  # the level of the origin: the sides of a box fit in a byte each
MAX_AXES = 16
MAX_BOXES = 16
POINTS_PER_BOX = 100
MARGIN = 0.5  # around each box, in standard deviations
GROWTH = 0.1  # and this share of its own width
EDGE = 0.04  # the share of a coordinate's distinct values, at each end, whose width is allowed beyond them
LEAST_MARGIN = 0.02  # of its range
MIN_GAIN = 0.1  # the share of its volume that a cut must shed, or else the box is halved
MIN_VARIANCE = 1e-3  # of a standardised coordinate, given the others
_LEAST = {KL: 0.0, ITAKURA_SAITO: float(np.finfo(np.float32).tiny)}


@dataclass(frozen=True, eq=False)
class Support:
    """A state x is at the levels ``floor((x - origin) @ axes + MIDDLE)``."""

    limits: np.ndarray  #: shape (2, coordinates): the least and the greatest familiar values
    origin: np.ndarray
    axes: np.ndarray  #: shape (coordinates, axes)
    boxes: np.ndarray  #: shape (boxes, 2, axes): the least and the greatest levels; none before there is any data
    #: For state numbers, in place of boxes: where runs of familiar states start and end, in turn.
    edges: np.ndarray | None = None

    @classmethod
    def of(cls, function: Function, sample: np.ndarray) -> "Support":
        """
        Around the data behind ``function``.

        :param sample: points that the partition has observed
        """
        partition = function.partition
        size = len(partition.coordinates) - function.actions.embedding.shape[1]
        visited = function.visits.sum(axis=1) > 0
        blank = np.zeros(size), np.zeros((size, 0)), np.zeros((0, 2, 0), np.uint8)
        if partition.coordinates.states:
            edges = _runs(partition, visited)
            return cls(
                np.array([partition.coordinates.low, partition.coordinates.high]), *blank, edges if len(edges) else None
            )
        if not len(sample):  # the partition was frozen from the start
            sample = partition.centres[visited]
        if not len(sample):
            return cls(np.zeros((2, size)), *blank)
        limits, sample = _limits(partition, sample)[:, :size], sample[:, :size]
        sample = sample[_within(sample, limits)]
        if not len(sample):
            return cls(limits, *blank)
        origin = np.quantile(sample, 0.5, axis=0, method="nearest")  # an observed value, which the user's type holds exactly
        with one_thread():
            axes = _decorrelate((sample - origin) * np.isfinite(limits).all(axis=0))
            z = (sample - origin) @ axes
        boxes = _cover(z, min(max(partition.n_cells // 2, 2), len(z) // POINTS_PER_BOX, MAX_BOXES))
        scale = (MIDDLE - 2) / np.abs(boxes).max(axis=(0, 1))
        return cls(limits, origin, axes * scale, np.floor(boxes * scale + MIDDLE).astype(np.uint8))

    def status(self, x: np.ndarray) -> np.ndarray:
        """``FAMILIAR``, ``NON_FINITE`` or ``UNFAMILIAR`` for each row."""
        finite = np.isfinite(x).all(axis=1)
        familiar = finite & _within(x, self.limits)
        if self.edges is not None:
            familiar &= self.edges.searchsorted(x[:, 0], "right") % 2 == 1
        else:
            levels = np.floor((x[familiar] - self.origin) @ self.axes + MIDDLE)[:, None]
            familiar[familiar] = ((levels >= self.boxes[:, 0]) & (levels <= self.boxes[:, 1])).all(axis=2).any(axis=1)
        return np.where(familiar, FAMILIAR, np.where(finite, UNFAMILIAR, NON_FINITE))


_latest: WeakKeyDictionary[Function, tuple[tuple[int, int], Support]] = WeakKeyDictionary()


def support_of(estimator: Estimator) -> Support:
    """The support of an estimator's present function, which is built again only after more learning."""
    # The live partition's sample is the one that is saved, so a model has the same support before saving and after loading.
    function, partition = estimator.function, estimator.partition
    version = partition.seen, estimator.n_updates
    if function not in _latest or _latest[function][0] != version:
        support = Support.of(function, np.vstack([partition.sample[: partition.seen], partition.rare_points]))
        _latest[function] = version, replace(support, limits=_to_the_edges(support.limits, partition.readings()))
    return _latest[function][1]


def _to_the_edges(limits: np.ndarray, readings: Readings) -> np.ndarray:
    """
    ``limits``, drawn in to where the real values end, plus the width of their outermost few.

    Where values thin out, the next one may well lie further. Where they stop short, as set points do, nothing is known beyond.
    """
    limits = limits.copy()
    for j, (_, values) in enumerate(readings.records[: limits.shape[1]]):
        ends = readings.extent[:, j]
        if np.isfinite(limits[:, j]).all() and ends[0] < ends[1]:
            inner = np.quantile(np.unique(values.clip(*ends)), [EDGE, 1 - EDGE])
            low, high = ends + np.maximum(np.abs(ends - inner), LEAST_MARGIN * np.ptp(ends)) * [-1, 1]
            limits[:, j] = max(limits[0, j], low), min(limits[1, j], high)
    return limits


def _within(x: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return ((x >= limits[0]) & (x <= limits[1])).all(axis=1)


def _runs(partition: Partition, visited: np.ndarray) -> np.ndarray:
    """The bounds of the visited intervals of states, less those that two of them share."""
    bounds = partition.bounds()
    assert bounds is not None
    return np.setxor1d(bounds[0][visited], bounds[1][visited])


def _limits(partition: Partition, sample: np.ndarray) -> np.ndarray:
    """The range that the partition knows, without the values that it refuses."""
    space = partition.coordinates
    low, high = partition.known if partition.n_adaptations else Taming.of(sample, space.whole).support
    # In a long tail, readings well beyond the bulk are ordinary.
    tails = np.where(partition.taming.table[3] > 0, np.quantile(sample, [0.0005, 0.9995], axis=0), [low, high])
    # A constant may come back rounded to float32.
    slack = np.where(low == high, 1e-6 * np.abs(low), 0.0)
    low, high = np.minimum(low - slack, tails[0]), np.maximum(high + slack, tails[1])
    if isinstance(partition, Codebook):
        low = np.maximum(low, _LEAST.get(partition.code, -np.inf))
    return np.where(space.whole, [np.maximum(low, space.low), np.minimum(high, space.high)], [low, high])


def _decorrelate(points: np.ndarray) -> np.ndarray:
    """
    A column for each coordinate: what the earlier ones leave unexplained of it, in standard deviations.

    Unlike principal axes, these leave independent coordinates unmixed. Of too many, the best explained are kept.
    """
    deviation = points.std(axis=0)
    unit = np.divide(1.0, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    z = (points - points.mean(axis=0)) * unit
    factor = np.linalg.cholesky(z.T @ z / len(z) + MIN_VARIANCE * np.eye(len(unit)))
    kept = np.argsort(np.where(unit > 0, factor.diagonal(), np.inf), kind="stable")[:MAX_AXES]
    return (unit[:, None] * np.triu(np.linalg.inv(factor).T))[:, np.sort(kept)]


def _cover(z: np.ndarray, most: int) -> np.ndarray:
    """Boxes around the points, with margins: starting from one, make the cut that sheds the most volume."""
    groups = [(z, *_best_cut(z))]
    while len(groups) < most:
        best = int(np.argmax([shed for _, shed, _ in groups]))
        points, shed, below = groups[best]
        if not shed:
            break
        groups[best : best + 1] = [(part, *_best_cut(part)) for part in (points[below], points[~below])]
    return np.array([_padded(points.min(axis=0), points.max(axis=0)) for points, _, _ in groups])


def _padded(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = MARGIN + GROWTH * (high - low)
    return low - margin, high + margin


def _best_cut(z: np.ndarray) -> tuple[float, np.ndarray]:
    """The volume that the best cut across an axis promises to shed, and which points lie below it."""

    def volumes(points: np.ndarray) -> np.ndarray:
        low, high = _padded(np.minimum.accumulate(points), np.maximum.accumulate(points))
        return (high - low).prod(axis=1)

    varying = z.T[np.ptp(z, axis=0) > 1e-6]
    if not len(varying):
        return 0.0, np.zeros(len(z), bool)
    # No single cut shows the hole in a ring, so if none pays, halve the axis whose points crowd most towards its ends.
    squares = np.square(varying - varying.mean(axis=1, keepdims=True))
    values = varying[(np.square(squares).mean(axis=1) / np.square(squares.mean(axis=1))).argmin()]
    most, below = MIN_GAIN * volumes(z)[-1], values <= (values.min() + values.max()) / 2
    for values in varying:
        order = np.argsort(values, kind="stable")
        rising, falling = volumes(z[order]), volumes(z[order[::-1]])[::-1]
        shed = (rising[-1] - rising[:-1] - falling[1:]) * (np.diff(values[order]) > 0)
        if shed.max() > most:
            most, below = shed.max(), values <= values[order[shed.argmax()]]
    return most, below
