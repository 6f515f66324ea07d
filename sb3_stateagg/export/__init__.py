"""Write a trained policy as one C header, or as an ONNX model."""

from sb3_stateagg.export.header import to_c
from sb3_stateagg.export.onnx_model import to_onnx

__all__ = ["to_c", "to_onnx"]
