"""The C function that gives the scores of an observation."""

import numpy as np

from sb3_stateagg.actors import Regulator
from sb3_stateagg.export.cells import find_cell
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import Types, literal
from sb3_stateagg.export.frozen import FrozenPolicy, Kernels, Ranks
from sb3_stateagg.export.schedule import write_blend
from sb3_stateagg.export.snippets import add_distance, place, repeated


def write_scores(policy: FrozenPolicy, types: Types, constants: Constants) -> str:
    """Add the constants, and return the source of ``$_scores(obs, scores)`` and what it calls."""
    actions, scores, real = policy.actions, policy.scores, types.real
    match scores:
        case Kernels():
            body = _kernels(scores, actions.n_columns, constants)
        case Ranks():
            body = _ranks(scores, constants)
        case Regulator():  # its scores also depend on its memory, so $_regulate takes the place of $_scores
            return write_blend(scores, constants)
        case _:
            body = write_blend(scores, constants)
    extra = actions.embedding.shape[1]
    call = "return $_score_point(x, scores);"
    if actions.joint and extra:
        constants.reals("embedding", actions.embedding)
        call = f"""for (int a = 0; a < {actions.width}; a++) {{
        for (int j = 0; j < {extra}; j++) x[$$_OBS_SIZE + j] = $$_REAL($_embedding, [a][j]);
        if (!$_score_point(x, scores + a)) return 0;
    }}
    return 1;"""
    return f"""\
{body}

/* Returns 0 if the observation is not finite, or so large that the arithmetic overflows. */
static inline int $_scores(const {types.obs} *obs, {real} *scores) {{
    {real} x[$$_OBS_SIZE + {extra}];
    if (!$_finite_{types.obs}s(obs, $$_OBS_SIZE)) return 0;
    for (int j = 0; j < $$_OBS_SIZE; j++) x[j] = ({real})obs[j];
    {call}
}}"""


def _ranks(table: Ranks, constants: Constants) -> str:
    real, body = constants.real, find_cell(table.partition, constants)
    constants.wholes("ranks", table.ranks)
    return f"""\
static inline long $_cell(const {real} *x) {{
{body}
}}

static inline int $_score_point(const {real} *x, {real} *scores) {{
    const long cell = $_cell(x);
    if (cell < 0) return 0;
    for (int c = 0; c < {table.ranks.shape[1]}; c++) scores[c] = ({real})$$_WHOLE($_ranks, [cell][c]);
    return 1;
}}"""


def _kernels(kernels: Kernels, width: int, constants: Constants) -> str:
    real, (cells, size), count = constants.real, kernels.centres.shape, len(kernels.columns)
    constants.reals("centres", kernels.centres)
    constants.reals("weights", kernels.weights)
    square = literal(kernels.squares[0], real)
    if np.ptp(kernels.squares):
        constants.reals("squares", kernels.squares)
        square = "$$_REAL($_squares, [k])"
    accumulate = "        sums[0] += $$_REAL($_weights, [k][0]) / total;"
    if count > 1:
        accumulate = "        total = 1 / total;\n" + repeated("sums[#] += $$_REAL($_weights, [k][#]) * total;", count)
    column = f"{kernels.columns[0]} + c"
    if (np.diff(kernels.columns) > 1).any():
        constants.wholes("columns", kernels.columns)
        column = "$$_WHOLE($_columns, [c])"
    return f"""\
static inline int $_score_point(const {real} *x, {real} *scores) {{
{place(kernels.placement, constants)}
    {real} sums[{count}] = {{0}}, step, total = 0;
    for (int k = 0; k < {cells}; k++) {{
        total = {square};
{add_distance(size)}
{accumulate}
    }}
    for (int c = 0; c < {width}; c++) scores[c] = 0;
    for (int c = 0; c < {count}; c++) scores[{column}] = sums[c];
    return $_finite_{real}s(&total, 1) && {"total > 0 && " * (count > 1)}$_finite_{real}s(sums, {count});
}}"""
