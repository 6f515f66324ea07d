"""The steps that fitting a log, imitating a teacher and shrinking a model share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sb3_stateagg._utils.state import all_or_nothing
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.partitions.readings import outside
from sb3_stateagg.planning import Demonstrations, tables
from sb3_stateagg.planning.cloning import clone
from sb3_stateagg.planning.coverage import evenly, rarity
from sb3_stateagg.planning.units import Units
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Fitted, Function, Memory, Table, Transitions

DEMONSTRATIONS = 10_000  # the most that a clone is fitted to
PLACINGS, PLACING_ROWS = 3, 4096  # adaptations of the cells, and the rows that the values are fitted to meanwhile
FIRST_ADAPTATION = 500  # steps into any later learning
RANDOMNESS = 0.2  # of the policy that is valued on a log


def fitter(policy: AggregationPolicy, method: str) -> Fitted:
    """The estimator of ``policy``, if ``method`` can work with it."""
    if not isinstance(policy.estimator, Fitted) or policy.task.actions.joint:
        raise ValueError(f"{method}() needs the estimator fitted_gp or fitted_table, without joint_actions.")
    return policy.estimator


@contextmanager
def adding(policy: AggregationPolicy, estimator: Fitted, data: Transitions, place: bool = True) -> Iterator[None]:
    """Remember ``data``, ``place`` the cells anew, and fit the values. An error in the block undoes everything."""
    task, partition, n = policy.task, policy.partition, len(data.reward)
    with all_or_nothing(estimator, partition, task, policy.arguments), one_thread():
        needed = min(len(estimator.memory) + n, estimator.max_remembered)
        task.buffer_size = policy.arguments.buffer_size = max(task.buffer_size, needed)
        task.fixed, task.epsilon, task.randomness = False, 0.0, RANDOMNESS * estimator.factored
        task.logged, task.demonstrated = place, task.demonstrated or place
        for name in ("sample", "sample_times", "extremes", "extreme_times"):  # these are written in place
            setattr(partition, name, getattr(partition, name).copy())
        partition.gather(data.obs)
        estimator.memory = Memory.of(task.buffer_size, estimator.memory.transitions, estimator.vetted(data))
        estimator.seen += n
        if place:
            with estimator.remembering(PLACING_ROWS):
                for _ in range(PLACINGS):
                    estimator.adapt()
            partition.postpone(FIRST_ADAPTATION)
        converge(estimator)
        yield
        task.logged = False


def converge(estimator: Fitted) -> None:
    """Refit until the values have settled. A table needs more sweeps than kernels, since nothing smooths its values."""
    for _ in range(2 if estimator.smooths else 8):
        estimator.refit()


def steps_shown(data: Transitions, n_envs: int = 1) -> Demonstrations:
    """The states and actions of ``data``. A state's mask was stored with the step that led to it."""
    masks = np.roll(data.next_mask, data.follow.max() or n_envs, axis=0)
    return Demonstrations(data.obs, data.action, masks)


def with_earlier(policy: AggregationPolicy, x: np.ndarray, shown: Demonstrations) -> Demonstrations:
    """``shown``, and if the policy came from earlier demonstrations, its own actions at their states ``x``."""
    if not (policy.contest.demonstrated and len(x)):
        return shown
    x = x[evenly(x, DEMONSTRATIONS)]
    earlier = x, policy.actor.best(x), np.ones((len(x), shown.masks.shape[1]), bool)
    return Demonstrations(*map(np.concatenate, zip(earlier, shown, strict=True)))


class Clone:
    """
    ``actor`` takes the actions ``shown``: a gain schedule, or a table where the estimator is one.

    :ivar shown: those that it was fitted to: an even sample, without glitches
    """

    def __init__(self, estimator: Fitted, shown: Demonstrations, rng: np.random.Generator) -> None:
        partition, actions = estimator.partition, estimator.actions
        self.actor: GainSchedule | Function
        if actions.listed and not estimator.smooths:
            blank = Table.zero(partition, actions)
            cells, self.shown = partition.locate(shown.x), shown
            shares = cell_means(actions.loads(shown.action), cells, blank.values)
            self.actor = replace(blank, values=shares, visits=shares * np.bincount(cells, minlength=len(shares))[:, None])
            return
        readings = partition.readings()
        sound = np.flatnonzero(~outside(shown.x, readings.real))
        self.shown = shown = shown.rows(np.union1d(sound[evenly(shown.x[sound], DEMONSTRATIONS, rng)], readings.rare(shown.x)))
        shown = shown._replace(masks=shown.masks | (actions.loads(shown.action) > 0)) if shown.masks.size else shown
        self.units = Units.of(shown.x, shown.action, actions, rarity(shown.x), partition.ignored)
        self.table = clone(shown, actions, self.units, partition.max_cells, rng)
        self.actor = self.units.schedule(tables.plain(self.table), actions, partition.taming.table[:2])
