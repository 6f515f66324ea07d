"""
What a policy depends on, found by asking it at and around visited states.

Nothing here looks inside the actor, so the answers hold for tables as they do for smooth estimators.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_stateagg.reading.text import listing, plain
from sb3_stateagg.reading.view import View, Visited

ANCHORS = 256  # states at which slopes are measured
PAIRS = 32  # of opposite nudges, for each of two estimates of a slope
NUDGE = 0.4  # their size, in deviations of the visited states
FLOOR = 0.02  # of the variance along a direction in which the states hardly vary
MAX_OUTPUTS = 16
MAX_TERMS = 32
FAITHFUL = 0.99  # the share of a direction's variance that its few terms must reproduce


class Direction(NamedTuple):
    """A weighted sum of a few coordinates."""

    terms: list[int]  #: the coordinates, the weightiest first
    weights: np.ndarray  #: of every coordinate, in the user's units; the first term's is 1
    share: float  #: of the change in the policy that happens along it

    def text(self, names: Sequence[str], width: int | None = None) -> str:
        """As a formula: whole, or cut to ``width``."""
        first, *rest = self.terms
        terms = [f"{'+' if self.weights[j] > 0 else '-'} {abs(self.weights[j]):.3g} * {plain(names[j])}" for j in rest]
        terms.insert(0, plain(names[first]))
        return " ".join(terms) if width is None else listing(terms, width, " ")


def effects(view: View, visited: Visited) -> np.ndarray:
    """
    What swapping each coordinate for its value in another visited state does to the actuator that it affects most.

    That is the share of choices that change, or a command's mean move as a share of its range.
    """
    x, masks = visited
    actor, found = view.actor, np.zeros(x.shape[1])
    before, commands = actor.best(x, masks), actor.actions.levels == 0
    for j in np.flatnonzero((x != x[:1]).any(axis=0)):
        swapped = x.copy()
        swapped[:, j] = np.roll(x[:, j], 1)
        moves = np.abs(actor.best(swapped, masks) - before).reshape(len(x), -1)
        found[j] = np.where(commands, moves / 2, moves > 0).mean(axis=0).max()
    return found


def directions(view: View, visited: Visited, n: int, value_share: float = 0.0, max_terms: int = MAX_TERMS) -> list[Direction]:
    """
    The ``n`` or fewer uncorrelated directions along which the greedy action changes most.

    :param value_share: how much changes of the value count too, which orders the directions that the action ignores
    :param max_terms: the most coordinates in each
    """
    x = visited.x
    if not len(x) or not len(moving := np.flatnonzero(np.ptp(x, axis=0))):
        return []
    bulk = x.clip(*np.quantile(x, [0.005, 0.995], axis=0))  # a wild reading must not set a scale
    bulk = np.where(np.ptp(bulk, axis=0) > 0, bulk, x)[:, moving]
    spreads = bulk.std(axis=0)
    z = (bulk - bulk.mean(axis=0)) / spreads
    covariance = z.T @ z / len(z)
    variances, axes = np.linalg.eigh(covariance + FLOOR * np.eye(len(moving)))
    steps = np.zeros((len(moving), x.shape[1]))  # uncorrelated steps of one deviation, in the user's units
    steps[:, moving] = (axes * np.sqrt(variances)).T * spreads

    outer = _slopes_squared(_action_vectors(view), visited, steps)
    if value_share:
        outer += value_share * _slopes_squared(lambda x, masks: view.value(x, masks)[:, None], visited, steps)
    sizes, vectors = np.linalg.eigh(outer)
    found = []
    for k in np.flatnonzero(sizes > 0)[::-1][:n]:
        terms, loads = _few_terms(axes / np.sqrt(variances) @ vectors[:, k], covariance, max_terms)
        weights, ratios = np.zeros(x.shape[1]), loads / spreads[terms]
        weights[moving[terms]] = [float(f"{ratio:.3g}") for ratio in ratios / ratios[0]]  # what is printed is what is drawn
        found.append(Direction(moving[terms].tolist(), weights, float(sizes[k] / sizes[sizes > 0].sum())))
    return found


def _action_vectors(view: View) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The greedy action as a short vector. Random mixtures of many scores have the same mean outer product."""
    actions = view.actor.actions
    codes = np.eye(actions.width)
    if actions.width > MAX_OUTPUTS:
        codes = np.random.default_rng(0).normal(size=(actions.width, MAX_OUTPUTS))

    def vectors(x: np.ndarray, masks: np.ndarray) -> np.ndarray:
        columns, loads = (each[:, : len(actions.levels)] for each in actions.terms(view.actor.best(x, masks)))
        return np.einsum("if,ifk->ik", loads, codes[columns])

    return vectors


def _slopes_squared(output: Callable[[np.ndarray, np.ndarray], np.ndarray], visited: Visited, steps: np.ndarray) -> np.ndarray:
    """
    The mean outer product of the slopes of ``output`` along ``steps``, scaled to a trace of about 1.

    A slope is that of a blurred output, which has one even where the output jumps. Multiplying two independent
    estimates, and not one by itself, keeps their noise from passing for a dependence.
    """
    rng, (x, masks) = np.random.default_rng(0), visited
    low, high, whole = x.min(axis=0), x.max(axis=0), (x == x.round()).all(axis=0)
    anchors, allowed = x[:ANCHORS, None], masks[:ANCHORS].repeat(PAIRS, axis=0)
    slopes = []
    for _ in range(2):
        nudges = rng.normal(size=(len(anchors), PAIRS, len(steps)))
        moves = NUDGE * nudges @ steps
        moves = np.where(whole, np.floor(moves + rng.random(moves.shape)), moves)
        room = np.where(whole, 0.0, np.minimum(np.abs(moves), (high - low) / 2))
        middle = anchors.clip(low + room, high - room)  # cutting a nudge short at an edge would flatten its slope
        ahead, behind = (output((middle + side * moves).clip(low, high).reshape(-1, len(low)), allowed) for side in (1, -1))
        slopes.append(((ahead - behind).reshape(len(anchors), PAIRS, -1).transpose(0, 2, 1) @ nudges).reshape(-1, len(steps)))
    outer = slopes[0].T @ slopes[1]
    return (outer + outer.T) / (2 * abs(np.trace(outer)) or 1.0)


def _few_terms(loads: np.ndarray, covariance: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The few standardised coordinates whose sum follows that with ``loads`` on visited states, and their own loads."""
    target = covariance @ loads
    left, unexplained, rest = target.copy(), loads @ target, covariance.copy()
    chosen: list[int] = []
    while len(chosen) < most and unexplained > (1 - FAITHFUL) * (loads @ target):
        gains = np.where(rest.diagonal() > 1e-9, left**2 / np.maximum(rest.diagonal(), 1e-9), 0.0)
        j = int(gains.argmax())
        if chosen and not gains[j]:
            break
        chosen.append(j)
        along = rest[j] / rest[j, j]
        left, unexplained, rest = left - left[j] * along, unexplained - gains[j], rest - np.outer(rest[j], along)
    terms = np.array(chosen or [0])
    fitted = np.linalg.solve(covariance[np.ix_(terms, terms)], target[terms])
    order = np.argsort(-np.abs(fitted))
    return terms[order], fitted[order]


def coordinates_of(found: Sequence[Direction]) -> list[int]:
    """Every coordinate that has a part in these directions."""
    return sorted({j for each in found for j in each.terms})
