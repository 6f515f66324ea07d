"""The C header where compilers and chips are at their limits."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.boards import UNO, WARNINGS, call
from sb3_stateagg import ODAQ, GridQ
from sb3_stateagg.export import to_c
from tests.helpers import Contextual
from tests.targets import assert_agrees, trained

MEGA = replace(UNO, name="ATmega2560", flags="-mmcu=atmega2560 -Os", emulator="simavr -m atmega2560 -f 16000000")
needs_mega = pytest.mark.skipif(not MEGA.available, reason="needs avr-gcc and simavr")

SENSOR = "#include <math.h>\nOBS reading(int i) { return i == 0 ? (OBS)NAN : i == 1 ? (OBS)INFINITY : -(OBS)INFINITY; }\n"
FIRMWARE = """
#include "policy.h"
OBS reading(int i);
int main(void) {
    int failures = policy_self_test();
    for (int i = 0; i < 3; i++) {
        OBS obs[POLICY_OBS_SIZE] = {0};
        obs[0] = reading(i);
#ifdef ACTION
        ACTION action[POLICY_ACTION_SIZE];
        policy_act(obs, action);
        failures += policy_is_action(action);
#else
        failures += policy_act(obs) != POLICY_NO_ACTION;
#endif
        failures += policy_status(obs) != POLICY_NON_FINITE;
    }
    return failures;
}
"""


@pytest.mark.parametrize("compiler", ["clang-19", "gcc"])  # Clang 14 does not yet recognise a test of the bits
@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("oda-fitted_gp", "-DOBS=float"),
        ("commands", "-DOBS=float -DACTION=float"),
        ("float64", "-DOBS=double"),
    ],
)
def test_a_nan_from_another_file_gives_no_action_under_fast_math(compiler, name, types, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    to_c(trained(name)[0], tmp_path / "policy.h")
    (tmp_path / "sensor.c").write_text(SENSOR, encoding="utf-8")
    (tmp_path / "main.c").write_text(FIRMWARE, encoding="utf-8")
    call(tmp_path, compiler, *types.split(), "-c", "sensor.c")
    call(tmp_path, compiler, *types.split(), *WARNINGS, "-O2", "-ffast-math", "main.c", "sensor.o", "-lm", "-o", "main")
    call(tmp_path, str(tmp_path / "main"))  # raises unless there were no failures


def table(cells, actions):
    """A model with random values, whose ranks take a byte for each cell and action."""
    model = GridQ("MlpPolicy", Contextual(spaces.Discrete(cells), spaces.Discrete(actions)), seed=0).learn(1)
    model.policy.function.values[:] = np.random.default_rng(0).random((cells, actions))
    return model


@needs_mega
@pytest.mark.parametrize(("name", "flags"), [("oda-fitted_gp", "-xc++"), ("pasa-td_table", "")])
def test_a_mega_reads_constants_that_others_have_pushed_beyond_64_kb(name, flags, tmp_path):
    model, x = trained(name)
    to_c(model, tmp_path / "policy.h")
    others = "".join(f"const char other{i}[30000] PROGMEM = {{1}};\n" for i in range(3))
    board = replace(MEGA, runtime=MEGA.runtime + others, link="-Wl,-u,other0")
    board.compile(tmp_path, *flags.split())
    run = board.run(tmp_path, x[::100])
    symbols = [line.split() for line in board.tool(tmp_path, "nm", "main.elf").splitlines()]
    assert min(int(symbol[0], 16) for symbol in symbols if "policy_test_obs" in symbol[-1]) > 2**16
    assert run.failures == 0
    assert_agrees(model, x[::100], run.actions, run.statuses)


@needs_mega
def test_a_mega_takes_the_largest_table_that_fits_and_names_one_that_does_not(tmp_path):
    model, x = table(4095, 8), np.array([[0], [2048], [4094]])
    to_c(model, tmp_path / "policy.h")
    MEGA.compile(tmp_path)
    assert_agrees(model, x, *MEGA.run(tmp_path, x)[:2])
    to_c(table(4096, 8), tmp_path / "policy.h")
    with pytest.raises(RuntimeError, match="too large for an AVR"):
        MEGA.compile(tmp_path)


@needs_mega
def test_a_mega_refuses_64_kb_of_constants_in_arrays_that_each_fit(tmp_path):
    model = ODAQ("MlpPolicy", Contextual(spaces.Box(-1, 1, (124,))), max_cells=60, seed=0).learn(1200)
    assert to_c(model, tmp_path / "policy.h") > 2**16
    with pytest.raises(RuntimeError, match="too large for an AVR"):
        MEGA.compile(tmp_path)
