"""Estimators learn action values on a partition's cells."""

from sb3_stateagg.values.actions import ActionSet, Choice
from sb3_stateagg.values.base import Estimator, Task
from sb3_stateagg.values.fitted import Fitted
from sb3_stateagg.values.fitted_gp import FittedGP
from sb3_stateagg.values.fitted_table import FittedTable
from sb3_stateagg.values.functions import Expansion, Function, Table
from sb3_stateagg.values.memory import Memory, Transitions
from sb3_stateagg.values.online import TDGP, TDTable

ESTIMATORS: dict[str, type[Estimator]] = {cls.name: cls for cls in (FittedGP, FittedTable, TDGP, TDTable)}

__all__ = [
    "ESTIMATORS",
    "TDGP",
    "ActionSet",
    "Choice",
    "Estimator",
    "Expansion",
    "Fitted",
    "FittedGP",
    "FittedTable",
    "Function",
    "Memory",
    "TDTable",
    "Table",
    "Task",
    "Transitions",
]
