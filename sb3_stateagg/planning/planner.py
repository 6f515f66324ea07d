"""Planning while a model learns in an env: when to train, and which gain schedule to offer."""

from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.state import State, Stateful, part_of, prefixed
from sb3_stateagg.actors import Actor, GainSchedule
from sb3_stateagg.planning import tables
from sb3_stateagg.planning.cloning import Demonstrations, clone
from sb3_stateagg.planning.coverage import evenly
from sb3_stateagg.planning.imagination import evaluate
from sb3_stateagg.planning.model import Model
from sb3_stateagg.planning.training import Parameters, improve, refit, trial_starts
from sb3_stateagg.planning.units import Experience, Record, Units
from sb3_stateagg.values import Task

FIRST = 500  # transitions before the first update
ROUNDS, POWER = 6.0, 0.6  # n transitions earn ROUNDS * n**POWER rounds of training, at full effort
LEAST_ROUNDS, MOST_ROUNDS = 20, 400  # in one update
EARLY_WEIGHT = 0.03  # in the units, of the older half of the memory, which poorer policies made
TRIAL_STEPS = 150  # of the runs in which a new schedule must beat the old one
WORTHWHILE = 0.002  # a gain in the reward per step, as a share of its range
LEAST_EFFORT, EFFORT_DECAY = 0.15, 0.7
CLONED_ROWS = 4096


class Planner(Stateful):
    """
    Keeps a model of the plant, and ``schedule``: the gain schedule that has done best in it.

    :param size: the number of coordinates
    :param max_cells: the most that the user allows
    """

    learned: ClassVar[dict[str, str]] = dict.fromkeys(("origin", "trained_at", "effort", "error"), "")

    def __init__(self, task: Task, size: int, max_cells: int) -> None:
        self.task, self.size, self.max_cells = task, size, max_cells
        self.restart(0)

    def restart(self, seen: int) -> None:
        """Forget everything, and wait for more than the transitions ``seen`` so far."""
        self.origin = self.trained_at = seen  # the transitions that earn no rounds, and those by the last update
        self.effort = 1.0  # the share of the rounds that is spent, which falls while they gain nothing
        self.error = 1.0  # the model's, on the transitions that came after the update before
        self.units: Units | None = None
        self.parameters: Parameters | None = None
        self.schedule: GainSchedule | None = None

    def rounds_due(self, seen: int) -> int:
        """The training that ``seen`` transitions in all have earned since the last update; 0 if it is not worth starting."""
        if self.schedule is None:
            return int(ROUNDS * FIRST**POWER) * (seen - self.origin >= FIRST)
        rounds = int(self.effort * ROUNDS * (max(seen - self.origin, 0) ** POWER - (self.trained_at - self.origin) ** POWER))
        return min(rounds, MOST_ROUNDS) if rounds >= LEAST_ROUNDS else 0

    def update(self, record: Record, seen: int, teacher: Actor | None, rng: np.random.Generator) -> None:
        """
        Train on ``record``, and keep the new schedule if it beats the old one in the new model.

        :param teacher: a policy that came from demonstrations. The first schedule is its clone, and all keep near the data.
        """
        (data, fences, ignored), actions, gamma = record, self.task.actions, self.task.gamma
        n, fresh, rounds = len(data.reward), seen - self.trained_at, self.rounds_due(seen)
        weights = np.where(np.arange(n) < n // 2, EARLY_WEIGHT, 1.0)
        both = np.r_[data.obs, data.next_obs]  # an episode's last state may be unlike all others
        units = Units.of(both, data.action, actions, np.tile(weights, 2), ignored).with_outcomes(data, weights)
        parameters, schedule, origin, error = self.parameters, self.schedule, self.origin, self.error
        if self.units is None or parameters is None:
            x = data.obs[evenly(data.obs, CLONED_ROWS, rng)]
            if teacher is None:
                table = tables.blank(units.whitened(x), actions, self.max_cells, rng)
            else:
                table = clone(Demonstrations(x, teacher.best(x), x[:, :0]), actions, units, self.max_cells, rng)
                table = tables.softened(table, units.whitened(x), actions)
            parameters, origin = Parameters.first(table, rng), seen - FIRST
            schedule = teacher if isinstance(teacher, GainSchedule) else units.schedule(parameters.table(), actions, fences)
        else:
            unseen = Experience.of(data.rows(slice(-fresh, None)), actions, self.units)
            errors = Model(parameters.motion, parameters.payoff, unseen).errors(unseen.steps)
            error = float(np.linalg.norm(errors) / (np.linalg.norm(unseen.steps.change) or 1.0))
            units = self.units.towards(units, min(2 * fresh / n, 0.3))
        assert schedule is not None

        experience = Experience.of(data, actions, units, cautious=teacher is not None)
        parameters, model = refit(parameters, experience, rounds, rng)
        parameters = improve(parameters, model, experience, gamma, rounds, rng)
        candidate, z = units.schedule(parameters.table(), actions, fences), trial_starts(data, experience, rng)
        new, old = (evaluate(actor, model, z, gamma, TRIAL_STEPS).mean() for actor in (candidate, schedule))
        if new > old or schedule.table[1:][ignored].any():  # the model cannot show the harm of following a drift
            schedule = candidate
        effort = min(2 * self.effort, 1.0) if new - old > WORTHWHILE else max(EFFORT_DECAY * self.effort, LEAST_EFFORT)
        # One assignment, which Ctrl-C cannot cut in two.
        clocks = {"origin": origin, "trained_at": seen, "effort": effort}
        vars(self).update(clocks, units=units, parameters=parameters, schedule=schedule, error=error)

    def state_dict(self) -> State:
        state = super().state_dict()
        for name in ("units", "parameters", "schedule"):
            if (part := getattr(self, name)) is not None:
                state |= prefixed(name, part.state())
        return state

    def _restore_from(self, state: State) -> None:
        self.units = self.parameters = self.schedule = None
        if self.trained_at > self.origin:
            size, actions = self.size, self.task.actions
            self.schedule = GainSchedule.restored(part_of(state, "schedule"), size, actions)
            self.units = Units.restored(part_of(state, "units"), size, actions)
            self.parameters = Parameters.restored(part_of(state, "parameters"), size, actions)
