"""A model of a plant with lag and dead time, and how sure it is: Bayesian ridge regression on a delay line."""

import itertools

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

BENDS = 48  # random nonlinear features
#: The marginal likelihood chooses how many stages count, and the prior deviation of the nonlinear weights.
DEPTHS, CURVATURES = (0, 2, 4, 6), (1e-5, 0.003, 0.03, 0.3)
LINEAR = 0.7  # the prior deviation of a linear weight
LEAST_SPREAD = 0.05  # of a command. One that has hardly moved must not make its effect look well known.


class Posterior:
    """
    The next change of each reading, as a linear function of the ``inputs`` and of a few random bends of them.

    Set points are not among the inputs. Their changes then move the commands independently, as an experiment would.

    :param inputs: :meth:`~sb3_stateagg.actors.loops.Loops.steps` of each transition
    :param changes: shape (n, readings)
    """

    def __init__(self, inputs: np.ndarray, changes: np.ndarray, rng: np.random.Generator) -> None:
        (n, stages, width), readings = inputs.shape, changes.shape[1]
        (stage, column), flat = np.indices((stages, width)).reshape(2, -1), inputs.reshape(n, -1)
        commands = (column >= readings) & (column < width - 1)
        self.mean, self.scale = flat.mean(axis=0), inverse(np.maximum(spread(flat), LEAST_SPREAD * commands))
        self._commands = np.r_[commands, np.zeros(BENDS + 1, bool)]
        self.mix = rng.normal(size=(len(stage), BENDS)) * ((stage == 0) + 0.1)[:, None] * 0.6 / np.sqrt(width - 1)
        self.shift, unit = rng.normal(size=BENDS), spread(changes)
        x, targets = self.features((flat - self.mean) * self.scale), changes * inverse(unit)
        gram = x.T @ x
        priors = [
            np.r_[np.where(stage <= depth, LINEAR, 1e-6), np.full(BENDS, curvature), 1.0] ** -2
            for depth, curvature in itertools.product(DEPTHS, CURVATURES)
        ]
        fits = [max((_fit(x, gram, target, prior) for prior in priors), key=lambda fit: fit[0]) for target in targets.T]
        self.weights = unit[:, None] * [weights for _, weights, _ in fits]  #: shape (readings, features)
        self._roots = unit[:, None, None] * [solve_triangular(root, np.eye(len(root)), lower=True) for _, _, root in fits]
        self.residuals = changes - x @ self.weights.T
        self.error = float(np.linalg.norm(self.residuals * inverse(unit)) / (np.linalg.norm(targets) or 1.0))  #: relative

    def features(self, z: np.ndarray) -> np.ndarray:
        """Of standardised inputs: those, their bends, and a constant."""
        return np.concatenate([z, np.tanh(z @ self.mix + self.shift), np.ones((len(z), 1))], axis=1)

    def draw(self, n: int, rng: np.random.Generator, doubt: float = 1.0, gain_spread: float = 0.0) -> np.ndarray:
        """
        The weights of ``n`` plants that the data allow.

        :param doubt: multiplies the posterior's width
        :param gain_spread: the standard deviation of the log of a factor on the actuators' strength
        """
        errors = (rng.normal(size=(len(self.weights), n, len(self._commands))) @ self._roots).transpose(1, 0, 2)
        gains = np.exp(gain_spread * rng.normal(size=(n, 1, 1)).clip(-2, 2))
        return (self.weights + doubt * errors) * np.where(self._commands, gains, 1.0)


def spread(x: np.ndarray) -> np.ndarray:
    """The standard deviation of each column: exactly 0 for a constant."""
    return (x - x[0]).std(axis=0)


def inverse(scale: np.ndarray) -> np.ndarray:
    """``1 / scale``, with 0 for 0: what never varies gets no weight."""
    return np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)


def _fit(x: np.ndarray, gram: np.ndarray, target: np.ndarray, prior: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Twice the log marginal likelihood under the precisions ``prior``, the mean weights, and the root of their precision."""
    total, noise = x.T @ target, 0.1
    for _ in range(3):
        root = np.linalg.cholesky(gram / noise + np.diag(prior))
        weights = cho_solve((root, True), total / noise)
        noise = max(target @ target - weights @ (2 * total - gram @ weights), 0) / len(x) + 1e-6
    complexity = prior @ np.square(weights) + 2 * np.log(root.diagonal()).sum() - np.log(prior).sum()
    return -len(x) * np.log(noise) - complexity, weights, root
