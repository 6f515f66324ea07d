"""The steps that fitting a log, imitating a teacher and shrinking a model share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sb3_stateagg._utils.state import all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions.readings import outside
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Fitted, Memory, Transitions
from sb3_stateagg.values.coverage import evenly
from sb3_stateagg.values.gains import around

DEMONSTRATIONS = 10_000  # the most that one call adds
ROUGH_ROWS = 2048  # enough for values while only the demonstrations shape the cells
PLACINGS = 3
FIRST_ADAPTATION = 500  # steps into any later learning
RANDOMNESS = 0.2  # of the policy that is valued on a log


def fitter(policy: AggregationPolicy, method: str) -> Fitted:
    """The estimator of ``policy``, if ``method`` can work with it."""
    if not isinstance(policy.estimator, Fitted) or policy.task.actions.joint:
        raise ValueError(f"{method}() needs the estimator fitted_gp or fitted_table, without joint_actions.")
    return policy.estimator


@contextmanager
def adding(policy: AggregationPolicy, estimator: Fitted, data: Transitions) -> Iterator[None]:
    """Remember ``data``, and after the block fit the values to the whole memory. An error undoes everything."""
    task, partition, n = policy.task, policy.partition, len(data.reward)
    with all_or_nothing(estimator, partition, task, policy.arguments), one_thread():
        needed = min(len(estimator.memory) + n, estimator.max_remembered)
        task.buffer_size = policy.arguments.buffer_size = max(task.buffer_size, needed)
        task.fixed, task.epsilon, task.randomness = False, 0.0, RANDOMNESS * estimator.factored
        for name in ("sample", "sample_times", "extremes", "extreme_times"):  # these are written in place
            setattr(partition, name, getattr(partition, name).copy())
        partition.gather(data.obs)
        estimator.memory = Memory.of(task.buffer_size, estimator.memory.transitions, estimator.vetted(data))
        estimator.seen += n
        yield
        # A kernel fit acts on the mean of its last fits. A table needs more sweeps, since nothing smooths its values.
        for _ in range(2 if estimator.smooths else 8):
            estimator.refit()


@contextmanager
def fitting(policy: AggregationPolicy, estimator: Fitted, data: Transitions, labels: np.ndarray) -> Iterator[None]:
    """As :func:`adding`, with the cells placed for taking the actions ``labels``. The block may improve on that."""
    with adding(policy, estimator, data):
        x, labels = demonstrations(estimator, data.obs, labels)
        if estimator.anchor is not None:
            shown = estimator.anchor.shown.transitions
            x, labels = np.r_[shown.obs, x], np.r_[shown.action, labels]
        with estimator.remembering(ROUGH_ROWS):
            place_cells(estimator, x, labels)
        yield
    policy.explorer.stay_near()
    policy.partition.postpone(FIRST_ADAPTATION)


def demonstrations(estimator: Fitted, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states and actions that a clone is fitted to: an even sample, and for continuous commands more around those."""
    readings = estimator.partition.readings()
    sound = np.flatnonzero(~outside(x, readings.real))
    rows = np.union1d(sound[evenly(x[sound], DEMONSTRATIONS)], readings.rare(x))
    x, labels = x[rows], labels[rows]
    if not estimator.smooths or estimator.actions.levels.any():
        return x, labels
    more, commands = around(x, labels)
    # Other partitions may refuse a state beyond the logged ones, such as a negative one.
    kept = estimator.partition.movable | ((more >= x.min(axis=0)) & (more <= x.max(axis=0))).all(axis=1)
    return np.r_[x, more[kept]], np.r_[labels, commands[kept]]


def place_cells(estimator: Fitted, x: np.ndarray, labels: np.ndarray) -> None:
    """Anchor to demonstrations, and adapt the cells to them."""
    stride = len(x) // (2 * ROUGH_ROWS) + 1 if estimator.smooths else 1
    estimator.hold_to(x[::stride], labels[::stride])
    for _ in range(PLACINGS):
        estimator.adapt()
    estimator.hold_to(x, labels)


def copy_habit(estimator: Fitted) -> None:
    """Shape the cells to the demonstrations, and make their usual action, without its noise, the one to stay near."""
    with estimator.remembering(ROUGH_ROWS):
        estimator.refine(1.0)
    estimator.hold_to(estimator.habit.x, estimator.habit.usual_action)
