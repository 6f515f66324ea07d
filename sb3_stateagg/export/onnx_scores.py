"""The nodes that give the scores of a batch of observations. They compute in double, as Python does."""

import numpy as np

from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.export.frozen import FrozenPolicy, Kernels, Ranks
from sb3_stateagg.export.geometry import Intervals, Nearest, Placement, Planes, Tree, geometry_of
from sb3_stateagg.export.onnx_graph import Graph


def add_scores(graph: Graph, policy: FrozenPolicy, x: str) -> str:
    """From rows of shape (batch, coordinates) to shape (batch, ``actions.width``)."""
    actions, scores = policy.actions, policy.scores
    if isinstance(scores, GainSchedule):
        return _blend(graph, scores, x)
    if actions.joint:
        size, extra = len(policy.support.origin), actions.embedding.shape[1]
        # Each row becomes one for each action, with the action's coordinates after it.
        copies = np.tile(np.eye(size, size + extra), actions.width)
        points = graph("Gemm", x, copies, np.c_[np.zeros((actions.width, size)), actions.embedding].ravel())
        x = graph("Reshape", points, [-1, size + extra])
    result = _kernels(graph, scores, actions.n_columns, x) if isinstance(scores, Kernels) else _ranks(graph, scores, x)
    return graph("Reshape", result, [-1, actions.width]) if actions.joint else result


def place(graph: Graph, placement: Placement, x: str) -> str:
    """The placed rows."""
    origin, knees, matrix = placement.origin, placement.knees, placement.matrix
    if np.isfinite(placement.fences).any():
        x = graph("Min", graph("Max", x, placement.fences[0]), placement.fences[1])
    if not knees.any() and (np.abs(origin) @ np.abs(matrix)).max() < 1e3:  # one node, where no digits are at stake
        return graph("Gemm", x, matrix, -origin @ matrix)
    t = graph("Sub", x, origin)
    if knees.any():  # onnxruntime has no Asinh for double
        ratio = graph("Div", graph("Abs", t), np.where(knees > 0, knees, 1.0))
        asinh = graph("Log", graph("Add", ratio, graph("Sqrt", graph("Add", graph("Mul", ratio, ratio), 1.0))))
        t = graph("Where", knees > 0, graph("Mul", graph("Mul", graph("Sign", t), knees), asinh), t)
    return graph("MatMul", t, matrix)


def count_edges(graph: Graph, edges: np.ndarray, values: str) -> str:
    """The number of the sorted ``edges`` at or below each of a vector of ``values``, by binary search."""
    depth = len(edges).bit_length()
    padded = np.r_[-np.inf, edges, np.full(2**depth - 1 - len(edges), np.inf)]
    count = graph.cast(graph("GreaterOrEqual", values, padded[2 ** (depth - 1)]), np.int64)
    for bit in reversed(range(depth - 1)):
        reached = graph("GreaterOrEqual", values, graph("Gather", padded[2**bit :: 2 ** (bit + 1)], count))
        count = graph("Add", graph("Add", count, count), graph.cast(reached, np.int64))
    return graph("Min", count, [len(edges)])  # infinity passes the padding too


def _blend(graph: Graph, schedule: GainSchedule, x: str) -> str:
    table, size, width = schedule.table, len(schedule.origin), schedule.actions.width
    placement = Placement(schedule.fences, schedule.origin, np.zeros(size), table[1:].reshape(size, -1))
    terms = graph("Add", graph("Reshape", place(graph, placement, x), [-1, *table.shape[1:]]), table[0])
    weights = graph("Softmax", graph("Gather", terms, [0], axis=1), axis=2)
    means = graph("ReduceSum", graph("Mul", terms, weights), [2], keepdims=0)
    outputs = table.shape[1] - 1
    columns = np.zeros((1 + outputs, width))  # drops the mean gate, and leaves a command's parabola flat
    columns[1:, :: width // outputs] = np.eye(outputs)
    return graph("MatMul", means, columns)


def _kernels(graph: Graph, kernels: Kernels, width: int, x: str) -> str:
    z, centres = place(graph, kernels.placement, x), kernels.centres
    # square + |z - centre|^2 is linear in z and its squares.
    powers = graph("Concat", z, graph("Mul", z, z), axis=1)
    factors = np.vstack([-2 * centres.T, np.ones_like(centres.T)])
    totals = graph("Gemm", powers, factors, kernels.squares + np.square(centres).sum(axis=1))
    weights = np.zeros((len(centres), width))
    weights[:, kernels.columns] = kernels.weights
    return graph("MatMul", graph("Reciprocal", totals), weights)


def _ranks(graph: Graph, table: Ranks, x: str) -> str:
    match geometry := geometry_of(table.partition, np.float64):
        case Nearest(placement, centres):
            cells = _least(graph, Planes(placement, -2 * centres, np.square(centres).sum(axis=1)), x)
        case Planes():
            cells = _least(graph, geometry, x)
        case Intervals():
            cells = _bin(graph, geometry, x)
        case Tree():
            cells = _descend(graph, geometry, x)
        case _:
            raise ValueError(f"Tables on a {type(table.partition).__name__} have no ONNX form. Use fitted_gp, or export to C.")
    return graph.cast(graph("Gather", table.ranks.astype(np.uint16), cells), np.float64)


def _least(graph: Graph, planes: Planes, x: str) -> str:
    return graph(
        "ArgMin", graph("Gemm", place(graph, planes.placement, x), planes.slopes.T, planes.biases), axis=1, keepdims=0
    )


def _bin(graph: Graph, intervals: Intervals, x: str) -> str:
    cells = None
    for j, edges in enumerate(intervals.edges):
        if len(edges):
            count = count_edges(graph, edges, graph("Gather", x, np.array(j), axis=1))
            cells = count if cells is None else graph("Add", graph("Mul", cells, [len(edges) + 1]), count)
    cells = cells or graph("Expand", [0], graph("Shape", x, end=1))
    return cells if intervals.slots is None else graph("Gather", intervals.slots, cells)


def _descend(graph: Graph, tree: Tree, x: str) -> str:
    """Every row takes as many steps as the tree is deep; a cell leads to itself."""
    nodes, cells = len(tree.axes), len(tree.axes) + 1
    children = np.vstack([tree.children, np.repeat(nodes + np.arange(cells)[:, None], 2, axis=1)])
    axes, cuts = np.r_[tree.axes, np.zeros(cells, np.int64)], np.r_[tree.cuts, np.zeros(cells)]
    tables = [graph("Identity", table) for table in (axes, cuts, children[:, 0], children[:, 1])]
    node, level = graph("Expand", [0], graph("Concat", graph("Shape", x, end=1), [1], axis=0)), np.zeros(1, np.int64)
    while (level < nodes).any():
        axis, cut, below, above = (graph("Gather", table, node) for table in tables)
        node = graph("Where", graph("GreaterOrEqual", graph("GatherElements", x, axis, axis=1), cut), above, below)
        level = np.unique(children[level])
    return graph("Sub", graph("Reshape", node, [-1]), [nodes])
