"""Small tasks of the kinds that users bring."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.helpers import Contextual, score

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def quadrants(offset):
    """A point in a square at each step; naming its quadrant pays 1. Nothing terminates."""
    env = Contextual(
        None, spaces.Discrete(4), lambda obs, a: offset + float(a == 2 * (obs[0] > 0) + (obs[1] > 0)), length=10**9
    )
    return gym.wrappers.TimeLimit(env, 200)


def swing_up(obs):
    """A nearly optimal controller for Pendulum: it pumps energy, and then balances."""
    cos, sin, spin = obs
    pump = 0.5 * (abs(spin) < 0.05) - (spin**2 / 2 + 15 * (cos - 1)) * spin / 2
    return np.float32([np.clip(-10 * np.arctan2(sin, cos) - 2 * spin if cos > 0.8 else pump, -2, 2)])


@cache
def _swing_up_score():
    return score(swing_up, "Pendulum-v1", 20)


def assert_swings_up(model, env="Pendulum-v1"):
    """
    Compare with ``swing_up`` from the same starts, which alone move a mean return by tens.

    A sound learner falls short by under 50, and random actions by 1000. One episode that never gets up costs about 60.
    """
    assert _swing_up_score() - score(model, env, 20) < 150


class Chase(gym.Env):
    """Walk to a target on an 8 by 8 grid, with no time limit."""

    def __init__(self):
        self.observation_space = spaces.Dict({name: spaces.Box(0, 7, (2,), int) for name in ("agent", "target")})
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.target = np.transpose(np.divmod(self.np_random.choice(64, 2, replace=False), 8))
        return {"agent": self.agent, "target": self.target}, {}

    def step(self, action):
        self.agent = np.minimum(np.maximum(self.agent + MOVES[action], 0), 7)
        arrived = bool((self.agent == self.target).all())
        return {"agent": self.agent, "target": self.target}, float(arrived), arrived, False, {}


class Snake(gym.Env):
    """On a 10 by 10 board, seen through 11 flags: danger (3), heading (4) and where the apple is (4)."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.MultiBinary(11), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body, self.heading = [(5, 5), (5, 4), (5, 3)], 0
        self.drop_apple()
        return self.look(), {}

    def drop_apple(self):
        self.apple, self.hunger = self.body[0], 0
        while self.apple in self.body:
            self.apple = divmod(int(self.np_random.integers(100)), 10)

    def ahead(self, turn):
        (x, y), (dx, dy) = self.body[0], MOVES[(self.heading + turn) % 4].tolist()
        place = x + dx, y + dy
        return place, place in self.body[:-1] or not 0 <= min(place) <= max(place) < 10

    def look(self):
        (x, y), (ax, ay) = self.body[0], self.apple
        danger, heading = [self.ahead(turn)[1] for turn in (-1, 0, 1)], [self.heading == way for way in range(4)]
        return np.array([*danger, *heading, ax < x, ax > x, ay < y, ay > y], np.int8)

    def step(self, action):
        (head, crashed), self.heading = self.ahead(int(action) - 1), (self.heading + int(action) - 1) % 4
        ate, self.hunger = head == self.apple, self.hunger + 1
        self.body = [head, *(self.body if ate else self.body[:-1])]
        if ate:
            self.drop_apple()
        return self.look(), float(ate) - crashed, crashed, self.hunger > 100, {}
