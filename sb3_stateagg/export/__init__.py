"""Write a trained policy as one C99 header."""

from sb3_stateagg.export.header import to_c

__all__ = ["to_c"]
