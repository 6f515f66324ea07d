"""The linear laws of a gain schedule, in the user's names and units."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.reading.text import brief


class Laws(NamedTuple):
    """A law's outputs are commands in the env's units, before clipping; or else a logit for each choice."""

    schedule: GainSchedule
    noun: str  #: what an output is
    names: list[str]  #: of the outputs
    middle: np.ndarray  #: what the schedule's output 0 stands for
    scale: np.ndarray  #: and what a unit of it does

    @classmethod
    def of(cls, schedule: GainSchedule, codec: ActionCodec) -> "Laws":
        """For the actions of ``codec``."""
        if codec.continuous:
            return cls(schedule, "command", codec.names, codec.low / 2 + codec.high / 2, codec.high / 2 - codec.low / 2)
        if codec.actions.listed:
            names = codec.labels or [brief(action) for action in codec.table]
        else:
            names = [
                f"{name}={brief(value)}" for name, each in zip(codec.names, settings(codec), strict=True) for value in each
            ]
        return cls(schedule, "logit", names, np.zeros(len(names)), np.ones(len(names)))

    def at(self, x: np.ndarray) -> np.ndarray:
        """Each cell's own outputs in each state. Shape (n, cells, outputs)."""
        return self.middle + self.scale * self.schedule.laws(x).transpose(0, 2, 1)

    @property
    def gains(self) -> np.ndarray:
        """Shape (cells, outputs, coordinates)."""
        return self.schedule.table[1:, 1:].T * self.scale[:, None]


def settings(codec: ActionCodec) -> list[np.ndarray]:
    """The values of each actuator of factored choices, as the env takes them."""
    levels = codec.actions.levels
    table = codec.decode(np.minimum.outer(np.arange(levels.max()), levels - 1)).reshape(-1, len(levels))
    return [table[:n, f] for f, n in enumerate(levels)]
