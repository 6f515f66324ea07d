"""What a partition knows about its points before it has seen any."""

from dataclasses import dataclass

import numpy as np

from sb3_stateagg._utils.compiled import kernel

MAX_COORDINATES = 512
MAX_STATES = 2**53  # state numbers travel as float64
MAX_MAGNITUDE = 1e100  # squares must not overflow


@kernel()
def _first_outside(x: np.ndarray, low: np.ndarray, high: np.ndarray, whole: np.ndarray) -> int:
    """Flat index of the first entry that is NaN, outside its column's bounds, or a fraction where none may be; or -1."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if not low[j] <= x[i, j] <= high[j] or (whole[j] and x[i, j] != np.floor(x[i, j])):
                return i * x.shape[1] + j
    return -1


@dataclass
class Coordinates:
    """
    A flat description of an observation space.

    :param names: one per coordinate
    :param low: declared lower bounds, possibly infinite; only a hint for real coordinates
    :param high: declared upper bounds
    :param whole: which coordinates are whole numbers that must keep within their bounds
    :param states: the single coordinate is a state number, which has no geometry
    """

    names: list[str]
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    states: bool = False

    def __post_init__(self) -> None:
        self._lowest = np.where(self.whole, self.low, -MAX_MAGNITUDE)
        self._highest = np.where(self.whole, self.high, MAX_MAGNITUDE)

    @classmethod
    def unbounded(cls, size: int) -> "Coordinates":
        """``size`` real coordinates."""
        check_size(size)
        return cls([f"x[{j}]" for j in range(size)], np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size, bool))

    @classmethod
    def of_states(cls, n_states: int, start: int = 0) -> "Coordinates":
        """The states ``start, ..., start + n_states - 1``."""
        if abs(start) + n_states > MAX_STATES:
            raise ValueError("State numbers are limited to 2**53. Describe the state by its parts, with MultiDiscrete.")
        return cls(["state"], np.array([float(start)]), np.array([start + n_states - 1.0]), np.ones(1, bool), True)

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: "Coordinates") -> "Coordinates":
        return Coordinates(
            self.names + other.names, np.r_[self.low, other.low], np.r_[self.high, other.high], np.r_[self.whole, other.whole]
        )

    @property
    def n_states(self) -> int:
        """How many values the first coordinate takes."""
        return int(self.high[0] - self.low[0]) + 1

    def check(self, x: np.ndarray, row_name: str = "row") -> None:
        """Raise ``ValueError``, naming the row and the coordinate, unless every value is legal."""
        index = _first_outside(x, self._lowest, self._highest, self.whole)
        if index >= 0:
            i, j = divmod(index, x.shape[1])
            legal = f"whole, from {self.low[j]:.0f} to {self.high[j]:.0f}" if self.whole[j] else "finite (and under 1e100)"
            raise ValueError(f"In {row_name} {i}, coordinate {j} ({self.names[j]}) is {x[i, j]:.17g}; it must be {legal}.")


def check_size(size: int) -> None:
    """Refuse observations too large for distances between them to mean much."""
    if not 0 < size <= MAX_COORDINATES:
        raise ValueError(
            f"The observation has {size:,} coordinates; the limit is 1 to {MAX_COORDINATES}. "
            "Reduce it to a few features with an ObservationWrapper, or use DQN or PPO."
        )
