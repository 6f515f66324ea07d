"""Assemble the ONNX model: observations in, actions and statuses out."""

import json
import math
import os
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg._utils.state import replacing
from sb3_stateagg.actors import GainSchedule, Regulator
from sb3_stateagg.export.frozen import FrozenPolicy, exportable, freeze, observation_parts
from sb3_stateagg.export.geometry import Placement
from sb3_stateagg.export.onnx_graph import Graph
from sb3_stateagg.export.onnx_regulator import RegulatorNodes
from sb3_stateagg.export.onnx_scores import add_scores, count_edges, place
from sb3_stateagg.values.support import FAMILIAR, MIDDLE, NON_FINITE, UNFAMILIAR, Support


def to_onnx(model: Any, path: str | os.PathLike[str], status: bool = True, masked: bool = False) -> int:
    """
    Write the greedy policy as an ONNX model. Needs the ``onnx`` extra.

    Its input ``obs`` is a batch in the space's own shape and dtype, before any ``VecNormalize``; a Dict or a Tuple has
    an input ``obs.KEY`` for each part. The first output is ``action``. For an observation that is not finite it is NaN,
    or for whole numbers, negative and below every action.

    A regulator also has the input ``state``, where zeros start an episode, and the last output ``next_state``.

    :param status: add the output ``status``, which is ``model.status``
    :param masked: add the input ``mask``, with a flag for each action of a list, or for each value of each factor
    :return: the size of the file in bytes
    """
    policy, graph = exportable(model), Graph()
    frozen, codec = freeze(policy, policy.actor, np.float64), policy.action_codec
    if masked and codec.continuous:
        raise ValueError("Continuous actions cannot be masked. Set action_levels to make them a grid of choices.")
    x = _rows(graph, observation_parts(policy))
    mask = graph.input("mask", bool, (frozen.actions.width,)) if masked else None
    regulator = RegulatorNodes(graph, frozen.scores, x) if isinstance(frozen.scores, Regulator) else None
    broken, scores = _not_finite(graph, x), regulator.scores if regulator else add_scores(graph, frozen, x)
    unbounded = isinstance(frozen.scores, GainSchedule)  # linear laws can overflow
    refused = graph("Or", broken, _not_finite(graph, scores)) if unbounded else broken
    _act(graph, frozen, scores, mask, refused)
    if status:
        code = graph("Where", _familiar(graph, frozen.support, x), [FAMILIAR], [UNFAMILIAR])
        graph.output("status", graph("Where", broken, [NON_FINITE], code), np.int64, ())
    if regulator:
        regulator.add_next_state(refused)
    names = {"observation_names": policy.observations.coordinates.names, "action_names": codec.labels or codec.names}
    content = graph.serialized({key: json.dumps(value) for key, value in names.items()})
    with replacing(path) as file:
        file.write(content)
    return len(content)


def _rows(graph: Graph, parts: dict[Any, spaces.Space]) -> str:
    pieces = []
    for key, part in parts.items():
        shape = part.shape or ()
        piece = graph.cast(graph.input("obs" if key is None else f"obs.{key}", part.dtype, shape), np.float64)
        pieces.append(piece if len(shape) == 1 else graph("Reshape", piece, [-1, math.prod(shape)]))
    return pieces[0] if len(pieces) == 1 else graph("Concat", *pieces, axis=1)


def _not_finite(graph: Graph, rows: str) -> str:
    # x - x is 0 for a finite number, and NaN for any other.
    return graph("IsNaN", graph("ReduceSum", graph("Sub", rows, rows), [1], keepdims=0))


def _act(graph: Graph, policy: FrozenPolicy, scores: str, mask: str | None, broken: str) -> None:
    outputs, shape = policy.outputs, policy.outputs.space.shape or ()
    dtype = np.dtype(np.int64 if outputs.whole else outputs.space.dtype)
    if mask is not None:
        scores = graph("Where", mask, scores, -np.inf)
        owners = np.repeat(np.eye(len(policy.actions.sizes)), policy.actions.sizes, axis=0)
        fewest = graph("ReduceMin", graph("MatMul", graph.cast(mask, np.float64), owners), axes=[1], keepdims=0)
        broken = graph("Or", broken, graph("Less", fewest, 0.5))
    if outputs.values is None:
        action = graph.cast(_commands(graph, policy, scores), dtype)
    else:
        action = _choices(graph, policy, scores, outputs.values.astype(dtype))
    if shape:
        broken = graph("Reshape", broken, [-1] + [1] * len(shape))
    if len(shape) > 1 or (not shape and not policy.actions.listed):
        action = graph("Reshape", action, [-1, *shape])
    refusal = np.array(outputs.no_action if outputs.whole else np.nan, dtype)
    graph.output("action", graph("Where", broken, refusal, action), dtype, shape)


def _choices(graph: Graph, policy: FrozenPolicy, scores: str, values: np.ndarray) -> str:
    actions = policy.actions
    if actions.listed:
        best = graph("ArgMax", scores, axis=1, keepdims=0)
        values = values if policy.outputs.space.shape else values[:, 0]
        return (
            best if np.array_equal(values, np.arange(len(values))) and policy.outputs.whole else graph("Gather", values, best)
        )
    # A factor with fewer values than others repeats its last, which as a later tie never wins.
    columns = actions.firsts[:, None] + np.minimum(np.arange(actions.sizes.max()), actions.sizes[:, None] - 1)
    best = graph("ArgMax", graph("Gather", scores, columns, axis=1), axis=2, keepdims=0)
    return graph("Gather", values, graph("Add", best, actions.firsts))


def _commands(graph: Graph, policy: FrozenPolicy, scores: str) -> str:
    low, high = policy.outputs.low, policy.outputs.high
    b, c = (graph("Gather", scores, policy.actions.firsts + term, axis=1) for term in (0, 1))
    # The floor is in the Max, since onnxruntime drops an Add of a number that float would round to 0.
    curvature = graph("Max", graph("Sub", policy.softness, graph("Add", c, c)), policy.softness + 1e-300)
    u = graph("Clip", graph("Div", b, curvature), -1.0, 1.0)
    value = graph("Add", graph("Mul", u, high / 2 - low / 2), high / 2 + low / 2)
    return graph("Round", value) if policy.outputs.whole else graph("Min", graph("Max", value, low), high)


def _familiar(graph: Graph, support: Support, x: str) -> str:
    """Whether each row is familiar, if it is finite."""
    low, high = support.limits
    beyond = graph("ReduceMax", graph("Max", graph("Sub", low, x), graph("Sub", x, high)), axes=[1], keepdims=0)
    if support.edges is not None:
        count = count_edges(graph, support.edges, graph("Reshape", x, [-1]))
        return graph("And", graph("LessOrEqual", beyond, 0.0), graph.cast(graph("Mod", count, [2]), bool))
    if not len(support.boxes):
        return graph("Less", beyond, -np.inf)
    # With each axis taken both ways, a box is a row of upper bounds.
    least, greatest = support.boxes.transpose(1, 2, 0) - float(MIDDLE)
    z = place(graph, Placement.linear(support.origin, np.c_[-support.axes, support.axes]), x)
    excess = graph("Sub", graph("Unsqueeze", z, [2]), np.vstack([-least, greatest + 1]))
    outside = graph("ReduceMin", graph("ReduceMax", excess, axes=[1], keepdims=0), axes=[1], keepdims=0)
    return graph("LessOrEqual", graph("Max", beyond, outside), 0.0)
