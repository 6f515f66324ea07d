"""Time limits and episode boundaries."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_stateagg import ODAQ, GridSarsa
from tests.helpers import GREEDY, Contextual, TwoStates, each_algorithm, each_estimator, each_table


def values(algorithm, estimator, envs, steps=3000):
    boxed = isinstance(envs[0].observation_space, spaces.Box)
    env = DummyVecEnv([lambda env=env: env for env in envs])
    centred = {"low": -0.5, "high": 1.5} if boxed and algorithm.partition_name == "grid" else {}
    model = algorithm("MlpPolicy", env, gamma=0.5, estimator=estimator, max_cells=2, partition_kwargs=centred, seed=0)
    return model.learn(steps).q_values(envs[0].states).ravel()


@each_algorithm
@each_table
@pytest.mark.parametrize("lengths", [[2], [2, 3, 5, 7]])
def test_a_time_limit_bootstraps_from_the_last_state(algorithm, estimator, lengths):
    np.testing.assert_allclose(values(algorithm, estimator, [TwoStates(length=n) for n in lengths]), [1, 2], atol=0.01)


@each_algorithm
@each_estimator
@pytest.mark.parametrize(("terminate", "expected"), [(False, [1, 2]), (True, [0.5, 1])])
def test_both_endings_on_box_observations(algorithm, estimator, terminate, expected):
    np.testing.assert_allclose(values(algorithm, estimator, [TwoStates(True, terminate=terminate)], 1500), expected, atol=0.06)


@each_algorithm
@each_table
@pytest.mark.parametrize("n_envs", [1, 4])
def test_termination_wins_over_truncation(algorithm, estimator, n_envs):
    envs = [TwoStates(terminate=True) for _ in range(n_envs)]
    for i, env in enumerate(envs):  # every other env starts a step ahead, so that they end at different steps
        env.reset = _head_start(env, i % 2)
    np.testing.assert_allclose(values(algorithm, estimator, envs), [0.5, 1], atol=0.01)


def _head_start(env, steps):
    reset, ahead = env.reset, [steps]

    def staggered(**kwargs):
        reset()
        env.time = ahead.pop() if ahead else 0
        return env.states[env.time], {}

    return staggered


class Islands(gym.Env):
    """The first episode stays in A, where action 0 pays; the later ones stay in B, where action 1 pays more."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self):
        self.episodes, self.first_actions = 0, []

    def reset(self, *, seed=None, options=None):
        self.episodes, self.time = self.episodes + 1, 0
        return int(self.episodes > 1), {}

    def step(self, action):
        state, self.time = int(self.episodes > 1), self.time + 1
        self.first_actions += [action] * (self.time == 1)
        return state, float(action == state) * (1 + 9 * state), False, self.time == 300, {}


@each_algorithm
@each_table
def test_a_later_episode_leaves_an_earlier_one_alone(algorithm, estimator):
    model = algorithm("MlpPolicy", Islands(), gamma=0.5, estimator=estimator, seed=0, **GREEDY)
    before = model.learn(300).q_values(0)
    model.learn(1500, reset_num_timesteps=False)
    np.testing.assert_allclose(model.q_values(0), before, atol=0 if estimator == "td_table" else 0.02)
    assert before[0] == pytest.approx(2, abs=0.02)


def test_sarsa_chooses_an_episodes_first_action_afresh():
    env = Islands()
    GridSarsa("MlpPolicy", env, fixed_policy=lambda state: state).learn(302)
    assert env.first_actions == [0, 1]


def test_sarsa_executes_the_action_of_its_target_even_across_calls():
    env, targets = Contextual(spaces.Discrete(3), spaces.Discrete(5), lambda obs, action: 0, length=10**6), []
    model = GridSarsa("MlpPolicy", env, seed=0)
    update = model.policy.learner.update
    model.policy.learner.update = lambda block, *args: (targets.append(block.next_action[0]), update(block, *args))
    for _ in range(10):
        model.learn(7, reset_num_timesteps=False)
    assert env.actions[1:] == targets[:-1]


def test_without_a_discount_values_stay_bounded_before_the_first_termination():
    env = gym.wrappers.TransformReward(TwoStates(length=400, terminate=True), lambda reward: -1.0)
    assert -2000 < ODAQ("MlpPolicy", env, gamma=1, seed=0).learn(300).q_values(0)[0] < 0
