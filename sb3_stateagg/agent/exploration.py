"""Rules for exploring, and the clock and the random draws that drive them."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg._utils.state import Stateful
from sb3_stateagg.actors import Actor
from sb3_stateagg.agent.novelty import Outward, least_tried
from sb3_stateagg.partitions import Partition
from sb3_stateagg.values import ActionSet, Choice, Function, Task, Transitions
from sb3_stateagg.values.screening import screen

MAX_HOLD = 30
ENOUGH_CLUES = 10
SEARCHING = 0.35  # the greatest chance of starting a held random action
HALF_LIFE = 20_000  # steps after which the default schedule is halfway from its initial rate to its final one
LEAST_PATIENCE = 200
HEAD_START = 0.9
PATIENCE = 4  # an episode this many times longer than usual, where ending is the goal, is going in circles
DIRECTED, UNDIRECTED = 1200, 400  # steps of each env, in turn


@dataclass
class Exploration:
    """
    How to choose actions while learning, given a rate from 0 (greedy) to 1 (random).

    This one is epsilon-greedy. A subclass overrides :meth:`choose`.
    """

    name: ClassVar[str] = "epsilon_greedy"
    #: The default rates.
    initial: ClassVar[float] = 0.35
    final: ClassVar[float] = 0.02
    #: The chance that a step reuses the draws of the one before, which makes the noise smoother.
    persistence: ClassVar[float] = 0.0
    #: A termination advances the default schedule by so many steps: where exploring ends episodes, less of it reaches further.
    termination_steps: ClassVar[int] = 0

    def mixture(self, rate: float) -> tuple[float, float]:
        """The policy that is valued: its chance of a uniformly random action, and the rate of its Boltzmann choice."""
        return rate, 0.0

    def choose(self, function: Function, x: np.ndarray, masks: np.ndarray, rate: float, draws: np.ndarray) -> Choice:
        """
        An action for each state in ``x``.

        :param masks: which are allowed; it has no columns if all are
        :param draws: per state, a uniform number and one more for each factor. A negative first one asks for a random action.
        """
        return _sample(function, x, masks, self.mixture(rate), draws)


def _sample(actor: Actor, x: np.ndarray, masks: np.ndarray, mixture: tuple[float, float], draws: np.ndarray) -> Choice:
    epsilon, randomness = mixture
    temperature = actor.temperature(randomness) if randomness else 0.0
    return actor.actions.sample(actor.preferences(x), masks, actor.softness, epsilon, temperature, draws)


@dataclass
class Boltzmann(Exploration):
    """
    An action's chance grows as exp(value / temperature), so that little is risked where much is at stake.

    The temperature is such that, on average, actions have ``rate`` times the variance of uniformly random ones.
    """

    name: ClassVar[str] = "boltzmann"
    initial: ClassVar[float] = 0.8
    final: ClassVar[float] = 0.15
    persistence: ClassVar[float] = 0.6
    termination_steps: ClassVar[int] = 80

    def mixture(self, rate: float) -> tuple[float, float]:
        return (1.0, 0.0) if rate >= 1 else (0.0, rate)


EXPLORATIONS: dict[str, type[Exploration]] = {cls.name: cls for cls in (Boltzmann, Exploration)}


def ending_is_goal(last_reward: float, usual_reward: float, task: Task) -> bool:
    """Whether ending an episode pays more than going on for ever."""
    return bool(last_reward > usual_reward * task.horizon)


@kernel()
def _renew(
    fresh: np.ndarray, persistence: float, epsilon: float, hold: bool, patience: float, draws: np.ndarray, clocks: np.ndarray
) -> None:
    """
    Replace each env's ``draws`` by ``fresh`` ones, unless they are held.

    :param epsilon: the chance of a random action, which lasts for a heavy-tailed number of steps if ``hold``
    :param clocks: per env, the steps for which its draws are still held, and the age of its episode
    """
    for i in range(len(draws)):
        clocks[i, 1] += 1
        if clocks[i, 0] > 0:
            clocks[i, 0] -= 1
        elif fresh[i, -1] >= persistence or clocks[i, 1] == 1 or draws[i, 0] < 0:
            for j in range(draws.shape[1]):
                draws[i, j] = fresh[i, j]
            circling = clocks[i, 1] > patience
            if fresh[i, 0] < max(epsilon, 0.5 * circling):
                draws[i, 0] = -1.0
                clocks[i, 0] = (int(min(1 / (1 - fresh[i, -2]), MAX_HOLD)) - 1) * (hold or circling)


class Explorer(Stateful):
    """
    Chooses the actions of training. Its clock is saved, so a trained model does not start exploring afresh.

    While the rewards have given few clues, there may be a goal that dithering never reaches. Until then some actions
    are random and held for a heavy-tailed number of steps; before the first clue, all are.

    Most of the time exploration is also directed. On a plant with momentum, the held actions lead outward from the known
    states. And where ending is the goal, an episode that returns to an observation tries another action there.
    Either can mislead, as with a coarse sensor, so regular stretches do without.

    :param geometric: observations have a geometry, so that holding an action gets somewhere
    """

    learned: ClassVar[dict[str, str]] = {
        **dict.fromkeys(
            (
                "progress",
                "steps",
                "terminations",
                "clues",
                "rate",
                "first_reward",
                "rewards_differ",
                "patience",
                "head_start",
                "origin",
            ),
            "",
        ),
        "generator": "bytes",
    }

    def __init__(self, rule: Exploration, actions: ActionSet, geometric: bool) -> None:
        self.rule, self.actions, self.geometric = rule, actions, geometric
        self.progress = 0.0  # from the initial rate (0) to the final one (1)
        self.steps = 0
        self.terminations = 0
        self.clues = 0  # terminations, and rewards that the action alone does not explain
        self.rate = 0.0
        self.first_reward = np.inf
        self.rewards_differ = False
        self.patience = np.inf
        self.origin = 0  # the step at which the schedule began
        self.head_start = 0.0  # the progress that demonstrations stand in for
        self.rng = np.random.default_rng()
        self._schedule: tuple[float, float, float | None] = 0.0, 0.0, 0.0
        self._outward: Outward | None = None
        self.restart(0)

    def restart(self, n_envs: int) -> None:
        """Note that all envs begin new episodes."""
        self._draws, self._clocks = np.zeros((n_envs, len(self.actions.levels) + 1)), np.zeros((n_envs, 2), np.int64)
        self._tried: list[dict[bytes, list[np.ndarray]]] = [{} for _ in range(n_envs)]  # each observation's actions

    def plan(self, initial: float, final: float, fraction: float | None, budget: int) -> None:
        """
        Set the schedule. Without a ``fraction`` it depends only on the steps so far, however they were cut into calls.

        With one, the rate falls over that share of all steps, the ``budget`` to come included. It then carries on
        from where it was, unless the budget is most of the model's life: a short trial must not end exploring.
        """
        steps = self.steps - self.origin
        span = None if fraction is None else fraction * (steps + budget)
        self._schedule = initial, final, span
        if budget > steps and span:
            self.progress = min(self.progress, steps / span)
        self.advance(0)

    def advance(self, steps: int) -> None:
        """Count ``steps`` more, and set the rate."""
        initial, final, span = self._schedule
        self.steps += steps
        if span is None:
            clock = self.steps - self.origin + self.rule.termination_steps * self.terminations
            self.progress = clock / (clock + HALF_LIFE)
        elif self.progress < 1:
            self.progress = min(max(self.progress, (self.steps - self.origin) / span), 1.0) if span else 1.0
        self.rate = final + (1 - max(self.progress, self.head_start)) * (initial - final)

    def rewind(self) -> None:
        """Begin the schedule again."""
        self.origin, self.terminations, self.progress, self.head_start = self.steps, 0, 0.0, 0.0

    def stay_near(self) -> None:
        """Note that the policy comes from demonstrations: explore around it, with no random start and no search."""
        self.head_start, self.clues = HEAD_START, max(self.clues, ENOUGH_CLUES)

    @property
    def generator(self) -> np.ndarray:
        """The state of ``rng``, as bytes."""
        return np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)

    @generator.setter
    def generator(self, state: np.ndarray) -> None:
        self.rng = np.random.default_rng()
        self.rng.bit_generator.state = json.loads(state.tobytes())

    @property
    def searching(self) -> bool:
        """Whether there may be a goal that has not been found."""
        return self.geometric and self.clues < ENOUGH_CLUES

    def choose(self, function: Function, x: np.ndarray, masks: np.ndarray, random: bool) -> Choice:
        """An action for each env; a uniformly ``random`` one if so asked."""
        rate, searching = self.rate, self.searching
        epsilon = min(rate, SEARCHING) * searching
        if random or (rate and searching and not (self.rewards_differ or self.clues)):
            rate = epsilon = 1.0
        fresh = self.rng.random((len(x), self._draws.shape[1] + 2))
        _renew(fresh, self.rule.persistence, epsilon, searching, self.patience if rate else np.inf, self._draws, self._clocks)
        if random or not (rate and self.geometric) or self.steps // len(x) % (DIRECTED + UNDIRECTED) >= DIRECTED:
            self._tried = [{} for _ in self._tried]
            return self.rule.choose(function, x, masks, rate, self._draws)
        if self.patience < np.inf and self.actions.levels.all():
            choice = self._choose_untried(function, x, masks, rate)
        else:
            choice = self.rule.choose(function, x, masks, rate, self._draws)
        if searching and self._outward is not None and (held := self._draws[:, 0] < 0).any():
            choice.action[held] = self.actions.greedy(self._outward.scores(x), masks)[held]
            choice.probability[held], choice.greedy[held] = 1.0, 0.0
        return choice

    def _choose_untried(self, function: Function, x: np.ndarray, masks: np.ndarray, rate: float) -> Choice:
        """Otherwise a policy that loops fills the memory with the same few transitions, and learns nothing more."""
        tried = [seen.setdefault(row.tobytes(), []) for seen, row in zip(self._tried, x, strict=True)]
        if again := [i for i, earlier in enumerate(tried) if earlier]:
            masks = masks.copy() if masks.size else np.ones((len(x), self.actions.width), bool)
            masks[again] = [least_tried(tried[i], masks[i], self.actions) for i in again]
        choice = self.rule.choose(function, x, masks, rate, self._draws)
        choice.greedy[again] = 0.0
        for earlier, action in zip(tried, choice.action, strict=True):
            earlier.append(action)
        return choice

    def choose_again(self, actor: Actor, x: np.ndarray, masks: np.ndarray, share: float) -> Choice:
        """What ``actor`` makes of the draws of the last :meth:`choose`, at a ``share`` of the rate."""
        return self._around(actor, x, masks, share * self.rate, self._draws)

    @property
    def random(self) -> np.ndarray:
        """The envs for which those draws ask for a uniformly random action."""
        return self._draws[:, 0] < 0

    def choose_once(self, actor: Actor, x: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> Choice:
        """Actions of the rule alone, for states that are not the envs' present ones."""
        return self._around(actor, x, masks, self.rate, rng.random((len(x), self._draws.shape[1])))

    def _around(self, actor: Actor, x: np.ndarray, masks: np.ndarray, rate: float, draws: np.ndarray) -> Choice:
        if isinstance(actor, Function):
            return self.rule.choose(actor, x, masks, rate, draws)
        return _sample(actor, x, masks, Boltzmann().mixture(rate), draws)  # rules are written for action values

    def notice(self, rewards: np.ndarray) -> None:
        """Note a step's rewards."""
        if not (self.rewards_differ or self.clues):
            self.first_reward = float(rewards[0]) if self.first_reward == np.inf else self.first_reward
            self.rewards_differ = bool((rewards != self.first_reward).any())

    def end_episode(self, env: int, terminated: bool, goal: bool = False) -> None:
        """
        Note that an env starts again.

        :param goal: ending was the aim. With no memory to review, this is what sets the patience.
        """
        if goal and self.patience == np.inf:
            self.patience = float(max(self._clocks[env, 1], LEAST_PATIENCE))
        self.terminations += terminated and int(self._clocks[env, 1] > 1)  # a single step cannot have been cut short
        self.clues += terminated
        self._clocks[env], self._tried[env] = 0, {}

    def review(self, data: Transitions, task: Task, partition: Partition) -> None:
        """Learn from a memory how informative the rewards are, how long an episode should take, and which way is out."""
        last, others = data.reward[data.terminated], data.reward[~data.terminated]
        goal = len(last) and len(others) and ending_is_goal(np.median(last), np.median(others), task)
        self.patience = PATIENCE * len(data.reward) / len(last) if goal else np.inf
        if self.searching:
            self._outward = Outward.of(data.rows(~screen(data, partition).wild), self.actions)
        if self.clues < ENOUGH_CLUES and len(others) > 2 * self.actions.width and np.ptp(others):
            rows = np.flatnonzero(~data.terminated)[-20_000:]
            loads, rewards = self.actions.loads(data.action[rows]), data.reward[rows] - others.mean()
            loads = np.c_[loads, np.ones(len(rows))]
            surprise = np.abs(rewards - loads @ np.linalg.lstsq(loads.T @ loads, loads.T @ rewards)[0])
            surprising = surprise > max(0.1 * np.sort(surprise)[-2], 1e-3 * np.ptp(others))
            self.clues = max(self.clues, int(surprising.sum()) // ENOUGH_CLUES)
