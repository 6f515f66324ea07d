"""Train an estimator in a simulator, as it would train in an env."""

import numpy as np

from sb3_stateagg._utils.state import snapshot
from sb3_stateagg.agent.exploration import Boltzmann
from sb3_stateagg.values import FittedGP, Transitions
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.coverage import pooled
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Contest, Trial

#: Each stage's rate of Boltzmann exploration, the refits in a stage, and the share of episodes that begin in any logged state.
#: A controller's log needs more exploring than one of random actions, which has already shown what goes wrong.
AFTER_RANDOM, AFTER_CONTROLLER = ((0.3, 0.15), 4, 0.35), ((0.8, 0.6, 0.3), 3, 1.0)
ENVS, STEPS_PER_REFIT = 75, 20
REAL_ROWS = 1000  # of the log, which are fitted along with the simulated ones
RESTART = 0.01  # the chance that a simulated episode is cut short at a step


def practise(estimator: FittedGP, contest: Contest, random: bool, rng: np.random.Generator) -> Trial:
    """
    Learn in stages, which all enter ``contest``, and anchor to the best. Returns its trial.

    :param random: the log's actions were random. The present policy then counts as a stage.
    """
    task, simulator, best = estimator.task, contest.simulator, contest.best if random else None
    seen, logged = estimator.seen, estimator.habit.x
    rates, refits, anywhere = AFTER_RANDOM if random else AFTER_CONTROLLER
    with estimator.remembering(REAL_ROWS, len(rates) * refits * STEPS_PER_REFIT * ENVS):
        restore, x = snapshot(estimator, estimator.partition, task), simulator.reset(ENVS, anywhere, rng)
        if not random:  # mistakes cost nothing here, so let go of the controller
            estimator.anchor, task.demonstrated = None, True
            estimator.refit()
        for rate in rates:
            task.randomness = rate
            for _ in range(refits):
                x = _explore(estimator, simulator, x, anywhere, rng)
                estimator.adapt()
            trial = contest.run(estimator.function)
            if contest.enter(trial) or best is None or (best is not contest.best and contest.gain(trial, best) > 0):
                best, restore = trial, snapshot(estimator, estimator.partition, task)
        restore()
        practised = estimator.memory.transitions.obs
    assert best is not None
    estimator.seen = estimator.fitted_at = seen
    estimator.keep_policy(pooled(logged, practised, best.states))
    return best


def _explore(
    estimator: FittedGP, simulator: Simulator, x: np.ndarray, anywhere: float, rng: np.random.Generator
) -> np.ndarray:
    """Remember the steps from the states ``x`` to those returned."""
    rule, task = Boltzmann(), estimator.task
    for _ in range(STEPS_PER_REFIT):
        draws = rng.random((ENVS, len(task.actions.levels) + 1))
        choice = rule.choose(estimator.function, x, NO_MASKS, task.randomness, draws)
        step = simulator.step(x, choice.action, rng)
        over = step.terminated | (rng.random(ENVS) < RESTART)
        columns = {"terminated": step.terminated, "follow": ENVS * ~over, "greedy": choice.greedy}
        estimator.update(Transitions.of(x, choice.action, step.reward, step.next_obs, **columns), 0.0)
        x = np.where(over[:, None], simulator.reset(ENVS, anywhere, rng), step.next_obs)
    return x
