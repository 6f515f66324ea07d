"""Learn to act like a teacher or a larger model, on the states that the student's own actions lead to (DAgger)."""

from typing import Any

import numpy as np

from sb3_stateagg._utils.state import snapshot
from sb3_stateagg.agent.fitting import ROUGH_ROWS, copy_habit, fitter, fitting
from sb3_stateagg.agent.teachers import Teacher
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice, Fitted, Function, Memory
from sb3_stateagg.values.anchor import Anchor
from sb3_stateagg.values.coverage import evenly
from sb3_stateagg.values.habit import differs
from sb3_stateagg.values.inheritance import Inheritance
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Trial

STUDENT_RANDOMNESS = 0.1  # of commands: a student that strays a little learns how the teacher recovers
GROWING = 0.4  # the share of the steps in which the partition places the cells; gradient descent then takes over
DISPUTED = 0.2  # the share of its labels by which a teacher proves to be another one
REFINEMENTS = 8  # per call, if they are at least 500 steps apart
SHRINKING_ROUNDS, SHRINKING_STEPS, LABELS_PER_ROUND = 4, 500, 2500


class Student:
    """Chooses the actions of ``steps`` steps of imitation: the model's own, once it has any, with the teacher's as labels."""

    def __init__(self, policy: AggregationPolicy, teacher: Teacher, steps: int) -> None:
        self.policy, self.teacher, self.estimator = policy, teacher, fitter(policy, "imitate")
        self.interval = max(steps // REFINEMENTS, 500)
        self.due = self.estimator.seen + max(GROWING * steps, 500)
        # A wrong choice can stall a plant for good. The student must meet that without noise, and every repeat must count.
        self.choosing = bool(policy.task.actions.levels.any())
        self.own: Anchor | None = None  # the labels of this call alone
        self.disputed = 0  # those of them that the model did not expect

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, starts: np.ndarray | None) -> Choice:
        label, explorer, estimator = self.teacher(obs, x, masks, starts), self.policy.explorer, self.estimator
        self._note(x, masks, label.action)
        if estimator.seen >= self.due and estimator.smooths:
            estimator.refine(0.25)
            self.due += self.interval
            self.policy.partition.postpone(self.interval + 2 * len(x))
        explorer.rate, function = 0.0 if self.choosing else STUDENT_RANDOMNESS, estimator.function
        return label if function.pull is None else explorer.choose(function, x, masks, False)

    def _note(self, x: np.ndarray, masks: np.ndarray, label: np.ndarray) -> None:
        """Add labels to the anchor. Earlier demonstrations stay only while this teacher mostly agrees with them."""
        estimator, earlier = self.estimator, self.estimator.anchor
        if self.own is None:
            self.own = Anchor.to(x, label, False, 0)
            self.policy.explorer.stay_near()
        else:
            self.own.add(x, label)
        if earlier is not None and earlier is not self.own and not earlier.logged:
            earlier.add(x, label)
            self.disputed += int(differs(estimator.function.best(x, masks), label).sum())
            estimator.anchor = earlier if self.disputed < DISPUTED * max(self.own.shown.n_added, 200) else self.own
        else:
            estimator.anchor = self.own
        estimator.anchor.renew(estimator.seen + len(x))
        estimator.anchor.least_importance = float(self.choosing)

    def finish(self) -> None:
        """Use the last labels too."""
        if self.own is not None:
            if not (self.estimator.smooths and self.policy.partition.fitted):
                self.estimator.adapt()
            self.estimator.refine(1.0)


def distil(large: AggregationPolicy, small: AggregationPolicy, n_envs: int) -> None:
    """Fit ``small`` to the actions of ``large``, on the states that it remembers and on those that ``small`` would reach."""
    memory, estimator, teacher = fitter(large, "shrink").memory, fitter(small, "shrink"), large.function
    if memory:
        data = memory.transitions
    elif inherited := Inheritance.of(teacher, len(large.observations.coordinates), 0):
        data = inherited.rows
    else:
        raise ValueError("The model has learned nothing yet, so there is nothing to shrink.")
    small.normalization.load_state_dict(large.normalization.state_dict())
    masks = np.roll(data.next_mask, data.follow.max() or n_envs, axis=0)  # a state's mask was stored with the step to it
    with fitting(small, estimator, data, teacher.best(data.obs, masks)):
        if masks.size:  # a simulator knows no masks, and the usual action alone would lose the second best
            estimator.refine(1.0)
        elif estimator.smooths and Simulator.suits(data, teacher):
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
