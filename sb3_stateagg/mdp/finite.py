"""Finite MDPs, and the two families that the PASA papers study."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_stateagg.settings import integer, number

MAX_PAIRS = 2**24  # states times actions


@dataclass(frozen=True)
class FiniteMDP:
    """
    An endless task whose moves are close to deterministic.

    :param successor: shape (states, actions): where each action leads
    :param reward: the same shape: what it pays
    :param noise: the chance of landing in a uniformly random state instead (the paper's delta)
    """

    successor: np.ndarray
    reward: np.ndarray
    noise: float = 0.0

    def __post_init__(self) -> None:
        if self.successor.ndim != 2 or self.reward.shape != self.successor.shape:
            raise ValueError("successor and reward must both have shape (states, actions)")
        if not 0 <= self.successor.min() <= self.successor.max() < self.n_states:
            raise ValueError(f"successor must hold states from 0 to {self.n_states - 1}")

    @property
    def n_states(self) -> int:
        """S."""
        return self.successor.shape[0]

    @property
    def n_actions(self) -> int:
        """A."""
        return self.successor.shape[1]

    def expect(self, values: np.ndarray) -> np.ndarray:
        """The mean of ``values`` over the next state, for each state and action."""
        return (1 - self.noise) * values[self.successor] + self.noise * values.mean()

    def check_policy(self, policy: Any) -> np.ndarray:
        """``policy`` as an array with a row of action probabilities per state."""
        table = np.ascontiguousarray(policy, dtype=float)
        if table.shape != self.reward.shape or table.min() < 0 or not np.allclose(table.sum(axis=1), 1):
            raise ValueError(f"A policy is an array of shape {self.reward.shape} whose rows are probabilities")
        return table


def random_mdp(n_states: int = 250, n_actions: int = 2, noise: float = 0.0, seed: int = 0) -> FiniteMDP:
    """Uniformly random successors and standard normal rewards, as in section 4.2 of the PASA paper."""
    n_actions = integer("n_actions", n_actions, 1, MAX_PAIRS)
    shape = integer("n_states", n_states, 1, MAX_PAIRS // n_actions), n_actions
    rng = np.random.default_rng(seed)
    return FiniteMDP(rng.integers(shape[0], size=shape), rng.standard_normal(shape), number("noise", noise, 0, 1))


def gridworld(side: int = 32, n_rewards: int = 24, noise: float = 0.0, torus: bool = False, seed: int = 0) -> FiniteMDP:
    """
    A square of states, numbered row by row, with the moves up, down, left and right.

    Stepping onto one of ``n_rewards`` random squares pays 1 and sends the agent to that square's own fixed start.

    :param torus: a move off the edge comes in at the other side, instead of staying put
    """
    side = integer("side", side, 2, 2048)
    n_rewards = integer("n_rewards", n_rewards, 0, side**2 - 1)
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(side**2)[:, None], side)
    moved = row + np.array([-1, 1, 0, 0]), column + np.array([0, 0, -1, 1])
    target = np.ravel_multi_index(moved, (side, side), mode="wrap" if torus else "clip")
    squares = rng.permutation(side**2)
    landing = np.arange(side**2)
    landing[squares[:n_rewards]] = rng.choice(squares[n_rewards:], n_rewards)
    return FiniteMDP(landing[target], 1.0 * (landing[target] != target), number("noise", noise, 0, 1))


def epsilon_greedy_policy(preferred: np.ndarray, n_actions: int, epsilon: float) -> np.ndarray:
    """Take each state's ``preferred`` action with probability ``1 - epsilon``, and otherwise any other."""
    return np.where(np.arange(n_actions) == preferred[:, None], 1 - epsilon, epsilon / (n_actions - 1))
