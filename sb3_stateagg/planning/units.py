"""The units in which the planner works, and the remembered transitions in them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.actors.schedule import n_outputs
from sb3_stateagg.planning.constraints import Constraints, walls
from sb3_stateagg.values import ActionSet, Transitions
from sb3_stateagg.values.functions import shaped

LEAST_VARIANCE = 0.02  # of a standardised direction: whitening stops here
MARGINS = 0.1, 1.0  # imagined states stay so many deviations from the range of the real ones; more where going there costs
FAR = 1e3  # no whitened state or change lies further out, so that single precision holds whatever follows
WIDE, NARROW = 0.5, 0.005  # standard deviations of a command: in wide exploration, and the least that sets a scale


class Record(NamedTuple):
    """What has happened, in the user's units."""

    data: Transitions  #: without glitches
    fences: np.ndarray  #: the limits to which a policy clips its readings
    ignored: np.ndarray  #: the coordinates that it must not depend on


@dataclass(frozen=True, eq=False)
class Units:
    """States are whitened, their changes are in units of ``step``, and rewards span about 1."""

    mean: np.ndarray
    covariance: np.ndarray  #: 0 for a coordinate that is ignored
    step: np.ndarray
    action: np.ndarray  #: the mean of each input, and its spread relative to that of wide exploration, up to 1
    reward: np.ndarray  #: an offset and a scale

    @classmethod
    def of(cls, x: np.ndarray, action: np.ndarray, actions: ActionSet, weights: np.ndarray, ignored: np.ndarray) -> "Units":
        """Those that cloning needs: of the states ``x``, which count as ``weights`` say, and of the actions."""
        u, weights = inputs_of(action, actions), weights / weights.sum()
        mean = x[0] + weights @ (x - x[0])  # exact for a constant
        centred = (x - mean) * ~ignored
        spread = np.ones(u.shape[1]) if actions.levels.any() else u.std(axis=0).clip(NARROW, WIDE) / WIDE
        return cls(
            mean, centred.T * weights @ centred, 0 * mean, np.array([u.mean(axis=0), spread], float), np.array([0.0, 1.0])
        )

    def with_outcomes(self, data: Transitions, weights: np.ndarray) -> "Units":
        """With the units of the changes and of the rewards in ``data``."""
        reward, ends = data.reward, data.terminated.any()
        step = np.sqrt(weights @ np.square(data.next_obs - data.obs) / weights.sum() + 1e-8 * self.covariance.diagonal())
        # After a termination every reward is 0, so there the offset matters. Large last rewards must not dwarf the others.
        spans = np.ptp(np.quantile(reward, [0.005, 0.995])), np.ptp(reward) * (0.05 if ends else 0.5)
        scale = max(*spans, np.abs(reward).mean() * ends, 1e-100)
        return replace(self, step=step * (self.covariance.diagonal() > 0), reward=np.array([reward.mean() * ~ends, scale]))

    def towards(self, new: "Units", share: float) -> "Units":
        """Part of the way to ``new``, so that the networks can follow. The offset stays until there is a termination."""
        pairs = zip(self.state().values(), new.state().values(), strict=True)
        mean, covariance, step, action, (_, scale) = (old + share * (wanted - old) for old, wanted in pairs)
        counts = new.covariance.diagonal() > 0
        reward = self.reward[0] * bool(new.reward[0]), new.reward[1] if new.reward[1] > 2 * scale else scale
        return Units(mean, covariance * np.outer(counts, counts), step * counts, action, np.array(reward))

    @cached_property
    def whitening(self) -> np.ndarray:
        """The matrix from ``x - mean`` to whitened states."""
        deviation = np.sqrt(self.covariance.diagonal())
        unit = np.divide(1.0, deviation, out=np.zeros_like(deviation), where=deviation > 0)
        variances, axes = np.linalg.eigh(self.covariance * unit * unit[:, None])
        return unit[:, None] * (axes / np.sqrt(np.maximum(variances, 0) + LEAST_VARIANCE)) @ axes.T

    def whitened(self, x: np.ndarray) -> np.ndarray:
        """States as the networks take them."""
        return ((x - self.mean) @ self.whitening).clip(-FAR, FAR).astype(np.float32)

    def schedule(self, table: np.ndarray, actions: ActionSet, fences: np.ndarray) -> GainSchedule:
        """The actor whose ``table`` applies to whitened states."""
        if not np.ptp(table[:, 1:], axis=2).any():  # one law needs one cell
            table = np.concatenate([0 * table[:, :1, :1], table[:, 1:, :1]], axis=1)
        gains = np.tensordot(self.whitening, table[1:], 1)
        return GainSchedule(actions, fences, self.mean, np.concatenate([table[:1], gains]))

    def state(self) -> State:
        """Under the keys of the file format."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restored(cls, state: State, size: int, actions: ActionSet) -> "Units":
        """The inverse of :meth:`state`, for ``size`` coordinates; or ``ValueError``."""
        shapes = (size,), (size, size), (size,), (2, n_outputs(actions)), (2,)
        return cls(*[shaped(state, field.name, *shape) for field, shape in zip(fields(cls), shapes, strict=True)])


class Steps(NamedTuple):
    """Transitions as the networks take them, in single precision."""

    z: np.ndarray
    u: np.ndarray  #: commands, or one-hot choices
    next_z: np.ndarray
    change: np.ndarray
    stopped: np.ndarray  #: 1 where the change ended at an upper wall, and -1 at a lower one
    reward: np.ndarray
    terminated: np.ndarray

    def rows(self, index: np.ndarray) -> "Steps":
        """The chosen rows of every column."""
        return Steps(*[column.take(index, axis=0) for column in self])


class Experience(NamedTuple):
    """What the planner learns from."""

    steps: Steps
    actions: ActionSet
    units: Units
    constraints: Constraints
    stride: int  #: rows from one step of an env to its next
    cautious: bool  #: imagined steps beyond the range of these are penalised

    @classmethod
    def of(cls, data: Transitions, actions: ActionSet, units: Units, cautious: bool = False) -> "Experience":
        """From transitions in the user's units."""
        x, (low, high) = data.next_obs, walls(data.next_obs)
        columns = (
            units.whitened(data.obs),
            inputs_of(data.action, actions),
            units.whitened(x),
            np.divide(x - data.obs, units.step, out=np.zeros_like(x), where=units.step > 0).clip(-FAR, FAR),
            1.0 * (x == high) - (x == low),
            (data.reward - units.reward[0]) / units.reward[1],
            data.terminated,
        )
        steps = Steps(*[np.ascontiguousarray(column, np.float32) for column in columns])
        constraints = Constraints.of(x, MARGINS[cautious], units.mean, units.step)
        return cls(steps, actions, units, constraints, max(int(data.follow[-1000:].max()), 1), cautious)


def inputs_of(action: np.ndarray, actions: ActionSet) -> np.ndarray:
    """A batch of actions as the networks take them."""
    return actions.loads(action, np.float32) if actions.levels.any() else action.astype(np.float32)
