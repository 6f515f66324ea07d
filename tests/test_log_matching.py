"""What a log's actions and parts mean to a model: amounts or choices, names, and keys."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ, Log
from sb3_stateagg.export import to_c, to_onnx
from tests.logs import act, fitted, little_planning  # noqa: F401

pytestmark = [pytest.mark.filterwarnings("error:Data are missing"), pytest.mark.usefixtures("little_planning")]


class Still(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


# Whole numbers


def valves(top, count, noise, steps=1500):
    """Tanks under a proportional controller whose valves have the positions 0 to ``top``."""
    rng, rows = np.random.default_rng(0), []
    for step in range(steps):
        if step % 30 == 0:
            level, target = rng.uniform(0, 1, count), rng.uniform(0.3, 0.7, count)
        valve = (top * (target + 2 * (target - level) + rng.normal(0, noise, count))).round().clip(0, top)
        state, level = np.r_[level, target], level + 0.1 * (valve / top - level) + rng.normal(0, 0.003, count)
        rows.append((state, valve, -abs(target - level).sum(), np.r_[level, target]))
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("noise", [0, 0.15, 5])
@pytest.mark.parametrize(("top", "count"), [(15, 2), (15, 1), (7, 3), (100, 1)])
def test_valves_are_whole_amounts(top, count, noise):
    assert Log.from_arrays(*valves(top, count, noise)).action_space == spaces.Box(0, top, (count,), np.int64)


@pytest.mark.parametrize("noise", [0, 0.15, 5])
def test_codes_without_an_order_stay_choices(noise):
    x, valve, *rest = valves(7, 2, noise)
    codes = np.array([3, 7, 0, 5, 2, 6, 1, 4])[valve.astype(int)]
    assert Log.from_arrays(x, codes[:, 0], *rest).action_space == spaces.Discrete(8)
    assert Log.from_arrays(x, np.c_[valve[:, 0], codes[:, 1]], *rest).action_space == spaces.MultiDiscrete([8, 8])


def test_few_values_and_values_without_evidence_stay_choices():
    for top in (1, 2, 4):
        assert Log.from_arrays(*valves(top, 1, 0.15)).action_space == spaces.Discrete(top + 1)
    rng = np.random.default_rng(0)
    x, arms = rng.random((2000, 2)), rng.integers(10, size=2000)
    assert Log.from_arrays(x, arms, arms == (10 * x[:, 0]).astype(int)).action_space == spaces.Discrete(10)
    moves = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    assert Log.from_arrays(x, arms % 9, x[:, 0], x + moves[arms % 9]).action_space == spaces.Discrete(9)


def test_whole_commands_are_those_of_a_box_rounded(tmp_path):
    columns = valves(15, 2, 0.15, steps=450)
    x, model = columns[0], fitted(Log.from_arrays(*columns))
    commands = act(model, x)
    assert commands.dtype == np.int64
    box = fitted(Log.from_arrays(*columns, action_space=spaces.Box(0, 15, (2,), np.float64)))
    assert commands.tolist() == act(box, x).round().tolist()
    model.save(tmp_path / "model")
    assert act(ODAQ.load(tmp_path / "model"), x).tolist() == commands.tolist()
    to_onnx(model, tmp_path / "policy.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "policy.onnx")
    assert session.run(["action"], {"obs": x})[0].tolist() == commands.tolist()


# Names


def named(cells, **options):
    text = "x,u\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate([*cells, ""]))
    return Log.from_csv(io.StringIO(text), "x", "u", "x", **options)


def thermostat(low=0, high=30):
    """Heat below 10 degrees, and cool above 20."""
    t = np.linspace(low, high, 300)
    frame = pd.DataFrame({"t": t, "mode": np.select([t < 10, t > 20], ["Heat", "Cool"], "Off"), "end": True})
    return Log.from_dataframe(frame, "t", "mode", lambda rows: 0 * rows["t"], terminated="end")


@pytest.mark.parametrize(
    ("cells", "names", "codes"),
    [
        (["Heat", "Off", " heat.", "OFF"], ["Off", "Heat"], [1, 0, 1, 0]),
        (["Stage 2", "None", "Stage 1"], ["None", "Stage 1", "Stage 2"], [2, 0, 1]),
        (["On", "Auto", "Off"], ["Off", "Auto", "On"], [2, 1, 0]),
        (["On", "Off"], ["u"], [1, 0]),
    ],
)
def test_named_actions(cells, names, codes):
    log = named(cells)
    assert (log.action_names, log.actions[:, 0].tolist()) == (names, codes)
    assert log.action_space == spaces.Discrete(max(codes) + 1)


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["0", "1", "Bad", "Shutdown", "Pump Trip", "1"], ["u"]),
        (["Off", "On", "Bad", "I/O Timeout", "", "On"], ["u"]),
        (["Off", "Heat", "Bad Input", "#N/A", "u", "Heat"], ["Off", "Heat"]),
    ],
)
def test_marks_of_missing_values_are_no_actions(cells, names):
    with pytest.warns(match=r"rows 4 to 6 \(no value for u\)"):
        log = named(cells)
    assert (log.action_names, log.actions[:, 0].tolist()) == (names, [0, 1, 1])


def test_names_in_an_order_of_their_own_or_beside_other_columns():
    fan = pd.Categorical(["High", "Low", "Mid", "Low"], ["Low", "Mid", "High"], ordered=True)
    frame = pd.DataFrame({"x": range(4), "fan": fan, "pump": [0, 1, 1, 0], "valve": [0.5, 1, 2, 3]})
    log = Log.from_dataframe(frame, "x", ["pump", "fan"], "x")
    assert (log.action_names, log.actions[:, 1].tolist()) == (["pump", "fan (0=Low, 1=Mid, 2=High)"], [2, 0, 1])
    assert log.action_space == spaces.MultiDiscrete([2, 3])
    with pytest.raises(ValueError, match="together with a continuous command"):
        Log.from_dataframe(frame, "x", ["valve", "fan"], "x")
    with pytest.raises(ValueError, match="Row 22, column 'u': '-9999' is a number among the names"):
        named(["Off", "Heat"] * 10 + ["-9999"])
    with pytest.raises(ValueError, match="do not fit"):
        named(["Off", "Heat"], action_space=spaces.Box(0, 100))


def test_names_reach_the_model_its_explanations_and_its_export(tmp_path):
    fitted(thermostat()).save(tmp_path / "model")
    model = ODAQ.load(tmp_path / "model")
    assert [model.action_names[a] for a in act(model, np.c_[[3, 15, 27]])] == ["Heat", "Off", "Cool"]
    assert "Heat" in str(model.explain([3.0]))
    to_c(model, tmp_path / "policy.h")
    assert '2 is "Heat"' in (tmp_path / "policy.h").read_text(encoding="utf-8")


def test_actions_are_matched_by_name():
    env = Still(spaces.Box(0, 30, (1,)), spaces.Discrete(3, start=-1))
    assert act(fitted(thermostat(), env, action_names=["cool", "off", "heat"]), np.c_[[3, 15, 27]]).tolist() == [1, 0, -1]
    model = fitted(thermostat()).fit(thermostat(0, 18), progress_bar=False)  # It has no Cool, so its Heat is 1.
    assert model.action_names[act(model, [3.0])] == "Heat"
    for names, message in [(None, "Give the model action_names"), (["Off", "Heat", "Fan"], "has the action 'Cool'")]:
        with pytest.raises(ValueError, match=message):
            fitted(thermostat(), env, action_names=names)


# Keys

SPEED, ANGLE = np.random.default_rng(0).uniform(-1, 1, (2, 301, 1)).astype(np.float32)
PROBES = {"speed": np.float32([[0.7], [-0.7]]), "angle": np.float32([[-0.7], [0.7]])}


def parts(*keys, bound=1):
    return spaces.Dict([(key, spaces.Box(-bound, bound, (1,))) for key in keys])


@pytest.fixture(params=["minari", "arrays", "table"])
def angle_first(request, tmp_path, monkeypatch):
    """A log whose action is 1 where the speed is positive."""
    actions, rewards = 1 * (SPEED[:-1, 0] > 0), np.zeros(300)
    if request.param == "table":
        return Log.from_dataframe(
            pd.DataFrame({"Angle": ANGLE[:-1, 0], "Speed": SPEED[:-1, 0], "u": actions, "r": 0}), ["Angle", "Speed"], "u", "r"
        )
    if request.param == "arrays":
        return Log.from_arrays({"angle": ANGLE, "speed": SPEED}, actions, rewards)
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = {"terminations": [False] * 300, "truncations": [False] * 300}
    episode = minari.data_collector.EpisodeBuffer(
        observations={"angle": ANGLE, "speed": SPEED}, actions=actions, rewards=rewards, **flags
    )
    minari.create_dataset_from_buffers(
        "turn-v0", [episode], observation_space=parts("angle", "speed"), action_space=spaces.Discrete(2)
    )
    return Log.from_minari("turn-v0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_parts_are_matched_by_key(angle_first):
    assert act(fitted(angle_first, Still(parts("speed", "angle"), spaces.Discrete(2))), PROBES).tolist() == [1, 0]
    for bound in (1, 2):
        model = fitted(angle_first)
        model.set_env(Still(parts("speed", "angle", bound=bound), spaces.Discrete(2)))
        assert act(model, PROBES).tolist() == [1, 0]


def test_other_keys_are_refused():
    log, env = (
        Log.from_arrays({"angle": ANGLE[:9], "speed": SPEED[:9]}, [0, 1] * 4, [0] * 8),
        Still(parts("speed", "tilt"), spaces.Discrete(2)),
    )
    for attempt in (lambda: fitted(log, env), lambda: fitted(log).set_env(env)):
        with pytest.raises(ValueError, match=r"'angle'.*do not match.*'tilt'"):
            attempt()
