"""
Stay near what a logged controller or a teacher did.

The policy maximises Q(s, a) - pull * |a - mean(s)|^2, where mean(s) is the demonstrated action, regressed on the
cells. The pull is the least that keeps the policy's departures within a multiple of the demonstrations' own scatter.
A controller that always acts alike has no scatter and leaves no evidence about other actions, so it is copied; random
actions leave the policy free.
"""

from dataclasses import dataclass, replace

import numpy as np

from sb3_stateagg._utils.knobs import X
from sb3_stateagg._utils.state import State
from sb3_stateagg.values.actions import NO_MASKS, ActionSet
from sb3_stateagg.values.functions import Function
from sb3_stateagg.values.memory import Memory, Transitions

CAPACITY = 20_000
POINTS = 2048  # on which the pull is set
LEEWAY = 2.0  # departures from a log may be this many times its own scatter
NOTICEABLE = 0.0025  # a squared difference between actions: for a command, 2.5% of its range
DOUBLING = 2000  # new steps that double the leeway
RELEASE = 10  # doublings after which the anchor is dropped


@dataclass(frozen=True, eq=False)
class Habit:
    """The demonstrated actions, as a function of the state."""

    mean: Function  #: its scores are the mean loads of the actions; for a command, only that of u
    x: np.ndarray  #: demonstrated states
    residuals: np.ndarray  #: the squared distance of each demonstrated action from the mean
    edition: tuple


@dataclass(eq=False)
class Anchor:
    """
    Demonstrations, and how far the policy may depart from them.

    :param leeway: 0 copies them
    :param since: the model's transitions when they ended; the leeway grows with those that come later
    """

    shown: Memory
    leeway: float
    since: int

    @classmethod
    def to(cls, x: np.ndarray, action: np.ndarray, leeway: float, since: int) -> "Anchor":
        """From states and their actions."""
        anchor, stride = cls(Memory(CAPACITY), leeway, since), -(-len(x) // CAPACITY) or 1
        anchor.add(x[::stride], action[::stride])
        return anchor

    def add(self, x: np.ndarray, action: np.ndarray) -> None:
        """More demonstrations."""
        self.shown.add(Transitions.last(x, action, np.zeros(len(x))))

    def released(self, seen: int) -> bool:
        """Whether the model's own experience has taken over."""
        return seen - self.since > RELEASE * X.get("doubling", DOUBLING)

    def copies(self, habit: Habit, seen: int) -> bool:
        """Whether the policy has almost no room to depart from ``habit``."""
        return self._allowed(habit, seen) < X.get("copying", 0.02) * len(habit.mean.actions.levels)

    def _allowed(self, habit: Habit, seen: int) -> float:
        """The mean squared distance from the habit's actions that the policy may have."""
        growth = 2.0 ** (max(seen - self.since, 0) / X.get("doubling", DOUBLING))
        return habit.residuals.mean() * self.leeway * growth + X.get("creep", 0.01) * (growth - 1) * len(habit.mean.actions.levels)

    def habit(self, function: Function, last: Habit | None) -> Habit:
        """The demonstrations on the cells of ``function``. The ``last`` one serves while nothing has changed."""
        data, edition = self.shown.transitions, (self.shown, self.shown.n_added)
        if last is not None and last.edition == edition and last.mean.partition is function.partition:
            return last
        loads = _linear_loads(function.actions, data.action)
        mean = function.regress(data.obs, loads)
        return Habit(mean, data.obs, np.square(loads - mean.scores(data.obs)).sum(axis=1), edition)

    def hold(self, function: Function, habit: Habit, seen: int) -> Function:
        """``function``, with the least pull towards ``habit`` that keeps it within the leeway."""
        actions, x = function.actions, np.ascontiguousarray(habit.x[:: len(habit.x) // POINTS + 1])
        scores, mean = function.scores(x), habit.mean.scores(x)

        def departure(pull: float) -> float:
            action = actions.greedy(scores + 2 * pull * mean, NO_MASKS, function.softness + 2 * pull)
            return float(np.square(_linear_loads(actions, action) - mean).sum(axis=1).mean())

        allowed = self._allowed(habit, seen)
        pulls = (actions.gaps(scores) or 1.0) * np.geomspace(1e-3, 1e3, 25)
        pull = next((pull for pull in pulls if departure(pull) <= allowed), pulls[-1])
        return replace(function.pulled(habit.mean, 2 * pull), softness=function.softness + 2 * pull)

    def review(self, function: Function) -> tuple[float, float]:
        """The shares of the demonstrated states that have evidence about other actions, and where ``function`` departs."""
        habit, actions = self.habit(function, None), function.actions
        cells, noticeable = function.partition.locate(habit.x), NOTICEABLE * len(actions.levels)
        scatter = np.bincount(cells, habit.residuals)[cells] / np.bincount(cells)[cells]
        usual = actions.greedy(habit.mean.scores(habit.x), NO_MASKS, 1.0)
        change = np.square(_linear_loads(actions, function.best(habit.x)) - _linear_loads(actions, usual)).sum(axis=1)
        return float((scatter > noticeable).mean()), float((change > noticeable).mean())

    def state_dict(self) -> State:
        """For files."""
        data = self.shown.transitions
        return {"x": data.obs.copy(), "action": data.action.copy(), "leeway": np.array(self.leeway), "since": np.array(self.since)}

    @classmethod
    def restored(cls, state: State, n_coordinates: int, actions: ActionSet) -> "Anchor":
        """The inverse of :meth:`state_dict`, or ``ValueError``."""
        x, action = state["x"], state["action"]
        if x.shape != (len(action), n_coordinates) or not actions.contains(action):
            raise ValueError("its demonstrations do not fit the model's spaces")
        return cls.to(x, action, float(state["leeway"]), int(state["since"]))


def _linear_loads(actions: ActionSet, action: np.ndarray) -> np.ndarray:
    loads = actions.loads(action)
    loads[:, actions.firsts[actions.levels == 0] + 1] = 0
    return loads
