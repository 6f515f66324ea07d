"""What must not matter to the quality of a policy, as properties over random tasks and disturbances."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import special_ortho_group
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ
from tests.helpers import Disturbed, score

STEPS, LENGTH = 2500, 50
#: Either of the two learners could hide a fault of the other, so the values are also tested alone.
both_learners = pytest.mark.parametrize(("seed", "planning"), [(0, "auto"), (1, False)])


class Docker(gym.Env):
    """Stop a drifting mass at a target. Its spring, its damping and the target are random. Nothing terminates."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, seed):
        self.spring, self.damping, self.target = np.random.default_rng(seed).uniform([-0.3, 0, -0.5], [0.5, 0.5, 0.5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1, 2), 0
        return np.float32(self.x), {}

    def step(self, action):
        position, speed = self.x
        speed = min(max(speed + 0.2 * (2 * action[0] - self.spring * position - self.damping * speed), -3), 3)
        self.x, self.time = np.array([min(max(position + 0.2 * speed, -3), 3), speed]), self.time + 1
        return np.float32(self.x), float(np.exp(-4 * (self.x[0] - self.target) ** 2)), False, self.time == LENGTH, {}

    def expert(self, obs):
        return np.clip([3 * (self.target - obs[0]) - 1.5 * obs[1] + self.spring * obs[0] / 2], -1, 1)


def assert_good(model, seed, observe=lambda obs, t: obs):
    assert score(model, Disturbed(Docker(seed), observe), 10) > 0.85 * score(Docker(seed).expert, Docker(seed), 10)


def make(seed, planning, env):
    return ODAQ("MlpPolicy", env, planning=planning, seed=seed)


def units(rng):
    scale = 10 ** rng.uniform(-6, 6, 2)
    offset = scale * rng.normal(size=2) * 1e3
    return lambda obs, t: obs * scale + offset


def rotation(rng):
    turn = special_ortho_group.rvs(2, random_state=rng) * [1, 5]
    return lambda obs, t: turn @ obs


def useless(rng):
    return lambda obs, t: np.r_[obs, rng.normal(size=3), 7.0]


def duplicated(rng):
    copies = rng.integers(2, size=4)
    return lambda obs, t: np.r_[obs, obs[copies]]


def counting(rng):
    rate = rng.normal()
    return lambda obs, t: np.r_[obs, rate * t, t // LENGTH]


def wandering(rng):
    walk = rng.normal(size=2 * STEPS).cumsum()
    return lambda obs, t: np.r_[obs, walk[t]]


def combined(first, second):
    def disturbance(rng):
        inner, outer = first(rng), second(rng)
        return lambda obs, t: outer(inner(obs, t), t)

    return disturbance


@pytest.mark.parametrize(
    ("disturbance", "seed", "planning"),
    [
        *[(each, seed, False) for seed, each in enumerate([units, rotation, useless, duplicated, counting, wandering])],
        # Planning takes longer, so it meets them in pairs.
        *[(combined(*pair), 0, "auto") for pair in [(rotation, useless), (units, duplicated), (counting, wandering)]],
    ],
)
def test_how_the_state_is_observed(disturbance, seed, planning):
    observe = disturbance(np.random.default_rng(seed))
    assert_good(
        make(seed, planning, Disturbed(Docker(seed), observe)).learn(STEPS), seed, lambda obs, t: observe(obs, t + STEPS)
    )


@both_learners
def test_a_few_wild_readings_and_rewards(seed, planning):
    rng = np.random.default_rng(seed)
    readings, rewards = ({int(t): rng.normal(size=size) * 1e6 for t in rng.integers(STEPS, size=5)} for size in (2, None))
    env = Disturbed(Docker(seed), lambda obs, t: obs + readings.get(t, 0), lambda reward, t: rewards.get(t, reward))
    assert_good(make(seed, planning, env).learn(STEPS), seed)


@both_learners
def test_the_scale_and_offset_of_the_rewards(seed, planning):
    rng = np.random.default_rng(seed)
    scale, offset = 10 ** rng.uniform(-8, 8), 1000 * rng.normal()
    assert_good(
        make(seed, planning, Disturbed(Docker(seed), pay=lambda reward, t: scale * (reward + offset))).learn(STEPS), seed
    )


@both_learners
def test_the_number_of_envs(seed, planning):
    n_envs = int(np.random.default_rng(seed).integers(2, 33))
    assert_good(make(seed, planning, make_vec_env(lambda: Docker(seed), n_envs)).learn(STEPS), seed)


@both_learners
def test_how_training_is_cut_into_calls_saves_and_loads(seed, planning):
    rng, model = np.random.default_rng(seed), make(seed, planning, Docker(seed))
    for steps in rng.multinomial(STEPS, rng.dirichlet(np.ones(12))):
        model.learn(steps)
        if rng.random() < 0.7:
            model.save(file := io.BytesIO())
            model = ODAQ.load(file, Docker(seed))
    assert_good(model, seed)
