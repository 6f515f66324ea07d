"""The C function by which firmware checks that its build gives Python's answers."""

from gymnasium import spaces

from sb3_stateagg.export.acting import store_actions
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.export.dialect import Types
from sb3_stateagg.export.frozen import Outputs
from sb3_stateagg.export.vectors import TOLERANCE, Vectors


def write_self_test(vectors: Vectors, outputs: Outputs, types: Types, constants: Constants) -> str:
    """Add the vectors, and return the source of ``$_self_test``."""
    constants.reals("test_obs", vectors.observations, types.obs)
    constants.wholes("test_statuses", vectors.statuses)
    expected = store_actions("test_actions", "[i][j]", vectors.actions, outputs, types, constants)
    act, refused = "$_step(&s, obs, action)", "!$_is_action(action)"
    if isinstance(outputs.space, spaces.Discrete):
        act, refused = "action[0] = $_step(&s, obs)", "action[0] == $$_NO_ACTION"
    wrong = "error != 0"
    if outputs.values is None:
        constants.reals("test_tolerances", TOLERANCE * (outputs.high - outputs.low) + 1.0 * outputs.whole, types.action)
        wrong = "(error < 0 ? -error : error) > $$_REAL($_test_tolerances, [j])"
    return f"""\
/* The number of failed checks: 0 if this build gives Python's answers for the test sequence, and refuses a NaN. */
static inline int $_self_test(void) {{
    volatile int first = 0; /* keeps the compiler from working out the answers itself */
    int failures = 0;
    {types.obs} obs[$$_OBS_SIZE] = {{0}};
    {types.action} action[$$_ACTION_SIZE];
    $_state s;
    $_reset(&s, 0);
    for (int i = first; i < {len(vectors.statuses)}; i++) {{
        for (int j = 0; j < $$_OBS_SIZE; j++) obs[j] = $$_REAL($_test_obs, [i][j]);
        {act};
        failures += {refused};
        failures += $_status(obs) != (int)$$_WHOLE($_test_statuses, [i]);
        for (int j = 0; j < $$_ACTION_SIZE; j++) {{
            const {types.action} error = action[j] - {expected};
            failures += {wrong};
        }}
    }}
    $_spoil_{types.obs}(obs + first);
    {act};
    return failures + !({refused}) + ($_status(obs) != $$_NON_FINITE);
}}"""
