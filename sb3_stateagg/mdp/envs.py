"""Finite MDPs as Gymnasium envs."""

from typing import Any

import gymnasium as gym

from sb3_stateagg.mdp.finite import FiniteMDP, gridworld, random_mdp


class FiniteMDPEnv(gym.Env):
    """Starts in a uniformly random state and never terminates. ``env.unwrapped.mdp`` is for the exact solvers."""

    def __init__(self, mdp: FiniteMDP) -> None:
        self.mdp = mdp
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self.state = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.mdp.n_states))
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp = self.mdp
        reward, self.state = float(mdp.reward[self.state, action]), int(mdp.successor[self.state, action])
        if mdp.noise and self.np_random.random() < mdp.noise:
            self.state = int(self.np_random.integers(mdp.n_states))
        return self.state, reward, False, False, {}


def random_mdp_env(mdp_seed: int = 0, **kwargs: Any) -> FiniteMDPEnv:
    """The env of :func:`random_mdp`."""
    return FiniteMDPEnv(random_mdp(seed=mdp_seed, **kwargs))


def gridworld_env(mdp_seed: int = 0, **kwargs: Any) -> FiniteMDPEnv:
    """The env of :func:`gridworld`."""
    return FiniteMDPEnv(gridworld(seed=mdp_seed, **kwargs))
