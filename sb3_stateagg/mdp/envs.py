"""Finite MDPs as Gymnasium envs."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_stateagg.mdp.finite import FiniteMDP, gridworld, random_mdp
from sb3_stateagg.settings import choice

PIXELS = 256  # the least width of a frame


class FiniteMDPEnv(gym.Env):
    """
    Starts in a uniformly random state and never terminates. ``env.unwrapped.mdp`` is for the exact solvers.

    :param render_mode: ``human`` shows the state's number in the terminal, and ``ansi`` returns that text.
        ``rgb_array`` lays the states out in a square, row by row, and lights the present one.
    """

    metadata = {"render_modes": ["human", "ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, mdp: FiniteMDP, render_mode: str | None = None) -> None:
        self.mdp = mdp
        self.render_mode = None if render_mode is None else choice("render_mode", render_mode, self.metadata["render_modes"])
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self.state = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.mdp.n_states))
        if self.render_mode == "human":
            self.render()
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp = self.mdp
        reward, self.state = float(mdp.reward[self.state, action]), int(mdp.successor[self.state, action])
        if mdp.noise and self.np_random.random() < mdp.noise:
            self.state = int(self.np_random.integers(mdp.n_states))
        if self.render_mode == "human":
            self.render()
        return self.state, reward, False, False, {}

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            side = math.isqrt(self.mdp.n_states - 1) + 1
            frame, zoom = np.full((side, side, 3), 48, np.uint8), 2 * math.ceil(PIXELS / 2 / side)  # videos need even sizes
            frame[divmod(self.state, side)] = 255
            return frame.repeat(zoom, axis=0).repeat(zoom, axis=1)
        text = f"State {self.state:{len(str(self.mdp.n_states))}} of {self.mdp.n_states}"
        if self.render_mode == "human":
            print(text, end="\r", flush=True)
        return text if self.render_mode == "ansi" else None


def random_mdp_env(mdp_seed: int = 0, render_mode: str | None = None, **kwargs: Any) -> FiniteMDPEnv:
    """The env of :func:`random_mdp`."""
    return FiniteMDPEnv(random_mdp(seed=mdp_seed, **kwargs), render_mode)


def gridworld_env(mdp_seed: int = 0, render_mode: str | None = None, **kwargs: Any) -> FiniteMDPEnv:
    """The env of :func:`gridworld`."""
    return FiniteMDPEnv(gridworld(seed=mdp_seed, **kwargs), render_mode)
