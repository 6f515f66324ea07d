"""
The body of the C function that finds the cell of a point ``x``, for each partition.

They repeat Python's arithmetic in ``double``, so that a point on a boundary falls on the same side.
"""

from functools import singledispatch

import numpy as np

from sb3_stateagg.export.constants import Constants
from sb3_stateagg.partitions import GridPartition, Partition, PASABoxPartition, PASAPartition
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.divergences import ITAKURA_SAITO, KL, SQUARED_EUCLIDEAN

_TERMS = {
    SQUARED_EUCLIDEAN: "(z[j] - c) * (z[j] - c)",
    KL: "(z[j] > 0 ? z[j] * log(z[j] / c) : 0) - z[j] + c",
    ITAKURA_SAITO: "z[j] / c - log(z[j] / c) - 1",
}


@singledispatch
def find_cell(partition: Partition, constants: Constants) -> str:
    """Add the partition's constants, and return statements that return the cell."""
    raise ValueError(f"{type(partition).__name__} has no C form: register one with export.cells.find_cell.register.")


@find_cell.register
def _nearest(partition: Codebook, constants: Constants) -> str:
    size = len(partition.coordinates)
    constants.add("centres", partition.codebook.T, np.float64)
    if partition.whitening.size:
        constants.add("shift", partition.shift, np.float64)
        constants.add("whitening", partition.whitening, np.float64)
        encode = f"""{{
        z[j] = 0;
        for (int i = 0; i < {size}; i++) z[j] += (x[i] - $_shift[i]) * $_whitening[i][j];
    }}"""
    else:
        constants.add("shift", partition.origin, np.float64)
        constants.add("scale", partition.factors, np.float64)
        encode = "z[j] = (x[j] - $_shift[j]) * $_scale[j];"
    return f"""\
    double z[{size}], least = 0;
    long cell = 0;
    for (int j = 0; j < {size}; j++) {encode}
    for (long k = 0; k < {partition.n_cells}; k++) {{
        double divergence = 0;
        for (int j = 0; j < {size}; j++) {{
            const double c = $_centres[k][j];
            divergence += {_TERMS[partition.code]};
        }}
        if (k == 0 || divergence < least) {{
            least = divergence;
            cell = k;
        }}
    }}
    return cell;"""


@find_cell.register
def _bin(partition: GridPartition, constants: Constants) -> str:
    constants.add("origin", partition.origin, np.float64)
    constants.add("span", partition.span, np.float64)
    constants.add("bins", partition.counts, np.int32)
    return f"""\
    long cell = 0;
    for (int j = 0; j < {len(partition.coordinates)}; j++) {{
        const double bin = (x[j] - $_origin[j]) * $_bins[j] / $_span[j];
        cell = cell * $_bins[j] + (bin >= $_bins[j] ? $_bins[j] - 1 : bin > 0 ? (long)bin : 0);
    }}
    return cell;"""


@find_cell.register
def _search(partition: PASAPartition, constants: Constants) -> str:
    constants.add("starts", partition.starts)
    constants.add("slots", partition.slots)
    return f"""\
    long first = 0;
    for (long length = {partition.n_cells}; length > 1; length -= length / 2)
        if ($_starts[first + length / 2] <= x[0]) first += length / 2;
    return $_slots[first];"""


@find_cell.register
def _descend(partition: PASABoxPartition, constants: Constants) -> str:
    if partition.n_cells == 1:
        return "    (void)x;\n    return 0;"
    constants.add("axes", partition.axes)
    constants.add("cuts", partition.cuts, np.float64)
    constants.add("children", partition.children)
    return """\
    long node = 0;
    while (node >= 0) node = $_children[node][x[$_axes[node]] >= $_cuts[node]];
    return -node - 1;"""
