"""Equal cells, both papers' baseline; a plain table when every state fits."""

import math
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.partitions.base import MAX_TABLE_CELLS, NEVER, Partition
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import integer, number, setting

MAX_ENTRIES = 2**24  # cells times coordinates: the centres are kept
MIN_COVERAGE = 0.02  # declared bounds are ignored while the points span less of them than this
MAX_OUTSIDE = 0.05  # bounds are learned, or widen, when more of the points than this fall outside


@kernel()
def _bin(x: np.ndarray, origin: np.ndarray, span: np.ndarray, counts: np.ndarray, cells: np.ndarray) -> None:
    for j in range(x.shape[1]):
        low, width, count = origin[j], span[j], counts[j]
        for i in range(len(x)):
            cells[i] = cells[i] * count + int(min(max((x[i, j] - low) * count / width, 0.0), count - 1.0))


def _share_outside(sample: np.ndarray, origin: np.ndarray, span: np.ndarray) -> np.ndarray:
    return ((sample < origin) | (sample - origin > span * (1 + 1e-6))).mean(axis=0)


@dataclass(eq=False, kw_only=True)
class GridPartition(Partition):
    """
    A regular grid. A point beyond it belongs to the nearest edge cell.

    Without ``low`` and ``high``, a coordinate spans its declared bounds. Where those are infinite, far
    wider than the data or narrower, it spans the data, and widens if the data moves out.

    :param bins: bins per coordinate, one number or a list; by default as many as ``max_cells`` allows
    :param low: lower bounds, one number or a list
    :param high: upper bounds
    """

    max_cells: int = setting(4096, 1, MAX_TABLE_CELLS)
    bins: Any = None
    low: Any = None
    high: Any = None

    name: ClassVar[str] = "grid"
    structural: ClassVar[tuple[str, ...]] = ("bins", "low", "high")
    learned: ClassVar[dict[str, str]] = {
        **Partition.learned,
        "origin": "coordinates",
        "span": "coordinates",
        "counts": "coordinates",
    }

    def _start(self) -> None:
        space = self.coordinates
        if (self.low is None) != (self.high is None):
            raise ValueError("Give both low and high, or neither.")
        if self.low is None:
            low, high = space.low, space.high + space.whole
        else:
            low, high = self._each("low", number), self._each("high", number)
            if (low >= high).any():
                raise ValueError(f"low must be below high, got {self.low} and {self.high}")
        with np.errstate(over="ignore"):
            self._declared = low, high - low
        self._fixed = space.whole | (self.low is not None)
        known = np.isfinite(self._declared[1]) & (high > low)
        self.counts = self._count_bins(np.where(space.whole, high - low, np.inf))
        if self.bins is not None:
            self.max_cells = int(self.counts.prod())
        self._place(np.where(known, low, -1.0), np.where(known, self._declared[1], 2.0))
        if space.states:
            self.next_adaptation = NEVER

    def _each(self, name: str, convert: Any, *limits: float) -> np.ndarray:
        values = np.ravel(getattr(self, name)).tolist()
        if len(values) not in (1, len(self.coordinates)):
            raise ValueError(f"{name} needs 1 or {len(self.coordinates)} values, got {len(values)}")
        return np.resize([convert(name, value, *limits) for value in values], len(self.coordinates))

    def _count_bins(self, most: np.ndarray) -> np.ndarray:
        room = min(self.max_cells, MAX_ENTRIES // len(most))
        least = np.minimum(2 if self.bins is None else self._each("bins", integer, 1, MAX_TABLE_CELLS), most).astype(np.int64)
        needed = math.prod(least.tolist())
        if needed > room > 1 or (needed > room and self.bins is not None):
            raise ValueError(
                f"A grid with {least.tolist()} bins has {needed:,} cells, but only {room:,} are allowed. Use fewer bins, "
                f"raise max_cells (at most {MAX_TABLE_CELLS:,}), or use ODAQ or PASASarsa, which need no grid."
            )
        if self.bins is not None:
            return least
        counts = np.ones(len(most), np.int64)
        for done, j in enumerate(np.argsort(most, kind="stable")):
            counts[j] = min(most[j], int(room ** (1 / (len(most) - done)) + 1e-6))
            room //= counts[j]
        return counts

    def _place(self, origin: np.ndarray, span: np.ndarray) -> None:
        self.origin, self.span = origin, span
        lower, upper = self._edges()
        self.centres = np.where(self.coordinates.whole, np.ceil(lower) + np.ceil(upper) - 1, lower + upper) / 2

    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        index = np.arange(self.counts.prod())[:, None] // (self.counts.prod() // self.counts.cumprod()) % self.counts
        return self.origin + index * self.span / self.counts, self.origin + (index + 1) * self.span / self.counts

    @property
    def fitted(self) -> bool:
        return super().fitted or (hasattr(self, "coordinates") and bool(self._fixed.all()))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._edges()
        whole = self.coordinates.whole
        lower = np.where(whole, np.ceil(lower), np.where(lower == lower[0], -np.inf, lower))
        return lower, np.where(whole, np.ceil(upper), np.where(upper == upper[-1], np.inf, upper))

    def locate(self, x: np.ndarray) -> np.ndarray:
        cells = np.zeros(len(x), np.int64)
        _bin(x, self.origin, self.span, self.counts, cells)
        return cells

    def _gather(self, x: np.ndarray, horizon: int = NEVER) -> None:
        if not self.coordinates.states:
            super()._gather(x)

    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray | None:
        if self.coordinates.states:
            return None
        before = copy(self)
        self._rescale(sample, guide)
        sample = self._observed[0].clip(*self.taming.table[:2])  # equal cells do not follow need
        low, high = np.quantile(sample, [0.002, 0.998], axis=0)
        extent = np.ptp(sample, axis=0)
        believable = (extent > MIN_COVERAGE * self._declared[1]) & (_share_outside(sample, *self._declared) <= MAX_OUTSIDE)
        declared = self._fixed | believable
        outside = _share_outside(sample, self.origin, self.span)
        learn = ~declared & (high > low) & ((outside > MAX_OUTSIDE) | (extent < MIN_COVERAGE * self.span) | (not self.fitted))
        self._place(
            np.where(declared, self._declared[0], np.where(learn, low, self.origin)),
            np.where(declared, self._declared[1], np.where(learn, high - low, self.span)),
        )
        self._measure(sample)
        return before.locate(self.centres)

    def _restore(self) -> None:
        super()._restore()
        if self.counts.min() < 1 or self.counts.prod() != self.n_cells or not (self.span > 0).all():
            raise ValueError("the grid's bins do not match its cells")
