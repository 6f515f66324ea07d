"""Action masks as sb3-contrib lays them out: the flags of each coordinate's values, one coordinate after another."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.spatial import KDTree


def has_masks(env: Any) -> bool:
    """Whether an env or a VecEnv has ``action_masks()``. Some VecEnvs cannot be asked, and some answer None to any name."""
    try:
        if isinstance(env, gym.Env):
            return callable(env.get_wrapper_attr("action_masks"))
        from stable_baselines3.common.vec_env import SubprocVecEnv  # late, since it imports torch

        if isinstance(env.unwrapped, SubprocVecEnv):  # it would pickle each env to send its method
            return env.has_attr("action_masks")
        return any(map(callable, env.get_attr("action_masks") or ()))
    except (AttributeError, NotImplementedError):
        return False


def read_masks(env: Any) -> np.ndarray:
    """A row of flags for each env."""
    masks = [env.get_wrapper_attr("action_masks")()] if isinstance(env, gym.Env) else env.env_method("action_masks")
    return np.array(masks, bool).reshape(len(masks), -1)


def nearest_masks(x: np.ndarray, states: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For states ``x`` whose masks were never read, the ``masks`` of the nearest ``states``."""
    scale = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1.0)
    return masks[KDTree(states / scale).query(x / scale)[1]]


def allowed_values(space: spaces.Space, mask: np.ndarray) -> list[np.ndarray]:
    """For each coordinate of a discrete space, the values that one row of flags allows."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise ValueError(f"action_masks() does not say which actions of {space} are allowed. Use a discrete space.")
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    if len(mask) != counts.sum():
        raise ValueError(f"action_masks() must give {counts.sum()} flags for {space}, and gave {len(mask)}.")
    parts = np.split(mask, counts.cumsum()[:-1])
    if not all(map(np.any, parts)):
        raise ValueError("The env's action_masks() allows no action.")
    return [start + np.flatnonzero(part) for start, part in zip(np.ravel(space.start), parts, strict=True)]
