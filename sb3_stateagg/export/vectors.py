"""Observations with Python's answers, by which a target can test itself."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors import Actor, GainSchedule, Regulator
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Expansion, Function
from sb3_stateagg.values.support import Support

N_VECTORS = 4
N_CANDIDATES = 128
N_LEADING = 12  # steps that fill a regulator's memory before those
TOLERANCE = 0.01  # of a command's range
_NUDGE = 1e-3  # of a coordinate's spread
_ROUNDING = 1e-6  # of the sum of the magnitudes of a score's terms


class Vectors(NamedTuple):
    """A row of each for every step of one episode."""

    observations: np.ndarray
    actions: np.ndarray
    statuses: np.ndarray


def choose_vectors(policy: AggregationPolicy, actor: Actor, support: Support, dtype: type) -> Vectors:
    """A few observations with different actions and statuses, none so near a boundary that rounding decides it."""
    partition, whole = policy.partition, policy.observations.coordinates.whole
    centres = (actor if isinstance(actor, Function) else policy.function).partition.centres
    points = np.vstack([partition.sample[: partition.seen], centres])[:, : len(whole)]
    x = points[np.linspace(0, len(points) - 1, N_CANDIDATES).astype(int)]
    x[-1] = 5 * x.max(axis=0) - 4 * x.min(axis=0)  # far from the data
    x = np.where(whole, x.round(), x).astype(dtype).astype(float, order="C")
    best, status, rng = actor.best(x), support.status(x), np.random.default_rng(0)

    scores, noise = actor.preferences(x), _rounding(actor, x)
    doubts = np.zeros(len(x))
    for _ in range(8):
        nudge, error = _NUDGE * x[:-1].std(axis=0) * ~whole * rng.normal(size=x.shape), noise * rng.normal(size=scores.shape)
        for side in (-1, 1):
            doubts += support.status(x + side * nudge) != status
            for other in (
                actor.best(x + side * nudge),
                actor.actions.greedy(scores + side * error, softness=actor.softness),
            ):
                doubts += np.abs(other - best).reshape(len(x), -1).max(axis=1) > TOLERANCE

    # Among the surest, take first those whose answer is new.
    answers = np.c_[status, np.round(best).reshape(len(x), -1)]
    sure = np.flatnonzero(doubts == doubts.min())
    sure = sure[np.sort(np.unique(x[sure], axis=0, return_index=True)[1])]
    new = np.isin(np.arange(len(sure)), np.unique(answers[sure], axis=0, return_index=True)[1])
    rows = sure[np.lexsort((sure != len(x) - 1, ~new & (sure != len(x) - 1)))][:N_VECTORS]
    rows, actions = _episode(actor, x, sure, rows) if isinstance(actor, Regulator) else (rows, best[rows])
    return Vectors(x[rows], policy.action_codec.decode(actions).reshape(len(rows), -1), status[rows])


def _episode(regulator: Regulator, x: np.ndarray, sure: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of ``x`` and their commands: ``sure`` ones that swing the commands within their limits, then ``last``."""
    past, rows, commands = regulator.loops.blank(1, len(regulator.start)), [], []
    for step in range(N_LEADING + len(last)):
        if step < N_LEADING:  # a command at its limit would hide a wrong sum
            outputs = regulator.after(past.repeat(len(sure), axis=0)).outputs(x[sure])
            rows.append(sure[np.abs(outputs - 0.5 * (-1) ** (step // 3)).max(axis=1).argmin()])
        else:
            rows.append(last[step - N_LEADING])
        now, point = regulator.after(past), x[rows[-1:]]
        commands.append(now.best(point))
        past = now.remember(point, commands[-1])
    return np.array(rows), np.vstack(commands)


def _rounding(actor: Actor, x: np.ndarray) -> np.ndarray | float:
    """How far a target's arithmetic may move each score."""
    if isinstance(actor, Expansion):
        terms = actor.basis.features(actor.actions.points(x)) @ np.abs(actor.weights[1:]).T
        return _ROUNDING * terms.reshape(len(x), -1) / np.sqrt(len(actor.basis))
    if isinstance(actor, GainSchedule):
        return _ROUNDING * (np.abs(actor.laws(x)).max(axis=1) * actor.weights(x)).sum(axis=1, keepdims=True)
    return 0.0
