"""Up to three actors take turns by episode. Their real returns decide which is the policy."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.state import Stateful
from sb3_stateagg.actors import Actor
from sb3_stateagg.values import Transitions

#: The action values, the planner's schedule, and the policy that was kept: one that came from demonstrations, or the
#: last schedule that did well.
VALUES, SCHEDULE, KEPT = range(3)
TRAILING_SHARE = 0.3  # of the steps, for a learner that is behind
PATIENCE = 8  # turns in a row that it may fall short of the leader before that share is halved
TRIAL_INTERVAL = 3  # the values explore in full, except in one of so many of their turns
LONGEST = 1000  # steps of a turn, where episodes are longer
#: Each actor's returns are averaged with each of these weights on the past. The mean that forecasts best is the one that
#: counts, so steady progress is followed quickly, and noise is averaged away.
MEMORIES = np.array([0.3, 0.6, 0.8, 0.9, 0.97])
ERROR_MEMORY = 0.85
CONFIRMING = 3  # trials of the schedule before it may replace a kept policy, which cannot be undone
MARGIN = 1.0  # standard errors by which a challenger must be ahead


@dataclass
class Turn:
    """An episode of one env, or a piece of a long one."""

    driver: int | None = None  #: None before there is a contest
    trial: bool = False  #: the driver explores so little that the return shows what it is worth
    midway: bool = False  #: it began within an episode
    total: float = 0.0
    steps: int = 0
    actor: Actor | None = None  #: the driver, as it was when the turn began


class Turns(Stateful):
    """Which actor drives each env, and the record of each."""

    learned: ClassVar[dict[str, str]] = {
        "leader": "",
        "values_turns": "",
        "least_share": "",
        "record": "actors four memories",
        "credit": "actors",
        "losses": "actors",
        "rewards": "two",
    }

    def __init__(self) -> None:
        self.rewards = np.array([-np.inf, np.inf])  # those beyond count as these, so that a glitch decides nothing
        self.turns: list[Turn] = []
        self.values_turns = 0
        self.begin(VALUES)

    def begin(self, leader: int, wait: int = 0) -> None:
        """Start the contest afresh. The values get no turn for ``wait`` steps."""
        self.leader, self.least_share = leader, 0.0  # the latter is of the steps, for the values
        self.record = np.zeros((3, 4, len(MEMORIES)))  # the means and their weights; their squared errors, and those weights
        self.credit = np.array([-TRAILING_SHARE * wait, 0.0, 0.0])  # steps that each is owed
        self.losses = np.zeros(3)  # its latest turns, as far back as they all fell short of the leader
        self.turns = [Turn() for _ in self.turns]

    def restart(self, n_envs: int) -> None:
        """Note that all envs begin new episodes. Unfinished turns say little, and only their steps count."""
        for turn in self.turns:
            self._charge(turn)
        self.turns = [Turn() for _ in range(n_envs)]

    def bound_rewards(self, rewards: np.ndarray) -> None:
        """Note the real ``rewards`` so far. Later ones count if they lie within their range of these, or end an episode."""
        if span := np.ptp(rewards):
            self.rewards = np.array([rewards.min() - span, rewards.max() + span])

    def assign(self, learners: list[int]) -> None:
        """Give a driver to each env that is about to begin a turn: one of ``learners`` that is owed steps, or the leader."""
        for turn in [turn for turn in self.turns if turn.driver is None and not turn.steps]:
            drivers, turn.driver = [other.driver for other in self.turns], self.leader
            for actor in learners:
                # With many envs, the turns under way have not been charged yet.
                room = drivers.count(actor) < self._shares()[actor] * len(drivers)
                if actor != self.leader and self.credit[actor] >= 0 and room:
                    turn.driver = actor
            turn.trial = turn.driver != VALUES or self.values_turns % TRIAL_INTERVAL == 0
            self.values_turns += turn.driver == VALUES

    def note(self, block: Transitions) -> list[Turn]:
        """Count a step of every env. Returns the trials that it completed."""
        (low, high), completed = self.rewards.tolist(), []
        steps = zip(self.turns, block.reward.tolist(), block.follow.tolist(), block.terminated.tolist(), strict=True)
        for env, (turn, reward, goes_on, terminated) in enumerate(steps):
            turn.total += reward if terminated else min(max(reward, low), high)
            turn.steps += 1
            if not goes_on or turn.steps == LONGEST:
                self._charge(turn)
                # What a time limit leaves of a long episode cannot be compared with whole turns.
                if turn.trial and (not turn.midway or turn.steps == LONGEST or terminated):
                    self._book(turn)
                    completed.append(turn)
                self.turns[env] = Turn(midway=bool(goes_on))
        return completed

    def confirms(self, turn: Turn) -> bool:
        """Whether the schedule that drove ``turn`` should replace the kept policy. If so, its record does."""
        _, schedule, kept = self.forecasts()
        tried = self.record[SCHEDULE, 1, -1] > CONFIRMING - 0.5 or np.isnan(kept)
        if confirmed := turn.driver == self.leader == SCHEDULE and tried and not min(turn.total, schedule) < kept:
            self.record = self.record[[VALUES, SCHEDULE, SCHEDULE]]
        return confirmed

    def forecasts(self) -> np.ndarray:
        """The return that each actor is expected to earn in its next turn; NaN before its first."""
        means, weights, _, _ = self._best()
        return np.where(weights > 0, means, np.nan)

    def _best(self) -> np.ndarray:
        """The four rows of the record, with a column for each actor, under the memory that has forecast best."""
        return self.record[np.arange(3), :, self.record[:, 2].argmin(axis=1)].T

    def _charge(self, turn: Turn) -> None:
        if turn.driver is not None:  # no actor saves up more than a turn, and the leader needs no credit
            owed = np.minimum(self.credit + turn.steps * (self._shares() - (np.arange(3) == turn.driver)), turn.steps)
            self.credit = np.where(np.arange(3) == self.leader, 0.0, owed)

    def _book(self, turn: Turn) -> None:
        record, leader, driver, total = self.record.copy(), self.leader, turn.driver, turn.total
        means, weights, errors, counts = record[driver]
        errors[:] = ERROR_MEMORY * errors + np.square(total - means) * (weights > 0)
        counts[:] = ERROR_MEMORY * counts + (weights > 0)
        weights[:] = MEMORIES * weights + 1
        means += (total - means) / weights
        lost = (self.losses + 1 / len(self.turns)) * (total < self.forecasts()[leader])
        self.losses = np.where(np.arange(3) == driver, lost, self.losses)
        self.record = record
        self._promote()

    def _promote(self) -> None:
        """Make the best challenger the leader, if it is ahead by more than the noise. That takes two trials of the leader."""
        (means, weights, errors, counts), leader = self._best(), self.leader
        if counts[leader]:
            variances = np.divide(errors, counts, out=np.full(3, errors[leader] / counts[leader]), where=counts > 0)
            doubts = variances / (weights + 1)  # the squared standard errors of the means
            leads = (means - means[leader] - MARGIN * np.sqrt(doubts + doubts[leader])) * (weights > 0)
            if leads.max() > 0:
                self.leader = int(leads.argmax())
                self.losses = self.losses * (np.arange(3) != leader)

    def _shares(self) -> np.ndarray:
        """Of the steps, for each actor while it is behind."""
        return np.maximum(TRAILING_SHARE / (1 + self.losses / PATIENCE), [self.least_share, 0, 0])

    def _fixed_sizes(self) -> dict[str, int]:
        return {"actors": 3, "four": 4, "memories": len(MEMORIES)}

    def _restore(self) -> None:
        if self.leader not in (VALUES, SCHEDULE, KEPT):
            raise ValueError(f"its leader is {self.leader}")
