"""The greedy policy as plain arrays: all that the writers read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg.actors import Actor, GainSchedule
from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.export.geometry import Placement
from sb3_stateagg.partitions import Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import ActionSet, Expansion, Table
from sb3_stateagg.values.support import Support, support_of


@dataclass(frozen=True)
class Kernels:
    """``scores[columns] = sum over k of weights[k] / (squares[k] + |placement(x) - centres[k]|^2)``. The rest are 0."""

    placement: Placement
    centres: np.ndarray  #: shape (cells, coordinates)
    squares: np.ndarray  #: the squared widths
    weights: np.ndarray  #: shape (cells, len(columns))
    columns: np.ndarray


@dataclass(frozen=True)
class Ranks:
    """The scores are the cell's row. Ranks take less room than values, and keep every order and tie exactly."""

    partition: Partition
    ranks: np.ndarray


@dataclass(frozen=True)
class Outputs:
    """From the learner's choices or commands to the env's actions, flattened."""

    space: spaces.Space
    low: np.ndarray
    high: np.ndarray
    #: A row for each action of a list; a number for each value of each factor; None for commands.
    values: np.ndarray | None

    @property
    def whole(self) -> bool:
        """Whether actions are whole numbers."""
        return not np.issubdtype(self.space.dtype, np.floating)

    @property
    def no_action(self) -> int:
        """What stands for "no action" where NaN cannot: negative, and below every action."""
        return min(int(self.low.min()), 0) - 1


@dataclass(frozen=True)
class FrozenPolicy:
    """Its scores lead to the same actions as the actor's, but need not be the same numbers."""

    scores: Kernels | Ranks | GainSchedule
    actions: ActionSet
    softness: float
    outputs: Outputs
    support: Support


def exportable(model: Any) -> AggregationPolicy:
    """The policy of ``model``, or ``ValueError``."""
    policy = getattr(model, "policy", model)
    if not isinstance(policy, AggregationPolicy):
        raise ValueError(f"Only this package's models can be exported, once they have spaces. Got {type(model).__name__}.")
    if policy.normalization.hidden:
        raise ValueError(
            "Cannot see through VecNormalize, because another wrapper changes the observations after it. "
            "Train without VecNormalize, which these algorithms do not need, or make it the outermost wrapper."
        )
    return policy


def observation_parts(policy: AggregationPolicy) -> dict[Any, spaces.Space]:
    """The parts of a Dict or a Tuple by their keys, or else the whole space under the key None."""
    space: Any = policy.observation_space
    return {key: space if key is None else space[key] for key in policy.observations.shapes}


def freeze(policy: AggregationPolicy, actor: Actor, real: type) -> FrozenPolicy:
    """``actor``, one version of the policy, for arithmetic in ``real``."""
    scores: Kernels | Ranks | GainSchedule
    if isinstance(actor, GainSchedule):
        # From an origin that ``real`` holds exactly, a reading with a large offset loses nothing.
        scores, softness = actor.about(actor.origin.astype(real).astype(float)), actor.softness
    elif isinstance(actor, Expansion):
        scores, softness = _kernels(actor, real)
    elif isinstance(actor, Table) and actor.actions.listed:
        scores, softness = _ranks(actor), 0.0
    else:
        raise ValueError(f"Cannot export the values of {policy.estimator.name}, which are a {type(actor).__name__}.")
    return FrozenPolicy(scores, actor.actions, softness, _outputs(policy.action_codec), support_of(policy.estimator))


def _kernels(function: Expansion, real: type) -> tuple[Kernels, float]:
    """The kernels, and the softness on their scale."""
    actions, basis, weights = function.actions, function.basis, function.weights[1:]
    columns = np.arange(len(weights))
    if not actions.joint and actions.levels.all() and actions.sizes.max() > 1:
        # Only differences between a factor's values matter, and float holds those far better than the values.
        weights = weights - weights[actions.per_score(actions.firsts)]
        columns = np.delete(columns, actions.firsts)
    weights = (weights[columns] / basis.sharpness).T
    scale = max(np.abs(weights).max(), function.softness) or 1.0
    placement = Placement.of(basis.taming, basis.shift, basis.metric, real)
    return Kernels(
        placement, placement(basis.points), 1 / basis.sharpness, weights / scale, columns
    ), function.softness / scale


def _ranks(function: Table) -> Ranks:
    from scipy.stats import rankdata  # slow to import

    values = function.values
    return Ranks(
        function.partition, rankdata(values, "dense", axis=None if function.actions.joint else 1).reshape(values.shape)
    )


def _outputs(codec: ActionCodec) -> Outputs:
    actions, values = codec.actions, None
    if actions.listed:
        values = codec.table.reshape(actions.width, -1)
    elif not codec.continuous:
        choices = np.minimum(np.arange(actions.levels.max())[:, None], actions.levels - 1)
        table = codec.decode(choices).reshape(choices.shape)
        values = np.concatenate([table[:level, factor] for factor, level in enumerate(actions.levels)])
    return Outputs(codec.space, codec.low, codec.high, values)
