"""
See through ``VecNormalize``.

Its statistics move with every step, which would shift remembered states and cells under the learner's feet, and it
clips. The partition standardises by itself, so training reads the env's own observations, and ``predict`` undoes the
normalisation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import ClassVar

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_stateagg._utils.state import Stateful
from sb3_stateagg.agent.observations import ObservationCodec


class Normalization(Stateful):
    """The statistics that ``VecNormalize`` last used, per coordinate: ``normalised = (raw - mean) / deviation``."""

    learned: ClassVar[dict[str, str]] = {
        "mean": "coordinates",
        "deviation": "coordinates",
        "clip": "coordinates",
        "beyond": "two coordinates",
        "active": "",
        "stacked": "",
        "hidden": "",
    }

    def __init__(self, codec: ObservationCodec) -> None:
        self.codec, size = codec, len(codec.coordinates)
        self.mean, self.deviation, self.clip = np.zeros(size), np.ones(size), np.full(size, np.inf)
        self.beyond = np.repeat([[np.inf], [-np.inf]], size, axis=1)  # the last true values that were clipped, low and high
        self.active = self.stacked = self.hidden = False

    def connect(self, env: VecEnv, wrapper: VecNormalize | None) -> None:
        """Find out whether ``wrapper`` normalises what ``env`` gives, and whether that can be undone."""
        normalizing, stacked, changed = wrapper is not None and wrapper.norm_obs, False, False
        while normalizing and env is not wrapper and isinstance(env, VecEnvWrapper):
            stacked |= isinstance(env, VecFrameStack)
            changed |= not isinstance(env, VecFrameStack) and env.observation_space != env.venv.observation_space
            env = env.venv
        self.active, self.stacked, self.hidden = normalizing and not changed, stacked, changed

    @contextmanager
    def bypassed(self, wrapper: VecNormalize | None) -> Iterator[None]:
        """Inside the block, ``wrapper`` updates its statistics but hands on the observations as they are."""
        if wrapper is None or not self.active:
            yield
            return
        vars(wrapper)["normalize_obs"] = deepcopy
        try:
            yield
        finally:
            del vars(wrapper)["normalize_obs"]

    def follow(self, wrapper: VecNormalize, x: np.ndarray) -> None:
        """Copy the wrapper's present statistics, and note which of the true rows ``x`` it would have clipped."""
        mean, deviation, clip = np.zeros_like(self.mean), np.ones_like(self.mean), np.full_like(self.mean, np.inf)
        statistics = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
        start = 0
        for key, shape in self.codec.shapes.items():
            part = slice(start, start := start + np.prod(shape, dtype=int))
            if key in statistics:
                frames = np.floor_divide(shape, statistics[key].mean.shape).astype(int)
                mean[part] = np.tile(statistics[key].mean, frames).ravel()
                deviation[part] = np.tile(np.sqrt(statistics[key].var + wrapper.epsilon), frames).ravel()
                clip[part] = wrapper.clip_obs
        if not np.isfinite(deviation).all():
            raise ValueError("VecNormalize's statistics are not finite, after an earlier bad observation. Make a new one.")
        z = (x - mean) / deviation
        self.mean, self.deviation, self.clip = mean, deviation, clip
        if (np.abs(z) > clip).any():
            self.beyond = np.where(
                [(z < -clip).any(axis=0), (z > clip).any(axis=0)], [x.min(axis=0), x.max(axis=0)], self.beyond
            )

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Rows as ``VecNormalize`` gives them."""
        return ((x - self.mean) / self.deviation).clip(-self.clip, self.clip)

    def undo(self, z: np.ndarray) -> np.ndarray:
        """Rows in the env's own units. A clipped value becomes the last true one that training saw beyond that limit."""
        raw = z * self.deviation + self.mean
        raw = np.where(z >= self.clip, np.maximum(raw, self.beyond[1]), raw)
        raw = np.where(z <= -self.clip, np.minimum(raw, self.beyond[0]), raw)
        # Normalised values are float32, which would turn an exact 0 into a tiny number of either sign.
        # And a frame stack pads the start of an episode with zeros, whether or not they are normalised.
        return np.where((np.abs(raw) < 2e-7 * np.abs(self.mean)) | ((z == 0) & self.stacked), 0.0, raw)

    def _fixed_sizes(self) -> dict[str, int]:
        return {"coordinates": len(self.mean)}
