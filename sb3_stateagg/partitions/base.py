"""The interface that every partition offers to algorithms and wrappers."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from sb3_stateagg._utils.state import Stateful, all_or_nothing
from sb3_stateagg.partitions import drift
from sb3_stateagg.partitions.coordinates import Coordinates
from sb3_stateagg.partitions.divergences import SQUARED_EUCLIDEAN, gibbs
from sb3_stateagg.partitions.notices import CLIPPED, COMPRESSED, SETTLED, Notices, Source
from sb3_stateagg.partitions.readings import EVERYTHING, EXTREMES, RARE_SHARE, Readings, keep, no_extremes
from sb3_stateagg.partitions.scaling import Guide, Taming, learn_stretch
from sb3_stateagg.settings import Settings, setting

MAX_CELLS = 4096  # for partitions that keep a centre per cell and search them
MAX_TABLE_CELLS = 1_000_000  # for grids and intervals of states
SAMPLES_PER_CELL = 20  # a growing partition earns one cell for this many observations
NEVER = 2**62

P = TypeVar("P", bound="Partition")


def cell_means(points: np.ndarray, cells: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The mean of each cell's points, or its row of ``otherwise`` if it has none."""
    counts = np.bincount(cells, minlength=len(otherwise))[:, None]
    totals = np.transpose([np.bincount(cells, column, len(otherwise)) for column in points.T])
    return np.divide(totals, counts, out=np.array(otherwise, order="C"), where=counts > 0)


@dataclasses.dataclass(eq=False, kw_only=True)
class Partition(Settings, Stateful, ABC):
    """
    Divides points among cells ``0 .. n_cells - 1``.

    :meth:`assign` is pure, :meth:`observe` gathers statistics, and only :meth:`adapt` changes cells.
    Cells that survive keep their numbers, and ``n_cells`` never falls.

    :param max_cells: the most cells there will be
    :param interval: the fewest observations between two adaptations
    :param interval_growth: the interval is at least this share of all observations so far
    :param seed: for every random choice
    """

    max_cells: int = setting(256, 1, MAX_CELLS)
    interval: int = setting(100, 1)
    interval_growth: float = setting(0.25, 0.0)
    seed: int = setting(0, 0, 2**53)

    name: ClassVar[str]
    #: Settings that give the learned state its meaning, so that they cannot change once there is any.
    structural: ClassVar[tuple[str, ...]] = ()
    learned: ClassVar[dict[str, str]] = {
        "centres": "cells coordinates",
        "shift": "coordinates",
        "deviation": "coordinates",
        "stretch": "stretched stretched",
        "taming_table": "four coordinates",
        "known": "two coordinates",
        "sample": "sample coordinates",
        "sample_times": "sample",
        "extremes": "two coordinates extremes",
        "extreme_times": "two coordinates extremes",
        "rare_points": "rare coordinates",
        "vouched": "two coordinates",
        "informative": "coordinates",
        "notices_text": "bytes",
        "seen": "",
        "next_adaptation": "",
        "n_adaptations": "",
        "distortion": "",
        "frozen": "",
    }

    def setup(self: P, coordinates: Coordinates) -> P:
        """Start empty on the given coordinates. ``observe`` and ``fit`` do this for a plain array."""
        size = len(coordinates)
        self.coordinates = coordinates
        self.centres = np.zeros((1, size))  # in the user's units
        self.taming = Taming.none(size)
        self.shift = np.zeros(size)  # the mean of the tamed points
        self.deviation = np.zeros(size)  # their spread; 0 for a coordinate that has not moved yet, or that only drifts
        self.stretch = np.zeros((0, 0))  # applied to standardised points, once values have guided the partition
        self.known = self.taming.table[:2]  # the range of each coordinate that the data supports
        self.sample = np.zeros((0, size))
        self.sample_times = np.zeros(0, np.int64)
        self.extremes, self.extreme_times = no_extremes(size)
        self.rare_points = np.zeros((0, size))  # real ones far from the rest, which the sample may have missed
        # What a log's actions and rewards showed, which points alone cannot:
        self.vouched = np.repeat(-EVERYTHING, size, axis=1)  # ranges that are real
        self.informative = np.zeros(size, bool)  # coordinates that are no drift
        self.notices = Notices()
        self._readings: tuple[int, np.ndarray, Readings | None] = 0, self.vouched, None  # the last, and what it rested on
        self.seen = 0
        self.next_adaptation = self.interval
        self.n_adaptations = 0
        self.distortion = 0.0
        self.frozen = False
        #: Told of every change of cells, so that values kept per cell can never fall out of step.
        self.on_change: Callable[[np.ndarray], None] | None = None
        self._start()
        return self

    @property
    def n_cells(self) -> int:
        """The number of cells in use."""
        return len(self.centres)

    @property
    def fitted(self) -> bool:
        """Whether the cells mean anything yet."""
        return hasattr(self, "coordinates") and self.n_adaptations > 0

    @property
    def taming_table(self) -> np.ndarray:
        """``taming`` as it is saved."""
        return self.taming.table

    @taming_table.setter
    def taming_table(self, table: np.ndarray) -> None:
        self.taming = Taming(table)

    @property
    def notices_text(self) -> np.ndarray:
        """``notices`` as they are saved."""
        return self.notices.encoded()

    @notices_text.setter
    def notices_text(self, text: np.ndarray) -> None:
        self.notices = Notices.decoded(text)

    @property
    def ignored(self) -> np.ndarray:
        """Which coordinates the last adaptation took for drift."""
        return np.isinf(self.known[0]) & np.isfinite(self.known).any() & (self.deviation == 0)

    @property
    def relevance(self) -> np.ndarray:
        """How much a step in each standardised coordinate counts in distances."""
        return np.linalg.norm(self.stretch, axis=1) if self.stretch.size else np.ones_like(self.shift)

    @property
    def metric(self) -> np.ndarray:
        """The linear map from tamed points, less ``shift``, to coordinates in which values vary evenly."""
        return self._unit[:, None] * self.stretch if self.stretch.size else np.diag(self._unit)

    @property
    def _unit(self) -> np.ndarray:
        return np.divide(1.0, self.deviation, out=np.zeros_like(self.shift), where=self.deviation > 0)

    @property
    def scale(self) -> np.ndarray:
        """Factors that standardise each coordinate and stretch it by its relevance; 0 for a constant one."""
        return self.relevance * self._unit

    @property
    def until_due(self) -> int:
        """Observations left until the slow clock asks for :meth:`adapt`."""
        return NEVER if self.frozen else self.next_adaptation - self.seen

    def freeze(self: P, frozen: bool = True) -> P:
        """Make ``observe``, ``adapt`` and ``fit`` change nothing, or thaw with ``frozen=False``."""
        self._require_setup()
        self.frozen = frozen
        return self

    def assign(self, x: Any) -> np.ndarray:
        """The cell of each row of ``x``, or of the single point ``x``."""
        self._require_setup()
        cells = self.locate(self._rows(x))
        return cells[0] if np.ndim(x) < 2 and len(cells) == 1 else cells

    def memberships(self, x: Any) -> np.ndarray:
        """Soft membership of each point in each cell: the Gibbs distribution, with the distortion as temperature."""
        self._require_setup()
        shares = self.soften(self._rows(x))
        return shares[0] if np.ndim(x) < 2 and len(shares) == 1 else shares

    def observe(self, x: Any) -> None:
        """Gather statistics from the rows of ``x``. No cell changes."""
        self.gather(self._rows(x))

    def adapt(self, guide: Guide | None = None) -> np.ndarray | None:
        """
        Move, split and merge cells to suit what was observed.

        :param guide: where values need cells; without it they follow the observed points
        :return: for each cell, the earlier cell that it inherits from; None if nothing changed
        """
        self._require_setup()
        parents = self._update(self.sample[: self.seen], self.sample_times[: self.seen], self.seen // SAMPLES_PER_CELL, guide)
        if self.on_change is None:  # otherwise a model speaks for it
            self.announce(Source("observation", 1, self.seen))
        return parents

    def readings(self) -> Readings:
        """Which of the observed values are real, which of those are rare, and which are glitches."""
        seen, vouched, readings = self._readings
        if readings is None or seen != self.seen or vouched is not self.vouched:
            readings = self._judge(self.sample[: self.seen], self.sample_times[: self.seen])
            self._readings = self.seen, self.vouched, readings
        return readings

    def announce(self, source: Source, x: np.ndarray | None = None) -> None:
        """
        Warn of glitches, compressed values and drift in the latest points, unless that was done before.

        :param x: all of those points, if they are at hand
        """
        if self.frozen or not self._tames:
            return
        readings, names = self.readings(), self.coordinates.names
        for j, (times, values) in enumerate(readings.records):
            ages, values = (self.seen - times, values) if x is None else (np.arange(len(x), 0, -1), x[:, j])
            wild, far = ((values < low[j]) | (values > high[j]) for low, high in (readings.real, readings.uncompressed))
            for rows, fate in ((wild, CLIPPED), (far & ~wild & readings.remote[j], COMPRESSED)):
                self.notices = self.notices.of_values(names[j], values[rows], ages[rows], source, fate)
        if x is not None or self.seen >= SETTLED:
            self.notices = self.notices.of_drift(names, self.ignored)

    def postpone(self, observations: int = 0) -> None:
        """Put the next adaptation off by so many observations, and at least by the shortest interval."""
        self.next_adaptation = self.seen + max(self.interval, observations)

    def fit(self: P, x: Any) -> P:
        """Observe all rows of ``x`` and adapt to them, with as many cells as are allowed."""
        rows = self._rows(x)
        if self.frozen:
            warnings.warn("The partition is frozen, so fit() leaves it as it is.", stacklevel=2)
        self.gather(rows)
        if not self.frozen:
            self.rare_points = rows[self.readings().rare(rows)]
        self._update(rows, np.arange(self.seen - len(rows), self.seen), self.max_cells, None, in_order=False)
        self.announce(Source("row", 0, len(rows), self.seen), rows)
        return self

    def adopt(self, other: "Partition") -> None:
        """Take over what ``other``, a partition with the same settings, has learned."""
        if len(other.coordinates) != len(self.coordinates):
            raise ValueError(f"The partition divides {other.coordinates.names}, which does not fit {self.coordinates.names}.")
        self.load_state_dict(other.state_dict())
        if self.on_change is not None:
            self.on_change(np.zeros(self.n_cells, np.int64))

    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Lower (included) and upper (excluded) corners of the cells, if they are boxes."""
        return None

    def novelty(self, x: np.ndarray) -> np.ndarray:
        """0 for a point within the range of the data in every coordinate, and towards 1 far beyond it."""
        low, high = self.known
        beyond = np.maximum(np.maximum(low - x, x - high), 0) / np.maximum((high - low) / 4, 1e-9 * np.abs(self.shift) + 1e-40)
        return 1 - 1 / (1 + np.square(beyond.max(axis=1)))

    def statistics(self) -> dict[str, float]:
        """Figures worth logging."""
        return {"cells": self.n_cells, "distortion": self.distortion}

    def check(self, x: np.ndarray, row_name: str = "row") -> None:
        """Raise ``ValueError``, naming the row and the coordinate, for a point that this partition cannot take."""
        self.coordinates.check(x, row_name)

    def save(self, path: Any) -> None:
        """Write settings and learned state to an ``.npz`` file, which holds no code."""
        from sb3_stateagg.partitions.files import save_partition

        self._require_setup()
        save_partition(self, path)

    @classmethod
    def load(cls: type[P], path: Any) -> P:
        """Read a file that :meth:`save` wrote."""
        from sb3_stateagg.partitions.files import load_partition

        partition = load_partition(path)
        if not isinstance(partition, cls):
            raise ValueError(f"{path} holds a {type(partition).__name__}, not a {cls.__name__}")
        return partition

    @abstractmethod
    def locate(self, x: np.ndarray) -> np.ndarray:
        """:meth:`assign` for a checked, C-ordered float64 array of shape (n, coordinates)."""

    def soften(self, x: np.ndarray) -> np.ndarray:
        """:meth:`memberships` for such an array."""
        if not self.distortion > 0:
            return 1.0 * (self.locate(x)[:, None] == np.arange(self.n_cells))
        shares = np.empty((len(x), self.n_cells))
        gibbs(*self._geometry(x), self.distortion, shares)
        return shares

    def _geometry(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Points and centres (as columns) in the units of the distortion, and its divergence."""
        return self._scaled(x), np.array(self._scaled(self.centres).T, order="C"), SQUARED_EUCLIDEAN

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return (self.taming(x) - self.shift) * self.scale

    def gather(self, x: np.ndarray) -> None:
        """:meth:`observe` for such an array."""
        if not self.frozen:
            self._gather(x)
            self.seen += len(x)

    def _gather(self, x: np.ndarray, horizon: int = NEVER) -> None:
        """Keep a bounded random sample of the points, which forgets over ``horizon`` observations."""
        size = len(self.sample)
        if self.seen <= size < self.seen + len(x):
            capacity = max(4096, 8 * min(self.max_cells, MAX_CELLS))
            if size < capacity:
                grown = min(capacity, 2 ** (self.seen + len(x)).bit_length())
                self.sample, self.sample_times = (
                    np.concatenate([self.sample, np.zeros((grown - size, x.shape[1]))]),
                    np.concatenate([self.sample_times, np.zeros(grown - size, np.int64)]),
                )
        horizon = max(horizon, len(self.sample))
        keep(self.sample, self.sample_times, self.extremes, self.extreme_times, x, self.seen, horizon, self.seed)

    def _start(self) -> None:
        """Create the subclass's own state."""

    @abstractmethod
    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray | None:
        """:meth:`adapt` on ``sample``, growing to at most ``limit`` cells. Replace arrays; do not write into them."""

    def _judge(self, sample: np.ndarray, times: np.ndarray) -> Readings:
        if not len(sample):  # it was frozen from the start, or divides state numbers
            unlimited = np.repeat(EVERYTHING, len(self.coordinates), axis=1)
            return Readings(unlimited, unlimited, unlimited, np.zeros(len(self.coordinates), bool), [])
        return Readings.of(sample, times, self.extremes, self.extreme_times, self.vouched, self.coordinates.whole)

    def _update(
        self, sample: np.ndarray, times: np.ndarray, limit: int, guide: Guide | None, in_order: bool = True
    ) -> np.ndarray | None:
        """:param in_order: ``sample`` is the partition's own, and not rows from the user, which may be sorted"""
        if self.frozen or self.seen == 0:
            return None
        with all_or_nothing(self):
            self._observed = sample, times, in_order
            needed = sample if guide is None else guide.sample
            if len(rare := self.rare_points):
                needed = np.vstack([needed, np.repeat(rare, max(int(RARE_SHARE * len(needed) / len(rare)), 1), axis=0)])
            parents = self._adapt(needed, min(max(limit, self.n_cells), self.max_cells), guide)
            del self._observed
            self.n_adaptations += 1
            self.next_adaptation = self.seen + max(
                self.interval, int(self.interval_growth * self.seen * (guide.haste if guide else 1))
            )
            if parents is not None and self.on_change is not None:
                self.on_change(parents)
        return parents

    def _rescale(self, sample: np.ndarray, guide: Guide | None) -> None:
        """Learn the taming from the observed points, then the standardisation and the stretch from ``sample``."""
        (observed, times, in_order), whole = self._observed, self.coordinates.whole
        readings = self.readings() if in_order else self._judge(observed, times)
        taming = Taming.of(observed.clip(*readings.real), whole)
        drifts = drift.slow(observed, times * in_order) if guide is None or guide.ignored is None else guide.ignored
        if guide is not None and guide.sets_tails:
            taming = taming.eased(Taming.of(sample.clip(*readings.real), whole))
        taming = taming.reaching(readings.extent, np.isfinite(readings.uncompressed).any(axis=0))
        self.known = np.where(drifts, EVERYTHING, taming.support)
        if self._tames:
            self.taming, sample = taming, sample.clip(*readings.real)
        tamed = self.taming(sample)
        self.shift = tamed.mean(axis=0)
        extent = np.ptp(tamed, axis=0)
        # The floor keeps a coordinate that has only just begun to move from dwarfing the others.
        spread = np.maximum(tamed.std(axis=0), extent / 10)
        self.deviation = np.where((extent > 1e-11 * np.abs(self.shift) + 1e-100) & ~drifts, spread, 0.0)
        if guide is not None and guide.slopes:
            per_unit = self.deviation / self.taming.slope(sample[: guide.slopes[0].shape[1]])
            self.stretch = learn_stretch((tamed - self.shift) * self._unit, [each * per_unit for each in guide.slopes])

    @property
    def _tames(self) -> bool:
        """Whether distances are ours to choose."""
        return True

    def _measure(self, sample: np.ndarray) -> None:
        """Record the mean squared distance from a point to its cell's centre, in scaled coordinates."""
        self.distortion = float(
            np.square(self._scaled(sample) - self._scaled(self.centres)[self.locate(sample)]).sum(axis=1).mean()
        )

    def _rng(self) -> np.random.Generator:
        """The generator for the adaptation under way."""
        return np.random.default_rng([self.seed, self.n_adaptations])

    def _rows(self, x: Any) -> np.ndarray:
        rows = np.ascontiguousarray(x, dtype=np.float64)
        if not hasattr(self, "coordinates"):
            if rows.ndim != 2 or len(rows) == 0:
                raise ValueError(f"Expected an array of shape (points, coordinates), got shape {rows.shape}")
            self.setup(Coordinates.unbounded(rows.shape[1]))
        size = len(self.coordinates)
        if (rows.shape[-1:] != (size,) and not (size == 1 and rows.ndim == 1)) or rows.ndim > 2:
            raise ValueError(f"Expected points with {size} coordinates, got shape {rows.shape}")
        rows = rows.reshape(-1, size)
        self.check(rows)
        return rows

    def _require_setup(self) -> None:
        if not hasattr(self, "coordinates"):
            raise ValueError("The partition has seen no data: call fit() first.")

    def _fixed_sizes(self) -> dict[str, int]:
        return {"coordinates": len(self.coordinates), "four": 4, "extremes": EXTREMES}

    def _restore(self) -> None:
        if not 1 <= self.n_cells <= self.max_cells:
            raise ValueError(f"it has {self.n_cells} cells, but max_cells is {self.max_cells}")
        if len(self.stretch) not in (0, len(self.coordinates)):
            raise ValueError("its metric is cut short")
