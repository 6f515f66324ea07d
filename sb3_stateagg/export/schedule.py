"""The C form of a gain schedule: a running softmax, which keeps nothing per cell in RAM."""

import math
import textwrap

import numpy as np

from sb3_stateagg.actors import GainSchedule, Regulator
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import literal
from sb3_stateagg.export.regulator import write_law
from sb3_stateagg.export.snippets import repeated

#: For each type: the gap between gates beyond which a weight is lost in rounding, and the degree of the series for exp.
_SERIES = {"float": (17.0, 5), "double": (37.0, 12)}
_SQUARINGS = 4


def write_blend(schedule: GainSchedule, constants: Constants) -> str:
    """Add the constants, and return the source of ``$_score_point`` and what it calls."""
    real, width = constants.real, schedule.actions.width
    read = schedule.table[1:, :1] if isinstance(schedule, Regulator) else schedule.table[1:]
    used = np.flatnonzero(read.any(axis=(1, 2))).tolist() or [0]
    table = schedule.table[[0, *(1 + j for j in used)]].T
    outputs, centre = table.shape[1] - 1, _centre(schedule, used, constants)
    meaning = "a logit for each choice" if outputs == width else "each command, where -1 and 1 are its bounds"
    constants.rows("gates", table[:, 0], "Per cell: a constant, then a gain per input. The weights are the gates' softmax.")
    gate = repeated("gate += z[#] * $$_REAL($_gates, [k][1 + #]);", len(used))
    if isinstance(schedule, Regulator):
        memory, constant, law = f"const {real} *d, const {real} *lags, ", "0", write_law(schedule, constants)
    else:
        constants.rows("laws", table[:, 1:], f"Per cell, in the same layout: {meaning}.")
        memory, constant = "", "$$_REAL($_laws, [k][c][0])"
        law = repeated("law += z[#] * $$_REAL($_laws, [k][c][1 + #]);", len(used))
    return f"""\
{_decay(real)}

static inline int $_score_point(const {real} *x, {memory}{real} *scores) {{
{centre}
    {real} sums[{outputs}] = {{0}}, total = 0, most = 0, all_gates = 0;
    for (int k = 0; k < {schedule.n_cells}; k++) {{
        {real} gate = $$_REAL($_gates, [k][0]), weight = 1;
{gate}
        all_gates += gate; /* an overflow stays in here, however the comparisons treat it */
        if (k == 0 || gate > most) {{ /* weights are relative to the greatest so far */
            const {real} fade = k ? $_decay(gate - most) : 0;
            for (int c = 0; c < {outputs}; c++) sums[c] *= fade;
            total *= fade;
            most = gate;
        }} else {{
            weight = $_decay(most - gate);
            if (weight <= 0) continue;
        }}
        total += weight;
        for (int c = 0; c < {outputs}; c++) {{
            {real} law = {constant};
{textwrap.indent(law, "    ")}
            sums[c] += weight * law;
        }}
    }}
    for (int c = 0; c < {width}; c++) scores[c] = 0;
    for (int c = 0; c < {outputs}; c++) scores[{"2 * " * (outputs < width)}c] = sums[c] / total;
    return $_finite_{real}s(&all_gates, 1) && $_finite_{real}s(scores, {width});
}}"""


def _centre(schedule: GainSchedule, used: list[int], constants: Constants) -> str:
    """Statements that declare ``z``, the ``used`` coordinates less the origin. They clip last, which no offset can blur."""
    real, origin, index = constants.real, schedule.origin[used], "j"
    if used != list(range(len(used))):
        constants.wholes("used", np.array(used))
        index = "$$_WHOLE($_used, [j])"
    inputs = np.c_[origin, constants.rounded_up(schedule.fences[:, used] - origin).T]
    which = "coordinate" if len(used) == len(schedule.origin) else f"coordinate of {used}"
    constants.rows("inputs", inputs, f"The inputs. Per {which}: its origin, then the limits on its difference from that.")
    return f"""\
    {real} z[{len(used)}];
    for (int j = 0; j < {len(used)}; j++) {{
        const {real} t = x[{index}] - $$_REAL($_inputs, [j][0]);
        const {real} low = $$_REAL($_inputs, [j][1]), high = $$_REAL($_inputs, [j][2]);
        z[j] = t < low ? low : t > high ? high : t;
    }}"""


def _decay(real: str) -> str:
    reach, degree = _SERIES[real]
    last, *terms = (literal((-(0.5**_SQUARINGS)) ** n / math.factorial(n), real) for n in range(degree, -1, -1))
    steps = [f"y = y * gap + {term};".replace("+ -", "- ") for term in terms] + ["y *= y;"] * _SQUARINGS
    return f"""\
/* exp(-gap) for gap >= 0, without libm: the series for exp(-gap / {2**_SQUARINGS}), squared {_SQUARINGS} times. */
static inline {real} $_decay({real} gap) {{
    {real} y = {last};
    if (gap > {literal(reach, real)}) return 0;
{textwrap.indent(chr(10).join(steps), "    ")}
    return y;
}}"""
