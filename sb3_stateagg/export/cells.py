"""The body of the C function that finds the cell of a point ``x``, for each partition."""

from functools import singledispatch

import numpy as np

from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import DTYPES, literal
from sb3_stateagg.export.geometry import Intervals, Nearest, Planes, Tree, geometry_of
from sb3_stateagg.export.snippets import add_distance, count_edges, place, repeated
from sb3_stateagg.partitions import Partition


@singledispatch
def find_cell(partition: Partition, constants: Constants) -> str:
    """Add the partition's constants, and return statements that return the cell."""
    match geometry := geometry_of(partition, DTYPES[constants.real]):
        case Nearest() | Planes():
            return _least(geometry, constants)
        case Intervals():
            return _bin(geometry, constants)
        case Tree():
            return _descend(geometry, constants)
    raise ValueError(f"{type(partition).__name__} has no C form: register one with export.cells.find_cell.register.")


def is_registered(partition: Partition) -> bool:
    """Whether the user wrote this partition's C form."""
    return find_cell.dispatch(type(partition)) is not find_cell.dispatch(object)


def _least(geometry: Nearest | Planes, constants: Constants) -> str:
    real, size = constants.real, len(geometry.placement.origin)
    if isinstance(geometry, Nearest):
        cells = len(geometry.centres)
        constants.reals("centres", geometry.centres)
        measure = f"{real} step, total = 0;\n{add_distance(size)}"
    else:
        cells = len(geometry.slopes)
        constants.reals("slopes", geometry.slopes)
        constants.reals("biases", geometry.biases)
        measure = f"{real} total = $$_REAL($_biases, [k]);\n" + repeated("total += z[#] * $$_REAL($_slopes, [k][#]);", size)
    return f"""\
{place(geometry.placement, constants)}
    {real} least = 0;
    int cell = 0;
    for (int k = 0; k < {cells}; k++) {{
        {measure}
        if (k == 0 || total < least) {{
            least = total;
            cell = k;
        }}
    }}
    return $_finite_{real}s(&least, 1) ? cell : -1;"""


def _bin(geometry: Intervals, constants: Constants) -> str:
    lines = []
    for j, edges in enumerate(geometry.edges):
        if not len(edges):
            continue
        if geometry.whole[j] and (np.diff(edges) == 1).all():  # a bin for each value needs no table
            first, last = (literal(edge, constants.real) for edge in edges[[0, -1]])
            lines.append(f"    count = x[{j}] < {first} ? 0 : x[{j}] >= {last} ? {len(edges)} : (long)(x[{j}] - {first}) + 1;")
        else:
            lines.append(count_edges(f"edges{j}", edges, f"x[{j}]", constants))
        lines.append(f"    cell = cell * {len(edges) + 1} + count;")
    if not lines:
        return "    (void)x;\n    return 0;"
    if geometry.slots is not None:
        constants.wholes("slots", geometry.slots)
        lines.append("    cell = (long)$$_WHOLE($_slots, [cell]);")
    return "\n".join(["    long count, cell = 0;", *lines, "    return cell;"])


def _descend(tree: Tree, constants: Constants) -> str:
    constants.wholes("axes", tree.axes)
    constants.reals("cuts", constants.rounded_up(tree.cuts))
    constants.wholes("children", tree.children)
    return f"""\
    int node = 0;
    while (node < {len(tree.axes)}) {{
        const int side = x[$$_WHOLE($_axes, [node])] >= $$_REAL($_cuts, [node]);
        node = (int)$$_WHOLE($_children, [node][side]);
    }}
    return node - {len(tree.axes)};"""
