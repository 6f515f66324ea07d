"""A learned model of the plant, and gain schedules that are cloned, improved and judged in it."""

from sb3_stateagg.planning.cloning import Demonstrations
from sb3_stateagg.planning.planner import Planner
from sb3_stateagg.planning.tuner import Tuner
from sb3_stateagg.planning.units import Record

__all__ = ["Demonstrations", "Planner", "Record", "Tuner"]
