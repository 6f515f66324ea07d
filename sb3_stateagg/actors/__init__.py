"""Actors: what chooses actions. Acting, explaining and exporting read only these."""

from sb3_stateagg.actors.base import Actor
from sb3_stateagg.actors.kept import Kept
from sb3_stateagg.actors.loops import Loops
from sb3_stateagg.actors.regulator import Regulator
from sb3_stateagg.actors.schedule import GainSchedule

__all__ = ["Actor", "GainSchedule", "Kept", "Loops", "Regulator"]
