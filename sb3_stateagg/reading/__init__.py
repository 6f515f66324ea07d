"""Questions that a model can answer about itself, in the user's own names and units."""

from sb3_stateagg.reading.explanation import Explanation, Prototype
from sb3_stateagg.reading.inspection import Inspection

__all__ = ["Explanation", "Inspection", "Prototype"]
