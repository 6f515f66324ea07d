"""One version of a policy, and the states that it has met."""

import math
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors import Actor, GainSchedule, Regulator
from sb3_stateagg.agent.actions import MAX_ACTIONS
from sb3_stateagg.partitions import Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.reading.cells import Survey, cells_of
from sb3_stateagg.reading.laws import Laws
from sb3_stateagg.values import Function
from sb3_stateagg.values.actions import NO_MASKS

SURVEYED = 8192  # states that place and count the cells of a gain schedule


class Visited(NamedTuple):
    """A sample of the states of training, in no order."""

    x: np.ndarray
    masks: np.ndarray  #: what was allowed in each; no columns if that is everything, or is not known


def action_values(function: Function, x: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
    """Q of every state with every one of the learner's ``actions``; by default, with all of its list."""
    scores = function.scores(x)
    if actions is not None:
        scores = scores[:, actions] if function.actions.listed else scores @ function.actions.loads(actions).T
    return function.base(x)[:, None] + scores


def sample_of(partition: Partition, n: int) -> np.ndarray:
    """At most ``n`` of the points that a partition has observed."""
    sample = partition.sample[: partition.seen]
    return sample[_some(len(sample), n)]


def _some(size: int, n: int) -> np.ndarray:
    return np.random.default_rng(0).choice(size, min(n, size), replace=False)


class View:
    """
    A policy as it is now, for answers that belong together even while another thread trains.

    ``actor`` chooses the actions, and has the ``cells``. ``function`` and ``partition`` are the estimator's.
    """

    def __init__(self, policy: AggregationPolicy) -> None:
        self.policy, self.codec, self.coordinates = policy, policy.action_codec, policy.observations.coordinates
        actor = policy.actor
        #: What the actor's scores are called, unless they are the action values.
        self.noun = (
            "logit" if isinstance(actor, GainSchedule) else "preference" if actor is policy.contest.kept.actor else None
        )
        self.function = actor if isinstance(actor, Function) and not self.noun else policy.function
        if policy.estimator.online:  # its steps write into these arrays
            self.function = copy(self.function)
            fields = vars(self.function)
            fields.update({key: fields[key].copy() for key in ("values", "weights", "visits") if key in fields})
        self.actor: Actor = actor if self.noun else self.function
        self.partition, self.cells = self.function.partition, cells_of(self.actor)
        #: None unless a gain schedule acts.
        self.laws = Laws.of(actor, self.codec) if isinstance(actor, GainSchedule) else None
        #: The actor, if it has memory. Its actions here are those of an episode's first step.
        self.regulator = actor if isinstance(actor, Regulator) else None
        #: Whether ``codec.table`` can be had.
        self.has_table = math.prod(self.codec.counts) <= MAX_ACTIONS

    def act(self, x: np.ndarray, masks: np.ndarray = NO_MASKS) -> np.ndarray:
        """The greedy actions, as the env takes them."""
        return self.codec.decode(self.actor.best(x, masks))

    def q_values(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Q of every state with every one of the env's ``actions``."""
        return action_values(self.function, x, self.codec.encode(actions))

    def value(self, x: np.ndarray, masks: np.ndarray = NO_MASKS) -> np.ndarray:
        """Q of the greedy actions."""
        return self.function.value(x, self.actor.best(x, masks))

    @cached_property
    def survey(self) -> Survey:
        """Of the actor's cells."""
        return self.cells.survey(lambda: self.visited(SURVEYED).x, self.function.visits.sum())

    def centres(self) -> np.ndarray:
        """A state in each cell: its centre, moved into its box if an empty one has left it behind."""
        return self._inside(self.survey.points, self.cells.bounds())

    def _inside(self, points: np.ndarray, bounds: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
        centres = points[:, : len(self.coordinates)]
        return np.array(centres.clip(bounds[0], np.nextafter(bounds[1], -np.inf)) if bounds else centres, order="C")

    def visited(self, n: int) -> Visited:
        """At most ``n`` states, the same ones each time: from the memory, the partition's sample, or the counts of visits."""
        if memory := self.policy.memory:
            data = memory.transitions
            if data.next_mask.shape[1] and len(going := np.flatnonzero(~data.terminated)):
                rows = going[_some(len(going), n)]
                return Visited(data.next_obs[rows], data.next_mask[rows])
            x = data.obs[_some(len(data.obs), n)]
        else:
            x, visits = sample_of(self.policy.partition, n), self.function.visits.sum(axis=1)
            if not len(x) and visits.any():
                centres = self._inside(self.partition.centres, self.partition.bounds())
                x = centres[np.random.default_rng(0).choice(len(visits), n, p=visits / visits.sum())]
                x = np.where(self.coordinates.whole, x.round(), x)
        return Visited(np.ascontiguousarray(x[:, : len(self.coordinates)]), np.zeros((len(x), 0), bool))
