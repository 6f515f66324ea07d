"""Small trained models with known policies, each trained once for all the tests that only read it."""

from functools import cache

import numpy as np
from gymnasium import spaces

from sb3_stateagg import ODAQ, GridQ, PASASarsa
from tests.helpers import Contextual

AWKWARD = ["cost in $ or $\\frac", "two\nlines"]


def trained(env, algorithm=ODAQ, steps=1500, **kwargs):
    """Half of its actions are random, so that every action is tried everywhere. Its policy is its greedy values."""
    return algorithm(
        "MlpPolicy", env, planning=False, seed=0, **{"max_cells": 16, "exploration_final_eps": 0.5, **kwargs}
    ).learn(steps)


def observations(model, n=300):
    """A batch of fresh ones."""
    model.observation_space.seed(1)
    return np.array([model.observation_space.sample() for _ in range(n)])


def greedy(model, obs, **kwargs):
    return model.predict(obs, deterministic=True, **kwargs)[0]


@cache
def metres(algorithm=ODAQ, steps=1500, **kwargs):
    """The first coordinate, in large units, decides everything: action 1 pays above 1000."""
    env = Contextual(spaces.Box(np.float32([900, 0]), np.float32([1100, 1])), pay=lambda obs, action: action * (obs[0] - 1000))
    return trained(env, algorithm, steps, **kwargs)


@cache
def oblique(algorithm=ODAQ, **kwargs):
    """Of 12 coordinates, ``a`` is constant, and only ``e - 0.01 * h`` matters."""
    high = np.float32([0, 1, 1, 1, 1, 1, 1, 100, 1, 1, 1, 1])
    env = Contextual(spaces.Box(-high, high), pay=lambda obs, action: (2 * action - 1) * (obs[4] - 0.01 * obs[7]))
    return trained(env, algorithm, 3000, **{"max_cells": 32, "observation_names": list("abcdefghijkl"), **kwargs})


@cache
def regulator(algorithm=ODAQ):
    """The best commands are ``4 * x`` and ``-0.05 * y``."""

    def pay(obs, action):
        return -(((action[0] - 4 * obs[0]) / 10) ** 2) - (action[1] + 0.05 * obs[1]) ** 2

    env = Contextual(spaces.Box(*np.float32([[-1, -10], [1, 10]])), spaces.Box(*np.float32([[-10, -1], [10, 1]])), pay)
    return trained(env, algorithm, 3000, observation_names=("x", "y"), action_names=("push", "turn"))


@cache
def wide(continuous, algorithm=ODAQ):
    """32 actuators, of which the last should take the sign of the first coordinate."""
    space = spaces.Box(-1, 1, (32,)) if continuous else spaces.MultiDiscrete([3] * 32, start=[-1] * 32)
    env = Contextual(spaces.Box(-1, 1, (3,)), space, lambda obs, action: float(action[-1] * obs[0]))
    return trained(env, algorithm, 1200, max_cells=8)


@cache
def states(algorithm=GridQ, **kwargs):
    """States 10 to 29, of which 14 to 17 never occur. Action 1 pays from 20 on."""
    occurring = np.r_[10:14, 18:30]
    env = Contextual(
        spaces.Discrete(20, start=10),
        pay=lambda obs, action: float(action == (obs >= 20)),
        draw=lambda env: env.np_random.choice(occurring),
    )
    return trained(env, algorithm, **{"max_cells": None, "action_names": ("stay", "go"), **kwargs})


class Masked(Contextual):
    """Action 2 always pays most, and is allowed only where the second coordinate is positive."""

    def __init__(self):
        super().__init__(action_space=spaces.Discrete(3), pay=lambda obs, action: float(action), length=5)

    def action_masks(self):
        return np.array([True, True, self.obs[1] > 0])


@cache
def masked():
    return trained(Masked(), PASASarsa, gamma=0.5)


@cache
def awkward():
    """Names that mean something to matplotlib, or to a reader of lines."""
    return trained(Contextual(), PASASarsa, 600, observation_names=AWKWARD, action_names=AWKWARD[::-1])
