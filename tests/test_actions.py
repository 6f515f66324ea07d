"""Continuous, factored and masked actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, InfoActionMasks, PASASarsa
from tests.helpers import Contextual, each_algorithm, each_estimator, each_table, score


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
    model = algorithm("MlpPolicy", env, max_cells=64, joint_actions=joint, exploration_final_eps=0.5, seed=0).learn(3000)
    assert all(space.contains(action) for action in env.actions)
    np.testing.assert_array_equal(model.predict([[-0.8, 0], [0.8, 0]], deterministic=True)[0], [low, high])
    assert space.contains(model.predict([0, 0])[0])


def test_pendulum_swings_up():
    assert score(ODAQ("MlpPolicy", "Pendulum-v1", seed=0).learn(20_000), "Pendulum-v1", 20) > -250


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
    model = algorithm("MlpPolicy", Tempting(True), gamma=0.5, estimator=estimator, max_cells=4, seed=0).learn(1500)
    model.exploration_rate = 1
    assert set(model.predict(np.ones((100, 1)), action_masks=[True, True, False])[0]) == {0, 1}
    masks = [[True, True, False], [True, True, True]]
    assert list(model.predict([[0], [1]], deterministic=True, action_masks=masks)[0]) == [0, 2]


@each_algorithm
@each_table
@pytest.mark.parametrize("limit", [10**9, 4])
def test_masks_bind_the_target(algorithm, estimator, limit):
    env = Tempting()
    env.pay = lambda obs, action: -1.0  # so the untried, forbidden action keeps the best value, 0
    model = algorithm("MlpPolicy", gym.wrappers.TimeLimit(env, limit), gamma=0.5, estimator=estimator, seed=0).learn(3000)
    np.testing.assert_allclose(model.q_values([0, 1]), [[-2, -2, 0], [-2, -2, -2]], atol=0.02)


def test_multi_discrete_masks_and_bad_masks():
    model = ODAQ("MlpPolicy", Contextual(action_space=spaces.MultiDiscrete([2, 3])))
    model.exploration_rate = 1
    actions = model.predict(np.zeros((200, 2)), action_masks=[0, 1, 1, 0, 1])[0]
    assert set(map(tuple, actions)) == {(1, 0), (1, 2)}
    with pytest.raises(ValueError, match="allows no action"):
        model.predict([0, 0], action_masks=[0, 0, 1, 1, 1])
    with pytest.raises(ValueError, match="needs 5 flags"):
        model.predict([0, 0], action_masks=[1, 1])


def test_taxi_never_takes_a_masked_action_and_learns_sooner():
    class Strict(InfoActionMasks):
        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    masked = ODAQ("MlpPolicy", Strict(gym.make("Taxi-v4")), seed=0).learn(10_000)
    plain = ODAQ("MlpPolicy", "Taxi-v4", seed=0).learn(10_000)
    result = evaluate_policy(masked, make_vec_env("Taxi-v4", seed=0, wrapper_class=Strict), 100)[0]
    assert result > 6 > score(plain, "Taxi-v4", 100)


def test_a_fixed_policy_is_given_the_masks():
    follow = ODAQ("MlpPolicy", Tempting(), seed=0)
    follow.exploration_rate, env = 1, Tempting()
    PASASarsa("MlpPolicy", env, fixed_policy=follow).learn(100)
    assert (set(env.actions[::2]), set(env.actions[1::2])) == ({0, 1}, {0, 1, 2})
