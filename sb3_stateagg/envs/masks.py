"""Bridge two conventions for action masks."""

from typing import Any

import gymnasium as gym
import numpy as np


class InfoActionMasks(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Offer ``info["action_mask"]``, Gymnasium's convention (as in Taxi), as sb3-contrib's ``action_masks()``."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._info: dict[str, Any] = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, self._info = self.env.reset(**kwargs)
        return obs, self._info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, self._info = self.env.step(action)
        return obs, reward, terminated, truncated, self._info

    def action_masks(self) -> np.ndarray:
        """Which actions are allowed now."""
        if "action_mask" not in self._info:
            raise ValueError(f"{self.env} gives no info['action_mask']")
        return np.asarray(self._info["action_mask"], dtype=bool)
