"""Build an ONNX graph one operator at a time."""

from typing import Any

import numpy as np

OPSET, IR_VERSION = 17, 8

#: The name of a tensor in the graph, or a constant.
Tensor = str | np.ndarray | float | list[int]


class Graph:
    """Calling it adds a node, and returns the name of the node's output."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError('to_onnx needs onnx. Install sb3_stateagg with its extra: pip install ".[onnx]"') from error
        self._onnx = onnx
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Tensor, **attributes: Any) -> str:
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, list(map(self._name, inputs)), [output], **attributes))
        return output

    def cast(self, tensor: str, dtype: Any) -> str:
        """``tensor`` in another type."""
        return self("Cast", tensor, to=self._type(dtype))

    def input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        """Declare a batch of arrays of this shape."""
        self._inputs.append(self._batch(name, dtype, shape))
        return name

    def output(self, name: str, tensor: str, dtype: Any, shape: tuple[int, ...]) -> None:
        """Hand out ``tensor``, which no node reads, under ``name``."""
        next(node for node in self._nodes if node.output[0] == tensor).output[0] = name
        self._outputs.append(self._batch(name, dtype, shape))

    def serialized(self, metadata: dict[str, str]) -> bytes:
        """The contents of an ``.onnx`` file."""
        helper = self._onnx.helper
        graph = helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sb3_stateagg")
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _name(self, tensor: Tensor) -> str:
        if isinstance(tensor, str):
            return tensor
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(tensor), f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _batch(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *map(int, shape)])
