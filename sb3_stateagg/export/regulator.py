"""
The C form of a regulator's memory.

Python keeps each stage of the delay line. C keeps the last value, and how far each later stage lags behind that: in ``float``,
a slow stage would stop short of a reading such as 322.0, and the gap would balance an error for good. A lag decays to 0.
"""

import numpy as np

from sb3_stateagg.actors import Loops, Regulator
from sb3_stateagg.actors.loops import BASE_STAGES, RATES
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import DTYPES, Types, literal


def write_regulator(regulator: Regulator, types: Types, constants: Constants) -> str:
    """Add the constants, and return the source of ``$_state``, ``$_reset``, ``$_applied`` and ``$_regulate``."""
    loops, real, element = regulator.loops, types.real, types.action
    n_loops, n_readings, n_lags = len(loops.levels), len(loops.readings), len(RATES) - 1
    columns = n_readings + len(regulator.start)
    constants.reals("start", regulator.start)
    constants.wholes("readings", loops.readings)
    errors = "\n".join(f"    d[{i}] = {_error(loops, i, real)};" for i in range(n_loops))
    base = " + ".join(f"lags[{k}]" for k in range(BASE_STAGES - 1))
    return f"""\
/* The memory of one run of the regulator. All zeros is the start of a run. */
typedef struct {{
    {real} last[{columns}]; /* the readings, then the commands, where -1 and 1 are their bounds */
    {real} lags[{columns} * {n_lags}]; /* each of those less each of the {n_lags} later stages of its delay line */
    unsigned char has_readings, has_commands;
}} $_state;

/* Say which command was really applied after the last step, if not the policy's own. One that is not finite is ignored. */
static inline void $_applied($_state *s, const {element} *command) {{
    if (!$_finite_{element}s(command, $$_ACTION_SIZE)) return;
    for (int c = 0; c < $$_ACTION_SIZE; c++) {{
        const {element} low = $$_REAL($_bounds, [c][0]), high = $$_REAL($_bounds, [c][1]), value = command[c];
        const {real} u = ({real})(value <= low ? -1 : value >= high ? 1 : (value - low) / (high - low) * 2 - 1);
        if (s->has_readings)
            for (int k = 0; k < {n_lags}; k++) s->lags[({n_readings} + c) * {n_lags} + k] += u - s->last[{n_readings} + c];
        s->last[{n_readings} + c] = u;
    }}
    s->has_commands = 1;
}}

/* Start a run. command is null, or the one that has held so far: at zero error, the first step then repeats it. */
static inline void $_reset($_state *s, const {element} *command) {{
    memset(s, 0, sizeof *s);
    if (command) $_applied(s, command);
}}

static inline {real} $_last_command(const $_state *s, int c) {{
    return s->has_commands ? s->last[{n_readings} + c] : $$_REAL($_start, [c]);
}}

/* Returns 0, and leaves the state as it was, if there is no action. */
static inline int $_regulate($_state *s, const {types.obs} *obs, const unsigned char *mask, {element} *action) {{
    {real} x[$$_OBS_SIZE], d[{n_loops + n_readings}], scores[2 * $$_ACTION_SIZE];
    if (!$_finite_{types.obs}s(obs, $$_OBS_SIZE)) return 0;
    for (int j = 0; j < $$_OBS_SIZE; j++) x[j] = ({real})obs[j];
{errors}
    for (int j = 0; j < {n_readings}; j++) d[{n_loops} + j] = s->has_readings ? x[$$_WHOLE($_readings, [j])] - s->last[j] : 0;
    if (!$_score_point(x, d, s->lags, scores)) return 0;
    for (int c = 0; c < $$_ACTION_SIZE; c++) {{ /* the laws add to the mean of the first {BASE_STAGES} stages */
        const {real} *lags = s->lags + ({n_readings} + c) * {n_lags};
        const {real} u = $_last_command(s, c) + (scores[2 * c] - ({base}) / {BASE_STAGES});
        scores[2 * c] = u < -1 ? -1 : u > 1 ? 1 : u;
    }}
    if (!$_decide(scores, mask, action)) return 0;
    for (int j = 0; j < {columns}; j++) {{
        const int c = j - {n_readings};
        const {real} now = c < 0 ? x[$$_WHOLE($_readings, [j])] : scores[2 * c];
        const {real} move = c < 0 ? d[{n_loops} + j] : now - $_last_command(s, c);
        {real} *lags = s->lags + j * {n_lags};
{_advance(real)}
        s->last[j] = now;
    }}
    s->has_readings = s->has_commands = 1;
    return 1;
}}"""


def write_law(regulator: Regulator, constants: Constants) -> str:
    """Add the gains, and return statements that add cell ``k``'s terms for command ``c`` to ``law``."""
    n_loops, n_readings, shape = len(regulator.loops.levels), len(regulator.loops.readings), regulator.gains.shape[1:]
    errors, readings, commands = np.split(regulator.gains, [n_loops, n_loops + len(RATES) * n_readings])
    readings, commands = readings.reshape(len(RATES), -1, *shape), commands.reshape(len(RATES) - 1, -1, *shape)
    # A reading less a stage is its move since the last step, plus that stage's lag.
    lags = np.concatenate([readings[1:], commands], axis=1).swapaxes(0, 1).reshape(-1, *shape)
    meaning = "a gain per error, per reading's move since the last step, and per lag of the state"
    constants.rows("laws", np.concatenate([errors, readings.sum(axis=0), lags]).T, f"Per cell and command: {meaning}.")
    return f"""\
        for (int j = 0; j < {n_loops + n_readings}; j++) law += d[j] * $$_REAL($_laws, [k][c][j]);
        for (int j = 0; j < {len(lags)}; j++) law += lags[j] * $$_REAL($_laws, [k][c][{n_loops + n_readings} + j]);"""


def _error(loops: Loops, loop: int, real: str) -> str:
    signs, level = loops.signs[:, loop], loops.levels[loop]
    reading = f"x[{signs.argmin()}]"
    if signs.max() > 0:
        return f"x[{signs.argmax()}] - {reading}"
    if abs(level) > float(np.finfo(DTYPES[real]).max):
        raise ValueError(f"Cannot export: the set point {level} does not fit in a C {real}.")
    rest = level - float(DTYPES[real](level))
    return f"({literal(level, real)} - {reading})" + f" + {literal(rest, real)}" * bool(rest)


def _advance(real: str) -> str:
    """The last stage first, since each follows what the one before it was. The first is the last value, with no lag."""
    lines = []
    for k, rate in reversed(list(enumerate(RATES[1:]))):
        own = f" + {literal(1 - rate, real)} * lags[{k}]" * bool(rate < 1)
        lines.append(f"        lags[{k}] = move{own}" + f" + {literal(rate, real)} * lags[{k - 1}]" * (k > 0) + ";")
    return "\n".join(lines)
