"""Three tasks that have nothing to do with Gymnasium's, for trying the defaults where they were not made."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Task(gym.Env):
    """A state vector, a way to advance it, and a way to observe it."""

    state: np.ndarray

    def __init__(self, n_coordinates: int, n_actions: int) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (n_coordinates,))
        self.action_space = spaces.Discrete(n_actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start()
        return np.float32(self.observe()), {}

    def step(self, action):
        reward, terminated = self.advance(int(action))
        return np.float32(self.observe()), float(reward), bool(terminated), False, {}


class TwoRooms(Task):
    """Noisy moves and a sparse reward: get through a door to the far corner, which pays 1."""

    MOVES = 0.07 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def __init__(self) -> None:
        super().__init__(2, 4)

    def start(self):
        return self.np_random.uniform(0, 0.3, 2)

    def observe(self):
        return self.state

    def advance(self, action):
        moved = np.clip(self.state + self.MOVES[action] + self.np_random.normal(0, 0.03, 2), 0, 1)
        if (moved[0] > 0.5) == (self.state[0] > 0.5) or moved[1] > 0.6:
            self.state = moved
        arrived = self.state[0] > 0.8 and self.state[1] < 0.3
        return arrived, arrived


class Docking(Task):
    """Useless and correlated coordinates: hold a drifting craft at the origin, seen through 6 mixtures and 6 of noise."""

    THRUSTS = 0.1 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    MIXTURES = np.random.default_rng(0).normal(size=(6, 4))

    def __init__(self) -> None:
        super().__init__(12, 5)

    def start(self):
        return np.r_[self.np_random.uniform(-1, 1, 2), 0, 0]

    def observe(self):
        return np.r_[self.MIXTURES @ self.state, self.np_random.normal(size=6)]

    def advance(self, action):
        self.state[2:] = 0.95 * self.state[2:] + self.THRUSTS[action] + self.np_random.normal(0, 0.01, 2)
        self.state[:2] = np.clip(self.state[:2] + 0.1 * self.state[2:], -2, 2)
        return np.exp(-4 * self.state[:2] @ self.state[:2]), False


class Reservoir(Task):
    """Odd units: release water (litres, billions) when the price (thousandths) is high, before rain makes it spill."""

    def __init__(self) -> None:
        super().__init__(3, 4)

    def start(self):
        return np.array([self.np_random.uniform(0.2, 0.8), 0.0, 0.0])

    def observe(self):
        level, price, rain = self.state
        return [4e9 * level, 2e-3 * np.exp(price), 101_325 - 500 * rain]

    def advance(self, action):
        level, price, rain = self.state
        released = min(0.04 * action, level)
        level += 0.03 * np.exp(rain) - released
        self.state = np.r_[min(level, 1), 0.9 * self.state[1:] + self.np_random.normal(0, 0.25, 2)]
        return 1e4 * (released * np.exp(price) - 3 * max(level - 1, 0)), False


class Linear(gym.Env):
    """A stable linear plant of any size, for timing."""

    def __init__(self, coordinates: int, actuators: int) -> None:
        rng = np.random.default_rng(0)
        self.a = 0.95 * np.linalg.qr(rng.normal(size=(coordinates, coordinates)))[0]
        self.b = 0.1 * rng.normal(size=(coordinates, actuators))
        self.observation_space, self.action_space = (
            spaces.Box(-np.inf, np.inf, (coordinates,)),
            spaces.Box(-1, 1, (actuators,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.normal(size=len(self.a)), 0
        return np.float32(self.state), {}

    def step(self, action):
        self.state, self.time = self.a @ self.state + self.b @ action, self.time + 1
        return np.float32(self.state), -float(np.square(self.state).mean()), False, self.time == 50, {}


TASKS = {"TwoRooms": 100, "Docking": 100, "Reservoir": 200}  # steps in an episode
for name, length in TASKS.items():
    gym.register(f"{name}-v0", partial(globals()[name]), max_episode_steps=length)
