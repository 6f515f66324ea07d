"""
The structure of actions, and every kernel that reads it.

An action has one or more *factors*. A factor with ``levels > 0`` is a choice among that many values; one with
``levels == 0`` is a command u in [-1, 1]. A function gives each state a base value and a row of *scores*:

    Q(s, a) = base(s) + sum over the factors of their part,

where a choice's part is the score of the chosen value, and a command's is ``b * u + c * (u**2 - 1/2)`` with two scores
b and c. Masks have the layout of the scores. A plain list of actions is a single choice.
"""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel
from sb3_stateagg.partitions import Coordinates

NO_MASKS = np.zeros((0, 0), bool)
#: The amounts of randomness at which a function knows its Boltzmann temperature.
RATES = np.array([0.0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0])
_PRIOR_PRECISION = 2.25  # of a command about which nothing is known: its noise then just overshoots both bounds
_NODES = (-1.4, -0.45, 0.45, 1.4)  # stand in for uniform noise of variance 1


class Choice(NamedTuple):
    """What was chosen for each of a batch of states."""

    action: np.ndarray  #: int64 (n,) from a list of actions; otherwise float64 (n, factors)
    probability: np.ndarray  #: of the chosen values; commands do not count
    greedy: np.ndarray  #: 1 for the best action, and less the more value was given up


@inlined
def _command(b: float, c: float, softness: float) -> float:
    """The peak of the parabola, unclipped. ``softness`` adds curvature, so that a flat one does not switch between bounds."""
    return b / (2 * max(-c, 0.0) + softness + 1e-300)


@inlined
def _noisy_command(b: float, c: float, softness: float, temperature: float, noise: float) -> float:
    """A command with the mean and the variance of exp(parabola / temperature), for ``noise`` of variance 1."""
    softness = max(softness, _PRIOR_PRECISION * temperature)
    deviation = np.sqrt(temperature / (2 * max(-c, 0.0) + softness + 1e-300))
    return min(max(_command(b, c, softness) + deviation * noise, -1.0), 1.0)


@inlined
def _best(scores: np.ndarray, row: int, masks: np.ndarray, i: int, first: int, end: int) -> tuple[float, int, float]:
    """The highest of the allowed scores from ``first`` to ``end``, their number, and their sum."""
    best, allowed, total = -np.inf, 0, 0.0
    for a in range(first, end):
        if masks.shape[1] == 0 or masks[i, a]:
            best, allowed, total = max(best, scores[row, a]), allowed + 1, total + scores[row, a]
    return best, allowed, total


@inlined
def _weight(score: float, best: float, temperature: float) -> float:
    """The unnormalised Boltzmann probability; at temperature 0, ties share it."""
    return 1.0 if score >= best else np.exp((score - best) / temperature) if best - score < 16 * temperature else 0.0


@kernel()
def _greedy(scores: np.ndarray, levels: np.ndarray, masks: np.ndarray, softness: float, out: np.ndarray) -> None:
    for i in range(len(scores)):
        first = 0
        for f in range(len(levels)):
            if levels[f] == 0:
                out[i, f] = min(max(_command(scores[i, first], scores[i, first + 1], softness), -1.0), 1.0)
            else:
                best = -1
                for a in range(first, first + levels[f]):
                    if (masks.shape[1] == 0 or masks[i, a]) and (best < 0 or scores[i, a] > scores[i, best]):
                        best = a
                out[i, f] = best - first
            first += levels[f] or 2


@kernel()
def _sample(
    scores: np.ndarray,
    levels: np.ndarray,
    masks: np.ndarray,
    softness: float,
    epsilon: float,
    temperature: float,
    draws: np.ndarray,
    out: np.ndarray,
    probability: np.ndarray,
    greedy: np.ndarray,
) -> None:
    for i in range(len(scores)):
        first, random, chance, uniform_chance, regret = 0, draws[i, 0] < epsilon, 1.0, 1.0, 0.0
        for f in range(len(levels)):
            draw, end = draws[i, f + 1], first + (levels[f] or 2)
            if levels[f] == 0:
                b, c = scores[i, first], scores[i, first + 1]
                u = 2 * draw - 1 if random else _noisy_command(b, c, softness, temperature, 3**0.5 * (2 * draw - 1))
                peak = _noisy_command(b, c, softness, 0.0, 0.0)
                out[i, f] = u
                regret += max(b * (peak - u) + c * (peak * peak - u * u), 0.0)
            else:
                best, allowed, _ = _best(scores, i, masks, i, first, end)
                total = 0.0
                for a in range(first, end):
                    if masks.shape[1] == 0 or masks[i, a]:
                        total += _weight(scores[i, a], best, temperature)
                left, chosen = draw * (allowed if random else total), first
                for a in range(first, end):
                    if left >= 0 and (masks.shape[1] == 0 or masks[i, a]):
                        weight = 1.0 if random else _weight(scores[i, a], best, temperature)
                        if weight > 0:
                            left, chosen = left - weight, a
                out[i, f] = chosen - first
                chance *= _weight(scores[i, chosen], best, temperature) / total
                uniform_chance /= allowed
                regret += best - scores[i, chosen]
            first = end
        probability[i] = epsilon * uniform_chance + (1 - epsilon) * chance
        greedy[i] = 0.0 if epsilon >= 1 else _weight(-regret, 0.0, 2 * len(levels) * temperature)


@kernel()
def _outlook(
    scores: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    masks: np.ndarray,
    softness: float,
    epsilon: float,
    temperature: float,
    out: np.ndarray,
) -> None:
    for i in range(len(rows)):
        row, first, best_sum, mean_sum, uniform_sum, spread = max(rows[i], 0), 0, 0.0, 0.0, 0.0, 0.0
        for f in range(len(levels)):
            end = first + (levels[f] or 2)
            if levels[f] == 0:
                b, c = scores[row, first], scores[row, first + 1]
                u = _noisy_command(b, c, softness, 0.0, 0.0)
                best_sum += b * u + c * (u * u - 0.5)
                mean, square = u, u * u
                if temperature > 0:
                    mean = square = 0.0
                    for noise in _NODES:
                        u = _noisy_command(b, c, softness, temperature, noise)
                        mean, square = mean + u / len(_NODES), square + u * u / len(_NODES)
                mean_sum += b * mean + c * (square - 0.5)
                uniform_sum -= c / 6
                spread += (square - mean * mean) * _PRIOR_PRECISION / 1.08
            else:
                best, allowed, total = _best(scores, row, masks, i, first, end)
                best_sum, uniform_sum = best_sum + best, uniform_sum + total / allowed
                mass, moment, square = 1.0, 0.0, 1.0
                if temperature > 0 and allowed > 1:
                    mass = square = 0.0
                    for a in range(first, end):
                        if masks.shape[1] == 0 or masks[i, a]:
                            weight = _weight(scores[row, a], best, temperature)
                            mass, moment, square = mass + weight, moment + weight * (scores[row, a] - best), square + weight**2
                    spread += (1 - square / mass**2) / (1 - 1 / allowed)
                mean_sum += best + moment / mass
            first = end
        out[0, i], out[1, i], out[2, i] = best_sum, mean_sum + epsilon * (uniform_sum - mean_sum), spread / len(levels)


def differs(action: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which rows of two batches of actions differ noticeably: in a choice, or by 2.5% of a command's range."""
    return (np.abs(action - other).reshape(len(action), -1) > 0.05).any(axis=1)


class Outlook(NamedTuple):
    """What a policy makes of each state's scores."""

    best: np.ndarray  #: the greedy action's part of Q
    expected: np.ndarray  #: the policy's mean
    spread: np.ndarray  #: the variance of its Boltzmann part, as a share of that of uniformly random actions


class ActionSet:
    """
    The factors of an action.

    :param levels: the number of values of each factor, or 0 for a command
    :param positions: for a list of actions with joint codevectors, where each lies in ``[-1, 1]^m``, with m = 0 for
        unordered ones. A state is then one point of the partition per action.
    """

    def __init__(self, levels: list[int], positions: np.ndarray | None = None) -> None:
        self.levels = np.array(levels, np.int64)
        self.sizes = np.where(self.levels > 0, self.levels, 2)
        self.firsts = self.sizes.cumsum() - self.sizes  # each factor's first score
        self.width = int(self.sizes.sum())
        self.choices = self.per_score(self.levels > 0)  # which scores belong to choices
        self.listed = len(levels) == 1 and levels[0] > 0
        self.joint = positions is not None
        #: Points per state, and columns of values per cell.
        self.n_points, self.n_columns = (self.width, 1) if self.joint else (1, self.width)
        #: The coordinates that each action appends to a state. They lie in [1, 2], inside every divergence's domain.
        self.embedding = np.zeros((1, 0))
        if positions is not None:
            self.embedding = 1.5 + positions / 2 if positions.size else 1 + np.eye(self.width)

    @classmethod
    def unordered(cls, n: int, joint: bool = False) -> "ActionSet":
        """A list of ``n`` actions, none more alike than others."""
        return cls([n], np.zeros((n, 0)) if joint else None)

    def greedy(self, scores: np.ndarray, masks: np.ndarray = NO_MASKS, softness: float = 0.0) -> np.ndarray:
        """The best allowed action for each row; the first, among ties."""
        out = np.empty((len(scores), len(self.levels)), np.int64 if self.listed else np.float64)
        _greedy(scores, self.levels, masks, softness, out)
        return out[:, 0] if self.listed else out

    def sample(
        self, scores: np.ndarray, masks: np.ndarray, softness: float, epsilon: float, temperature: float, draws: np.ndarray
    ) -> Choice:
        """
        A uniformly random action with probability ``epsilon``, and otherwise a Boltzmann one.

        :param draws: per row, a uniform number for that coin and one for each factor
        """
        n = len(scores)
        out, chance, greedy = (
            np.empty((n, len(self.levels)), np.int64 if self.listed else np.float64),
            np.empty(n),
            np.empty(n),
        )
        _sample(scores, self.levels, masks, softness, epsilon, temperature, draws, out, chance, greedy)
        return Choice(out[:, 0] if self.listed else out, chance, greedy)

    def outlook(
        self, scores: np.ndarray, rows: np.ndarray, masks: np.ndarray, softness: float, epsilon: float, temperature: float
    ) -> Outlook:
        """What the policy of :meth:`sample` makes of ``scores[rows]``, with a mask for each of ``rows``."""
        out = np.empty((3, len(rows)))
        _outlook(scores, rows, self.levels, masks, softness, epsilon, temperature, out)
        return Outlook(*out)

    def gaps(self, scores: np.ndarray) -> float:
        """The typical difference that the choice of an action makes."""
        first = scores[:, self.per_score(self.firsts)] * self.choices
        return float(np.abs(scores - first).mean())

    def temperatures(self, scores: np.ndarray, masks: np.ndarray = NO_MASKS, softness: float = 0.0) -> np.ndarray:
        """The temperatures at which the mean spread over these states is each of ``RATES``."""
        rows = np.arange(len(scores))
        ladder = (self.gaps(scores) + softness or 1e-30) * np.geomspace(1e-5, 1e3, 21)
        spreads = [self.outlook(scores, rows, masks, softness, 0.0, each).spread.mean() for each in ladder]
        # Exact ties stay random at every temperature, and masks may leave no choice: only what lies between counts.
        spreads = np.maximum.accumulate(spreads) - spreads[0] + 1e-9 * np.arange(len(ladder))
        return np.r_[0.0, np.exp(np.interp(RATES[1:], spreads / spreads[-1], np.log(ladder)))]

    def terms(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Columns and loads, a row per action, such that its part of Q is ``sum(loads * scores[columns])``."""
        action, commands = action.reshape(len(action), len(self.levels)), self.levels == 0
        columns = self.firsts + np.where(commands, 0, action).astype(np.int64)
        loads = np.c_[np.where(commands, action, 1.0), action[:, commands] ** 2 - 0.5]
        return np.c_[columns, columns[:, commands] + 1], loads

    def loads(self, action: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """:meth:`terms` as full rows, of shape (n, width)."""
        out: np.ndarray = np.zeros((len(action), self.width), dtype)
        if self.levels.any():
            np.put_along_axis(out, *self.terms(action), axis=1)
        else:  # the same, several times quicker
            action = action.reshape(len(action), len(self.levels))
            out[:, ::2], out[:, 1::2] = action, action**2 - 0.5
        return out

    def linear_loads(self, action: np.ndarray) -> np.ndarray:
        """:meth:`loads` without the squares of the commands."""
        loads = self.loads(action)
        loads[:, self.firsts[self.levels == 0] + 1] = 0
        return loads

    def per_factor(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Rows in the layout of the scores, reduced to a number for each factor."""
        return reduce.reduceat(values, self.firsts, axis=-1)

    def per_score(self, values: np.ndarray) -> np.ndarray:
        """A number for each factor, repeated into the layout of the scores."""
        return np.repeat(values, self.sizes, axis=-1)

    def part(self, scores: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Each action's part of Q, given a row of scores for each."""
        columns, loads = self.terms(action)
        return (np.take_along_axis(scores, columns, axis=1) * loads).sum(axis=1)

    def contains(self, action: np.ndarray) -> bool:
        """Whether ``action`` is a batch of these actions."""
        if action.shape[1:] != (() if self.listed else self.levels.shape):
            return False
        return bool(np.where(self.levels > 0, (action >= 0) & (action < self.levels), np.abs(action) <= 1).all())

    def random(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """``n`` uniformly random actions."""
        return self.sample(np.zeros((n, self.width)), NO_MASKS, 0.0, 1.0, 0.0, rng.random((n, len(self.levels) + 1))).action

    def extend(self, coordinates: Coordinates) -> Coordinates:
        """The space that the partition divides."""
        if not self.joint:
            return coordinates
        extra = Coordinates.unbounded(self.embedding.shape[1])
        extra.names = [f"action[{j}]" for j in range(len(extra))]
        return coordinates + extra

    def points(self, x: np.ndarray) -> np.ndarray:
        """``n_points`` consecutive rows for each state."""
        if not self.joint:
            return x
        return np.hstack([np.repeat(x, self.width, axis=0), np.tile(self.embedding, (len(x), 1))])

    def taken(self, x: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The one point of each state that goes with its action."""
        return np.hstack([x, self.embedding[action]]) if self.joint else x

    def column(self, action: np.ndarray) -> np.ndarray:
        """The column of a table that goes with each action of a list."""
        return np.zeros_like(action) if self.joint else action
