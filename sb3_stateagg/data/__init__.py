"""Logged transitions, and the readers that make them."""

from sb3_stateagg.data.log import Log
from sb3_stateagg.data.rows import Gap

__all__ = ["Gap", "Log"]
