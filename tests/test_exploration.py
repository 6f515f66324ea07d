"""Directed exploration."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ
from sb3_stateagg.agent.exploration import DIRECTED, Exploration, Explorer
from sb3_stateagg.agent.novelty import Outward, least_tried
from sb3_stateagg.values import ActionSet, Transitions
from tests.helpers import Contextual, Disturbed


def pushed(actions, dynamics):
    """Random pushes on a speed, beside a position and a constant, in units far apart."""
    rng = np.random.default_rng(0)
    x, action = np.c_[rng.normal(size=(2000, 2)), np.ones(2000)], actions.random(2000, rng)
    push = action - 1.0 if actions.listed else action[:, 0]
    after = x + x @ dynamics + 0.02 * np.outer(push, [0, 1, 0])
    return Transitions.of(x * [1e4, 1e-3, 1] + 5, action, np.zeros(2000), after * [1e4, 1e-3, 1] + 5)


@pytest.mark.parametrize(("actions", "expected"), [(ActionSet([3]), [2, 0, 2]), (ActionSet([0]), [1, -1, 1])])
def test_outward_pushes_in_time_with_a_swing(actions, expected):
    outward = Outward.of(pushed(actions, np.array([[0, -0.1, 0], [0.1, 0, 0], [0, 0, 0]])), actions)
    x = np.array([[1, 1, 1], [1, -1, 1], [-1, 1, 1]]) * [1e4, 1e-3, 1] + 5
    assert actions.greedy(outward.scores(x)).ravel().tolist() == expected


def test_without_momentum_held_actions_stay_random():
    assert Outward.of(pushed(ActionSet([3]), np.zeros((3, 3))), ActionSet([3])) is None


def test_the_least_tried_choices_of_each_factor_are_among_the_allowed():
    tried, mask = [np.array([0.0, 0]), np.array([0.0, 1]), np.array([1.0, 1])], np.array([1, 1, 1, 1, 0], bool)
    assert least_tried(tried, mask, ActionSet([2, 3])).tolist() == [False, True, True, False, False]


def test_where_ending_is_the_goal_an_episode_tries_every_action_before_it_repeats_one():
    function = ODAQ("MlpPolicy", Contextual(action_space=spaces.Discrete(4)), seed=0).learn(200).policy.function
    explorer, x, masks = Explorer(Exploration(), function.actions, True), np.zeros((1, 2)), np.array([[1, 1, 0, 1]], bool)
    explorer.restart(1)
    explorer.stay_near()
    explorer.rate, best = 1e-12, function.best(x, masks)[0]

    def next_three():
        return [explorer.choose(function, x, masks, False).action[0] for _ in range(3)]

    assert next_three() == [best] * 3
    explorer.patience = 1000.0
    assert sorted(first := next_three()) == [0, 1, 3] and first[0] == best
    explorer.choose(function, x, masks, False)
    explorer.end_episode(0, True)
    assert next_three() == first
    explorer.steps = DIRECTED  # a coarse sensor may need the same action many times over
    assert next_three() == [best] * 3


@pytest.mark.filterwarnings("ignore:.*taken for a glitch")
@pytest.mark.parametrize(("name", "glitch"), [("MountainCar-v0", 0), ("MountainCar-v0", 1e6), ("MountainCarContinuous-v0", 0)])
def test_a_goal_that_needs_a_swing_is_soon_reached(name, glitch):
    env = Disturbed(gym.make(name, max_episode_steps=200), lambda obs, t: obs + glitch * (t == 450))
    model = ODAQ("MlpPolicy", env, max_cells=64, seed=0)
    model.learn(5000, lambda *_: model.policy.explorer.terminations < 5)
    assert model.num_timesteps < 5000
