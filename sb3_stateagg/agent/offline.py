"""Learn from what exists already: a log, a teacher, or a larger model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from sb3_stateagg._utils.state import all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.agent.teachers import Teacher
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice, Fitted, Memory, Transitions
from sb3_stateagg.values.anchor import CAPACITY, Anchor
from sb3_stateagg.values.inheritance import Inheritance
from sb3_stateagg.values.memory import RUN

if TYPE_CHECKING:
    from sb3_stateagg.data import Log

MAX_REMEMBERED = 1_000_000  # rows of a log; the memory grows to hold them
PLACING_ROWS = 16_384  # the cells are placed on so many, and the values then fitted to all
ADAPTATIONS = 8
REFITS_PER_ADAPTATION = 3
FINAL_REFITS = 8
RANDOMNESS = 0.2  # of the policy that is valued on a log
STUDENT_RANDOMNESS = 0.1  # a student that strays a little learns how the teacher recovers


@dataclass(frozen=True)
class FitReport:
    """What a policy that was fitted to a log rests on. Print it."""

    rows: int  #: transitions in the log
    used: int  #: those that the memory holds
    evidence: float  #: the share of logged states near which the log tried different actions
    departure: float  #: the share in which the policy does not do what the log usually did

    def __str__(self) -> str:
        return (
            f"Fitted {self.used:,} of {self.rows:,} transitions. The log tried different actions near {self.evidence:.0%} "
            f"of its states. The policy departs from the log's usual action in {self.departure:.0%} of them."
        )


def transitions_of(log: "Log", policy: AggregationPolicy) -> Transitions:
    """The rows of ``log``, checked against the policy's spaces."""
    sizes = (
        (log.observations.shape[1], log.actions.shape[1]),
        (len(policy.observations.coordinates), len(policy.action_codec.low)),
    )
    if sizes[0] != sizes[1]:
        raise ValueError(f"The log has {sizes[0]} coordinates of observations and actions, and the model has {sizes[1]}.")
    obs, next_obs = np.ascontiguousarray(log.observations), np.ascontiguousarray(log.next_observations)
    for x in (obs, next_obs):
        policy.partition.check(x, "the log's transition")
    ended = log.terminations | log.truncations
    columns = {"terminated": log.terminations, "follow": (~ended).astype(np.int64), "greedy": np.zeros(len(obs))}
    return Transitions.of(obs, policy.action_codec.encode(log.actions), log.rewards, next_obs, **columns)


def fit_transitions(policy: AggregationPolicy, data: Transitions, progress_bar: bool = False) -> FitReport:
    """Fit ``policy`` to ``data`` and to what it remembers, staying near the actions of ``data``."""
    _fit(policy, data, data.action, True, progress_bar)
    estimator = _fitter(policy, "fit")
    assert estimator.anchor is not None
    with one_thread():
        report = FitReport(
            len(data.reward), min(len(estimator.memory), len(data.reward)), *estimator.anchor.review(policy.function)
        )
    if progress_bar:
        tqdm.write(str(report))
    return report


def distil(large: AggregationPolicy, small: AggregationPolicy) -> None:
    """Fit ``small`` to the actions of ``large``, on the states that it remembers."""
    estimator = _fitter(large, "shrink")
    if estimator.memory:
        data = estimator.memory.transitions
    elif inherited := Inheritance.of(large.function, len(large.observations.coordinates), 0):
        data = inherited.rows
    else:
        raise ValueError("The model has learned nothing yet, so there is nothing to shrink.")
    small.normalization.load_state_dict(large.normalization.state_dict())
    _fit(small, data, large.function.best(data.obs), False, False)
    if not estimator.memory:  # made-up transitions must fade as real ones come
        _fitter(small, "shrink").remember(Memory(small.task.buffer_size))


def transfer(old: AggregationPolicy, new: AggregationPolicy) -> None:
    """Fit ``new``, which has an env's spaces, to the log that ``old`` was fitted to."""
    sizes = [(len(each.observations.coordinates), len(each.action_codec.low)) for each in (old, new)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"The log had {sizes[0]} coordinates of observations and actions, and the env has {sizes[1]}.")
    if not old.memory or old.anchor is None:
        raise ValueError("The env's spaces differ from the log's, and the model was saved without the log: fit it again.")
    data = old.memory.transitions
    new.partition.check(data.obs, "the log's transition")
    action, labels = (new.action_codec.encode(old.action_codec.decode(a)) for a in (data.action, old.function.best(data.obs)))
    data = Transitions.of(
        data.obs, action, data.reward, data.next_obs, terminated=data.terminated, follow=data.follow, greedy=data.greedy
    )
    _fit(new, data, action if old.anchor.logged else labels, old.anchor.logged, False)


def anchor_to_memory(policy: AggregationPolicy) -> None:
    """After following a fixed policy: act, and later explore, near what it did."""
    if isinstance(estimator := policy.estimator, Fitted) and estimator.memory and not policy.task.actions.joint:
        data = estimator.memory.transitions
        estimator.anchor = Anchor.to(data.obs, data.action, True, estimator.seen)
        policy.explorer.stay_near()
        estimator.refit()


class Student:
    """Chooses the actions of imitation: the model's own, once it has any, with the teacher's as labels."""

    def __init__(self, policy: AggregationPolicy, teacher: Teacher) -> None:
        self.policy, self.teacher, self.estimator = policy, teacher, _fitter(policy, "imitate")
        earlier = self.estimator.anchor
        self.anchor = None if earlier is None or earlier.logged else earlier

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, per_env: bool) -> Choice:
        label, explorer, function = self.teacher(obs, x, masks, per_env), self.policy.explorer, self.policy.function
        if self.anchor is None:
            self.anchor = self.estimator.anchor = Anchor.to(x, label.action, False, self.estimator.seen)
            explorer.stay_near()
        else:
            self.anchor.add(x, label.action)
        self.anchor.since = self.estimator.seen + len(x)
        explorer.rate = STUDENT_RANDOMNESS
        return label if function.pull is None else explorer.choose(function, x, masks, False)

    def finish(self) -> None:
        """Use the last labels too."""
        if self.anchor is not None:
            _settle(self.policy, 3, 1)


def _fitter(policy: AggregationPolicy, method: str) -> Fitted:
    if not isinstance(policy.estimator, Fitted) or policy.task.actions.joint:
        raise ValueError(f"{method}() needs the estimator fitted_gp or fitted_table, without joint_actions.")
    return policy.estimator


def _fit(policy: AggregationPolicy, data: Transitions, labels: np.ndarray, logged: bool, progress_bar: bool) -> None:
    estimator, task, n = _fitter(policy, "fit"), policy.task, len(data.reward)
    with (
        all_or_nothing(estimator, policy.partition, task, policy.arguments),
        tqdm(total=ADAPTATIONS + FINAL_REFITS, desc="Fitting", disable=not progress_bar) as bar,
    ):
        capacity = max(task.buffer_size, min(len(estimator.memory) + n, MAX_REMEMBERED))
        task.buffer_size = policy.arguments.buffer_size = capacity
        task.fixed, task.epsilon, task.randomness = False, 0.0, RANDOMNESS * estimator.factored
        whole, few = Memory(capacity), Memory(capacity)
        if estimator.memory:
            whole.add(estimator.memory.transitions)
        whole.add(data)
        few.add(whole.transitions.rows(np.arange(len(whole)) // RUN % -(-len(whole) // PLACING_ROWS) == 0))
        policy.partition.gather(data.obs)
        estimator.seen += n
        x = data.obs
        if (earlier := estimator.anchor) is not None and earlier.logged == logged:
            shown, stride = earlier.shown.transitions, -(-n // CAPACITY)
            x, labels = np.r_[shown.obs, x[::stride]], np.r_[shown.action, labels[::stride]]
        estimator.anchor = Anchor.to(x, labels, logged, estimator.seen)

        estimator.memory = few
        for _ in range(ADAPTATIONS):
            _settle(policy, 1, REFITS_PER_ADAPTATION)
            bar.update()
        estimator.memory = whole
        for _ in range(FINAL_REFITS):
            estimator.refit()
            bar.update()
    policy.explorer.stay_near()


def _settle(policy: AggregationPolicy, adaptations: int, refits: int) -> None:
    """Adapt the cells and refit the values, with no new data."""
    for _ in range(adaptations):
        adapted = policy.partition.adapt(policy.estimator.guide()) is not None  # which refits once
        for _ in range(refits - adapted):
            policy.estimator.refit()
