"""A regulator in C and ONNX, in closed loop beside Python's."""

import ctypes

import numpy as np
import pytest

from benchmarks.boards import M4, UNO, call
from benchmarks.loops import running
from sb3_stateagg.export import to_c
from tests.regulators import RECIPES, closed_loop, regulated
from tests.schedules import scheduled
from tests.targets import Compiled, Onnx

#: The second is beyond the plant's reach and the fences, so the command rests at its limit.
TARGETS = np.repeat([322.0, 335.0, 318.5], 50)
CALLS = """
#include "policy.h"
static policy_state s;
void reset(const float *command) { policy_reset(&s, command); }
void applied(const float *command) { policy_applied(&s, command); }
void step(const float *obs, float *action) { policy_step(&s, obs, action); }
int self_test(void) { return policy_self_test(); }
"""


class Stepped:
    """The header's ``policy_step``, on one state."""

    def __init__(self, model, folder, *flags, **options):
        self.compiled, self.size = Compiled(model, folder, *flags, **options), model.action_space.shape[0]
        (folder / "calls.c").write_text(CALLS, encoding="utf-8")
        call(folder, "gcc", *[flag for flag in flags if flag != "-xc++"], "-fPIC", "-c", "calls.c")
        call(folder, "gcc", "-shared", "calls.o", "-o", "calls.so")
        self.c = ctypes.CDLL(str(folder / "calls.so"))

    def __call__(self, obs):
        action = np.empty(self.size, np.float32)
        self.c.step(np.float32(obs).tobytes(), action.ctypes)
        assert self.c.self_test() == 0  # and it must leave the state alone
        return action


class SteppedOnnx:
    def __init__(self, model, folder):
        self.session = Onnx(model, folder).session
        self.state = np.zeros((1, *self.session.get_inputs()[-1].shape[1:]))

    def __call__(self, obs):
        action, _, self.state = self.session.run(None, {"obs": np.float32([obs]), "state": self.state})
        return action[0]


def assert_close(model, commands, expected):
    assert (np.abs(commands - expected) <= 1e-4 * (model.action_space.high - model.action_space.low)).all()


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    "target",
    [
        Stepped,
        lambda *given: Stepped(*given, "-O2", "-ffast-math", "-xc++"),
        lambda *given: Stepped(*given, precision="double"),
        SteppedOnnx,
    ],
    ids=["c", "fast c++", "double", "onnx"],
)
def test_commands_are_pythons_and_bad_readings_leave_no_trace(target, name, tmp_path):
    model = regulated(name)
    exported = target(model, tmp_path)

    def act(obs):
        for bad in (np.nan, np.inf):
            assert np.isnan(exported(np.r_[obs[:-1], bad])).all()
        return exported(obs)

    (_, commands), (_, expected) = closed_loop(model, act, TARGETS), closed_loop(model, running(model), TARGETS)
    assert 20 < (expected[:, -1] == 100).sum() < 70
    assert_close(model, commands, expected)


def test_onnx_rows_are_separate_episodes_with_the_state_of_predict(tmp_path):
    model = regulated("double")
    session, obs = Onnx(model, tmp_path, status=False).session, np.float32([[322, 321, 320, 322], [321, 322, 323, 320]])
    state = model.predict(obs[::-1], None, np.ones(2, bool), True)[1]
    expected, (after,) = model.predict(obs, state, np.array([False, True]), True)
    commands, next_state = session.run(None, {"obs": obs, "state": state[0] * [[[1]], [[0]]]})
    assert_close(model, commands, expected)
    np.testing.assert_allclose(next_state, after, atol=1e-9)


def test_policy_act_has_a_memory_of_its_own(tmp_path):
    model = regulated("single")
    x, expected = closed_loop(model, running(model), TARGETS)
    compiled = Compiled(model, tmp_path)  # each call runs the self-test too
    assert_close(model, np.vstack([compiled.run(part)[0] for part in np.split(x, 3)]), expected)


def test_float_leaves_no_offset_and_no_drift(tmp_path):
    model = regulated("single")
    step = Stepped(model, tmp_path)
    x, _ = closed_loop(model, step, np.full(600, 322.0))
    assert np.abs(x[-100:, 0] - 322).max() <= np.spacing(np.float32(322))
    commands = [step([322, 322])[0] for _ in range(1500)]
    assert np.ptp(commands[1000:]) == 0


def test_takes_over_without_a_bump_and_hears_what_was_applied(tmp_path):
    model = regulated("double")
    step, codec, regulator = Stepped(model, tmp_path), model.policy.action_codec, model.policy.actor
    step([322, 318, 322, 325])
    rest, command = np.float32([323, 323, 319, 321.1]), np.float32([2.5, 12])
    step.c.reset(command.tobytes())
    assert_close(model, np.array([step(rest) for _ in range(3)]), command)

    step.c.reset(None)
    past, rng = None, np.random.default_rng(0)
    for _ in range(30):
        x = np.float32(rest + rng.normal(0, 0.3, (1, 4))).astype(float)
        assert_close(model, step(x[0]), codec.decode(regulator.after(past).best(x))[0])
        command = np.float32(rng.uniform([-2, 20], [4, 80]))  # the pump's is sometimes beyond its bounds
        step.c.applied(command.tobytes())
        step.c.applied(np.float32([0, np.nan]).tobytes())
        past = regulator.after(past).remember(x, codec.encode(command))


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("list", "policy_step(&s, obs) == policy_act(obs) && policy_step_masked(&s, obs, mask) == 1"),
        ("commands", "(policy_step(&s, obs, a), policy_act(obs, b), policy_applied(&s, a), a[0] == b[0] && a[1] == b[1])"),
    ],
    ids=["discrete", "box"],
)
def test_a_policy_without_memory_steps_as_it_acts(name, same, tmp_path):
    Compiled(scheduled(name)[0], tmp_path)
    main = f"""#include "policy.h"
        int main(void) {{
            float obs[3] = {{4, 0, 0.005f}}, a[2], b[2];
            const unsigned char mask[3] = {{0, 0, 1}};
            policy_state s;
            policy_reset(&s, 0);
            return !({same});
        }}"""
    (tmp_path / "main.c").write_text(main, encoding="utf-8")
    call(tmp_path, "gcc", "main.c", "-o", "main")
    call(tmp_path, "./main")


def test_the_self_test_notices_a_wrong_memory(tmp_path):
    header = Compiled(regulated("single"), tmp_path).header.replace("lags[1] = move +", "lags[1] = -move +")
    (tmp_path / "main.c").write_text(header + "int main(void) { return policy_self_test() == 0; }", encoding="utf-8")
    call(tmp_path, "gcc", "main.c", "-o", "main")
    call(tmp_path, "./main")


@pytest.mark.parametrize("board", [UNO, M4], ids=lambda board: board.name)
@pytest.mark.parametrize(("name", "flags"), [("single", ""), ("double", "-xc++")])
def test_on_a_board(board, name, flags, tmp_path):
    if not board.available:
        pytest.skip(f"needs a compiler and an emulator for the {board.name}")
    model = regulated(name)
    x, expected = closed_loop(model, running(model), TARGETS[::8])
    size = to_c(model, tmp_path / "policy.h")
    board.compile(tmp_path, *flags.split())
    run = board.run(tmp_path, x)
    assert run.failures == 0
    assert_close(model, run.actions, expected)
    if name == "single":
        assert size < 4096 and board.size(tmp_path, "act", "status", "self_test")[1] + run.stack < (
            256 if board is UNO else 300
        )
