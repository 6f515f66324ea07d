"""Learn to act like a teacher, a fixed policy or a larger model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.agent.fitting import DEMONSTRATIONS, Clone, adding, fitter, steps_shown, with_earlier
from sb3_stateagg.agent.teachers import Teacher
from sb3_stateagg.planning import Demonstrations
from sb3_stateagg.planning.coverage import evenly
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice, Fitted, Memory, Transitions
from sb3_stateagg.values.actions import differs
from sb3_stateagg.values.inheritance import Inheritance

STUDENT_RANDOMNESS = 0.1  # of commands: a student that strays a little learns how the teacher recovers
DISPUTED = 0.2  # the share of its labels by which a teacher proves to be another one
LESSONS, LEAST_INTERVAL = 6, 500  # clonings in a call, and the steps between two
JITTER = 0.1  # of a state that a larger model is asked about, as a share of the difference between two others


class Student:
    """
    Chooses the actions of ``steps`` steps of imitation: the model's own, once it has any, with the teacher's as labels.

    So it learns on the states that its own mistakes lead to (DAgger).
    """

    def __init__(self, policy: AggregationPolicy, teacher: Teacher, steps: int) -> None:
        self.policy, self.teacher, self.estimator = policy, teacher, fitter(policy, "imitate")
        self.interval = max(steps // LESSONS, LEAST_INTERVAL)
        self.due, self.drives = self.estimator.seen + self.interval, policy.contest.demonstrated
        self.earlier = self.estimator.memory.transitions.obs.copy()
        self.before, self.labels = policy.actor, []  # type: Any, list[Demonstrations]

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, starts: np.ndarray | None) -> Choice:
        label, explorer = self.teacher(obs, x, masks, starts), self.policy.explorer
        if self.estimator.seen >= self.due:
            self.learn()
        self.labels.append(Demonstrations(x, label.action, masks))
        # A wrong choice can stall a plant for good, and the student must meet that without noise.
        explorer.rate = 0.0 if self.policy.task.actions.levels.any() else STUDENT_RANDOMNESS
        return explorer.choose_once(self.policy.actor, x, masks, explorer.rng) if self.drives else label

    def learn(self) -> None:
        """Clone the labels so far. Earlier demonstrations stay only while this teacher mostly agrees with them."""
        if not self.labels:
            return
        policy, estimator = self.policy, self.estimator
        shown = Demonstrations(*map(np.concatenate, zip(*self.labels, strict=True)))
        if differs(self.before.best(shown.x, shown.masks), shown.action).sum() >= DISPUTED * max(len(shown.x), 200):
            self.earlier = self.earlier[:0]
        if not policy.partition.fitted:
            estimator.adapt()
        _adopt(policy, estimator, with_earlier(policy, self.earlier, shown))
        self.due, self.drives = estimator.seen + self.interval, True


def copy_fixed_policy(policy: AggregationPolicy, n_envs: int) -> None:
    """After following a fixed policy: act, and later explore, as it did."""
    if isinstance(estimator := policy.estimator, Fitted) and estimator.memory and not policy.task.actions.joint:
        _adopt(policy, estimator, steps_shown(estimator.memory.transitions, n_envs))


def distil(
    large: AggregationPolicy,
    small: AggregationPolicy,
    n_envs: int,
    recode: Callable[[np.ndarray], np.ndarray] = lambda action: action,
) -> None:
    """
    Fit ``small`` to the actions of ``large``, at and around the states that it remembers.

    :param recode: from the actions of ``large`` to those of ``small``
    """
    memory, estimator, teacher = fitter(large, "shrink").memory, fitter(small, "shrink"), large.actor
    if memory:
        data = memory.transitions
    elif inherited := Inheritance.of(large.function, len(large.observations.coordinates), 0):
        data = inherited.rows
    else:
        raise ValueError("The model has learned nothing yet, so there is nothing to shrink.")
    small.normalization.load_state_dict(large.normalization.state_dict())
    x, _, masks = steps_shown(data, n_envs)
    columns = {name: getattr(data, name) for name in ("terminated", "follow", "greedy", "next_mask")}
    with adding(small, estimator, Transitions.of(x, recode(data.action), data.reward, data.next_obs, **columns)):
        alike = large.action_space == small.action_space
        if isinstance(teacher, GainSchedule) and alike and teacher.n_cells <= small.partition.max_cells:
            small.contest.start_from(teacher, estimator.seen, len(x))
        else:
            if estimator.smooths:  # a student strays, and must know the way back
                rng = small.explorer.rng
                rows = np.r_[evenly(x, DEMONSTRATIONS // 2, rng), rng.integers(len(x), size=DEMONSTRATIONS // 2)]
                (one, other), real = x[rng.choice(rows, (2, len(rows)))], ~small.observations.coordinates.whole
                moves = JITTER * rng.random((len(rows), 1)) * (one - other) * real
                x, masks = (x[rows] + moves).clip(x.min(axis=0), x.max(axis=0)), masks[rows]
            _adopt(small, estimator, Demonstrations(x, recode(teacher.best(x, masks)), masks))
    if not memory:  # made-up transitions must fade as real ones come
        estimator.remember(Memory(small.task.buffer_size))


def _adopt(policy: AggregationPolicy, estimator: Fitted, shown: Demonstrations) -> None:
    with one_thread():
        policy.contest.start_from(Clone(estimator, shown, policy.explorer.rng).actor, estimator.seen, len(shown.x))
