"""How each partition finds the cell of a point, as plain arrays that any target can follow."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from scipy.linalg import rq

from sb3_stateagg.partitions import GridPartition, Partition, PASABoxPartition, PASAPartition
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.divergences import KL, SQUARED_EUCLIDEAN
from sb3_stateagg.partitions.scaling import Taming


@dataclass(frozen=True)
class Placement:
    """``t = clip(x, *fences) - origin``, then ``knee * asinh(t / knee)`` where there is a knee, then ``t @ matrix``."""

    fences: np.ndarray
    origin: np.ndarray
    knees: np.ndarray
    matrix: np.ndarray

    @classmethod
    def linear(cls, origin: np.ndarray, matrix: np.ndarray) -> "Placement":
        """With no fences and no knees."""
        return cls(Taming.none(len(origin)).table[:2], origin, np.zeros(len(origin)), matrix)

    @classmethod
    def of(cls, taming: Taming, shift: np.ndarray, metric: np.ndarray, real: type) -> "Placement":
        """
        With the distances of ``(taming(x) - shift) @ metric``.

        Distances survive a turn and a shift. So the matrix is made triangular, which halves it, and the origin is one
        that ``real`` holds exactly, so that a reading with a large offset loses nothing.
        """
        middle, knees = taming.table[2:]
        origin = np.where(knees > 0, middle, shift).astype(real).astype(float)
        return cls(taming.table[:2], origin, knees, np.triu(rq(metric)[0]) if np.tril(metric, -1).any() else metric)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (Taming(np.vstack([self.fences, self.origin, self.knees]))(x) - self.origin) @ self.matrix


@dataclass(frozen=True)
class Nearest:
    """The first of the nearest centres to the placed point."""

    placement: Placement
    centres: np.ndarray  #: shape (cells, coordinates)


@dataclass(frozen=True)
class Planes:
    """The first cell with the least ``biases + slopes @ z``, for the placed point z."""

    placement: Placement
    slopes: np.ndarray  #: shape (cells, coordinates)
    biases: np.ndarray


@dataclass(frozen=True)
class Intervals:
    """Each coordinate's bin is the number of its edges at or below it. The bins are digits, the last one the lowest."""

    edges: list[np.ndarray]
    whole: np.ndarray  #: which coordinates are whole numbers
    slots: np.ndarray | None = None  #: the cell for each number, if it is not the number itself


@dataclass(frozen=True)
class Tree:
    """From node 0, go to ``children[node, x[axes[node]] >= cuts[node]]``. After the nodes come the cells."""

    axes: np.ndarray
    cuts: np.ndarray
    children: np.ndarray


Geometry = Nearest | Planes | Intervals | Tree


@singledispatch
def geometry_of(partition: Partition, real: type) -> Geometry | None:
    """For arithmetic in ``real``; None for a partition of the user's own."""
    return None


@geometry_of.register
def _codebook(partition: Codebook, real: type) -> Geometry:
    if partition.code == SQUARED_EUCLIDEAN:
        whitened = partition.whitening.size > 0
        metric = partition.whitening if whitened else np.diag(partition.factors)
        placement = Placement.of(partition.taming, partition.shift if whitened else partition.origin, metric, real)
        return Nearest(placement, placement(partition.centres))
    # The difference between the Bregman divergences to two centres is linear in the point, so no target needs a logarithm.
    # Measuring from the corners of the codebook keeps the terms small.
    centres = partition.codebook.T
    origin, top = (centres.min(axis=0) / partition.factors).astype(real).astype(float), centres.max(axis=0)
    slopes, rest = (
        (np.log(top / centres), centres - top) if partition.code == KL else (1 / centres - 1 / top, np.log(centres / top))
    )
    biases = (slopes * origin * partition.factors + rest).sum(axis=1)
    return Planes(Placement.linear(origin, np.diag(partition.factors)), slopes, biases)


@geometry_of.register
def _grid(partition: GridPartition, real: type) -> Geometry:
    edges, whole = [], partition.coordinates.whole
    for origin, span, count, is_whole in zip(partition.origin, partition.span, partition.counts, whole, strict=True):
        # Bisect for the least value that Python's rounding puts in each bin.
        bins = np.arange(1, count)
        below, above = origin + (bins - 0.5) * span / count, origin + (bins + 0.5) * span / count
        for _ in range(100):
            middle = (below + above) / 2
            inside = (middle - origin) * count / span >= bins
            below, above = np.where(inside, below, middle), np.where(inside, middle, above)
        edges.append(np.ceil(above) if is_whole else above)
    return Intervals(edges, whole)


@geometry_of.register
def _states(partition: PASAPartition, real: type) -> Geometry:
    in_order = np.array_equal(partition.slots, np.arange(partition.n_cells))
    return Intervals([partition.starts[1:]], partition.coordinates.whole, None if in_order else partition.slots)


@geometry_of.register
def _boxes(partition: PASABoxPartition, real: type) -> Geometry:
    children = partition.children
    if not len(children):
        return Intervals([np.zeros(0)] * len(partition.coordinates), partition.coordinates.whole)
    return Tree(partition.axes, partition.cuts, np.where(children < 0, len(children) + ~children, children))
