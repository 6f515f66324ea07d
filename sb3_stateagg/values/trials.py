"""Compare policies in a simulator."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.simulator import Simulator

EPISODES = 48


class Trial(NamedTuple):
    """Simulated greedy episodes of one policy. All trials in one simulator have the same starts."""

    returns: np.ndarray
    known: np.ndarray  #: the episode stayed within the evidence
    states: np.ndarray  #: all that were visited

    @classmethod
    def of(cls, function: Function, simulator: Simulator, gamma: float, steps: int) -> "Trial":
        """Run ``function`` for at most ``steps`` steps, and discount its rewards by ``gamma``."""
        rng, discounts = np.random.default_rng(0), gamma ** np.arange(steps)
        x = simulator.reset(EPISODES, max(1 - 2 * len(simulator.starts) / EPISODES, 0), rng)  # a log may be one long run
        returns, known, alive, states = np.zeros(EPISODES), np.ones(EPISODES, bool), np.arange(EPISODES), []
        for t in range(steps):
            states.append(x)
            step = simulator.step(x, function.best(x), rng)
            # The penalty stands for all later rewards, and a trial counts only those until its end.
            returns[alive] += np.where(
                step.unknown, simulator.strict_penalty * discounts[t:].sum() / simulator.horizon, discounts[t] * step.reward
            )
            known[alive] &= ~step.unknown
            alive, x = alive[~step.terminated], step.next_obs[~step.terminated]
            if not len(x):
                break
        return cls(returns, known, np.vstack(states))

    def beats(self, other: "Trial", episodes: np.ndarray) -> bool:
        """Whether it gains more than two standard errors in the chosen episodes."""
        gains = (self.returns - other.returns)[episodes]
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) + 1e-6 * np.abs(self.returns).max())
