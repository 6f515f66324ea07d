"""A cart and pole that keeps running when the pole falls: a cheap stand-in for DeepMind Control's."""

import math
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CART_MASS, POLE_MASS, HALF_LENGTH, RAIL, DT = 1.0, 0.1, 0.5, 1.8, 0.01


class Cart(gym.Env):
    """
    Each action lasts two ticks, and each tick pays at most 1.

    :param upright: start near balance, and pay only for a centred cart and a vertical pole. If not, start hanging.
    """

    def __init__(self, upright, render_mode=None):
        self.upright = upright
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (5,)), spaces.Box(-1, 1, (1,))

    def observe(self):
        position, angle, speed, spin = self.state
        return np.float32([position, math.cos(angle), math.sin(angle), speed, spin])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        state = self.np_random.normal([0, math.pi, 0, 0], 0.01)
        if self.upright:
            state[:2] = self.np_random.uniform(-1, 1, 2) * [0.1, 0.034]
        self.state = state.tolist()
        return self.observe(), {}

    def step(self, action):
        reward = self.tick(float(action[0])) + self.tick(float(action[0]))
        return self.observe(), reward, False, False, {}

    def tick(self, command):
        (position, angle, speed, spin), mass = self.state, CART_MASS + POLE_MASS
        cos, sin = math.cos(angle), math.sin(angle)
        push = (10 * command + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
        if abs(position) > RAIL:  # a stiff, damped stop
            push -= 400 * (position - math.copysign(RAIL, position)) + 30 * speed
        turn = (9.81 * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass))
        speed, spin = speed + DT * (push - POLE_MASS * HALF_LENGTH * turn * cos / mass), spin + DT * turn
        position, angle = position + DT * speed, angle + DT * spin
        self.state = position, angle, speed, spin
        if self.upright:
            return float(abs(position) < 0.25 and math.cos(angle) > 0.995)
        centred, still = ((1 + 0.1 ** (share**2)) / 2 for share in (position / 2, spin / 5))
        return (1 + math.cos(angle)) / 2 * centred * still * (1 - command**2 / 5)


gym.register("Balance-v0", partial(Cart, upright=True), max_episode_steps=500)
gym.register("SwingUp-v0", partial(Cart, upright=False), max_episode_steps=500)
