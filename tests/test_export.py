"""The C header, built for this machine, and the ONNX model, against Python."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.boards import call
from sb3_stateagg import ODAQ, GridQ, Partition, PASASarsa, cli
from sb3_stateagg.algorithms import load
from sb3_stateagg.export import to_c, to_onnx
from sb3_stateagg.export.cells import find_cell
from tests.helpers import ROOT, Contextual, each_algorithm, python, score
from tests.targets import RECIPES, Compiled, Onnx, assert_agrees, each_target, refused, trained, visited, with_strays

FIXTURES = ROOT / "tests" / "fixtures"


@each_target
@pytest.mark.parametrize("name", RECIPES)
def test_gives_pythons_actions_and_statuses(name, target, tmp_path):
    model, x = trained(name)
    exported, x = target(model, tmp_path), with_strays(model, x)
    actions, statuses = exported.run(x)
    assert len(np.unique(actions, axis=0)) > 1
    assert_agrees(model, x, actions, statuses, misses=2 * (getattr(exported, "obs_type", "double") == "float"))


@each_target
def test_the_default_model_scores_the_same(target, tmp_path):
    model, x = trained("default")
    exported = target(model, tmp_path)
    assert_agrees(model, x, *exported.run(x), misses=2)
    assert score(exported, episodes=3) == 500


@each_target
@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.zip")))
def test_files_of_every_format_version_export(name, target, tmp_path):
    expected, model = json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8")), load(FIXTURES / f"{name}.zip")
    x = model.policy.encode(np.array(expected["observations"]))[0]
    np.testing.assert_allclose(target(model, tmp_path).run(x)[0], np.reshape(expected["actions"], (len(x), -1)), atol=2e-3)


@pytest.mark.parametrize(
    ("target", "flags"),
    [(Compiled, ["-O2", "-ffast-math"]), (Compiled, ["-xc++"]), (Onnx, [])],
    ids=["fast-math", "c++", "onnx"],
)
@pytest.mark.parametrize(
    "name", ["default", "pasa-td_table", "grid-td_table", "kl", "commands", "whole_commands", "factors", "switches", "float64"]
)
def test_a_reading_that_is_not_finite_gives_no_action(name, target, flags, tmp_path):
    model, x = trained(name)
    x = x[:20].copy()
    x[range(6), [0, 0, 0, -1, -1, -1]] = [np.nan, np.inf, -np.inf] * 2
    actions, statuses = target(model, tmp_path, *flags).run(x)
    assert refused(model, actions).tolist() == (statuses == 1).tolist() == [True] * 6 + [False] * 14
    assert_agrees(model, x[6:], actions[6:], statuses[6:])


def test_no_action_lies_below_a_negative_start(tmp_path):
    compiled = Compiled(trained("states")[0], tmp_path)
    assert compiled.run([[np.nan]])[0] == -2 and "#define POLICY_NO_ACTION (-2)" in compiled.header


@pytest.mark.parametrize("name", ["v1_odaq", "v1_som_q"])
def test_a_reading_that_overflows_gives_no_action(name, tmp_path):
    actions, statuses = Compiled(load(FIXTURES / f"{name}.zip"), tmp_path).run([[0, 0, 3e38, -3e38]])
    assert (actions, statuses) == (-1, 2)


@each_target
@pytest.mark.parametrize("name", ["default", "states", "joint_table", "kl", "factors", "levels"])
def test_masks(name, target, tmp_path):
    model, x = trained(name)
    function, x = model.policy.function, x[:200]
    masks = np.random.default_rng(0).random((len(x), function.actions.width)) < 0.7
    masks[0] = False
    actions = target(model, tmp_path, **{"masked": True} if target is Onnx else {}).run(x, masks)[0]
    possible = np.logical_or.reduceat(masks, function.actions.firsts, axis=1).all(axis=1)
    expected = model.policy.action_codec.decode(function.best(x[possible], masks[possible]))
    assert (refused(model, actions) == ~possible).all()
    assert (actions[possible] == expected.reshape(len(expected), -1)).all()


def test_commands_take_no_mask(tmp_path):
    model, x = trained("commands")
    assert np.isnan(Compiled(model, tmp_path).run(x[:1], [[1]])[0]).all()
    with pytest.raises(ValueError, match="cannot be masked"):
        Onnx(model, tmp_path, masked=True)


@pytest.mark.parametrize(
    ("name", "precision", "obs_type", "doubles"),
    [
        ("default", None, "float", False),
        ("oda-td_table", None, "float", False),
        ("default", "double", "float", True),
        ("float64", None, "double", True),
        ("int64", None, "double", True),
        ("many_states", None, "double", True),
        ("float64", "float", "float", False),
    ],
)
def test_types_follow_the_dtype(name, precision, obs_type, doubles, tmp_path):
    compiled = Compiled(trained(name)[0], tmp_path, precision=precision)
    compiled.run(trained(name)[1][:1])
    assert (compiled.obs_type, "double" in compiled.header) == (obs_type, doubles)


@each_target
def test_float64_actions_keep_their_digits(target, tmp_path):
    env = Contextual(
        action_space=spaces.Box(5.4e6, 5.4e6 + 2, (), np.float64), pay=lambda obs, a: -abs(a - 5.4e6 - 1 - obs[0])
    )
    model = ODAQ("MlpPolicy", env, max_cells=16, seed=0).learn(600)
    x = visited(model, 100)
    assert_agrees(model, x, *target(model, tmp_path).run(x))


@pytest.mark.parametrize(("name", "precision"), [("pasa-td_table", None), ("grid-td_table", None), ("oda-td_table", "double")])
def test_points_on_a_boundary(name, precision, tmp_path):
    model, x = trained(name)
    best, (a, b) = model.policy.function.best, np.float32([x[:-1], x[1:]])
    for _ in range(40):  # close in on where the action changes
        middle = (a + b) / 2
        same = (best(middle.astype(float)) == best(a.astype(float)))[:, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    x = np.vstack([a, b], dtype=float)
    assert (best(x[: len(a)]) != best(x[len(a) :])).sum() > 20
    for exported in Compiled(model, tmp_path, precision=precision), Onnx(model, tmp_path):
        assert (exported.run(x)[0][:, 0] == best(x)).all()


@each_target
def test_takes_the_observations_before_vec_normalize(target, tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"), clip_obs=50)
    model = ODAQ("MlpPolicy", env, max_cells=32, seed=0).learn(1200)
    x = np.float32(np.random.default_rng(0).normal(size=(500, 4)) * [0.1, 0.5, 0.1, 1]).astype(float)
    assert_agrees(model, x, *target(model, tmp_path).run(x), misses=1)
    model.policy.normalization.hidden = True
    with pytest.raises(ValueError, match="outermost"):
        target(model, tmp_path)


@each_target
@each_algorithm
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_an_untrained_model_knows_nothing(algorithm, env, target, tmp_path):
    model = algorithm("MlpPolicy", env, max_cells=16)
    x = np.zeros((2, len(model.policy.observations.coordinates)))
    actions, statuses = target(model, tmp_path).run(x)
    assert_agrees(model, x, actions, statuses)
    assert (statuses == 2).all()


def test_the_self_test_notices_a_wrong_build(tmp_path):
    header = Compiled(trained("default")[0], tmp_path).header
    (tmp_path / "main.c").write_text('#include "policy.h"\nint main(void) { return !policy_self_test(); }', encoding="utf-8")
    for right, wrong in [("sums[0] +=", "sums[0] -="), ("return 0;\n    }", "return 1;\n    }"), ("m == 4", "m == 5")]:
        (tmp_path / "policy.h").write_text(header.replace(right, wrong), encoding="utf-8")
        call(tmp_path, "gcc", "main.c", "-o", "main")
        call(tmp_path, "./main")


def test_headers_state_their_true_size_and_live_side_by_side(tmp_path):
    compiled = Compiled(trained("default")[0], tmp_path)
    to_c(trained("commands")[0], tmp_path / "other.h", "other")
    total = "+".join(f"sizeof {name}" for name in re.findall(r"static const \w+ (\w+)\[", compiled.header))
    includes = '#include "policy.h"\n#include "other.h"\n#include "policy.h"\n'
    (tmp_path / "a.c").write_text(
        f"{includes}int main(void) {{ return {total} != POLICY_BYTES || other_self_test(); }}", encoding="utf-8"
    )
    (tmp_path / "b.c").write_text(includes, encoding="utf-8")
    call(tmp_path, "gcc", "-Wall", "-Werror", "a.c", "b.c", "-o", "main")
    call(tmp_path, "./main")
    assert f"{compiled.size} bytes" in compiled.header


@dataclass(eq=False, kw_only=True)
class Halves(Partition):
    name = "halves"

    def locate(self, x):
        return 1 * (x[:, 0] > self.centres[:, 0].mean()) * (self.n_cells - 1)

    def _adapt(self, sample, limit, guide):
        self.centres = np.array([[-0.5, 0.0], [0.5, 0.0]])
        self._rescale(sample, guide)
        return np.arange(2) * (self.n_adaptations > 0)


def test_a_partition_of_ones_own_registers_its_c_form(tmp_path):
    model = ODAQ("MlpPolicy", Contextual(), partition=Halves, estimator="td_table", seed=0).learn(500)
    with pytest.raises(ValueError, match=r"find_cell\.register"):
        to_c(model, tmp_path / "policy.h")
    with pytest.raises(ValueError, match="no ONNX form"):
        Onnx(model, tmp_path)

    @find_cell.register
    def _(partition: Halves, constants):
        constants.add("cut", partition.centres[:, :1].mean(axis=0), np.float64)
        return "const double *point = x; return point[0] > $_cut[0];"

    x = visited(model, 100)
    assert_agrees(model, x, *Compiled(model, tmp_path).run(x))


@pytest.mark.parametrize("name", ["", "2fast", "my-policy", "int", "a\n", "é", "x(){}; int y"])
def test_names_must_be_identifiers(name, tmp_path):
    with pytest.raises(ValueError, match="C identifier"):
        to_c(GridQ("MlpPolicy", "FrozenLake-v1"), tmp_path / "policy.h", name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("export", [to_c, to_onnx])
def test_only_our_models_export(export, tmp_path):
    for model in (object(), ODAQ("MlpPolicy", None)):
        with pytest.raises(ValueError, match="this package's models"):
            export(model, tmp_path / "policy")


def test_names_reach_the_files_and_stay_text(tmp_path):
    observations, actions = ["θ in $", "*/ #error ??/\n/* \\"], ["cool", "*\\\n/ heat\r"]
    named = Compiled(model := ODAQ("MlpPolicy", Contextual(), observation_names=observations, action_names=actions), tmp_path)
    plain = Compiled(ODAQ("MlpPolicy", Contextual()), tmp_path)
    comment, code = named.header.split("*/", 1)
    assert code == plain.header.split("*/", 1)[1]
    assert '[0] "θ in $"' in comment and '0 is "cool"' in comment
    metadata = Onnx(model, tmp_path).session.get_modelmeta().custom_metadata_map
    assert [json.loads(metadata[key]) for key in ("observation_names", "action_names")] == [observations, actions]


def test_onnx_takes_any_batch_and_can_leave_out_the_status(tmp_path):
    model, x = trained("default")
    session = Onnx(model, tmp_path, status=False).session
    for n in (0, 1, 7):
        (actions,) = session.run(None, {"obs": np.float32(x[:n])})
        assert actions.dtype == np.int64 and actions.tolist() == model.predict(x[:n], deterministic=True)[0].tolist()


def test_command(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["sb3-stateagg", "export", *arguments])
        cli.main()

    PASASarsa("MlpPolicy", "CartPole-v1").learn(300).save(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    run("model.zip", "--name", "pole")
    assert "int pole_act(const float *obs)" in (tmp_path / "pole.h").read_text(encoding="utf-8")
    for arguments, complaint in [(["absent.zip"], "absent.zip"), (["model.zip", "--masked"], "for .onnx files")]:
        with pytest.raises(SystemExit):
            run(*arguments)
        assert complaint in capsys.readouterr().err
    onnx = pytest.importorskip("onnx")
    run("model.zip", "pole.onnx")
    assert [output.name for output in onnx.load("pole.onnx").graph.output] == ["action", "status"]


@pytest.mark.parametrize("arguments", [["--help"], ["export", "--help"]])
def test_help_loads_no_torch(arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); import sb3_stateagg.cli as c; c.main()"
    )
    assert python("-c", script, *arguments, cwd=ROOT).split()[-1] == "False"
