"""Compare policies in a simulator."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.simulator import Simulator

EPISODES = 128  # of a contest
STEPS, STEPS_TO_FAIL = 120, 400  # of a contest's episodes; longer where they can terminate, since a slow drift may end them
CLOSE = 0.1  # a share of what the best policy lacks of the greatest reward
SAFE = 0.9  # the least share of its episodes in which a new policy must stay within the evidence


class Trial(NamedTuple):
    """Simulated greedy episodes of one policy. All trials in one simulator have the same starts."""

    returns: np.ndarray
    known: np.ndarray  #: the episode stayed within the evidence
    states: np.ndarray  #: all that were visited

    @classmethod
    def of(cls, function: Function, simulator: Simulator, gamma: float, steps: int, episodes: int = 48) -> "Trial":
        """Run ``function`` for at most ``steps`` steps, and discount its rewards by ``gamma``."""
        rng, discounts = np.random.default_rng(0), gamma ** np.arange(steps)
        x = simulator.reset(episodes, 0.0, rng)
        returns, known, alive, states = np.zeros(episodes), np.ones(episodes, bool), np.arange(episodes), []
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


class Contest:
    """
    Keeps the best of the trials that are entered, starting with that of ``function``.

    :param ran: that function really ran. Any other must then be safe.
    """

    def __init__(self, function: Function, simulator: Simulator, gamma: float, ran: bool) -> None:
        self.simulator, self.gamma, self._ran = simulator, gamma, ran
        self._steps = round(STEPS_TO_FAIL * simulator.effort) if simulator.data.terminated.any() else STEPS
        self.best = self._first = self.run(function)
        #: Those that count. The penalty for leaving the evidence is unfair to a policy that really ran.
        self.episodes = self.best.known | (not ran)

    def run(self, function: Function) -> Trial:
        """A trial that can be entered."""
        return Trial.of(function, self.simulator, self.gamma, self._steps, EPISODES)

    def gain(self, trial: Trial, other: Trial) -> float:
        """How much more ``trial`` earned in the mean episode."""
        return float((trial.returns - other.returns)[self.episodes].mean())

    @property
    def shortfall(self) -> float:
        """What the best trial lacks of the greatest reward at every step, as a share of the stakes."""
        low, high = self.simulator.stakes
        return self._lack(self.best) / (high - low) if high > low else 1.0

    def is_close(self, trial: Trial) -> bool:
        """Whether ``trial`` is the best, or might win after a small improvement."""
        return self._is_safe(trial) and self._lack(trial) <= (1 + CLOSE) * self._lack(self.best)

    def enter(self, trial: Trial) -> bool:
        """Whether ``trial`` is the new best: safe, significantly better than the first, and better than any since."""
        if won := self._is_safe(trial) and trial.beats(self._first, self.episodes) and self.gain(trial, self.best) > 0:
            self.best = trial
        return won

    def _is_safe(self, trial: Trial) -> bool:
        return not self._ran or bool(trial.known[self.episodes].mean() >= SAFE)

    def _lack(self, trial: Trial) -> float:
        rate = trial.returns[self.episodes].mean() / np.sum(self.gamma ** np.arange(self._steps))
        return float(abs(self.simulator.stakes[1] - rate))
