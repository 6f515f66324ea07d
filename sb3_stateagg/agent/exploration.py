"""Epsilon-greedy choice, and its clock."""

import json
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg._utils.state import Stateful

MAX_HOLD = 30
FEW_TERMINATIONS = 10
NO_MASKS = np.zeros((0, 0), bool)
_NO_HOLDS = np.zeros((0, 2), np.int64)


@kernel()
def _choose(
    q: np.ndarray,
    masks: np.ndarray,
    epsilon: float,
    draws: np.ndarray,
    holds: np.ndarray,
    actions: np.ndarray,
    chances: np.ndarray,
) -> None:
    """
    Epsilon-greedy among the allowed actions, with ties broken at random.

    :param draws: three uniform numbers per row
    :param holds: per row, a random action and the steps for which it is still held; empty to hold none
    :param chances: receives the probability of each chosen action
    """
    masked = masks.shape[1] > 0
    for i in range(len(q)):
        if len(holds) and holds[i, 1] > 0 and (not masked or masks[i, holds[i, 0]]):
            actions[i], chances[i] = holds[i, 0], 1 / q.shape[1]
            holds[i, 1] -= 1
            continue
        best, ties, allowed = -np.inf, 0, 0
        for a in range(q.shape[1]):
            if not masked or masks[i, a]:
                allowed += 1
                if q[i, a] > best:
                    best, ties = q[i, a], 0
                ties += q[i, a] == best
        explore = draws[i, 0] < epsilon or ties == 0
        skip = int(draws[i, 1] * (allowed if explore else ties))
        for a in range(q.shape[1]):
            if (not masked or masks[i, a]) and (explore or q[i, a] == best):
                if skip == 0:
                    actions[i] = a
                skip -= 1
        chances[i] = epsilon / allowed + ((1 - epsilon) / ties if q[i, actions[i]] == best else 0.0)
        if explore and len(holds):
            holds[i, 0], holds[i, 1] = actions[i], int(min(1 / (1 - draws[i, 2]), MAX_HOLD)) - 1


def epsilon_greedy(
    q: np.ndarray, masks: np.ndarray, epsilon: float, rng: np.random.Generator, holds: np.ndarray = _NO_HOLDS
) -> tuple[np.ndarray, np.ndarray]:
    """An action for each row of ``q``, and the probability with which it was chosen."""
    n = len(q)
    actions, chances = np.empty(n, np.int64), np.empty(n)
    _choose(q, masks, epsilon, rng.random((n, 3)), holds, actions, chances)
    return actions, chances


class Explorer(Stateful):
    """
    Chooses the actions of training. Its clock is saved, so a trained model does not start exploring afresh.

    While few episodes have ended other than by a time limit, there may be a goal that dithering never reaches.
    Until then a random action is held for a heavy-tailed number of steps. And until an episode terminates or two
    rewards differ, greed has nothing to go on, so every action is random.
    """

    learned: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("progress", "steps", "terminations", "rate", "first_reward", "rewards_differ"), ""),
        "generator": "bytes",
    }

    def __init__(self, seed: int | None = None) -> None:
        self.progress = 0.0  # from the initial epsilon (0) to the final one (1)
        self.steps = 0
        self.terminations = 0
        self.rate = 0.0
        self.first_reward = np.inf
        self.rewards_differ = False
        self.rng = np.random.default_rng(seed)
        self.holds = _NO_HOLDS
        self._schedule = 0.0, 0.0, 0.0

    def plan(self, initial: float, final: float, fraction: float, budget: int) -> None:
        """
        Let epsilon fall over ``fraction`` of all steps, the ``budget`` to come included.

        It carries on from where it was, unless the budget is most of the model's life: a short trial must not end exploring.
        """
        span = fraction * (self.steps + budget)
        self._schedule = initial, final, span
        if budget > self.steps and span:
            self.progress = min(self.progress, self.steps / span)
        self.advance(0)

    def advance(self, steps: int) -> float:
        """Count ``steps`` more, and return epsilon."""
        initial, final, span = self._schedule
        self.steps += steps
        if self.progress < 1:
            self.progress = min(max(self.progress, self.steps / span), 1.0) if span else 1.0
        self.rate = final + (1 - self.progress) * (initial - final)
        return self.rate

    @property
    def generator(self) -> np.ndarray:
        """The state of ``rng``, as bytes."""
        return np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)

    @generator.setter
    def generator(self, state: np.ndarray) -> None:
        self.rng = np.random.default_rng()
        self.rng.bit_generator.state = json.loads(state.tobytes())

    @property
    def _informed(self) -> bool:
        """Whether greed has anything to go on."""
        return self.rewards_differ or self.terminations > 0

    def choose(self, q: np.ndarray, masks: np.ndarray, epsilon: float, hold: bool) -> tuple[np.ndarray, np.ndarray]:
        """:func:`epsilon_greedy` for one row per env."""
        if not (hold and self.terminations < FEW_TERMINATIONS):
            return epsilon_greedy(q, masks, epsilon, self.rng)
        if len(self.holds) != len(q):
            self.holds = np.zeros((len(q), 2), np.int64)
        if epsilon and not self._informed:
            epsilon = 1.0
        return epsilon_greedy(q, masks, epsilon, self.rng, self.holds)

    def notice(self, rewards: np.ndarray) -> None:
        """Note a step's rewards."""
        if not self._informed:
            self.first_reward = float(rewards[0]) if self.first_reward == np.inf else self.first_reward
            self.rewards_differ = bool((rewards != self.first_reward).any())

    def end_episode(self, env: int, terminated: bool) -> None:
        """Note that an env starts again."""
        self.terminations += terminated
        self.holds[env : env + 1] = 0
