"""Continuous, factored and masked actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, InfoActionMasks, PASASarsa
from tests.helpers import Contextual, accuracy, each_algorithm, each_estimator, each_table


@pytest.mark.parametrize(("algorithm", "joint"), [(ODAQ, False), (ODAQ, True), (PASASarsa, False)])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-0.3, 0.7, (1,)),
        spaces.Box(np.float32([0, -5]), np.float32([1, 5])),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
    ],
    ids=["box", "box2", "multi_discrete"],
)
def test_actions_reach_both_bounds(algorithm, joint, space):
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (space.start, space.start + space.nvec - 1)
    env = Contextual(action_space=space, pay=lambda obs, action: obs[0] * np.sum((action - low) / (high - low)))
    model = algorithm("MlpPolicy", env, max_cells=64, joint_actions=joint, exploration_final_eps=0.5, planning=False, seed=0)
    model.learn(1500)
    assert all(space.contains(action) for action in env.actions)
    np.testing.assert_allclose(model.predict([[-0.8, 0], [0.8, 0]], deterministic=True)[0], [low, high], atol=1e-6)
    assert space.contains(model.predict([0, 0])[0])


@pytest.mark.parametrize("actuators", [1, 8, 32])
def test_commands_are_continuous(actuators):
    gains = np.linspace(-0.6, 0.6, actuators + 1)[1:]
    env = Contextual(
        action_space=spaces.Box(-1, 1, (actuators,)), pay=lambda obs, action: -np.square(action - gains * obs[0]).sum()
    )
    model, x = (
        ODAQ("MlpPolicy", env, max_cells=16, planning=False, seed=0).learn(2000 + 125 * actuators),
        np.c_[np.linspace(-0.8, 0.8, 9), np.zeros(9)],
    )
    commands = model.predict(x, deterministic=True)[0]
    assert np.abs(commands - gains * x[:, :1]).mean() < 0.5 * np.abs(gains * x[:, :1]).mean()
    assert (np.diff(commands[:, -1]) > 0).all()


@pytest.mark.parametrize(
    "space", [spaces.MultiBinary(12), spaces.MultiDiscrete([3] * 8, start=[-1] * 8)], ids=["binary", "discrete"]
)
def test_factors_are_learned_apart(space):
    signs = (-1) ** np.arange(space.shape[0])
    env = Contextual(action_space=space, pay=lambda obs, action: obs[0] * signs @ action)
    model = ODAQ("MlpPolicy", env, max_cells=16, seed=0).learn(4000)
    assert all(space.contains(action) for action in env.actions[::50])
    least = 0 if isinstance(space, spaces.MultiBinary) else -1
    np.testing.assert_array_equal(
        model.predict([[-0.7, 0], [0.7, 0]], deterministic=True)[0], np.where([signs < 0, signs > 0], 1, least)
    )


@pytest.mark.parametrize(("size", "kwargs"), [(2, {}), (5, {"factored_actions": False})])
def test_listed_combinations_capture_interactions(size, kwargs):
    env = Contextual(action_space=spaces.MultiBinary(size), pay=lambda obs, action: (action[0] != action[1]) == (obs[0] > 0))
    assert accuracy(ODAQ("MlpPolicy", env, max_cells=16, seed=0, **kwargs).learn(3000), env) > 0.8


def test_action_levels_make_a_grid():
    env = Contextual(action_space=spaces.Box(-1, 1, (3,)), pay=lambda obs, action: -np.square(action - 0.4).sum())
    model = ODAQ("MlpPolicy", env, action_levels=5, max_cells=8, seed=0).learn(2500)
    assert set(np.ravel(env.actions)) == {-1, -0.5, 0, 0.5, 1}
    assert list(model.predict([0, 0], deterministic=True)[0]) == [0.5] * 3


class Tempting(Contextual):
    """Action 2 pays 10 in state 1, and is forbidden in state 0, where only action 0 pays."""

    def __init__(self, boxed=False):
        super().__init__(spaces.Box(0, 1, (1,)) if boxed else spaces.Discrete(2), spaces.Discrete(3), length=10**9)
        self.draw = lambda env: np.float32([env.steps % 2]) if boxed else env.steps % 2
        self.pay = lambda obs, action: float(action == 0) if obs == 0 else 10.0 * (action == 2)

    def action_masks(self):
        return [True, True, bool(self.obs == 1)]

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


@each_algorithm
@each_estimator
def test_masks_bind_exploration_and_prediction(algorithm, estimator):
    model = algorithm("MlpPolicy", Tempting(True), gamma=0.5, estimator=estimator, max_cells=4, seed=0).learn(400)
    model.exploration_rate = 1
    assert set(model.predict(np.ones((100, 1)), action_masks=[True, True, False])[0]) == {0, 1}
    x, masks = np.ones((2, 1)), [[True, True, False], [True, True, True]]
    assert list(model.predict(x, deterministic=True, action_masks=masks)[0]) == [model.q_values([1])[:2].argmax(), 2]


@each_algorithm
@each_table
@pytest.mark.parametrize("limit", [10**9, 4])
def test_masks_bind_the_target(algorithm, estimator, limit):
    env = Tempting()
    env.pay = lambda obs, action: -1.0 * (env.steps > 1 or -9)  # so the untried, forbidden action keeps the best value
    model = algorithm("MlpPolicy", gym.wrappers.TimeLimit(env, limit), gamma=0.5, estimator=estimator, seed=0).learn(3000)
    q = model.q_values([0, 1])
    assert q[0, 2] > 0
    np.testing.assert_allclose(np.delete(q, 2), -2, atol=0.03)


def test_masks_may_have_any_shape_but_commands_have_none():
    class Board(Contextual):
        def action_masks(self):
            return np.eye(3, dtype=bool)

    env = Board(action_space=spaces.Discrete(9))
    assert ODAQ("MlpPolicy", env).learn(200).predict([0, 0], action_masks=np.arange(9).reshape(3, 3) == 5)[0] == 5
    assert set(env.actions) == {0, 4, 8}
    with pytest.raises(ValueError, match="action_levels"):
        ODAQ("MlpPolicy", "Pendulum-v1").predict([1, 0, 0], action_masks=[1, 1])


@pytest.mark.parametrize("factored", [False, True])
def test_multi_discrete_masks_and_bad_masks(factored):
    model = ODAQ("MlpPolicy", Contextual(action_space=spaces.MultiDiscrete([2, 3])), factored_actions=factored)
    model.exploration_rate = 1
    actions = model.predict(np.zeros((200, 2)), action_masks=[0, 1, 1, 0, 1])[0]
    assert set(map(tuple, actions)) == {(1, 0), (1, 2)}
    with pytest.raises(ValueError, match="allows no action"):
        model.predict([0, 0], action_masks=[0, 0, 1, 1, 1])
    with pytest.raises(ValueError, match="needs 5 flags"):
        model.predict([0, 0], action_masks=[1, 1])


def test_taxi_never_takes_a_masked_action():
    """That it learns sooner with masks is checked on ``examples/action_masks.py``."""

    class Strict(InfoActionMasks):
        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    model = ODAQ("MlpPolicy", Strict(gym.make("Taxi-v4")), seed=0).learn(2000)
    returns, lengths = evaluate_policy(
        model, make_vec_env("Taxi-v4", seed=0, wrapper_class=Strict), 3, return_episode_rewards=True
    )
    assert all(total >= -length for total, length in zip(returns, lengths, strict=True))  # an illegal move costs 10


def test_a_fixed_policy_is_given_the_masks():
    follow = ODAQ("MlpPolicy", Tempting(), seed=0)
    follow.exploration_rate, env = 1, Tempting()
    PASASarsa("MlpPolicy", env, fixed_policy=follow).learn(100)
    assert (set(env.actions[::2]), set(env.actions[1::2])) == ({0, 1}, {0, 1, 2})
