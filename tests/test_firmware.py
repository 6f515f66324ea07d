"""The C header on an emulated ATmega328P and Cortex-M4F, against Python."""

import re

import numpy as np
import pytest

from benchmarks.boards import M4, UNO
from sb3_stateagg.export import to_c
from tests.targets import assert_agrees, refused, trained, with_strays


def needing(board):
    return pytest.mark.skipif(not board.available, reason=f"needs a compiler and an emulator for the {board.name}")


@pytest.mark.parametrize("board", [pytest.param(board, marks=needing(board), id=board.name) for board in (UNO, M4)])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("default", ""),
        ("default", "-xc++ -ffast-math"),
        ("oda-fitted_table", ""),
        ("pasa-td_table", "-xc++"),
        ("grid-td_table", ""),
        ("kl", ""),
        ("joint_gp", ""),
        ("commands", "-ffast-math"),
        ("whole_commands", ""),
        ("factors", "-xc++"),
        ("long_tail", "-xc++"),
        ("states", ""),
        ("few_states", ""),
    ],
)
def test_takes_pythons_actions(board, name, flags, tmp_path):
    model, x = trained(name)
    x = with_strays(model, x[::40])
    broken = np.where(np.arange(x.shape[1]) == 0, [[np.nan], [np.inf], [-np.inf]], x[:3])
    to_c(model, tmp_path / "policy.h")
    board.compile(tmp_path, *flags.split())
    run = board.run(tmp_path, np.vstack([broken, x]))
    assert run.failures == 0
    assert refused(model, run.actions[:3]).all() and (run.statuses[:3] == 1).all()
    assert_agrees(model, x, run.actions[3:], run.statuses[3:], misses=int(name == "default"))  # it lives where values tie
    if board is UNO:  # constants stay in flash
        assert board.size(tmp_path, "act", "status", "self_test")[1] == 0
    else:  # no routines for double
        assert not re.findall(r"__aeabi_(?:d\w+|\w+2d)\b|__\w+df\d", board.tool(tmp_path, "nm", "main.elf"))


@needing(UNO)
def test_the_default_model_leaves_an_uno_most_of_its_ram(tmp_path):
    model, x = trained("default")
    to_c(model, tmp_path / "policy.h")
    UNO.compile(tmp_path, "-xc++")
    flash, ram = UNO.size(tmp_path, "act", "status", "self_test")
    assert flash < 16_000 and 2048 - ram - UNO.run(tmp_path, x[:2]).stack > 1536


@needing(UNO)
def test_an_uno_refuses_a_policy_that_needs_double(tmp_path):
    to_c(trained("float64")[0], tmp_path / "policy.h")
    with pytest.raises(RuntimeError, match="needs a 64-bit double"):
        UNO.compile(tmp_path)
