"""The C form of :class:`~sb3_stateagg.values.support.Support`."""

import numpy as np

from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import Types
from sb3_stateagg.export.geometry import Placement
from sb3_stateagg.export.snippets import count_edges, place
from sb3_stateagg.values.support import MIDDLE, Support


def write_status(support: Support, types: Types, constants: Constants) -> str:
    """Add the constants, and return the source of ``$_status``."""
    body = "    return $$_UNFAMILIAR; /* there was no data */"
    if support.edges is not None or len(support.boxes):
        low, high = support.limits
        constants.reals("limits", np.c_[constants.rounded_up(low), -constants.rounded_up(-high)])
        body = f"""\
    {types.real} x[$$_OBS_SIZE];
    for (int j = 0; j < $$_OBS_SIZE; j++) {{
        x[j] = ({types.real})obs[j];
        if (x[j] < $$_REAL($_limits, [j][0]) || x[j] > $$_REAL($_limits, [j][1])) return $$_UNFAMILIAR;
    }}
{_boxes(support, constants) if support.edges is None else _runs(support.edges, constants)}"""
    return f"""\
static inline int $_status(const {types.obs} *obs) {{
    if (!$_finite_{types.obs}s(obs, $$_OBS_SIZE)) return $$_NON_FINITE;
{body}
}}"""


def _runs(edges: np.ndarray, constants: Constants) -> str:
    return f"""\
    long count;
{count_edges("runs", edges, "x[0]", constants)}
    return count & 1 ? $$_FAMILIAR : $$_UNFAMILIAR;"""


def _boxes(support: Support, constants: Constants) -> str:
    boxes, _, axes = support.boxes.shape
    constants.wholes("boxes", support.boxes)
    return f"""\
{place(Placement.linear(support.origin, support.axes), constants, "support_")}
    uint8_t levels[{axes}];
    for (int m = 0; m < {axes}; m++) {{
        if (!(z[m] > -{MIDDLE} && z[m] < {MIDDLE - 1})) return $$_UNFAMILIAR;
        levels[m] = (uint8_t)(z[m] + {MIDDLE});
    }}
    for (int k = 0; k < {boxes}; k++) {{
        int m = 0;
        while (m < {axes} && levels[m] >= $$_WHOLE($_boxes, [k][0][m]) && levels[m] <= $$_WHOLE($_boxes, [k][1][m])) m++;
        if (m == {axes}) return $$_FAMILIAR;
    }}
    return $$_UNFAMILIAR;"""
