"""
Three unstable plants that never stop when they fall, each with an LQR controller to compare with.

They were written after the default settings were fixed. The reward is exp(-cost), with LQR's own quadratic cost.
"""

from functools import cached_property, partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

LENGTH = 200  # steps in an episode


class Plant(gym.Env):
    """A subclass gives ``rates(x, u)``. The origin is an equilibrium, and each state stops at its ``limit``."""

    dt: float
    actuators: int
    start: np.ndarray  # each state starts within this of the origin
    tolerance: np.ndarray  # the deviation of each that costs 1
    limit: np.ndarray
    effort = 0.1  # the cost of a full command

    def __init__(self, render_mode=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, self.start.shape)
        self.action_space = spaces.Box(-1, 1, (self.actuators,))

    def advance(self, x, u):
        """One step of the midpoint rule."""
        return x + self.dt * self.rates(x + self.dt / 2 * self.rates(x, u), u)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-self.start, self.start)
        return np.float32(self.x), {}

    def step(self, action):
        u = np.asarray(action, float)
        self.x = np.minimum(np.maximum(self.advance(self.x, u), -self.limit), self.limit)
        error = self.x / self.tolerance
        return np.float32(self.x), float(np.exp(-error @ error - self.effort * u @ u)), False, False, {}

    @cached_property
    def gain(self):
        """LQR's, for the plant linearised at the origin."""
        n, m, small = len(self.start), self.actuators, 1e-6
        a = np.transpose([self.advance(small * x, np.zeros(m)) for x in np.eye(n)]) / small
        b = np.transpose([self.advance(np.zeros(n), small * u) for u in np.eye(m)]) / small
        p = solve_discrete_are(a, b, np.diag(self.tolerance**-2.0), self.effort * np.eye(m))
        return np.linalg.solve(self.effort * np.eye(m) + b.T @ p @ b, b.T @ p @ a)

    def lqr(self, obs):
        """Its action for one observation or a batch."""
        return np.float32(np.clip(-obs @ self.gain.T, -1, 1))


class Levitator(Plant):
    """A steel ball under an electromagnet: its gap (m), its speed, and the coil's current (A), less their set points."""

    dt, actuators = 0.005, 1
    start, tolerance, limit = np.array([[0.002, 0.02, 0.05], [0.004, 0.15, 0.6], [0.012, 1.0, 0.9]])

    def rates(self, x, u):
        gap, speed, current = x
        return np.array([speed, 9.81 * (1 - ((1 + current) * 0.02 / (0.02 + gap)) ** 2), 100 * (0.9 * u[0] - current)])


class Helicopter(Plant):
    """Two rotors on a beam that flies in a plane: position (m), height, tilt, and the speed of each."""

    dt, actuators = 0.04, 2
    start, tolerance, limit = np.array([[0.4, 0.4, 0.2, 0.2, 0.2, 0.2], [1, 1, 0.8, 2, 2, 4], [3, 3, 1.6, 5, 5, 8]])

    def rates(self, x, u):
        thrust = 9.81 * (1 + 0.3 * (u[0] + u[1]))
        return np.r_[x[3:], -thrust * np.sin(x[2]), thrust * np.cos(x[2]) - 9.81, 10 * (u[0] - u[1]) + 2 * np.sin(x[2])]


class Masts(Plant):
    """Four inverted pendulums in a row, joined by springs. The third has no motor. Their angles, then their speeds."""

    dt, actuators = 0.04, 3
    start, tolerance, limit = np.repeat([[0.15, 0.15], [0.7, 3.0], [1.5, 6.0]], 4, axis=1)
    SPRINGS = 9.0 * np.array([[-1, 1, 0, 0], [1, -2, 1, 0], [0, 1, -2, 1], [0, 0, 1, -1]])
    MOTORS = 8.0 * np.eye(4)[:, [0, 1, 3]]

    def rates(self, x, u):
        return np.r_[x[4:], 6 * np.sin(x[:4]) + self.SPRINGS @ x[:4] - 0.3 * x[4:] + self.MOTORS @ u]


PLANTS = {plant.__name__: plant for plant in (Levitator, Helicopter, Masts)}
for name, plant in PLANTS.items():
    gym.register(f"{name}-v0", partial(plant), max_episode_steps=LENGTH)
