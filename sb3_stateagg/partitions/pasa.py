"""
Probabilistic adaptive state aggregation over state numbers: Algorithm 1 of "Unsupervised Basis Function
Adaptation for Reinforcement Learning" (Barker and Ras).

=========  ===================================================================
paper      here
=========  ===================================================================
X, B       ``n_cells``, ``base_cells``
rho        ``splits``: split k halves cell ``splits[k]`` and creates cell B + k
X_{i,i-B}  ``nested[i]``: the states of cell i when it was created
u bar      ``frequency[i]``: how often ``nested[i]`` is visited
eta        ``step_size``
theta      ``threshold``
nu         ``interval``
=========  ===================================================================

The paper renumbers cells when splits change order. Outside this module a cell is known by its slot, which it keeps.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg.partitions.base import MAX_TABLE_CELLS, NEVER, Partition
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import setting


@inlined
def _search(starts: np.ndarray, state: float) -> int:
    """The last position whose start is at most ``state``."""
    first, length = 0, len(starts)
    while length > 1:
        half = length >> 1
        first += half * (starts[np.uint64(first + half)] <= state)
        length -= half
    return first


@kernel(allocates=True)
def _find(x: np.ndarray, starts: np.ndarray, slots: np.ndarray, cells: np.ndarray) -> None:
    # States repeat, so remember the last answer for each of a few hash buckets.
    size = 1024 if len(x) > 1024 else 1
    states, answers = np.full(size, np.nan), np.zeros(size, np.int64)
    for i in range(len(x)):
        bucket = np.uint64(int(x[i, 0]) & (size - 1))
        if states[bucket] != x[i, 0]:
            states[bucket], answers[bucket] = x[i, 0], slots[_search(starts, x[i, 0])]
        cells[i] = answers[bucket]


@inlined
def _play(winners: np.ndarray, priority: np.ndarray, node: int) -> None:
    """Decide one node of a tournament tree, whose root is the lowest index of highest priority (eq. 8)."""
    left, right = winners[2 * node], winners[2 * node + 1]
    winners[node] = left if priority[left] >= priority[right] else right


@inlined
def _priority(u: float, low: float, high: float, sample: np.ndarray) -> float:
    if high - low <= 1:
        return -np.inf  # a singleton
    first, end = np.searchsorted(sample, low), np.searchsorted(sample, high)
    if len(sample) and (first == end or sample[first] == sample[end - 1]):
        return 0.0  # as good as one: splitting it would tell no visited states apart
    return u


@kernel(allocates=True)
def resplit(
    splits: np.ndarray, nested: np.ndarray, frequency: np.ndarray, threshold: float, sample: np.ndarray, cells: np.ndarray
) -> None:
    """
    Lines 5-17 of Algorithm 1, in place. ``cells`` receives the final intervals.

    With a sorted ``sample`` of recent states, a cell that a moved split creates takes its frequency from the sample.
    """
    base = len(nested) - len(splits)
    u = frequency.copy()
    size = 1
    while size < len(nested):
        size *= 2
    priority, winners = np.full(size, -np.inf), np.empty(2 * size, np.int64)
    total = 0.0
    for i in range(base):
        cells[i, 0], cells[i, 1] = nested[i, 0], nested[i, 1]
        priority[i] = _priority(u[i], cells[i, 0], cells[i, 1], sample)
        total += u[i]
    for node in range(2 * size - 1, 0, -1):
        if node >= size:
            winners[node] = node - size
        else:
            _play(winners, priority, node)

    for k in range(len(splits)):
        if priority[splits[k]] < priority[winners[1]] - threshold:  # eq. 7
            splits[k] = winners[1]
        old, new = splits[k], base + k
        high = cells[old, 1]
        middle = high - (high - cells[old, 0]) // 2
        if len(sample) and (nested[new, 0] != middle or nested[new, 1] != high):
            inside = np.searchsorted(sample, high) - np.searchsorted(sample, middle)
            u[new] = frequency[new] = total * inside / len(sample)
        cells[old, 1] = cells[new, 0] = nested[new, 0] = middle
        cells[new, 1] = nested[new, 1] = high
        u[old] -= u[new]  # eq. 9
        for cell in (old, new):
            priority[cell] = _priority(u[cell], cells[cell, 0], cells[cell, 1], sample)
            node = (cell + size) >> 1
            while node:
                _play(winners, priority, node)
                node >>= 1


@kernel()
def _count(cells: np.ndarray, counts: np.ndarray) -> None:
    for cell in cells:
        counts[np.uint64(cell)] += 1


@dataclass(eq=False, kw_only=True)
class PASAPartition(Partition):
    """
    Intervals of state numbers, halved where they are visited most. Memory follows the number of cells.

    :param base_cells: equal cells that are never merged; by default half of ``max_cells``
    :param step_size: how fast visit frequencies forget, per observation
    :param threshold: the lead in frequency that a rival needs to take over a split
    :param recount: give a moved split the frequency of its new states, from a sample. If False it keeps
        its old estimate, as in the paper, and the partition needs many intervals to settle.
    """

    max_cells: int = setting(1024, 1, MAX_TABLE_CELLS)
    interval: int = setting(500, 1)
    interval_growth: float = setting(0.05, 0.0)
    base_cells: int | None = setting(None, 1, MAX_TABLE_CELLS)
    step_size: float = setting(2e-5, 1e-15, 1.0)
    threshold: float = setting(1e-4, 0.0, 1.0)
    recount: bool = setting(True)

    name: ClassVar[str] = "pasa"
    structural: ClassVar[tuple[str, ...]] = ("base_cells", "recount")
    learned: ClassVar[dict[str, str]] = {
        **Partition.learned,
        "splits": "splits",
        "nested": "cells two",
        "frequency": "cells",
        "starts": "cells",
        "slots": "cells",
        "counts": "cells",
    }

    def _start(self) -> None:
        if not self.coordinates.states:
            raise ValueError(
                "PASAPartition divides state numbers: call setup(Coordinates.of_states(n)) first, "
                "or use PASABoxPartition for vectors."
            )
        n_states, first = self.coordinates.n_states, int(self.coordinates.low[0])
        size = min(self.max_cells, n_states)
        base = self.base_cells or max(size // 2, 1)
        if base > self.max_cells:
            raise ValueError(f"base_cells ({base}) cannot exceed max_cells ({self.max_cells})")
        base = size if size == n_states else base
        edges = np.array([first - (-b * n_states // base) for b in range(base + 1)], dtype=float)
        self.nested = np.zeros((size, 2))
        self.nested[:base] = np.c_[edges[:-1], edges[1:]]
        # Begin by halving every cell in turn, which gives the equal cells of the baseline.
        new = np.arange(base, size)
        self.splits = new - base * 2 ** np.log2(new // base).astype(np.int64)
        self.frequency = np.zeros(size)
        self.counts = np.zeros(size, np.int64)  # visits to each slot since the last adaptation
        self.starts, self.slots = self._resplit(np.empty(0)), np.arange(size)
        self._place()

    @property
    def fitted(self) -> bool:
        return super().fitted or (hasattr(self, "splits") and not len(self.splits))

    def locate(self, x: np.ndarray) -> np.ndarray:
        cells = np.empty(len(x), np.int64)
        _find(x, self.starts, self.slots, cells)
        return cells

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.empty((2, len(self.slots), 1))
        lower[self.slots, 0], upper[self.slots, 0] = self.starts, np.r_[self.starts[1:], self.coordinates.high + 1]
        return lower, upper

    def statistics(self) -> dict[str, float]:
        lower, upper = self.bounds()
        return {"cells": self.n_cells, "singletons": int((upper - lower == 1).sum())}

    def _gather(self, x: np.ndarray, horizon: int = NEVER) -> None:
        if len(self.splits):
            _count(self.locate(x), self.counts)
            if self.recount:
                super()._gather(x, int(1 / self.step_size))

    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray | None:
        visits = self.counts[self.slots]
        below = np.zeros(len(visits) + 1)
        visits.cumsum(out=below[1:])
        if not below[-1]:
            return None
        # Eq. 6 for the whole interval at once, as if its visits had come evenly mixed.
        ends = below[self.starts.searchsorted(self.nested)]
        gain = -np.expm1(below[-1] * np.log1p(-min(self.step_size, 1 - 1e-16)))
        self.frequency = self.frequency + gain * ((ends[:, 1] - ends[:, 0]) / below[-1] - self.frequency)
        self.counts = np.zeros(len(visits), np.int64)
        starts = self._resplit(np.sort(sample[:, 0]) if self.recount else np.empty(0))
        return None if (starts == self.starts).all() else self._adopt(starts, visits)

    def _resplit(self, sample: np.ndarray) -> np.ndarray:
        self.splits, self.nested, cells = self.splits.copy(), self.nested.copy(), np.empty_like(self.nested)
        resplit(self.splits, self.nested, self.frequency, self.threshold, sample, cells)
        return np.sort(cells[:, 0])

    def _adopt(self, starts: np.ndarray, visits: np.ndarray) -> np.ndarray:
        """Give slots to the new intervals. Each inherits from the most visited old cell that it overlaps."""
        first = self.starts.searchsorted(starts, "right") - 1
        last = np.r_[self.starts.searchsorted(starts[1:]), len(starts)]
        source = first.copy()
        for i in np.flatnonzero(last - first > 1):
            source[i] += visits[first[i] : last[i]].argmax()
        same_start = self.starts[first] == starts
        slots = self.slots[first]
        slots[~same_start] = np.delete(self.slots, first[same_start])
        parents = np.empty_like(slots)
        parents[slots] = self.slots[source]
        self.starts, self.slots = starts, slots
        self._place()
        return parents

    def _place(self) -> None:
        lower, upper = self.bounds()
        self.centres = lower + (upper - lower - 1) / 2

    def _fixed_sizes(self) -> dict[str, int]:
        return {**super()._fixed_sizes(), "cells": self.n_cells, "splits": len(self.splits)}

    def _restore(self) -> None:
        super()._restore()
        created = np.arange(self.n_cells - len(self.splits), self.n_cells)
        ordered = (np.diff(self.starts) > 0).all() and ((self.splits >= 0) & (self.splits < created)).all()
        if not (ordered and np.array_equal(np.sort(self.slots), np.arange(self.n_cells))):
            raise ValueError("its intervals are out of order")
