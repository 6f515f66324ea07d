"""What a partition keeps of its points, and what the rule for glitches makes of them."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg.partitions.glitches import Circumstances, signal_range
from sb3_stateagg.partitions.scaling import central

EXTREMES = 32  # kept at each end of each coordinate, since a random sample would miss rare values
RARE = 3.0  # real values are compressed if some lie this many ranges beyond the central ones
REMOTE = 8.0  # and from here on the user is warned. Ordinary tasks, such as a lander that crashes, reach less far.
MAX_RARE = 256  # points with such values, which join every sample that cells are placed on
RARE_SHARE = 0.05  # of it, at the least
EVERYTHING = np.array([[-np.inf], [np.inf]])


def no_extremes(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the lowest values of each coordinate, negated, and for its highest; and for their times."""
    return np.full((2, size, EXTREMES), -np.inf), np.zeros((2, size, EXTREMES), np.int64)


@inlined
def _insert(values: np.ndarray, times: np.ndarray, value: float, time: int) -> None:
    k = len(values) - 1
    while k and values[k - 1] < value:
        values[k], times[k] = values[k - 1], times[k - 1]
        k -= 1
    values[k], times[k] = value, time


@kernel()
def keep(
    sample: np.ndarray,
    times: np.ndarray,
    extremes: np.ndarray,
    extreme_times: np.ndarray,
    x: np.ndarray,
    seen: int,
    horizon: int,
    seed: int,
) -> None:
    """Reservoir sampling, and the extremes. The draw is a hash (SplitMix64) of the count, so block sizes do not matter."""
    for i in range(len(x)):
        slot = seen + i
        if slot >= len(sample):
            z = np.uint64(slot + seed) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            slot = int(float(z >> np.uint64(11)) * 2.0**-53 * min(slot + 1, horizon))
        if slot < len(sample):
            times[slot] = seen + i
            for j in range(x.shape[1]):
                sample[slot, j] = x[i, j]
        for j in range(x.shape[1]):
            for end in range(2):
                value = x[i, j] if end else -x[i, j]
                if value > extremes[end, j, -1]:
                    _insert(extremes[end, j], extreme_times[end, j], value, seen + i)


def outside(x: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Which rows of ``x`` lie beyond the lower or the upper ``limits`` in some coordinate."""
    found = np.zeros(len(x), bool)
    for j in np.flatnonzero(np.isfinite(limits[:, : x.shape[1]]).any(axis=0)):
        found |= (x[:, j] < limits[0, j]) | (x[:, j] > limits[1, j])
    return found


class Readings(NamedTuple):
    """Lower and upper limits for each coordinate, and what they were judged from."""

    extent: np.ndarray  #: of the real values
    real: np.ndarray  #: the same at an end that has glitches beyond it, and infinite at the others
    uncompressed: np.ndarray  #: of the usual values where real ones lie far beyond them, and infinite elsewhere
    remote: np.ndarray  #: which coordinates have real values so far out that the user should hear of it
    records: list[tuple[np.ndarray, np.ndarray]]  #: for each coordinate, times in order and the values then

    def rare(self, x: np.ndarray) -> np.ndarray:
        """The numbers of at most ``MAX_RARE`` rows of ``x`` that hold a rare real value and no glitch."""
        rows = np.flatnonzero(outside(x, self.uncompressed) & ~outside(x, self.real))
        return rows[:: len(rows) // MAX_RARE + 1]

    @classmethod
    def of(
        cls,
        sample: np.ndarray,
        times: np.ndarray,
        extremes: np.ndarray,
        extreme_times: np.ndarray,
        vouched: np.ndarray,
        whole: np.ndarray,
    ) -> "Readings":
        """
        Judge a sample together with the extremes of all points.

        :param vouched: ranges that are known to be real
        :param whole: which coordinates keep within declared bounds, and so have no glitches
        """
        order = np.argsort(times, kind="stable")
        sample, times = sample[order], times[order]
        missed = np.isfinite(extremes) & ~np.isin(extreme_times, times)
        values, records, extent, seen = extremes * [[[-1]], [[1]]], [], *np.empty((2, 2, sample.shape[1]))
        for j, column in enumerate(sample.T):
            more_times, first = np.unique(extreme_times[:, j][missed[:, j]], return_index=True)
            places = times.searchsorted(more_times)
            when, what = np.insert(times, places, more_times), np.insert(column, places, values[:, j][missed[:, j]][first])
            records.append((when, what))
            seen[:, j] = what.min(), what.max()
            extent[:, j] = seen[:, j] if whole[j] else signal_range(what, Circumstances(when))
        extent = np.array([np.minimum(extent[0], vouched[0]), np.maximum(extent[1], vouched[1])])
        real = np.where([seen[0] < extent[0], seen[1] > extent[1]], extent, EVERYTHING)
        low, high = central(np.sort(sample.clip(*real), axis=0), whole)
        width = high - low
        far = np.array([extent[0] < low - RARE * width, extent[1] > high + RARE * width]) & (width > 0)
        remote = np.maximum(low - extent[0], extent[1] - high) > REMOTE * width
        return cls(extent, real, np.where(far, [low - width, high + width], EVERYTHING), remote, records)
