"""PASA for vectors: boxes split by visit frequency, with no bounds needed."""

from copy import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.partitions.base import Partition, cell_means
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import setting


@kernel()
def _descend(x: np.ndarray, axes: np.ndarray, cuts: np.ndarray, children: np.ndarray, cells: np.ndarray) -> None:
    for i in range(len(x)):
        node = 0 if len(axes) else -1
        while node >= 0:
            node = children[node, 1 if x[i, axes[node]] >= cuts[node] else 0]
        cells[i] = ~node


@dataclass(eq=False, kw_only=True)
class PASABoxPartition(Partition):
    """
    A binary tree of boxes. The most visited box is halved across its widest side, as measured by the points in it.

    Once there are ``max_cells``, the least visited pair of sibling boxes merges to pay for each further split.

    :param threshold: the lead in frequency that a box needs over such a pair, as a multiple of ``1 / max_cells``
    """

    threshold: float = setting(0.25, 0.0)

    name: ClassVar[str] = "pasa_boxes"
    learned: ClassVar[dict[str, str]] = {**Partition.learned, "axes": "nodes", "cuts": "nodes", "children": "nodes two"}

    def _start(self) -> None:
        self.axes = np.zeros(0, np.int64)
        self.cuts = np.zeros(0)
        self.children = np.zeros((0, 2), np.int64)  # a node's number, or ~cell; node 0 is the root

    def locate(self, x: np.ndarray) -> np.ndarray:
        cells = np.empty(len(x), np.int64)
        _descend(x, self.axes, self.cuts, self.children, cells)
        return cells

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.empty((2, *self.centres.shape))
        stack = [(0 if len(self.axes) else -1, np.full_like(self.shift, -np.inf), np.full_like(self.shift, np.inf))]
        while stack:
            node, low, high = stack.pop()
            if node < 0:
                lower[~node], upper[~node] = low, high
                continue
            on_axis = np.arange(len(low)) == self.axes[node]
            stack.append((self.children[node, 0], low, np.where(on_axis, self.cuts[node], high)))
            stack.append((self.children[node, 1], np.where(on_axis, self.cuts[node], low), high))
        return lower, upper

    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray:
        before = copy(self)
        self._rescale(sample, guide)
        cells, size = self._regrow(sample, self.locate(sample), limit)
        otherwise = self.taming(np.resize(self.centres, (size, sample.shape[1])))
        self.centres = self.taming.undo(cell_means(self.taming(sample), cells, otherwise))
        self._measure(sample)
        return before.locate(self.centres)

    def _regrow(self, sample: np.ndarray, cells: np.ndarray, limit: int) -> tuple[np.ndarray, int]:
        """Split and merge until no move gains more than the threshold. Returns the points' cells and their number."""
        size, scale, tamed = self.n_cells, self.scale, self.taming(sample)
        spare = limit - size
        axes, cuts = np.r_[self.axes, np.zeros(spare, np.int64)], np.r_[self.cuts, np.zeros(spare)]
        children = np.vstack([self.children, np.zeros((spare, 2), np.int64)])
        visits = np.bincount(cells, minlength=limit)
        singleton = np.zeros(limit, bool)

        for _ in range(3 * limit):
            cell = int(np.where(singleton, 0, visits).argmax())
            if singleton[cell] or visits[cell] < 2:
                break
            members = np.flatnonzero(cells == cell)
            points = tamed[members]
            spread = (points - points[0]).std(axis=0) * scale
            axis = spread.argmax()
            if spread[axis] == 0:
                singleton[cell] = True
                continue

            if size < limit:
                node, new = size - 1, size
                size += 1
            else:
                pairs = np.flatnonzero((children < 0).all(axis=1) & (children != ~cell).all(axis=1))
                if not len(pairs):
                    break
                node = pairs[visits[~children[pairs]].sum(axis=1).argmin()]
                new, kept = sorted(~children[node], key=lambda sibling: visits[sibling])
                if visits[new] + visits[kept] >= visits[cell] - self.threshold * len(sample) / self.max_cells:
                    break
                children[children == node] = ~kept
                cells[cells == new] = kept
                visits[kept] += visits[new]
                singleton[[new, kept]] = False

            values, middle = sample[members, axis], self.taming.undo((points.min(axis=0) + points.max(axis=0)) / 2)[axis]
            axes[node], cuts[node] = axis, min(max(middle, np.nextafter(values.min(), np.inf)), values.max())
            children[children == ~cell] = node
            children[node] = ~cell, ~new
            moved = members[values >= cuts[node]]
            cells[moved] = new
            visits[cell], visits[new] = visits[cell] - len(moved), len(moved)

        self.axes, self.cuts, self.children = axes[: size - 1], cuts[: size - 1], children[: size - 1]
        return cells, size

    def _restore(self) -> None:
        super()._restore()
        # Every cell and every node but the root is the child of exactly one node.
        expected = np.r_[-self.n_cells : 0, 1 : self.n_cells - 1] if self.n_cells > 1 else []
        valid_axes = ((self.axes >= 0) & (self.axes < len(self.coordinates))).all()
        if not (valid_axes and np.array_equal(np.sort(self.children, axis=None), expected)):
            raise ValueError("its tree of boxes is broken")
