"""Plants and short cuts for the tests of learning from logs and teachers."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

from benchmarks import plants  # noqa: F401  (it registers its envs)
from sb3_stateagg import ODAQ
from tests.helpers import score

LEVITATOR = gym.make("Levitator-v0")
lqr = LEVITATOR.unwrapped.lqr
DRIFT, PUSH, EFFORT, GAMMA = 1.02, 0.1, 0.1, 0.99
DETUNED = 0.5


def balance(obs):
    return int(obs @ [0.1, 0.5, 6, 1.5] > 0)


def fitted(log, env=None, **kwargs):
    return ODAQ("MlpPolicy", env, **{"max_cells": 16, "seed": 0} | kwargs).fit(log, progress_bar=False)


def act(model, x):
    return model.predict(x, deterministic=True)[0]


def reloaded(model, env=None):
    model.save(file := io.BytesIO())
    return type(model).load(file, env)


def dithered(controller, deviation):
    rng = np.random.default_rng(0)
    return lambda obs: controller(obs) + rng.normal(0, deviation, 1)


@pytest.fixture
def little_planning(monkeypatch):
    """For tests that are not about improving a policy: every step of planning still runs, but briefly."""
    amounts = {"evidence.FITS": (10, 10), "evidence.STAGES": 1, "evidence.ROUNDS": 2, "evidence.LONGEST": 10}
    for name, amount in (amounts | {"planner.ROUNDS": 0.2, "planner.TRIAL_STEPS": 10}).items():
        monkeypatch.setattr(f"sb3_stateagg.planning.{name}", amount)


class Line(gym.Env):
    """x grows by 2% a step, unless it is pushed back. The cost is quadratic."""

    observation_space, action_space = spaces.Box(-9, 9, (1,), float), spaces.Box(-1, 1, (1,), float)

    def __init__(self, drift=DRIFT, push=PUSH):
        self.drift, self.push = drift, push

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-0.4, 0.4, 1), 0
        return self.x, {}

    def step(self, action):
        cost = self.x[0] ** 2 + EFFORT * action[0] ** 2
        self.x, self.time = (self.drift * self.x + self.push * action).clip(-9, 9), self.time + 1
        return self.x, -cost, False, self.time == 40, {}


def detuned(obs):
    return -DETUNED * obs


def regret(model):
    """On a ``Line``: 0 for the gain that solves the Riccati equation, and 1 for the detuned controller."""
    a, b = np.sqrt(GAMMA) * np.array([DRIFT, PUSH])
    p = solve_discrete_are(a, b, 1, EFFORT).item()
    best, worst, own = (
        score(each, Line(), 10) for each in (lambda obs: -a * b * p / (EFFORT + b * b * p) * obs, detuned, model)
    )
    return (best - own) / (best - worst)


class Tank(gym.Env):
    """From a level in the range ``starts`` to one in the range ``targets``."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Box(0, 100, (1,), float)

    def __init__(self, starts=(18, 24), targets=(32, 58)):
        self.ranges = np.transpose([starts, targets])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.y, self.target) = 0, self.np_random.uniform(*self.ranges)
        return np.array([self.y, self.target]), {}

    def step(self, action):
        self.y, self.time = self.y + 0.1 * (action[0] - self.y) + 0.05 * self.np_random.normal(), self.time + 1
        return np.array([self.y, self.target]), -abs(self.target - self.y), False, self.time == 40, {}


def proportional(obs):
    """For a ``Tank``."""
    return np.clip([obs[1] + 2 * (obs[1] - obs[0])], 0, 100)


def steady_pi_loop(steps):
    """The readings and commands of a PI controller that holds 0 against a load that wanders unseen."""
    rng, level, load, integral, rows = np.random.default_rng(0), 0.0, 0.0, 0.0, []
    for _ in range(steps):
        reading = level + 0.02 * rng.normal()
        integral -= 0.1 * reading
        rows.append((reading, command := integral - reading))
        load += 0.02 * rng.normal() - 0.01 * load
        level += 0.1 * (command - load - level)
    return np.array(rows).T
