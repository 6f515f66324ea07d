"""Learn to act like a teacher or a larger model, on the states that the student's own actions lead to (DAgger)."""

from typing import Any

import numpy as np

from sb3_stateagg._utils.state import snapshot
from sb3_stateagg.agent.fitting import ROUGH_ROWS, copy_habit, fitter, fitting
from sb3_stateagg.agent.teachers import Teacher
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice, Fitted, Function, Memory
from sb3_stateagg.values.habit import evenly
from sb3_stateagg.values.inheritance import Inheritance
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Trial

STUDENT_RANDOMNESS = 0.1  # a student that strays a little learns how the teacher recovers
GROWING = 0.4  # the share of the steps in which the partition places the cells; gradient descent then takes over
REFINEMENTS = 8  # per call, if they are at least 500 steps apart
SHRINKING_ROUNDS, SHRINKING_STEPS, LABELS_PER_ROUND = 4, 500, 2500


class Student:
    """Chooses the actions of ``steps`` steps of imitation: the model's own, once it has any, with the teacher's as labels."""

    def __init__(self, policy: AggregationPolicy, teacher: Teacher, steps: int) -> None:
        self.policy, self.teacher, self.estimator = policy, teacher, fitter(policy, "imitate")
        earlier = self.estimator.anchor
        self.anchor = None if earlier is None or earlier.logged else earlier
        self.interval = max(steps // REFINEMENTS, 500)
        self.due = self.estimator.seen + max(GROWING * steps, 500)

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, per_env: bool) -> Choice:
        label, explorer, estimator = self.teacher(obs, x, masks, per_env), self.policy.explorer, self.estimator
        if self.anchor is None:
            estimator.hold_to(x, label.action)
            explorer.stay_near()
        else:
            self.anchor.add(x, label.action)
        self.anchor = estimator.anchor
        assert self.anchor is not None
        self.anchor.since = estimator.seen + len(x)
        if estimator.seen >= self.due and estimator.smooths:
            estimator.refine(0.25)
            self.due += self.interval
            self.policy.partition.postpone(self.interval + 2 * len(x))
        explorer.rate, function = STUDENT_RANDOMNESS, estimator.function
        return label if function.pull is None else explorer.choose(function, x, masks, False)

    def finish(self) -> None:
        """Use the last labels too."""
        if self.anchor is not None:
            if not (self.estimator.smooths and self.policy.partition.fitted):
                self.estimator.adapt()
            self.estimator.refine(1.0)


def distil(large: AggregationPolicy, small: AggregationPolicy) -> None:
    """Fit ``small`` to the actions of ``large``, on the states that it remembers and on those that ``small`` would reach."""
    memory, estimator, teacher = fitter(large, "shrink").memory, fitter(small, "shrink"), large.function
    if memory:
        data = memory.transitions
    elif inherited := Inheritance.of(teacher, len(large.observations.coordinates), 0):
        data = inherited.rows
    else:
        raise ValueError("The model has learned nothing yet, so there is nothing to shrink.")
    small.normalization.load_state_dict(large.normalization.state_dict())
    with fitting(small, estimator, data, teacher.best(data.obs)):
        if estimator.smooths and Simulator.suits(data, teacher):
            _drive(estimator, teacher, Simulator(data, teacher, small.task.horizon))
        else:
            copy_habit(estimator)
    if not memory:  # made-up transitions must fade as real ones come
        estimator.remember(Memory(small.task.buffer_size))


def _drive(estimator: Fitted, teacher: Function, simulator: Simulator) -> None:
    """Let the student drive in the simulator, and keep the round's student that does best there."""
    best, trial = -np.inf, Trial.of(teacher, simulator, 1.0, SHRINKING_STEPS)
    with estimator.remembering(ROUGH_ROWS):
        for _ in range(SHRINKING_ROUNDS):
            x, old = trial.states[evenly(trial.states, LABELS_PER_ROUND)], estimator.habit
            estimator.hold_to(np.r_[old.x, x], np.r_[old.action, teacher.best(x)])
            estimator.refine(0.75)
            trial = Trial.of(estimator.function, simulator, 1.0, SHRINKING_STEPS)
            if trial.returns.mean() >= best:
                best, restore = trial.returns.mean(), snapshot(estimator, estimator.partition)
        restore()
