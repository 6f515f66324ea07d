"""Improve a policy that was fitted to a log, by learning on in a simulator that was fitted to the same log."""

import numpy as np

from sb3_stateagg._utils.state import snapshot
from sb3_stateagg.agent.exploration import Boltzmann
from sb3_stateagg.values import FittedGP, Transitions
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.coverage import evenly
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Trial

RATES = (0.3, 0.15)  # of Boltzmann exploration, in each stage
ENVS, STEPS_PER_REFIT, REFITS_PER_STAGE = 75, 20, 4
REAL_ROWS = 5000  # of the log, which are fitted along with the simulated ones
RESTART = 0.01  # the chance that a simulated episode is cut short at a step
ANYWHERE = 0.35  # the share of them that begin in any logged state, and not where a logged one began
TRIAL_STEPS = 150
SAFE = 0.9  # the least share of its episodes in which a new policy must stay within the evidence
CREDIBLE = 0.5  # the least share of the log's states, and of its policy's episodes, on which the simulator must be sure


def rehearse(estimator: FittedGP, random: bool) -> float:
    """
    Learn in stages while that gains in the simulator, and anchor to the best policy. Nothing simulated is remembered.

    :param random: the log's actions were random, so the present policy has no record that a new one must beat
    :return: the share of the log's states at which the effects of other actions are known; 0 if the simulator is too poor
    """
    task, seen, logged, rng = estimator.task, estimator.seen, estimator.habit.x, np.random.default_rng(0)
    if not Simulator.suits(estimator.memory.transitions, estimator.function):
        return 0.0
    simulator = Simulator(estimator.memory.transitions, estimator.function, task.horizon)
    if (evidence := simulator.evidence()) < CREDIBLE and not random:
        return 0.0
    best = first = Trial.of(estimator.function, simulator, task.gamma, TRIAL_STEPS)
    # The penalty for leaving the evidence is unfair to a policy that really ran, so only its other episodes count.
    episodes = first.known | random
    if episodes.mean() < CREDIBLE:
        return 0.0

    simulated = len(RATES) * REFITS_PER_STAGE * STEPS_PER_REFIT * ENVS
    with estimator.remembering(REAL_ROWS // 5 if random else REAL_ROWS, simulated):
        restore, x = snapshot(estimator, estimator.partition, task), simulator.reset(ENVS, ANYWHERE, rng)
        for rate in RATES:
            x = _practise(estimator, simulator, x, rate, 1 if random else 2, rng)
            trial = Trial.of(estimator.function, simulator, task.gamma, TRIAL_STEPS)
            if not trial.beats(best, episodes):
                if not random:
                    break
            elif random or trial.known[episodes].mean() >= SAFE:
                best, restore = trial, snapshot(estimator, estimator.partition, task)
        restore()
        practised = estimator.memory.transitions.obs
    estimator.seen = estimator.fitted_at = seen
    if best is not first or random:
        estimator.keep_policy(np.vstack([x[evenly(x, 4000)] for x in (logged, practised, best.states)]))
    return evidence


def _practise(
    estimator: FittedGP, simulator: Simulator, x: np.ndarray, rate: float, adapting: int, rng: np.random.Generator
) -> np.ndarray:
    """One stage of learning, from the states ``x`` to those returned. Every ``adapting``-th refit adapts the cells."""
    rule, task = Boltzmann(), estimator.task
    task.randomness = rate
    for refit in range(REFITS_PER_STAGE):
        for _ in range(STEPS_PER_REFIT):
            choice = rule.choose(estimator.function, x, NO_MASKS, rate, rng.random((ENVS, len(task.actions.levels) + 1)))
            step = simulator.step(x, choice.action, rng)
            over = step.terminated | (rng.random(ENVS) < RESTART)
            columns = {"terminated": step.terminated, "follow": ENVS * ~over, "greedy": choice.greedy}
            estimator.update(Transitions.of(x, choice.action, step.reward, step.next_obs, **columns), 0.0)
            x = np.where(over[:, None], simulator.reset(ENVS, ANYWHERE, rng), step.next_obs)
        if refit % adapting:
            estimator.refit()
        else:
            estimator.adapt()
    return x
