"""C statements that scoring, finding a cell and the status share."""

import textwrap

import numpy as np

from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import libm
from sb3_stateagg.export.geometry import Placement

MAX_UNROLLED = 16


def place(placement: Placement, constants: Constants, prefix: str = "", point: str = "x") -> str:
    """Statements that declare ``z``, the placed ``point``. The names of their constants start with ``prefix``."""
    real, matrix = constants.real, placement.matrix
    size, axes = matrix.shape
    steps = [f"{real} t = {point}[j];"]
    if np.isfinite(placement.fences).any():
        constants.reals(f"{prefix}fences", constants.rounded_up(placement.fences.T))
        steps += [
            f"const {real} low = $$_REAL($_{prefix}fences, [j][0]), high = $$_REAL($_{prefix}fences, [j][1]);",
            "t = t < low ? low : t > high ? high : t;",
        ]
    constants.reals(f"{prefix}origin", placement.origin)
    steps.append(f"t -= $$_REAL($_{prefix}origin, [j]);")
    if placement.knees.any():
        constants.reals(f"{prefix}knees", placement.knees)
        steps += [
            f"const {real} knee = $$_REAL($_{prefix}knees, [j]);",
            "if (knee > 0) { /* knee * asinh(t / knee), which avr-libc lacks */",
            f"    const {real} ratio = (t < 0 ? -t : t) / knee;",
            f"    t = (t < 0 ? -knee : knee) * ({real}){libm('log', real)}(ratio + {libm('sqrt', real)}(ratio * ratio + 1));",
            "}",
        ]
    if size == axes and np.array_equal(matrix, np.diag(matrix.diagonal())):
        entries, first, end = matrix.diagonal(), "j", "j + 1"
    elif size == axes and not np.tril(matrix, -1).any():
        entries, first, end = matrix[np.triu_indices(size)], "j", str(axes)
    else:
        entries, first, end = matrix.ravel(), "0", str(axes)
    constants.reals(f"{prefix}matrix", entries)
    steps.append(f"for (int m = {first}; m < {end}; m++, entry++) z[m] += t * $$_REAL($_{prefix}matrix, [entry]);")
    return f"""\
    {real} z[{axes}] = {{0}};
    int entry = 0;
    for (int j = 0; j < {size}; j++) {{
{textwrap.indent(chr(10).join(steps), " " * 8)}
    }}"""


def repeated(statement: str, count: int) -> str:
    """
    ``statement`` for each number below ``count`` in place of ``#``, inside a loop over cells.

    A few are written out, since firmware is seldom built with the options that unroll loops.
    """
    if count > MAX_UNROLLED:
        return f"        for (int j = 0; j < {count}; j++) {{ {statement.replace('#', 'j')} }}"
    return "\n".join(f"        {statement.replace('#', str(j))}" for j in range(count))


def add_distance(size: int) -> str:
    """Statements that add the squared distance from ``z`` to ``$_centres[k]`` to ``total``, by way of ``step``."""
    return repeated("step = z[#] - $$_REAL($_centres, [k][#]); total += step * step;", size)


def count_edges(name: str, edges: np.ndarray, value: str, constants: Constants) -> str:
    """Statements that set ``count`` to the number of the sorted ``edges`` at or below ``value``."""
    constants.reals(name, constants.rounded_up(edges))
    return f"""\
    count = 0;
    for (long end = {len(edges)}; count < end;) {{
        const long middle = (count + end) >> 1;
        if ($$_REAL($_{name}, [middle]) <= {value}) count = middle + 1;
        else end = middle;
    }}"""
