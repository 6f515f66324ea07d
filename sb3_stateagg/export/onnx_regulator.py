"""The nodes of a regulator. Its memory is an input and an output, in the layout of :mod:`~sb3_stateagg.actors.loops`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sb3_stateagg.actors import Regulator
from sb3_stateagg.export.geometry import Placement
from sb3_stateagg.export.onnx_graph import Graph
from sb3_stateagg.export.onnx_scores import place


class RegulatorNodes:
    """Declares the input ``state``, and adds the ``scores`` of the rows ``x``."""

    def __init__(self, graph: Graph, regulator: Regulator, x: str) -> None:
        loops, (_, n, cells), size = regulator.loops, regulator.gains.shape, len(regulator.origin)
        self._graph, self._shape = graph, loops.blank(1, n).shape[1:]
        self._state, width = graph.input("state", np.float64, self._shape), loops.blank(1, n).size
        self._loops, self._x, self._shapes = loops, x, {"past": self._shape, "x": (size,), "u": (n,)}

        flat = graph("Reshape", self._state, [-1, width])
        begun = graph("Greater", graph("Gather", flat, [self._shape[1] - 1], axis=1), 0.0)
        rest = self._affine(lambda x: loops.recall(loops.blank(len(x), n), x, regulator.start), x=x)
        self._past = graph("Where", begun, flat, rest)

        # The differences come first, and exactly, so that a reading's offset never meets a gain.
        deviations = self._affine(replace(loops, levels=0 * loops.levels).deviations, past=self._past, x=x)
        deviations = graph("Add", deviations, loops.deviations(loops.blank(1, n), np.zeros((1, size)))[0])
        laws = graph("Reshape", graph("MatMul", deviations, regulator.gains.reshape(-1, n * cells)), [-1, n, cells])
        gates = regulator.table[:, 0]
        placed = place(graph, Placement(regulator.fences, regulator.origin, np.zeros(size), gates[1:]), x)
        weights = graph("Unsqueeze", graph("Softmax", graph("Add", placed, gates[0]), axis=1), [1])
        blend = graph("ReduceSum", graph("Mul", laws, weights), [2], keepdims=0)
        self._outputs = graph("Add", self._affine(loops.base, past=self._past), blend)
        self.scores = graph("MatMul", self._outputs, np.eye(2 * n)[::2])  # a command's parabola is flat

    def add_next_state(self, broken: str) -> None:
        """Declare the output ``next_state``. Rows that are ``broken`` keep their state."""
        graph = self._graph
        after = self._affine(self._loops.advance, past=self._past, x=self._x, u=graph("Clip", self._outputs, -1.0, 1.0))
        after = graph("Reshape", after, [-1, *self._shape])
        kept = graph("Where", graph("Reshape", broken, [-1, 1, 1]), self._state, after)
        graph.output("next_state", kept, np.float64, self._shape)

    def _affine(self, function: Callable[..., np.ndarray], **tensors: str) -> str:
        """The flattened ``function`` of some of ``past``, ``x`` and ``u``. Unit vectors reveal its matrix."""
        shapes = {name: self._shapes[name] for name in tensors}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        probes = np.split(np.eye(1 + ends[-1], ends[-1], -1), ends[:-1], axis=1)
        values = function(**{name: each.reshape(-1, *shapes[name]) for name, each in zip(shapes, probes, strict=True)})
        values = values.reshape(len(values), -1)
        return self._graph("Gemm", self._graph("Concat", *tensors.values(), axis=1), values[1:] - values[0], values[0])
