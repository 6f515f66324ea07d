"""
Undo ``VecNormalize``.

Its statistics move with every step, which would shift remembered states and cells under the learner's feet.
The partition standardises by itself, so it is given observations in the env's own units.
"""

from typing import ClassVar

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_stateagg._utils.state import Stateful
from sb3_stateagg.agent.spaces import ObservationCodec


class Normalization(Stateful):
    """The statistics that ``VecNormalize`` last used, per coordinate: ``normalised = (raw - mean) / deviation``."""

    learned: ClassVar[dict[str, str]] = {
        "mean": "coordinates",
        "deviation": "coordinates",
        "clip": "coordinates",
        "active": "",
        "hidden": "",
    }

    def __init__(self, codec: ObservationCodec) -> None:
        self.codec = codec
        self.follow(None)

    def follow(self, wrapper: VecNormalize | None) -> None:
        """Copy the wrapper's present statistics."""
        size, space = len(self.codec.coordinates), self.codec.space
        mean, deviation, clip = np.zeros(size), np.ones(size), np.full(size, np.inf)
        normalizing = wrapper is not None and wrapper.norm_obs
        # Behind a wrapper that changes the observation, such as a frame stack, there is nothing we could undo.
        active = (
            wrapper is not None and normalizing and (wrapper.observation_space is space or wrapper.observation_space == space)
        )
        if wrapper is not None and active:
            statistics = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
            start = 0
            for key, shape in self.codec.shapes.items():
                part = slice(start, start := start + np.prod(shape, dtype=int))
                if key in statistics:
                    mean[part] = statistics[key].mean.ravel()
                    deviation[part] = np.sqrt(statistics[key].var.ravel() + wrapper.epsilon)
                    clip[part] = wrapper.clip_obs
            if not np.isfinite(deviation).all():
                self.codec.coordinates.check(self.codec.flatten(wrapper.get_original_obs())[0], "env")
                raise ValueError("VecNormalize's statistics are not finite, after an earlier bad observation. Make a new one.")
        self.mean, self.deviation, self.clip, self.active, self.hidden = (
            mean,
            deviation,
            clip,
            active,
            normalizing and not active,
        )

    def undo(self, x: np.ndarray) -> np.ndarray:
        """Rows in the env's own units."""
        raw = x * self.deviation + self.mean
        # Normalised values are float32, which would turn an exact 0 into a tiny number of either sign.
        return np.where(np.abs(raw) < 2e-7 * np.abs(self.mean), 0.0, raw)

    def _fixed_sizes(self) -> dict[str, int]:
        return {"coordinates": len(self.mean)}
