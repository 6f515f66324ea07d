"""Tune a regulator: copy the logged controller, descend on drawn plants, and judge the result on others."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.state import State, part_of
from sb3_stateagg.actors import Actor, Loops, Regulator
from sb3_stateagg.actors.schedule import blend
from sb3_stateagg.planning import tables
from sb3_stateagg.planning.closed_loop import ClosedLoop, Trials
from sb3_stateagg.planning.evidence import ENOUGH, LEAST_ROWS
from sb3_stateagg.planning.networks import WEIGHTS, Adam
from sb3_stateagg.planning.planner import FIRST, Planner
from sb3_stateagg.planning.units import Record
from sb3_stateagg.values import Task
from sb3_stateagg.values.actions import differs

CELLS = 8
SHORTEST, LONGEST = 40, 200  # steps of an imagined run. Trials are twice as long.
RUNS, TRIAL_RUNS = 64, 256
STAGES, ROUNDS = 4, 100
OPTIMIZER = Adam(0.007, (0.8, 0.95), 0.0)
SETBACK = 1.1  # a stage that multiplies the cost by more is undone, and the steps shrink
NEARLY_ALL = 0.95  # of the drawn plants. The other few may be ones that nothing can control.
GROWTH = 1.5  # of the transitions, between two updates
# Responses are those of the errors, in mean logged errors, to a change of the commands by half their range.
EARLY, STRONG = 10, 8.0  # a response that is stronger after so many steps calls for smaller steps of descent
SIZEABLE, SPANS = 2.0, 3  # a run is so many times as long as a response takes to become this large, or nearly complete
AGREEMENT, DOUBT = 0.5, 2.0  # it is known if this close in a plant drawn with so much doubt: errors are not independent
FEEDBACK = 0.7  # a log is of a controller if the readings cut the error of predicting its commands to this share


class Response(NamedTuple):
    """What the model says of the commands' effect."""

    known: float  #: the share of the logged states at which the data show it
    horizon: int  #: the steps of an imagined run
    pace: float  #: the share of the optimizer's rate that suits it

    @classmethod
    def of(cls, loop: ClosedLoop, rng: np.random.Generator) -> "Response":
        """From small changes of the commands at logged states."""
        states, change = loop.states[rng.integers(len(loop.states), size=RUNS)], rng.choice([-1, 1], (RUNS, len(loop.start)))
        usual, drawn = (
            loop.responses(states, loop.posterior.draw(RUNS, rng, doubt), change / 100, LONGEST) * 100 for doubt in (0, DOUBT)
        )
        sizes = np.median(np.abs(usual), axis=0)  # shape (steps, loops)
        slowest = (sizes >= np.minimum(SIZEABLE, 0.8 * sizes.max(axis=0))).argmax(axis=0).max()
        horizon = int(np.clip(SPANS * slowest, SHORTEST, LONGEST))
        miss, size = (np.linalg.norm(each[:, :horizon], axis=(1, 2)) for each in (drawn - usual, usual))
        pace = SHORTEST / horizon * STRONG / max(sizes[:EARLY].max(), STRONG)
        return cls(float((miss < AGREEMENT * size).mean()), horizon, pace)


class Tuner(Planner):
    """The planner for set points. Its ``schedule`` is a regulator, and its model is fitted afresh for each update."""

    def __init__(self, task: Task, loops: Loops, max_cells: int) -> None:
        super().__init__(task, len(loops.signs), max_cells)
        self.loops = loops

    def rounds_due(self, seen: int) -> int:
        return STAGES * ROUNDS * (seen - self.trained_at >= max(FIRST, (GROWTH - 1) * self.trained_at))

    def update(self, record: Record, seen: int, teacher: Actor | None, rng: np.random.Generator) -> None:
        loop, before = ClosedLoop(record, self.loops, self.task.actions, rng), teacher or self.schedule
        incumbent, response = before if isinstance(before, Regulator) else None, Response.of(loop, rng)
        schedule = incumbent if incumbent and response.known < ENOUGH else self._improved(loop, incumbent, response, rng)
        vars(self).update(trained_at=seen, schedule=schedule, error=loop.posterior.error)

    def fit(self, record: Record, present: Actor | None, rng: np.random.Generator) -> tuple[Regulator, float, float]:
        """
        A copy of the controller behind ``record`` or, if the data bear that out, a better one; or ``ValueError``.

        :param present: a policy that is to stay
        :return: the policy, the share of states at which the data show what commands do, and that in which it leaves the copy
        """
        if len(record.data.obs) < LEAST_ROWS:
            raise ValueError(f"A regulator needs at least {LEAST_ROWS} transitions, and there are {len(record.data.obs)}.")
        loop = ClosedLoop(record, self.loops, self.task.actions, rng)
        (clone, feedback), response = _clone(loop), Response.of(loop, rng)
        if isinstance(present, Regulator):
            best = present
        elif response.known >= ENOUGH:
            best = self._improved(loop, clone if feedback else None, response, rng)
        elif feedback:
            best = clone
        else:
            raise ValueError(
                "The log shows neither a controller to copy nor how the commands move the controlled coordinates. "
                "Record a longer one, in which each command or set point steps up and down, and the plant has time to follow."
            )
        return best, response.known, float(differs(loop.acts(best), loop.acts(clone)).mean())

    @np.errstate(over="ignore", invalid="ignore")
    def _improved(
        self, loop: ClosedLoop, incumbent: Regulator | None, response: Response, rng: np.random.Generator
    ) -> Regulator:
        """The regulator that descent finds, or ``incumbent`` unless that is clearly beaten on fresh plants."""
        inputs, n = loop.states @ loop.to_inputs, loop.n_gated
        trials, fresh = (loop.trials(TRIAL_RUNS, 2 * response.horizon, rng) for _ in range(2))
        gates = tables.blank(inputs[:, :n], self.task.actions, min(CELLS, self.max_cells), rng)
        starts = np.zeros((1 + bool(incumbent), 1 + inputs.shape[1], *gates.shape[1:]))
        starts[:, : 1 + n] = gates
        if incumbent:  # its mean law, for all the new cells
            first = loop.table(incumbent)
            starts[1, :, 1:, -1] = first[:, 1:] @ blend(first, inputs)[1][:, 0].mean(axis=0)
        start = min(starts, key=lambda table: _judged(loop, tables.plain(table), trials).mean())
        best = tables.plain(_descended(loop, start, response, trials, rng))
        if incumbent:
            gains = _judged(loop, first, fresh) - _judged(loop, best, fresh)
            if not gains.mean() > 2 * gains.std() / np.sqrt(len(gains)):
                return incumbent
        return loop.regulator(best)

    def _restore_from(self, state: State) -> None:
        trained = self.trained_at > self.origin
        self.schedule = Regulator.restored(part_of(state, "schedule"), self.size, self.task.actions) if trained else None


def _descended(loop: ClosedLoop, best: np.ndarray, response: Response, trials: Trials, rng: np.random.Generator) -> np.ndarray:
    """A table as :mod:`~sb3_stateagg.planning.tables` has it, after Adam has started from ``best``."""
    free, pace, state = np.zeros(best.shape, bool), response.pace, Adam.start(best.ravel())
    free[: 1 + loop.n_gated, 0, :-1] = free[1 + loop.n_gated :, 1:] = True
    least, table = _judged(loop, tables.plain(best), trials).mean(), best
    for count in range(1, STAGES * ROUNDS + 1):
        _, chain = loop.costs(tables.plain(table), loop.trials(RUNS, response.horizon, rng))
        gradient = tables.gradient_by_shared(chain()) * free.ravel()
        if np.isfinite(length := np.linalg.norm(gradient)):
            share = min(1, count / 5, 2.05 - 2 * count / (STAGES * ROUNDS))
            OPTIMIZER.step(state, (gradient / max(length, 1.0)).astype(np.float32), count, pace * share)
        table = state[WEIGHTS].reshape(free.shape).astype(float)
        if count % ROUNDS == 0:
            if (reached := _judged(loop, tables.plain(table), trials).mean()) < SETBACK * least:
                best, least = table, min(least, reached)
            else:
                state[WEIGHTS], table, pace = best.ravel(), best, pace / 3
    return best


def _judged(loop: ClosedLoop, table: np.ndarray, trials: Trials) -> np.ndarray:
    """The cost of each run, with the worst few cut down to the next."""
    costs = loop.costs(table, trials)[0]
    return np.minimum(costs, np.quantile(costs, NEARLY_ALL))


def _clone(loop: ClosedLoop) -> tuple[Regulator, bool]:
    """
    One cell, by least squares on the rows where a command is not at a limit. That copies a PI controller closely.

    :return: it, and whether the logged commands follow the readings at all
    """
    table, feedback = np.zeros((1 + loop.to_inputs.shape[1], 1 + len(loop.start), 1)), False
    for j, u in enumerate(loop.commands.T):
        states = loop.states[free := loop.settled & (np.abs(u) < 0.999)]
        x, wanted = states @ loop.to_inputs[:, loop.n_gated :], u[free] - states @ loop.to_base[:, j]
        gains = np.linalg.solve(x.T @ x + 1e-6 * (len(x) + 1) * np.eye(x.shape[1]), x.T @ wanted)
        table[1 + loop.n_gated :, 1 + j, 0], own = gains, loop.past_commands(states)
        unaided = np.linalg.norm(wanted - own @ np.linalg.lstsq(own, wanted, None)[0])
        feedback |= len(x) > 4 * len(gains) and np.linalg.norm(wanted - x @ gains) < FEEDBACK * unaided
    return loop.regulator(table), bool(feedback)
