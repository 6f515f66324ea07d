"""Improve a policy that came from demonstrations, in a simulator that was fitted to the remembered transitions."""

from dataclasses import replace

import numpy as np

from sb3_stateagg._utils.state import all_or_nothing, snapshot
from sb3_stateagg.agent.practice import practise
from sb3_stateagg.values import Estimator, Expansion, FittedGP
from sb3_stateagg.values.anchor import FIRST_REVIEW, RECENT, settled
from sb3_stateagg.values.coverage import pooled
from sb3_stateagg.values.lookahead import polished
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Contest

#: Shares of the log's states at which the simulator must know what other actions do: to change commands there, and to
#: train a new policy. The second is also the share of the policy's episodes that it must be able to follow.
SOME, CREDIBLE = 0.1, 0.5
#: The shortfall of return that is worth training for. Polishing makes up a small one, but only for continuous commands.
SHORT_COMMANDS, SHORT_CHOICES = 0.05, 1e-3
LONG_LOG = 50_000  # fitting more rows of many coordinates takes the time that a second polishing would


def rehearse(estimator: FittedGP, random: bool = False) -> float:
    """
    Anchor to the best policy that the simulator can vouch for. Nothing simulated is remembered.

    :param random: the log's actions were random, so the present policy has no record that a new one must beat
    :return: the share of the log's states at which the effects of other actions are known; 0 if the simulator is too poor
    """
    task, data, rng = estimator.task, estimator.memory.transitions, np.random.default_rng(0)
    if not Simulator.suits(data, estimator.function):
        return 0.0
    simulator = Simulator(data, estimator.function, task.horizon)
    if (evidence := simulator.evidence()) < SOME and not random:
        return 0.0
    contest = Contest(estimator.function, simulator, task.gamma, not random)
    if contest.episodes.mean() < CREDIBLE:
        return 0.0

    commands, credible = not task.actions.levels.any(), random or evidence >= CREDIBLE
    if commands and not random:
        _polish(estimator, contest, rng)
    if random or (credible and contest.shortfall > (SHORT_COMMANDS if commands else SHORT_CHOICES)):
        before, restore = contest.best, snapshot(estimator, estimator.partition, task)
        trial = practise(estimator, contest, random, rng)
        hurried = not random and simulator.effort < 1 and len(data.reward) > LONG_LOG
        if commands and not hurried and contest.is_close(trial):
            _polish(estimator, contest, rng)
        if contest.best is before and not random:
            restore()
    assert estimator.anchor is not None
    estimator.anchor = replace(estimator.anchor, proven=credible and bool(contest.best.known.mean() >= CREDIBLE))
    return evidence


def review(estimator: Estimator, steps: int) -> None:
    """While a model learns on from demonstrations, rehearse whenever its own ``steps`` have doubled."""
    if not isinstance(estimator, FittedGP) or (anchor := estimator.anchor) is None or estimator.seen < anchor.due:
        return
    task, partition, data = estimator.task, estimator.partition, estimator.memory.transitions
    if anchor.logged or not estimator.smooths or task.fixed or data.next_mask.size:
        return
    with all_or_nothing(estimator, partition, task):
        schedule = task.randomness, partition.next_adaptation
        since = estimator.seen if anchor.proven else anchor.since
        estimator.anchor = replace(anchor, proven=False, since=since)
        rehearse(estimator)
        proven, due = estimator.anchor.proven and settled(data, RECENT), estimator.seen + max(FIRST_REVIEW, steps)
        estimator.anchor = replace(estimator.anchor, since=since, due=due, proven=proven)
        task.randomness, partition.next_adaptation = schedule
        estimator.refit()


def _polish(estimator: FittedGP, contest: Contest, rng: np.random.Generator) -> None:
    habit, function, anchor = estimator.habit, estimator.function, estimator.anchor
    start = habit.clone
    assert isinstance(start, Expansion) and anchor is not None
    if anchor.slack(estimator.seen) and function.pull is not None:  # the policy has moved on from the demonstrations
        start = replace(start, weights=np.vstack([start.weights[:1], function.pull / function.softness]))
    if (clone := polished(start, habit.x, contest, rng)) is not None:
        estimator.keep_clone(clone, pooled(habit.x, contest.best.states))
