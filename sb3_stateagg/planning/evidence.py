"""Improve a policy on a log alone, and accept the result only if independent models of the plant agree."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from sb3_stateagg.actors import Actor, GainSchedule
from sb3_stateagg.planning.coverage import evenly
from sb3_stateagg.planning.imagination import evaluate
from sb3_stateagg.planning.model import Model
from sb3_stateagg.planning.tables import softened
from sb3_stateagg.planning.training import BATCH, Parameters, improve, trial_starts
from sb3_stateagg.planning.units import Experience, Steps, inputs_of
from sb3_stateagg.values import Transitions

LEAST_ROWS = 100
JUDGES = 2  # models that take no part in the improvement
FITS = 300, 1500  # steps on each model: one for every four rows, within these limits
FOLDS, STRETCH = 5, 25  # each judge holds out one stretch of so many rows in five
# These are in typical steps of a coordinate, or as shares of the range of the rewards:
PRIOR, REWARD_PRIOR = 2.0, 0.6  # the spread of the actions' effects that the models start out believing
KNOWN, KNOWN_REWARD = 0.3, 0.1  # they know an effect where they agree on it this closely
PERSISTENT = 0.15  # an error that carries on from step to step: the observation then lacks part of the state
MECHANICAL = 0.02  # a controller is linear if that leaves only this share of its moves unexplained
UNFAITHFUL = 0.3  # a model in which the log's own policy earns so much less than it really did
WORTHWHILE = 1e-3  # a gain in the reward per step
ENOUGH = 0.45  # the share of the states at which effects must be known
STAGES, ROUNDS, PATIENCE = 8, 100, 2  # improving ends after so many stages without a gain
LONGEST = 2000  # steps of a trial

A = TypeVar("A", bound=Actor)


class Evidence:
    """
    Models of the plant behind a log.

    :param data: without glitches
    :param table: the clone of its behaviour policy
    :ivar known: the share of the log's states at which they agree on what other actions would do
    """

    def __init__(self, data: Transitions, experience: Experience, table: np.ndarray, rng: np.random.Generator) -> None:
        self.data, self.experience, self.rng, self.known = data, experience, rng, 0.0
        steps = experience.steps
        if len(steps.z) < LEAST_ROWS or _linear(steps.z, steps.u) or _integrates(data, steps):
            return
        self._spread, self._folds = evenly(data.obs, 1024, rng), np.arange(len(steps.z)) // STRETCH % FOLDS
        table = softened(table, steps.z[self._spread], experience.actions)
        self._start, *others = [Parameters.first(table, rng) for _ in range(1 + JUDGES)]
        self._model = self._fitted(self._start, self._folds >= 0)
        self._judges = [self._fitted(each, self._folds != k) for k, each in enumerate(others)]
        self.known = self._agreement()

    def improved(self, incumbent: A, rivals: Sequence[A], gamma: float, fences: np.ndarray) -> A | GainSchedule | None:
        """The best of ``rivals`` and of the schedules that training finds, if it beats ``incumbent`` before every judge."""
        experience, rng, steps = self.experience, self.rng, self.experience.steps
        if self.known < ENOUGH or not (np.ptp(steps.reward) or steps.terminated.any()) or self._hidden_state():
            return None

        def worth(actor: Actor, model: Model, z: np.ndarray) -> np.ndarray:
            # Over twice the horizon, since a slow drift may do its harm late.
            return evaluate(actor, model, z, gamma**0.5, int(min(4 / max(1 - gamma, 1e-9), LONGEST)))

        z, parameters, trained, stale = trial_starts(self.data, experience, rng), self._start, -np.inf, 0
        scores: dict[A | GainSchedule, float] = {each: worth(each, self._model, z).mean() for each in (incumbent, *rivals)}
        if scores[incumbent] < min(steps.reward.mean(), 0) - UNFAITHFUL:
            return None
        for _ in range(STAGES):
            parameters = improve(parameters, self._model, experience, gamma, ROUNDS, rng)
            schedule = experience.units.schedule(parameters.table(), experience.actions, fences)
            scores[schedule] = score = worth(schedule, self._model, z).mean()
            trained, stale = max(trained, score), (stale + 1) * (score < trained + WORTHWHILE)
            if stale == PATIENCE:
                break
        best, fresh = max(scores, key=scores.__getitem__), trial_starts(self.data, experience, rng)
        for judge in self._judges:
            gains = worth(best, judge, fresh) - worth(incumbent, judge, fresh)
            if not gains.mean() > 2 * gains.std() / np.sqrt(len(gains)):
                return None
        return best

    def _fitted(self, parameters: Parameters, rows: np.ndarray) -> Model:
        steps, rng = self.experience.steps, self.rng
        prior = rng.normal(size=(steps.u.shape[1], steps.z.shape[1] + 1)) / np.sqrt(steps.u.shape[1])
        prior *= np.r_[np.full(steps.z.shape[1], PRIOR), REWARD_PRIOR]
        model = Model(parameters.motion, parameters.payoff, self.experience, prior.astype(np.float32))
        # Half of each batch covers the states evenly: a log may sit at its set point, while the transients show the plant.
        fits, pools = int(np.clip(len(rows) // 4, *FITS)), (np.flatnonzero(rows), self._spread[rows[self._spread]])
        for count, batch in enumerate(np.hstack([rng.choice(pool, (fits, BATCH // 2)) for pool in pools]), 1):
            model.learn(steps.rows(batch), count, min(4.04 - 4 * count / fits, 2.0))
        return model

    def _agreement(self) -> float:
        """The share of the states at which the models agree on the effect of another action."""
        steps, actions = self.experience.steps, self.experience.actions
        z, u = steps.z[self._spread], steps.u[self._spread]
        other = inputs_of(actions.random(len(z), self.rng), actions)
        if not actions.levels.any():  # as far as the logged commands vary
            other = (u + other * self.experience.units.action[1]).clip(-1, 1).astype(np.float32)
        effects = np.array([model.outcomes(z, other) - model.outcomes(z, u) for model in (self._model, *self._judges)])
        tolerance = np.r_[np.full(z.shape[1], np.inf if steps.terminated.all() else KNOWN), KNOWN_REWARD]
        agreed, tested = (effects.std(axis=0, ddof=1) < tolerance).all(axis=1), (other != u).any(axis=1)
        return float(agreed[tested].sum() / max(tested.sum(), 1))

    def _hidden_state(self) -> bool:
        """Whether a judge's errors at successive held-out rows are clearly related, in any coordinate."""
        successor, steps = self.data.successors()[0], self.experience.steps
        for k, judge in enumerate(self._judges):
            rows = np.flatnonzero((self._folds == k) & (successor >= 0) & (successor < len(successor)))
            rows = rows[:: len(rows) // 4096 + 1]
            now, then = (judge.errors(steps.rows(each)).clip(-1, 1) for each in (rows, successor[rows]))
            products = now * then
            if (
                np.abs(products.sum(axis=0)) > np.maximum(3 * np.linalg.norm(products, axis=0), PERSISTENT**2 * len(rows))
            ).any():
                return True
        return False


def _linear(z: np.ndarray, u: np.ndarray) -> bool:
    """Whether the actions are a linear function of the state. Plants with opposite effects of them then give the same log."""
    design = np.c_[np.ones(len(z)), z]
    left = u - design @ np.linalg.lstsq(design.T @ design, design.T @ u, 1e-12)[0]
    return bool((np.abs(left).max(axis=0) <= 1e-3 * u.std(axis=0) + 1e-6).all())


def _integrates(data: Transitions, steps: Steps) -> bool:
    """
    Whether the commands follow a linear law with memory, as a PI controller's do between their limits.

    Its integral follows loads that nobody measures. That looks like exploration, and shows an effect that is not there.
    """
    successor, free = data.successors()[0], (np.abs(steps.u) < 1).all(axis=1)
    rows = np.flatnonzero((successor >= 0) & (successor < len(successor)) & free)
    rows = rows[free[successor[rows]]]
    before, after = steps.rows(rows), steps.rows(successor[rows])
    design, kept = np.c_[np.ones(len(rows)), before.z, before.u, after.z], np.ones(len(rows), bool)
    if len(rows) < max(len(free) // 2, 4 * design.shape[1]):
        return False
    for _ in range(2):  # a few rows follow other rules, as where the integral was held
        left = np.abs(after.u - design @ np.linalg.lstsq(design[kept], after.u[kept], None)[0])
        kept = left.max(axis=1) <= np.quantile(left.max(axis=1), 0.99)
    mechanical = (left[kept].mean(axis=0) <= MECHANICAL * np.abs(after.u - before.u).mean(axis=0) + 1e-6).all()
    return bool(mechanical) and not _linear(after.z[kept], after.u[kept])  # with no memory, the rows at a limit still count
