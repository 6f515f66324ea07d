"""The actors of one model: which of them explores, and which is the policy."""

import numpy as np

from sb3_stateagg.actors import Actor, GainSchedule, Kept, Loops, Regulator
from sb3_stateagg.agent.exploration import Explorer
from sb3_stateagg.agent.turns import KEPT, SCHEDULE, VALUES, Turns
from sb3_stateagg.planning import Planner, Record, Tuner
from sb3_stateagg.values import Choice, Estimator, Fitted, Function, Transitions
from sb3_stateagg.values.costs import evened

GREEDY = 0.9  # how far the values' multi-step returns run on through the leader's action. A worse actor's would mislead them.
TRIAL_RATE = 0.25  # of the exploration rate, for values on trial. Their noise would otherwise cost more than a schedule's.
MOST_SHARE, ERROR_WEIGHT = 0.85, 0.3  # the values get a share of the steps that follows the model's error
LONGEST_WAIT = 10_000  # steps after demonstrations in which the values only watch; at most as many as those had
NAMES = "values", "schedule", "kept"


class Contest:
    """
    The action values, the planner's gain schedule, and the kept policy.

    :param size: the number of coordinates
    :param plans: whether the planner trains in a model that starts from nothing, and in one that has had demonstrations
    :param loops: with these, the schedules are regulators. The values would keep an offset, so they then take no turns.
    """

    def __init__(
        self, estimator: Estimator, explorer: Explorer, size: int, plans: tuple[bool, bool], loops: Loops | None = None
    ) -> None:
        self.estimator, self.explorer, self._plans, self.loops = estimator, explorer, plans, loops
        task, cells = estimator.task, estimator.partition.max_cells
        self.planner = Planner(task, size, cells) if loops is None else Tuner(task, loops, cells)
        self._past: np.ndarray | None = None  # the regulators' memory of each env
        self.kept, self.turns = Kept(estimator, size), Turns()
        self.following = False  # another controller chooses or labels the actions
        self._warming_up = False  # all actions so far have been random

    @property
    def actor(self) -> Actor:
        """The policy."""
        return self._actor(self.turns.leader)

    @property
    def demonstrated(self) -> bool:
        """Whether the model has learned from a log or a teacher."""
        return self.kept.demonstrated

    @property
    def plans(self) -> bool:
        """Whether the planner trains. One that was saved with a schedule keeps it either way."""
        return self._plans[self.demonstrated]

    def start_from(self, actor: GainSchedule | Function, seen: int, shown: int) -> None:
        """Make ``actor`` the policy. It came from ``shown`` demonstrations, by the time that ``seen`` transitions had come."""
        self.kept.keep(actor, demonstrated=True)
        self.turns.begin(KEPT, min(shown, LONGEST_WAIT))
        self.planner.restart(seen)
        self.explorer.stay_near()

    def restart(self, n_envs: int) -> None:
        """Note that all envs begin new episodes."""
        self.turns.restart(n_envs)
        self._past = None

    def explore(self, x: np.ndarray, masks: np.ndarray, random: bool) -> Choice:
        """An action for each env, from the actor whose turn it is; or a uniformly ``random`` one."""
        explorer, turns = self.explorer, self.turns
        choice, self._warming_up = explorer.choose(self.estimator.function, x, masks, random), random
        if random or not (self.kept.actor or self.planner.schedule):
            return choice
        turns.assign([VALUES] * (not self.loops) + [SCHEDULE] * bool(self.plans and self.planner.schedule))
        # The values have chosen already, for the turns in which they explore in full.
        leads = None if turns.leader == VALUES else turns.leader
        drivers = [turn.driver if turn.trial else leads if turn.driver is None else None for turn in turns.turns]
        for driver in {driver for driver in drivers if driver is not None}:
            actor, rows = self._actor(driver), [each == driver for each in drivers]
            actor = actor.after(self._past) if isinstance(actor, Regulator) else actor
            other = explorer.choose_again(actor, x, masks, TRIAL_RATE if isinstance(actor, Function) else 1.0)
            if driver != VALUES:  # a uniformly random action has given up all, whoever drives
                other = other._replace(greedy=np.where(explorer.random, 0.0, GREEDY * (driver == turns.leader)))
            for column, values in zip(choice, other, strict=True):
                column[rows] = values[rows]
        for turn in turns.turns:
            turn.actor = turn.actor or self.planner.schedule
        return choice

    def note(self, block: Transitions) -> None:
        """Count a step of every env, and keep a schedule that has done well."""
        if self.loops and isinstance(actor := self.actor, Regulator):
            self._past = actor.after(self._past).remember(block.obs, block.action) * (block.follow > 0)[:, None, None]
        if self.plans or self.kept.actor or self.planner.schedule:
            for turn in self.turns.note(block):
                if self.turns.confirms(turn) and isinstance(turn.actor, GainSchedule):
                    self.kept.keep(turn.actor)

    def update(self) -> None:
        """Train the planner, if that is due."""
        estimator = self.estimator
        if self.following or not (isinstance(estimator, Fitted) and self.plans and self.planner.rounds_due(estimator.seen)):
            return
        # A model that was saved without its memory would forget the plant, on the few transitions since.
        if 4 * len(estimator.memory) < min(estimator.seen, estimator.memory.capacity):
            return
        self.turns.bound_rewards(estimator.screened().data.reward)
        record = record_of(estimator)
        data = record.data
        if len(data.reward) > 1 and (self.loops or np.ptp(data.reward) or data.terminated.any()):  # or all do alike
            self.planner.update(record, estimator.seen, self.actor if self.demonstrated else None, self.explorer.rng)
            if self._warming_up and not self.explorer.searching:  # the values have no record to defend, and learn more slowly
                self.turns.leader = SCHEDULE
            if self.loops and self.turns.leader == VALUES:
                self.turns.leader = SCHEDULE
            if not self.demonstrated:  # a poor model leaves the values as the only hope, even while they are behind
                wanted = min(self.planner.error, MOST_SHARE)
                self.turns.least_share += ERROR_WEIGHT * (wanted - self.turns.least_share)

    def statistics(self) -> dict[str, float]:
        """Figures worth logging, once there is a contest."""
        returns = zip(NAMES, self.turns.forecasts().tolist(), strict=True)
        figures = {f"{name}_return": value for name, value in returns if not np.isnan(value)}
        if self.planner.schedule is not None:
            figures |= {"model_error": self.planner.error, "effort": self.planner.effort}
        return {"actor": self.turns.leader, **figures} if figures else {}

    def _actor(self, which: int) -> Actor:
        return (None, self.planner.schedule, self.kept.actor)[which] or self.estimator.function


def record_of(estimator: Fitted) -> Record:
    """The remembered transitions as a model of the plant should see them: without glitches, and with rare costs shared out."""
    data, wild, _, ignored = estimator.screened()
    data = data._replace(reward=evened(data, estimator.actions.listed, True)[0])
    return Record(data.rows(~wild) if 0 < wild.sum() < len(wild) else data, estimator.partition.taming.table[:2], ignored)
