"""The dynamics model: what follows a state and an action."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from sb3_stateagg.planning.networks import WEIGHTS, Adam, Network
from sb3_stateagg.planning.units import Experience, Steps

WIDTH, PAYOFF_WIDTH = 128, 64
OPTIMIZER = Adam(3e-3, (0.9, 0.99), 0.0)
LEAST_DEVIATION = 0.01  # of a predicted change, in typical steps
ENDING_GAIN = 4.0  # from the network's output to the log-odds of a termination, which start as far below 0
ENDING_BLUR = 4.0  # the gradient sees those log-odds divided by this, so that a policy feels a cliff before it falls
SLACK, CAUTION = 0.1, 0.5  # a step so many deviations beyond the data costs so many ranges of the reward for each further one


def layer_sizes(size: int, n_inputs: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of the two networks, for states with ``size`` coordinates and actions with ``n_inputs``."""
    return (size + n_inputs, WIDTH, WIDTH, 2 * size), (2 * size + n_inputs, PAYOFF_WIDTH, PAYOFF_WIDTH, 2)


class Model:
    """
    One network predicts the change of state, as a Gaussian. Another gives a step's reward and its chance of terminating.

    :param motion: the first one's parameters under training, which :meth:`learn` changes in place
    :param payoff: the second one's
    :param experience: imagined states and rewards stay within its range
    :param prior: a linear effect of the action on the change and on the reward, which the networks must unlearn. They can
        only where the data show the true effect: see "Randomized Prior Functions for Deep Reinforcement Learning".
    """

    def __init__(
        self, motion: np.ndarray, payoff: np.ndarray, experience: Experience, prior: np.ndarray | None = None
    ) -> None:
        data, units, self._constraints = experience.steps, experience.units, experience.constraints
        self.units, self.size, self._trained = units, data.z.shape[1], (motion, payoff)
        sizes = layer_sizes(self.size, data.u.shape[1])
        self._motion, self._payoff = Network(sizes[0], motion[WEIGHTS]), Network(sizes[1], payoff[WEIGHTS])
        self._prior, self._usual, self._spread = prior, *units.action.astype(np.float32)
        # Between whitened states, and states in typical steps from the mean, where each coordinate has its own limits.
        whiten = units.step[:, None] * units.whitening
        self._whiten, self._unwhiten = whiten.astype(np.float32), np.linalg.pinv(whiten).astype(np.float32)
        self._rewards, self._ends = (data.reward.min(), data.reward.max()), bool(data.terminated.any())
        known = np.c_[self._scaled(data.u), data.next_z] if experience.cautious else None
        self._known = None if known is None else (known.min(axis=0) - SLACK, known.max(axis=0) + SLACK)
        # Imagined states stop at their limits. Unless that is a wall, the real ones would go on, at an unknown cost.
        states, limits = np.dot(data.next_z, self._unwhiten), self._constraints.table[:2]
        room = limits - [states.min(axis=0), states.max(axis=0)]
        self._edges = np.where(np.abs(room) > LEAST_DEVIATION, limits - 0.1 * room, [[-np.inf], [np.inf]])

    def learn(self, batch: Steps, count: int, pace: float) -> None:
        """
        One step of Adam on ``batch``.

        The change has the beta-NLL loss of "On the Pitfalls of Heteroscedastic Uncertainty Estimation with Probabilistic
        Neural Networks". An impact then widens the prediction where it happens, and does not bend it everywhere.
        """
        (n, size), u = batch.change.shape, self._scaled(batch.u)
        change, width, back = self._move(batch.z, u, learns=True)
        deviation, slope = _deviation(width)
        error, weight = _miss(change, batch) / deviation, 1 / (n * size * np.sqrt(deviation))
        back(np.concatenate([weight * error, weight * slope * (1 - error * error)], axis=1))

        reward, ending, back = self._pay(batch.z, u, batch.next_z, learns=True)
        back(np.stack([2 / n * (reward - batch.reward), ENDING_GAIN / n * (self._chance(ending) - batch.terminated)], axis=1))
        for state, network in zip(self._trained, (self._motion, self._payoff), strict=True):
            OPTIMIZER.step(state, network.gradient, count, pace)

    def errors(self, data: Steps) -> np.ndarray:
        """Of the predicted changes, in typical steps."""
        return _miss(self._move(data.z, self._scaled(data.u))[0], data)

    def outcomes(self, z: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The mean change of each coordinate, and then the reward."""
        u = self._scaled(u)
        change = self._move(z, u)[0]
        return np.c_[change, self._pay(z, u, z + np.dot(change, self._whiten))[0]]

    def step(self, z: np.ndarray, u: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Callable]:
        """The next states, given standard normal ``noise``; and the chain rule to ``z`` and ``u``, at a fixed spread."""
        size, (change, width, back) = self.size, self._move(z, self._scaled(u))
        free = np.dot(z, self._unwhiten) + change + _deviation(width)[0] * noise

        def chain(by_next: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_outputs = np.zeros((len(z), 2 * size), np.float32)
            self._constraints.chain(free, by_free := np.dot(by_next, self._whiten.T))
            by_outputs[:, :size] = by_free
            by_inputs = back(by_outputs)
            by_u = by_inputs[:, size:] if self._prior is None else by_inputs[:, size:] + by_free @ self._prior[:, :-1].T
            return np.dot(by_free, self._unwhiten.T) + by_inputs[:, :size], by_u / self._spread

        return np.dot(self._constraints.hold(free), self._whiten), chain

    def payoff(self, z: np.ndarray, u: np.ndarray, next_z: np.ndarray) -> tuple[np.ndarray, np.ndarray, Callable]:
        """Each step's reward and its chance of going on; and the chain rule from those two to the three arguments."""
        size, u = self.size, self._scaled(u)
        predicted, ending, back = self._pay(z, u, next_z)
        reward, beyond = predicted.clip(*self._rewards), np.zeros((1, 1), np.float32)
        if self._known is not None:
            beyond = (both := np.concatenate([u, next_z], axis=1)) - both.clip(*self._known)
            states = np.dot(next_z, self._unwhiten)
            reward[((states < self._edges[0]) | (states > self._edges[1])).any(axis=1)] = self._rewards[0]
            reward -= CAUTION * np.abs(beyond).sum(axis=1)

        def chain(by_reward: np.ndarray, by_going: np.ndarray) -> list[np.ndarray]:
            by_predicted = by_reward * (predicted < self._rewards[1])  # more than was ever paid is not worth chasing
            blurred = self._chance(ending / ENDING_BLUR)
            by_inputs = back(np.stack([by_predicted, by_going * ENDING_GAIN / ENDING_BLUR * blurred * (blurred - 1)], axis=1))
            by_inputs[:, size:] -= CAUTION * by_reward[:, None] * np.sign(beyond)
            by_z, by_u, by_next = np.split(by_inputs, [size, -size], axis=1)
            by_u = by_u if self._prior is None else by_u + np.outer(by_predicted, self._prior[:, -1])
            return [by_z, by_u / self._spread, by_next]

        return reward, 1 - self._chance(ending), chain

    def observed(self, z: np.ndarray) -> np.ndarray:
        """States in the user's units."""
        return z @ self._unwhiten * self.units.step + self.units.mean

    def _scaled(self, u: np.ndarray) -> np.ndarray:
        return (u - self._usual) / self._spread

    def _move(self, z: np.ndarray, u: np.ndarray, learns: bool = False) -> tuple[np.ndarray, np.ndarray, Callable]:
        outputs, back = self._motion(np.concatenate([z, u], axis=1), learns)
        change = outputs[:, : self.size]
        return change if self._prior is None else change + u @ self._prior[:, :-1], outputs[:, self.size :], back

    def _pay(
        self, z: np.ndarray, u: np.ndarray, next_z: np.ndarray, learns: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Callable]:
        """The reward, the log-odds of a termination, and the network's chain rule."""
        outputs, back = self._payoff(np.concatenate([z, u, next_z], axis=1), learns)
        reward = outputs[:, 0] if self._prior is None else outputs[:, 0] + u @ self._prior[:, -1]
        return reward, ENDING_GAIN * (outputs[:, 1] - 1), back

    def _chance(self, log_odds: np.ndarray) -> np.ndarray:
        """Of a termination: none where the data have none."""
        return expit(np.maximum(log_odds, -32)) * self._ends


def _miss(predicted: np.ndarray, data: Steps) -> np.ndarray:
    """The error of predicted changes. Where a wall stopped one, any that goes further is right."""
    miss = predicted - data.change
    return miss * (miss * data.stopped <= 0)


def _deviation(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A softplus above a floor, and its slope."""
    growth = np.exp(np.minimum(np.maximum(output - 1, -15), 15))
    return np.log(1 + growth) + LEAST_DEVIATION, growth / (1 + growth)
