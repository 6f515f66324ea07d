"""The C functions that turn scores into an action."""

import numpy as np
from gymnasium import spaces

from sb3_stateagg.actors import Regulator
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import Types, libm, literal
from sb3_stateagg.export.frozen import FrozenPolicy, Outputs
from sb3_stateagg.export.regulator import write_regulator


def write_act(policy: FrozenPolicy, types: Types, constants: Constants) -> str:
    """Add the constants, and return the source of ``$_act``, ``$_step`` and their relatives."""
    outputs, width = policy.outputs, policy.actions.width
    obs, real, element = f"const {types.obs} *obs", types.real, types.action
    best = f"""\
/* The first of the best allowed scores from first to end, or -1. */
static inline int $_best(const {real} *scores, const unsigned char *mask, int first, int end) {{
    int best = -1;
    for (int a = first; a < end; a++)
        if ((!mask || mask[a]) && (best < 0 || scores[a] > scores[best])) best = a;
    return best;
}}

"""
    if isinstance(outputs.space, spaces.Discrete):
        return f"""{best}\
/* mask is null, or has $$_N_ACTIONS flags: 0 forbids that action. */
static inline int $_act_masked({obs}, const unsigned char *mask) {{
    {real} scores[{width}];
    const int best = $_scores(obs, scores) ? $_best(scores, mask, 0, {width}) : -1;
    return best < 0 ? $$_NO_ACTION : best + ({outputs.space.start});
}}

static inline int $_act({obs}) {{ return $_act_masked(obs, 0); }}

{_no_memory(element)}
static inline int $_step_masked($_state *s, {obs}, const unsigned char *mask) {{
    (void)s;
    return $_act_masked(obs, mask);
}}

static inline int $_step($_state *s, {obs}) {{ return $_step_masked(s, obs, 0); }}"""

    if outputs.values is None:
        best, decide, masks = "", _commands(policy, types, constants), "Continuous actions take no mask: it must be null."
    else:
        decide = _choices(policy, outputs.values, types, constants)
        masks = "mask is null, or has $$_N_ACTIONS flags: 0 forbids that choice."
    refuse = "action[j] = $$_NO_ACTION" if element == "int" else f"$_spoil_{element}(action + j)"
    valid = "action[0] != $$_NO_ACTION" if element == "int" else f"$_finite_{element}s(action, $$_ACTION_SIZE)"
    arguments = f"{obs}, const unsigned char *mask, {element} *action"
    if isinstance(policy.scores, Regulator):
        memory, acts = write_regulator(policy.scores, types, constants) + "\n", "if (!$_regulate(s, obs, mask, action))"
        own = "static $_state s; /* calls are consecutive steps of one run */\n    $_step_masked(&s, obs, mask, action);"
    else:
        memory, own = _no_memory(element), "$_step_masked(0, obs, mask, action);"
        acts = f"{real} scores[{width}];\n    (void)s;\n    if (!$_scores(obs, scores) || !$_decide(scores, mask, action))"
    return f"""{best}\
static inline int $_decide(const {real} *scores, const unsigned char *mask, {element} *action) {{
{decide}
    return 1;
}}

{memory}
/* {masks} */
static inline void $_step_masked($_state *s, {arguments}) {{
    {acts}
        for (int j = 0; j < $$_ACTION_SIZE; j++) {refuse};
}}

static inline void $_step($_state *s, {obs}, {element} *action) {{ $_step_masked(s, obs, 0, action); }}

static inline void $_act_masked({arguments}) {{
    {own}
}}

static inline void $_act({obs}, {element} *action) {{ $_act_masked(obs, 0, action); }}

/* Whether $_act gave an action. Unlike isnan(), this survives -ffast-math. */
static inline int $_is_action(const {element} *action) {{ return {valid}; }}"""


def _no_memory(element: str) -> str:
    return f"""\
/* This policy has no memory. With these, the same firmware can also run one that has. */
typedef struct {{ unsigned char unused; }} $_state;
static inline void $_reset($_state *s, const {element} *command) {{ (void)command; s->unused = 0; }}
static inline void $_applied($_state *s, const {element} *command) {{ (void)s; (void)command; }}
"""


def store_actions(name: str, index: str, values: np.ndarray, outputs: Outputs, types: Types, constants: Constants) -> str:
    """Declare coordinates of actions as ``$_name``, and return the expression that reads the one at ``index``."""
    if types.action != "int":
        constants.reals(name, values, types.action)
        return f"$$_REAL($_{name}, {index})"
    least = int(outputs.low.min())
    constants.wholes(name, values.astype(np.int64) - least)
    return f"(int)((long)$$_WHOLE($_{name}, {index}) + ({least}))"


def _choices(policy: FrozenPolicy, values: np.ndarray, types: Types, constants: Constants) -> str:
    actions = policy.actions
    value = store_actions("actions", "[best][j]" if actions.listed else "[best]", values, policy.outputs, types, constants)
    if actions.listed:
        return f"""\
    const int best = $_best(scores, mask, 0, {actions.width});
    if (best < 0) return 0;
    for (int j = 0; j < $$_ACTION_SIZE; j++) action[j] = {value};"""
    constants.wholes("firsts", np.r_[actions.firsts, actions.width])
    return f"""\
    for (int j = 0; j < $$_ACTION_SIZE; j++) {{
        const int best = $_best(scores, mask, (int)$$_WHOLE($_firsts, [j]), (int)$$_WHOLE($_firsts, [j + 1]));
        if (best < 0) return 0;
        action[j] = {value};
    }}"""


def _commands(policy: FrozenPolicy, types: Types, constants: Constants) -> str:
    outputs, real, element = policy.outputs, types.real, types.action
    constants.reals("bounds", np.c_[outputs.low, outputs.high], element)
    value = "value < low ? low : value > high ? high : value"
    if outputs.whole:
        value = f"(float){libm('lrint', element)}({value})" if element == "float" else f"rint({value})"
    return f"""\
    if (mask) return 0;
    for (int j = 0; j < $$_ACTION_SIZE; j++) {{
        /* The peak of the parabola b * u + c * u * u, within [-1, 1]. */
        const {real} b = scores[2 * j], c = scores[2 * j + 1];
        const {real} curvature = (c < 0 ? -2 * c : 0) + {literal(policy.softness, real)};
        const {element} u = ({element})(b > curvature ? 1 : b < -curvature ? -1 : curvature > 0 ? b / curvature : 0);
        const {element} low = $$_REAL($_bounds, [j][0]), high = $$_REAL($_bounds, [j][1]);
        const {element} value = low * ((1 - u) / 2) + high * ((1 + u) / 2);
        action[j] = {value};
    }}"""
