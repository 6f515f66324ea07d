"""
Stay near what a logged controller or a teacher did.

The policy is a clone of the demonstrated actions. As the model's own experience grows, the actions that are cloned may move
further towards the greedy ones, unless a simulator has shown them to be as good as any. Where no simulator can be learned,
as for state numbers or episodes of one step, they may also move as far as the actions that the log tried near that state.
Random actions then leave the policy free.
"""

from dataclasses import dataclass, replace

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.values.actions import NO_MASKS, ActionSet
from sb3_stateagg.values.functions import Function, Table
from sb3_stateagg.values.habit import Habit
from sb3_stateagg.values.memory import Memory, Transitions

CAPACITY = 20_000
RELEASE = 10_000  # steps of the model's own, over which the anchor loosens
#: It is dropped after so many. Until then the policy is a clone of the greedy actions on the visited states, which is
#: smoother than values that have seen few failures.
LIFE = 30_000
FIRST_REVIEW = 2000  # steps of the model's own, after which a simulator is first fitted to them
RECENT = 1000  # steps
NEARLY = 0.03  # of the ordinary range of the rewards
PENALISED = 0.2  # the greatest share of steps with a penalty
APART = 3.0  # the least factor by which a penalty exceeds other losses
MAX_REACH = 0.1  # a command may depart by the standard deviation of those that were tried, and at most by 5% of its range
COMMON = 0.5  # a choice is allowed where it was made this often, relative to the most common one
#: Of the pull, in typical differences between the values of actions. The values shift a command by its inverse.
STRENGTH_FOR_CHOICES, STRENGTH_FOR_COMMANDS = 100.0, 2000.0


@dataclass(eq=False)
class Anchor:
    """
    Demonstrations to stay near.

    :param logged: their scatter is evidence about other actions. If not, they are only copied.
    :param since: the model's transitions when they ended
    :param due: and when the policy is next reviewed in a simulator
    :param proven: a simulator or long training found no better policy. It is held for as long as real steps bear that out.
    """

    shown: Memory
    logged: bool
    since: int
    due: int
    proven: bool = False
    least_importance: float = 0.0  #: of a demonstration in a crowded region, where 1 is the mean

    @classmethod
    def to(cls, x: np.ndarray, action: np.ndarray, logged: bool, since: int) -> "Anchor":
        """From states and their actions."""
        anchor, stride = cls(Memory(CAPACITY), logged, since, since + FIRST_REVIEW), -(-len(x) // CAPACITY) or 1
        anchor.add(x[::stride], action[::stride])
        return anchor

    def add(self, x: np.ndarray, action: np.ndarray) -> None:
        """More demonstrations."""
        self.shown.add(Transitions.last(x, action, np.zeros(len(x))))

    def renew(self, since: int) -> None:
        """Note that the demonstrations now end at the model's transition ``since``."""
        self.since, self.due, self.proven = since, since + FIRST_REVIEW, False

    def slack(self, seen: int) -> float:
        """From 0 when the demonstrations ended, to 1 when the model's own experience has taken over."""
        return 0.0 if self.proven else min(max(seen - self.since, 0) / RELEASE, 1.0) ** 2

    def following(self, function: Function, data: Transitions, seen: int, smoothed: bool) -> "Anchor | None":
        """The anchor to go on with, if any, after the model's own latest steps. They end ``data``; ``function`` chose them."""
        own = seen - self.since
        if self.proven:
            window = max(RECENT, 200 * int(data.follow[-RECENT:].max()))
            return self if own < window or settled(data, window) else replace(self, proven=False, since=seen - RECENT)
        masked = data.next_mask.size > 0  # a clone knows only the best action, and a mask may forbid that
        if own >= (LIFE if smoothed and not (self.logged or masked) else RELEASE):
            return None
        if own <= 0 or self.logged:
            return self
        recent = data.rows(slice(-min(own, RECENT), None))
        if smoothed:  # a clone acts at random away from its states, unless they follow it there
            self.add(recent.obs[::4], function.best(np.ascontiguousarray(recent.obs[::4])))
        if own < RECENT or recent.terminated.any() or not 0 < data.reward.max() == recent.reward.min():
            return self
        # Every step earned the greatest reward. Nothing is left to gain, and values that never see a failure cannot
        # tell good actions from bad ones, so start again. Early on, the few departures are mostly noise, and are undone.
        x, action = self.shown.transitions[:2]
        return replace(Anchor.to(x, action if own < RELEASE / 2 else function.best(x), False, seen), due=self.due)

    def habit(self, function: Function, last: Habit | None) -> Habit:
        """The demonstrations on the cells of ``function``. The ``last`` one serves while nothing has changed."""
        data = self.shown.transitions
        if last is not None and last.clone.partition is function.partition and np.array_equal(last.action, data.action):
            return last
        guess = None if last is None else last.clone.scores(data.obs)
        if last is None and function.pull is not None and function.softness:  # as after loading
            guess = (function.preferences(data.obs) - function.scores(data.obs)) / function.softness
        return Habit(function, data.obs, data.action, guess, self.least_importance)

    def hold(self, function: Function, habit: Habit, seen: int) -> Function:
        """``function``, pulled towards the demonstrated actions, or to better ones as far as evidence and slack allow."""
        if self.frees(habit):
            return function.pulled(habit.clone, 0.0) if isinstance(function, Table) else function  # it shuns the untried
        clone, slack = habit.clone, self.slack(seen)
        if slack or (self.logged and habit.evidence):
            clone = habit.cloned(self._best_allowed(function, habit, slack), clone.scores(habit.x))
        actions, x = function.actions, habit.x[::8]
        gap = actions.gaps(function.scores(x)) + function.softness or 1.0
        if actions.levels.any():  # an unsure clone has small logits, and must still outweigh the values
            pull = STRENGTH_FOR_CHOICES * gap / float(np.clip(actions.gaps(clone.scores(x)), 1e-4, 1))
        else:
            pull = STRENGTH_FOR_COMMANDS * gap
        return replace(function.pulled(clone, pull), softness=pull)

    def frees(self, habit: Habit) -> bool:
        """Whether the demonstrations are no reason to prefer any action."""
        return self.logged and habit.random

    def _best_allowed(self, function: Function, habit: Habit, slack: float) -> np.ndarray:
        actions, scores = function.actions, function.scores(habit.x)
        shown = habit.action.reshape(len(scores), -1)
        scatter = habit.scatter if self.logged else np.zeros(shown.shape)
        free = actions.greedy(scores, NO_MASKS, function.softness).reshape(shown.shape)
        if not actions.levels.any():
            usual = np.where(scatter > 0, habit.usual[:, actions.firsts], shown)
            # Values are least reliable in rare states, such as the transients of a good controller.
            reach = np.minimum(scatter, MAX_REACH) + 2 * slack / np.square(np.maximum(habit.importance[:, None], 1))
            return free.clip(usual - reach, usual + reach).clip(-1, 1)
        most = actions.per_score(actions.per_factor(np.maximum, habit.usual))
        scattered = actions.per_score(scatter > 0)
        allowed = np.where(scattered, habit.usual >= COMMON * most, actions.loads(shown) > 0)
        best = actions.greedy(scores, allowed).reshape(shown.shape)
        gain = actions.part(scores, free) - actions.part(scores, best)
        return np.where((gain > np.quantile(gain, 1 - slack))[:, None], free, best)

    def state_dict(self) -> State:
        """For files."""
        data = self.shown.transitions
        return {
            "x": data.obs.copy(),
            "action": data.action.copy(),
            "logged": np.array(self.logged),
            "since": np.array(self.since),
            "due": np.array(self.due),
            "proven": np.array(self.proven),
            "least_importance": np.array(self.least_importance),
        }

    @classmethod
    def restored(cls, state: State, n_coordinates: int, actions: ActionSet) -> "Anchor":
        """The inverse of :meth:`state_dict`, or ``ValueError``."""
        x, action = state["x"], state["action"]
        if x.shape != (len(action), n_coordinates) or not actions.contains(action):
            raise ValueError("its demonstrations do not fit the model's spaces")
        anchor = cls.to(x, action, bool(state["logged"]), int(state["since"]))
        return replace(
            anchor, due=int(state["due"]), proven=bool(state["proven"]), least_importance=float(state["least_importance"])
        )


def mishaps(data: Transitions) -> np.ndarray:
    """Which steps terminated, or got a penalty that stands apart from the other rewards and would dwarf their differences."""
    rewards = np.sort(data.reward[~data.terminated])
    if not len(rewards):
        return data.terminated
    losses = np.quantile(rewards, 0.998) - rewards[: int(PENALISED * len(rewards))]
    jumps = np.flatnonzero((losses[:-1] > APART * losses[1:]) & (losses[1:] > 0))
    return data.terminated | (data.reward < rewards[jumps.max(initial=-1) + 1])


def settled(data: Transitions, window: int) -> bool:
    """Whether none of the last ``window`` steps was a mishap, and most earned nearly the greatest reward in ``data``."""
    if (bad := mishaps(data))[-window:].any():
        return False
    low, high = np.quantile(data.reward[~bad], [0.002, 0.998])
    return bool(np.median(data.reward[-window:]) >= high - NEARLY * (high - low) and (high > low or high > 0))
