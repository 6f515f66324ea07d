"""What every real state obeys. Small errors of prediction would otherwise carry an imagined run away from all of them."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import kernel

WALL = 4  # a coordinate whose extreme value comes so many times stops there, as the level of a full tank does


def walls(x: np.ndarray) -> np.ndarray:
    """The lower and upper limits at which coordinates stop; infinite where there is none."""
    ends = np.array([x.min(axis=0), x.max(axis=0)])
    return np.where([(x == end).sum(axis=0) >= WALL for end in ends], ends, [[-np.inf], [np.inf]])


def circles(x: np.ndarray) -> np.ndarray:
    """The pairs of coordinates that are the cosine and the sine of an angle."""
    squares = np.square(x[:: len(x) // 256 + 1].clip(-2, 2))
    varied = np.flatnonzero(((squares > 0.01) & (squares < 0.99)).any(axis=0) & (np.ptp(squares, axis=0) > 0.02))
    paired = np.array([(np.abs(squares[:, [j]] + squares[:, varied] - 1) < 1e-3).all(axis=0) for j in varied], bool)
    paired = paired.reshape(len(varied), len(varied))
    alone = paired.sum(axis=0) == 1
    return varied[np.argwhere(np.triu(paired & alone & alone[:, None], 1))]


class Constraints(NamedTuple):
    """For states that are measured as ``(x - mean) / step``."""

    table: np.ndarray  #: the rows low, high, mean and step
    circles: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, margin: float, mean: np.ndarray, step: np.ndarray) -> "Constraints":
        """Those of the states ``x``. Where there is no wall, a state may lie ``margin`` deviations beyond their range."""
        reach = np.clip([x.min(axis=0), x.max(axis=0)] + margin * x.std(axis=0) * [[-1], [1]], *walls(x))
        limits = np.divide(reach - mean, step, out=np.zeros_like(reach), where=step > 0)
        return cls(np.vstack([limits, mean, step]), np.ascontiguousarray(circles(x * (step > 0))))

    def hold(self, free: np.ndarray) -> np.ndarray:
        """The nearest states that obey them."""
        held = np.empty_like(free)
        _hold(free, self.table, self.circles, held)
        return held

    def chain(self, free: np.ndarray, gradient: np.ndarray) -> None:
        """The chain rule through :meth:`hold`, in place."""
        _chain(free, self.table, self.circles, gradient)


@kernel()
def _hold(free: np.ndarray, table: np.ndarray, circles: np.ndarray, held: np.ndarray) -> None:
    for i in range(len(free)):
        for j in range(free.shape[1]):
            held[i, j] = min(max(free[i, j], table[0, j]), table[1, j])
        for c in range(len(circles)):
            j, k = circles[c, 0], circles[c, 1]
            a, b = table[2, j] + table[3, j] * free[i, j], table[2, k] + table[3, k] * free[i, k]
            radius = np.sqrt(a * a + b * b) + 1e-9
            held[i, j], held[i, k] = (a / radius - table[2, j]) / table[3, j], (b / radius - table[2, k]) / table[3, k]


@kernel()
def _chain(free: np.ndarray, table: np.ndarray, circles: np.ndarray, gradient: np.ndarray) -> None:
    for i in range(len(free)):
        for j in range(free.shape[1]):
            circular = False
            for c in range(len(circles)):
                circular |= circles[c, 0] == j or circles[c, 1] == j
            gradient[i, j] *= circular or table[0, j] <= free[i, j] <= table[1, j]
        for c in range(len(circles)):
            j, k = circles[c, 0], circles[c, 1]
            a, b = table[2, j] + table[3, j] * free[i, j], table[2, k] + table[3, k] * free[i, k]
            along = (a * gradient[i, k] / table[3, k] - b * gradient[i, j] / table[3, j]) / (a * a + b * b + 1e-6) ** 1.5
            gradient[i, j], gradient[i, k] = -b * along * table[3, j], a * along * table[3, k]
