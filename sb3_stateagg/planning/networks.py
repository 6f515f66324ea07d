"""
Small neural networks and Adam, in single precision. They help in training, and are no part of a policy.

At this size, torch spends most of its time on the overhead of its calls. Here a differentiable function returns its value
and its chain rule: a function from the gradient by its outputs to the gradient by its inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sb3_stateagg._utils.compiled import kernel

Back = Callable[[np.ndarray], np.ndarray]
#: The rows of an array of parameters under training.
WEIGHTS, AVERAGE, MOMENTUM, VARIANCE = range(4)
SHARPNESS = 3.0  # of the first layer at first. A network that starts almost linear takes long to learn a narrow peak.


@kernel(reorder=True)
def _activate(x: np.ndarray, bias: np.ndarray, slope: np.ndarray) -> None:
    """SiLU of ``x + bias`` in place, and its slope. The sigmoid is algebraic, since that vectorises."""
    half, two, four = np.float32(0.5), np.float32(2), np.float32(4)
    for i in range(len(x)):
        for j in range(len(bias)):
            value = x[i, j] + bias[j]
            inverse = np.float32(1) / np.sqrt(value * value + four)
            sigmoid = half + half * value * inverse
            x[i, j], slope[i, j] = value * sigmoid, sigmoid + two * value * inverse * inverse * inverse


@kernel(reorder=True)
def _adam(state: np.ndarray, gradient: np.ndarray, settings: np.ndarray) -> None:
    rate, momentum, memory, averaging = settings[0], settings[1], settings[2], settings[3]
    for j in range(len(gradient)):
        state[MOMENTUM, j] += momentum * (gradient[j] - state[MOMENTUM, j])
        state[VARIANCE, j] += memory * (gradient[j] * gradient[j] + np.float32(1e-20) - state[VARIANCE, j])
        state[WEIGHTS, j] -= rate * state[MOMENTUM, j] / (np.sqrt(state[VARIANCE, j]) + np.float32(1e-8))
        state[AVERAGE, j] += averaging * (state[WEIGHTS, j] - state[AVERAGE, j])


@dataclass(frozen=True)
class Adam:
    """
    :param betas: how much of the gradient's mean and of its mean square outlasts a step
    :param averaging: how far the moving average of the weights follows them in a step
    """

    rate: float
    betas: tuple[float, float]
    averaging: float

    @staticmethod
    def start(weights: np.ndarray) -> np.ndarray:
        """The array that :meth:`step` trains."""
        return np.array([weights, weights, 0 * weights, 0 * weights], np.float32)

    def step(self, state: np.ndarray, gradient: np.ndarray, count: int, pace: float = 1.0) -> None:
        """Descend in place, for the ``count``-th time from 1, at ``pace`` times the rate."""
        first, second = self.betas
        rate = pace * self.rate * (1 - second**count) ** 0.5 / (1 - first**count)
        _adam(state, gradient, np.array([rate, 1 - first, 1 - second, self.averaging], np.float32))


class Network:
    """A perceptron with layers of these ``sizes``, on a view of the vector ``weights``. Its outputs are scaled by ``unit``."""

    def __init__(self, sizes: tuple[int, ...], weights: np.ndarray, unit: float = 1.0) -> None:
        self.layers, self.unit = _layers(sizes, weights), unit
        self.gradient = np.zeros_like(weights)  #: by the weights, as the last chain rule with ``learns`` left it
        self._gradients = _layers(sizes, self.gradient)

    @staticmethod
    def n_weights(sizes: tuple[int, ...]) -> int:
        """The length of the vector of weights."""
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))

    @staticmethod
    def random(sizes: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Weights to start from, with outputs near 0."""
        layers = [rng.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs) for inputs, outputs in pairwise(sizes)]
        layers[0] *= SHARPNESS
        layers[-1][0], layers[-1][1:] = 0, 0.1 * layers[-1][1:]
        return np.concatenate(layers, axis=None, dtype=np.float32)

    def __call__(self, x: np.ndarray, learns: bool = False) -> tuple[np.ndarray, Back]:
        """The outputs for the rows ``x``, and their chain rule. If the network ``learns``, that also sets ``gradient``."""
        inputs, slopes = [x], []
        for bias, matrix in self.layers[:-1]:
            inputs.append(np.dot(inputs[-1], matrix))
            slopes.append(np.empty_like(inputs[-1]))
            _activate(inputs[-1], bias, slopes[-1])

        def back(by: np.ndarray) -> np.ndarray:
            by = self.unit * by
            for i in reversed(range(len(inputs))):
                if learns:
                    np.dot(np.ones(len(by), by.dtype), by, out=self._gradients[i][0])
                    np.dot(inputs[i].T, by, out=self._gradients[i][1])
                by = np.dot(by, self.layers[i][1].T)
                if i:
                    by *= slopes[i - 1]
            return by

        bias, matrix = self.layers[-1]
        return self.unit * (np.dot(inputs[-1], matrix) + bias), back


def _layers(sizes: tuple[int, ...], weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)])
    blocks = [block.reshape(-1, size) for block, size in zip(np.split(weights, ends[:-1]), sizes[1:], strict=True)]
    return [(block[0], block[1:]) for block in blocks]
