"""A regulator on plants drawn from the posterior: what its runs cost, and the gradient of that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors import Loops, Regulator
from sb3_stateagg.actors.schedule import differentiable
from sb3_stateagg.planning.coverage import evenly
from sb3_stateagg.planning.posterior import Posterior, inverse, spread
from sb3_stateagg.planning.units import Record
from sb3_stateagg.values import ActionSet

NEWEST, ROWS = 50_000, 10_000  # the model is fitted to at most so many of the newest transitions
LEAST_VARIANCE = 0.03  # of a standardised direction of the deviations: whitening stops here
SMOOTHING = 0.02  # of the absolute error, in mean logged errors
MOVE_COST = 4.0  # of a command's squared change, in the same units
GAIN_SPREAD = 0.15  # a real actuator may be about so much weaker or stronger than it was in the data


class Trials(NamedTuple):
    """The randomness of a batch of runs."""

    states: np.ndarray  #: where they start
    plants: np.ndarray  #: the model's weights for each
    noise: np.ndarray  #: shape (steps, runs, readings)


class ClosedLoop:
    """
    A state is a row of the observation, the memory and a 1. Apart from bends, gates and limits, a step is a matrix product.

    A regulator is a table, as :mod:`~sb3_stateagg.actors.schedule` has it, on standardised inputs: first the observation and
    the errors, which the gates read, and then the whitened deviations, which the laws read.
    """

    def __init__(self, record: Record, loops: Loops, actions: ActionSet, rng: np.random.Generator) -> None:
        data, used = record.data.rows(slice(-NEWEST, None)), ~record.ignored | loops.signs.any(axis=1)
        x, after, self.loops, self.actions = data.obs * used, data.next_obs * used, loops, actions
        self.start, self._size = data.action.mean(axis=0), x.shape[1]
        past = _memories(loops, x, data.action, data.successors()[0], self.start)
        rows = evenly(x, ROWS, rng)
        x, after, past, u = x[rows], after[rows], past[rows], data.action[rows]
        self._shape, self.commands = past.shape[1:], u
        self.states = np.c_[x, past.reshape(len(x), -1), np.ones(len(x))]
        self.settled = past[:, 3, -1] > 0.9  #: the rows whose memory is mostly real
        self.posterior = posterior = Posterior(loops.steps(past, x, u), (after - x)[:, loops.readings], rng)
        self.fences = np.array([x.min(axis=0) - spread(x), x.max(axis=0) + spread(x)])
        self._error_scale = inverse(np.abs(loops.errors(x)).mean(axis=0))

        def gated(past: np.ndarray, x: np.ndarray, u: np.ndarray) -> np.ndarray:
            return np.c_[x[:, loops.readings], loops.errors(x)]

        gates = self._matrix(gated)[: self.states.shape[1]]
        gates[-1] -= gated(past, x, u).mean(axis=0)
        self.n_gated, self._whitening = gates.shape[1], _whitening(loops.deviations(past, x))
        deviations = self._matrix(lambda past, x, u: loops.deviations(past, x))[: len(gates)]
        self.to_inputs = np.c_[gates * inverse(spread(gated(past, x, u))), deviations @ self._whitening]
        self.to_base = self._matrix(lambda past, x, u: loops.base(past))[: len(gates)]
        self._to_errors = self._matrix(lambda past, x, u: loops.errors(x) * self._error_scale)[: len(gates)]
        # These two take a state and its commands.
        self._to_model = self._matrix(
            lambda past, x, u: (loops.steps(past, x, u).reshape(len(x), -1) - posterior.mean) * posterior.scale
        )
        self._to_next = self._matrix(
            lambda past, x, u: np.c_[x, loops.advance(past, x, u).reshape(len(x), -1), np.ones(len(x))]
        )

    def regulator(self, table: np.ndarray) -> Regulator:
        """The actor, in the user's units."""
        by_x, n = self.to_inputs[: self._size], self.n_gated
        middle = self.fences.mean(axis=0) @ by_x[:, :n] + self.to_inputs[-1, :n]
        gates = np.vstack([middle, by_x[:, :n]]) @ table[1 : 1 + n, 0]
        gates[0] += table[0, 0]
        gains = np.tensordot(self._whitening, table[1 + n :, 1:], 1)
        return Regulator.of(self.actions, self.loops, self.start, gains, gates, self.fences)

    def table(self, regulator: Regulator) -> np.ndarray:
        """The inverse of :meth:`regulator`, for one that may come from other data."""
        n, gates = self.n_gated, regulator.table[:, 0]
        table = np.zeros((1 + self.to_inputs.shape[1], *regulator.table.shape[1:]))
        wanted = gates[0] + (self.states[:, : self._size] - regulator.origin) @ gates[1:]
        table[: 1 + n, 0] = np.linalg.lstsq(np.c_[self.states[:, -1], self.states @ self.to_inputs[:, :n]], wanted, 1e-9)[0]
        scale = inverse(np.abs(self._whitening).max(axis=1))  # rows in other units must not look like rounding errors
        table[1 + n :, 1:] = np.tensordot(np.linalg.pinv(self._whitening * scale[:, None]) * scale, regulator.gains, 1)
        return table

    def acts(self, regulator: Regulator) -> np.ndarray:
        """Its commands at the logged moments."""
        x, past = self.states[:, : self._size], self.states[:, self._size : -1]
        return regulator.after(past.reshape(len(x), *self._shape)).best(x)

    def past_commands(self, states: np.ndarray) -> np.ndarray:
        """What ``states`` remember of the commands, with how much of that is real."""
        past = states[:, self._size : -1].reshape(len(states), *self._shape)[:, :, len(self.loops.readings) :]
        return past.reshape(len(states), past.shape[1] * past.shape[2])

    def trials(self, runs: int, steps: int, rng: np.random.Generator) -> Trials:
        """From logged moments, half of them with the set points of another."""
        (states, others), residuals = self.states[rng.integers(len(self.states), size=(2, runs))], self.posterior.residuals
        targets = np.flatnonzero(self.loops.signs.max(axis=1) > 0)
        states[::2, targets] = others[::2, targets]
        plants = self.posterior.draw(runs, rng, gain_spread=GAIN_SPREAD)
        return Trials(states, plants, residuals[rng.integers(len(residuals), size=(steps, runs))])

    def costs(self, table: np.ndarray, trials: Trials) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        """Each run's mean error, with late steps counting most, plus the cost of moves; and the gradient of their mean."""
        state, states, commands, chains = trials.states, [], [], []
        for noise in trials.noise:
            outputs, through_table = differentiable(table, state @ self.to_inputs)
            u = np.minimum(np.maximum(wanted := outputs + state @ self.to_base, -1), 1)
            state, through_plant = self._step(state, u, trials.plants, noise)
            states.append(state)
            commands.append(u)
            chains.append((through_table, u == wanted, through_plant))
        errors, moves = np.array(states) @ self._to_errors, np.diff(commands, axis=0)
        sizes, late = np.sqrt(np.square(errors) + SMOOTHING**2), np.linspace(0.5, 1.5, len(states))[:, None, None]

        def gradient() -> np.ndarray:
            by_states = late * errors / sizes / errors.size @ self._to_errors.T
            by_commands = -2 * MOVE_COST / moves.size * np.diff(moves, axis=0, prepend=0, append=0)
            by_table, by_state = np.zeros_like(table), np.zeros_like(state)
            for step in reversed(range(len(chains))):
                through_table, free, through_plant = chains[step]
                by_state, by_u = through_plant(by_state + by_states[step])
                by_u = (by_u + by_commands[step]) * free
                by_state += through_table(by_u, by_table) @ self.to_inputs.T + by_u @ self.to_base.T
            return by_table

        return (late * sizes).mean(axis=(0, 2)) + MOVE_COST * np.square(moves).mean(axis=(0, 2)), gradient

    def responses(self, states: np.ndarray, plants: np.ndarray, change: np.ndarray, steps: int) -> np.ndarray:
        """What a lasting ``change`` of the commands does to the errors, in mean logged errors. Shape (runs, steps, loops)."""
        base, errors = states @ self.to_base, []
        state, u, plants = np.r_[states, states], np.r_[base + change, base], np.r_[plants, plants]
        for _ in range(steps):
            state = self._step(state, u, plants, 0.0)[0]
            errors.append((state[: len(base)] - state[len(base) :]) @ self._to_errors)
        return np.stack(errors, axis=1)

    def _step(
        self, state: np.ndarray, u: np.ndarray, plants: np.ndarray, noise: np.ndarray | float
    ) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]:
        """The next state, and the chain rule to ``state`` and ``u``. Readings stop at the fences."""
        readings, mix, both = self.loops.readings, self.posterior.mix, np.concatenate([state, u], axis=1)
        features, after = self.posterior.features(both @ self._to_model), both @ self._to_next
        free = after[:, readings] + (plants @ features[:, :, None])[:, :, 0] + noise
        after[:, readings] = held = np.minimum(np.maximum(free, self.fences[0, readings]), self.fences[1, readings])

        def chain(by_after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_after[:, readings] = by_free = by_after[:, readings] * (held == free)
            by_features, n = (by_free[:, None] @ plants)[:, 0], len(mix)
            by_inputs = by_features[:, :n] + (by_features[:, n:-1] * (1 - np.square(features[:, n:-1]))) @ mix.T
            by_both = by_inputs @ self._to_model.T + by_after @ self._to_next.T
            return by_both[:, : state.shape[1]], by_both[:, state.shape[1] :]

        return after, chain

    def _matrix(self, affine: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """That of an affine function of the memory, the observation and the commands, for rows of a state and commands."""
        one = self.states.shape[1] - 1
        x, past, _, u = np.split(np.eye(one + 1 + len(self.start)), [self._size, one, one + 1], axis=1)
        values = affine(past.reshape(len(x), *self._shape), x, u)
        return values - values[one] * (np.arange(len(x)) != one)[:, None]


def _memories(loops: Loops, x: np.ndarray, u: np.ndarray, successor: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The memory before each transition. It starts afresh wherever the one before is missing."""
    past, linked = loops.recall(loops.blank(len(x), len(start)), x, start), (successor >= 0) & (successor < len(x))
    rows = np.setdiff1d(np.arange(len(x)), successor[linked])
    while len(rows := rows[linked[rows]]):
        past[successor[rows]] = loops.advance(past[rows], x[rows], u[rows])
        rows = successor[rows]
    return past


def _whitening(deviations: np.ndarray) -> np.ndarray:
    """About 0, and not about their mean: a constant term would bring an offset."""
    unit = inverse(np.sqrt(np.square(deviations).mean(axis=0)))
    variances, axes = np.linalg.eigh((deviations * unit).T @ (deviations * unit) / len(deviations))
    return unit[:, None] * (axes / np.sqrt(np.maximum(variances, 0) + LEAST_VARIANCE)) @ axes.T
