"""Making a Log, from every source."""

import io
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_stateagg import Log
from sb3_stateagg.data import Gap, limits

ARRAYS = ("observations", "next_observations", "actions", "rewards", "terminations", "truncations")
CLEAN = """run,level,flow,valve,reward,done
A,1.25,1200.5,0.5,-0.25,false
A,1.5,1310.25,0.75,-0.5,false
A,2.5,1500.0,1.0,-1.5,true
B,0.75,800.75,0.0,-0.25,false
B,0.875,850.5,0.5,-0.125,false
B,1.0,1000.0,0.25,0.0,false
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
pytestmark = pytest.mark.filterwarnings("error:Data are missing", "error::pandas.errors.ParserWarning")


def read(text, **options):
    columns = {"observations": ["level", "flow"], "actions": "valve", "reward": "reward", "episode": "run"}
    source = io.BytesIO(text.encode()) if isinstance(text, str) else text
    return Log.from_csv(source, **{**columns, "terminated": "done", **options})


def small(text, **options):
    return Log.from_csv(io.StringIO(text), "x", "u", "u", **options)


def timed(times, **options):
    return small("t;x;u\n" + "".join(f"{time};{i};1\n" for i, time in enumerate(times)), time="t", **options)


def lists(log):
    return [getattr(log, name).tolist() for name in ARRAYS]


def story(log):
    """Each transition's first coordinate, with T for terminated and | for truncated."""
    steps = zip(log.observations[:, 0], log.next_observations[:, 0], log.terminations, log.truncations, strict=True)
    return " ".join(f"{a:g}>{b:g}{'T' * bool(ended)}{'|' * bool(cut)}" for a, b, ended, cut in steps)


class Counter(gym.Env):
    """Counts up from ``start`` in a reused array. Odd episodes terminate after two steps; even ones time out after three."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Box(10, 30, (1,))

    def __init__(self, start=0):
        self.start, self.episode, self.state = start, 0, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        self.state[0] = self.start + 10 * self.episode
        return self.state, {}

    def step(self, action):
        self.time += 1
        self.state += 1
        terminated, truncated = self.episode % 2 == 1 and self.time == 2, self.time == 3
        return self.state.copy() if terminated or truncated else self.state, float(action[0]), terminated, truncated, {}


# Arrays


def test_the_next_row_is_the_successor():
    log = Log.from_arrays(range(7), range(7), range(7), terminations=[0, 1, 0, 0, 0, 0, 0], truncations=[0, 1, 0, 0, 1, 0, 0])
    assert story(log) == "0>1 1>1T 2>3 3>4| 5>6|"
    assert log.rewards.tolist() == log.actions.ravel().tolist() == [0, 1, 2, 3, 5]
    assert [getattr(log, name).dtype for name in ARRAYS] == [np.float64] * 4 + [bool] * 2
    assert (len(log), log.gaps, log.observation_names, log.action_names) == (5, [], None, None)
    assert log.observation_space == spaces.Box(-np.inf, np.inf, (1,), np.float64)


def test_one_more_observation_closes_the_last_step():
    assert story(Log.from_arrays([0, 1, 2], [0, 1], [0, 0])) == "0>1 1>2|"
    assert story(Log.from_arrays([0, 1, 2], [0, 1], [0, 0], terminations=[0, 1])) == "0>1 1>2T"
    with pytest.warns(match="the final observation"):
        assert story(Log.from_arrays([0, 1, np.nan], [0, 1], [0, 0])) == "0>1|"


def test_an_unflagged_reset_ends_a_stretch():
    assert story(Log.from_arrays([0, 1, 7], [0, 1, 0], [0, 0, 0], [1, 2, 8])) == "0>1 1>2| 7>8|"


def test_parts_are_flattened_in_the_order_of_the_space():
    space = spaces.Dict([("z", spaces.Discrete(3, start=5)), ("a", spaces.Box(0, 9, (2,)))])
    by_part = {"a": [[1, 2], [3, 4]], "z": [5, 7]}
    for observations in (by_part, [{"a": [1, 2], "z": 5}, {"a": [3, 4], "z": 7}], [[5, 1, 2], [7, 3, 4]]):
        log = Log.from_arrays(observations, [0], [0], observation_space=space, observation_names=list("zxy"))
        assert lists(log)[:2] == [[[5, 1, 2]], [[7, 3, 4]]]
        assert log.observation_names == ["z", "x", "y"]
    assert Log.from_arrays(by_part, [0], [0]).observation_space["a"].shape == (2,)


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([0, 1, 1], spaces.Discrete(2)),
        ([-1.0, 1.0, 0.0], spaces.Discrete(3, start=-1)),
        ([0, 50, 100], spaces.Box(0, 100, (1,), np.float64)),
        ([0.1, 0.7, 0.3], spaces.Box(0.1, 0.7, (1,), np.float64)),
        ([[0, 1], [1, 3], [1, 2]], spaces.MultiDiscrete([2, 3], start=[0, 1])),
        ([[0, 0.5], [1, 3], [1, 2]], spaces.Box(np.array([0, 0.5]), np.array([1.0, 3]), dtype=np.float64)),
    ],
)
def test_inferred_action_spaces(actions, space):
    assert Log.from_arrays(range(4), actions, [0, 0, 0]).action_space == space


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0, 1]}, "actions has 2 rows, but rewards has 3"),
        ({"rewards": []}, "empty"),
        ({"rewards": np.zeros((3, 2))}, "one number per step"),
        ({"actions": ["a", "b", "c"]}, "actions must be an array of numbers"),
        ({"terminations": [0, 2, 0]}, "row 1 is 2"),
        ({"truncations": [1, 1, 1]}, "no transitions"),
        ({"action_space": spaces.Discrete(2)}, r"Row 1: action\[0\] is 2, but action_space allows whole numbers from 0 to 1"),
        ({"action_space": spaces.Discrete(3), "actions": [0.5, 1, 1]}, "is 0.5"),
        ({"observation_space": spaces.Box(0, 1, (1,))}, r"Row 2: observation\[0\] is 2"),
        ({"observation_space": spaces.Box(0, 9, (2,))}, "1 numbers per step"),
        ({"observation_space": spaces.Text(3)}, "cannot hold"),
        ({"action_names": ["a", "b"]}, "needs 1 names"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        Log.from_arrays(**{"observations": [0, 1, 2], "actions": [0, 2, 1], "rewards": [0, 0, 0], **change})


@given(st.lists(st.sampled_from(["go", "go", "terminate", "truncate", "no state", "no action"]), max_size=30))
def test_transitions_match_a_row_by_row_reading(kinds):
    kinds = np.array(["go", "go", *kinds])
    rows = np.arange(len(kinds), dtype=float)
    observations, actions = np.where(kinds == "no state", np.nan, rows), np.where(kinds == "no action", np.inf, rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        log = Log.from_arrays(observations, actions, rows, None, kinds == "terminate", kinds == "truncate")
    after = [*kinds[1:], "no state"]
    kept = [i for i, kind in enumerate(kinds) if kind == "terminate" or (kind == "go" and after[i] != "no state")]
    expected = [f"{i}>{i}T" if kinds[i] == "terminate" else f"{i}>{i + 1}{'|' * (i + 1 not in kept)}" for i in kept]
    assert story(log) == " ".join(expected)
    missing = [i for i, kind in enumerate(kinds) if kind == "no state" or (kind == "no action" and i < len(kinds) - 1)]
    assert [row for gap in log.gaps for row in range(gap.first_row, gap.last_row + 1)] == missing


# Files and DataFrames


def test_a_clean_file(tmp_path):
    (tmp_path / "plant.csv").write_text(CLEAN, encoding="utf-8")
    log = read(tmp_path / "plant.csv")
    assert story(log) == "1.25>1.5 1.5>2.5 2.5>2.5T 0.75>0.875 0.875>1|"
    assert log.next_observations[:, 1].tolist() == [1310.25, 1500, 1500, 850.5, 1000]
    assert log.actions.tolist() == [[0.5], [0.75], [1], [0], [0.5]]
    assert log.rewards.tolist() == [-0.25, -0.5, -1.5, -0.25, -0.125]
    assert (log.observation_names, log.action_names) == (["level", "flow"], ["valve"])


HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header case and spaces": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "title": 'sep=,\n"Tank 3,\nlevel log"\nlevel,in metres\n\n' + CLEAN,
    "units": HEADER + "\n,m,m3/h,%,1/s,\n" + BODY,
    "empty rows": CLEAN.replace("\nA,1.5", "\n\n,,,,,\n  \nA,1.5") + "\n,,,,,\n",
    "unused columns": CLEAN.replace("\n", ',"about 1,5",\n'),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",,\n"),
    "totals": CLEAN + "Total,7.875,6662,3,-2.625,\n",
    "thousands": GERMAN.replace("1200,5", "1.200,5").replace("1500,0", "1.500").replace("1310", "1\u00a0310"),
    "typography": CLEAN.replace("-", "\u2212").replace("true", " YES ").replace("B,1.0", "B ,1e0"),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name):
    assert lists(read(SAVED[name])) == lists(read(CLEAN))
    assert lists(read(SAVED[name], reward=lambda rows: rows.reward + 0 * rows["Flow"])) == lists(read(CLEAN))


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=20),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (",", ",")]),
)
def test_numbers_survive_a_file(values, dialect):
    frame = pd.DataFrame({"x": values, "u": 0.5})
    log = small(frame.to_csv(sep=dialect[0], decimal=dialect[1]))
    assert [*log.observations[:, 0], log.next_observations[-1, 0]] == pytest.approx(values, rel=1e-12)


@given(st.lists(st.integers(-200, 200) | st.floats(-1e6, 1e6), min_size=1, max_size=10))
def test_an_inferred_space_is_the_logged_range(actions):
    space = Log.from_arrays(range(len(actions) + 1), actions, actions).action_space
    ends = (space.low[0], space.high[0]) if isinstance(space, spaces.Box) else (space.start, space.start + space.n - 1)
    assert ends == (min(actions), max(actions))


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "#N/A", "#DIV/0!", "Err:502", "-1.#IND", "Bad", "-"])
def test_a_gap_breaks_the_episode_and_is_reported_by_row(cell):
    with pytest.warns(UserWarning, match=r"rows 7 to 8 \(no value for x, u\)") as caught:
        log = small(f"Title\n\nx,u\n0,1\n\n1,1\n{cell},1\n3,{cell}\n4,1\n5,1\n")
    assert story(log) == "0>1| 4>5|"
    assert log.gaps == [Gap(7, 8, "no value for x, u")]
    assert [warning.filename for warning in caught] == [__file__]


def test_rows_of_missing_values_are_gaps_and_not_empty():
    for row in ("#N/A,#N/A", "NaN,NaN", "x,u"):
        with pytest.warns(match="row 4"):
            assert story(small(f"x,u\n0,1\n1,1\n{row}\n3,1\n4,1\n")) == "0>1| 3>4|"
    with pytest.warns(match="row 2"):
        small("x,u\n#N/A,#N/A\n1,1\n2,1\n")


def test_the_final_state_of_an_episode_needs_no_action():
    assert story(small("e,x,u\n1.1,0,1\n1.1,1,\n1.10,5,1\n1.10,6,\n", episode="e")) == "0>1| 5>6|"


def test_a_missing_episode_label_is_a_gap():
    with pytest.warns(match=r"row 4 \(no value for e\)"):
        assert story(small("e,x,u\na,0,1\na,1,1\n,2,1\nb,3,1\nb,4,1\n", episode="e")) == "0>1| 3>4|"


@pytest.mark.parametrize(
    "times",
    [
        [0, 10, 21, 40, 50],
        ["0,1", "0,2", "0,3", "0,3", "0,4"],
        [5, 6, 7, 0, 1],
        [f"2024-03-01 08:00:{second}" for second in ("00", "10.5", "20", "50", "59")],
        [f"13.01.2024 08:0{minute}" for minute in (0, 1, 2, 4, 5)],
        [f"1/2/2024 8:0{minute}:00 PM" for minute in (0, 1, 2, 4, 5)],
        [f"8:0{minute}:00" for minute in (0, 1, 2, 4, 5)],
        [f"08:0{minute}" for minute in (0, 1, 2, 4, 5)],
    ],
)
def test_a_jump_in_time_is_a_gap(times):
    with pytest.warns(match="time jumps"):
        log = timed(times)
    assert (story(log), log.gaps) == ("0>1 1>2| 3>4|", [Gap(5, 5, "time jumps before this row")])


def test_options_for_times():
    assert len(timed([0, 0, 0, 1, 1, 3], max_interval=2)) == 5
    midnight = ["01/02/2024 23:58", "01/02/2024 23:59", "02/02/2024 00:00", "02/02/2024 00:01"]
    assert len(timed(midnight, time_format="%d/%m/%Y %H:%M")) == 3
    for times, message in [(midnight, "Row 4.*time_format="), ([3, 2, 1], "oldest first"), (["a", "b"], "Cannot read")]:
        with pytest.raises(ValueError, match=message):
            timed(times)
    assert story(small("e,t,x,u\na,0,0,1\na,1,1,1\nb,0,2,1\nb,1,3,1\n", episode="e", time="t")) == "0>1| 2>3|"


@pytest.mark.parametrize("text", ['x,u\n"1,234",1\n5,1\n', "x;u\n1,234;1\n5;1\n", "x;u\n1.234;1\n5;1\n"])
def test_an_ambiguous_number_names_the_option(text):
    with pytest.raises(ValueError, match=r"Row 2, column 'x': '1.234' is ambiguous.*decimal="):
        small(text)
    mark, other = ".," if "." in text else ",."
    assert (story(small(text, decimal=mark)), story(small(text, decimal=other))) == ("1.234>5|", "1234>5|")


def test_a_late_cell_settles_the_decimal_mark():
    assert small("x;u\n1,234;1\n" + "5;1\n" * 3000 + "0,5;1\n").observations[0, 0] == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("a,b\n1,2\n", "None of the first 200 rows is a header"),
        (CLEAN.replace("level", "levl"), "no column 'level'. Did you mean 'levl'"),
        (CLEAN.replace("done", "done,flow"), "Columns 3 and 7 are both called 'flow'"),
        (CLEAN.replace("1310.25", "about 1310"), "Row 3, column 'flow': 'about 1310' is not a number"),
        (CLEAN.replace("1310.25", '"1310,25"'), "Row 3.*decimal mark"),
        ("Title\n" + CLEAN.replace("1310.25", "1310,25"), "Row 4 has more cells"),
        ("Title\n" + CLEAN + "B,1,1,1,1,0\n" * 300 + "B,1,1,1,1,0,1,1,1\n", "Row 309 has more cells"),
        ("Title\n" + CLEAN.replace("B,0.875", '"B,0.875'), "Row 7 opens a quote"),
        (CLEAN.replace("true", "2"), "Row 4, column 'done': 2 is not true"),
        (HEADER + "\n" + "A,1,1,open,1,0\n" * 2, "'valve' holds no numbers: row 2 has 'open'"),
        (HEADER + "\n" + "A,1,1,1,1,0\nB,1,1,1,1,0\n" * 3, "interleaved"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_files(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_encodings():
    for encoding in ("cp1252", "utf-16"):
        saved = ("Tank, °C\n" + CLEAN).encode(encoding)
        with pytest.raises(ValueError, match=r"Line 1 .*encoding="):
            read(io.BytesIO(saved))
        assert lists(read(io.BytesIO(saved), encoding=encoding)) == lists(read(CLEAN))


def test_exact_spelling_decides_between_similar_names():
    assert story(small("X,x,u\n7,0,1\n8,1,1\n")) == "0>1|"


def test_reward_functions():
    def rewards(text, function):
        return Log.from_csv(io.StringIO(text), "x", "u", function).rewards.tolist()

    text = "x;u;Set Point;mode\n1;0;1,5;on\n2;1;0,5;off\n4;0;1;on\n"
    assert rewards(text, lambda rows: -abs(rows.x.shift(-1) - rows["setpoint"])) == [-0.5, -3.5]
    assert rewards(text, lambda rows: rows["mode"] == "on") == [1, 0]
    assert rewards(text, lambda rows: rows.x.sort_values(ascending=False)) == [1, 2]
    with pytest.raises(ValueError, match="each of 3 rows"):
        rewards(text, lambda rows: [1, 2])
    with pytest.raises(ValueError, match=r"Row 3, column 'Set Point': '0,5 m' is not a number"):
        rewards(text.replace("0,5", "0,5 m"), lambda rows: rows.x - rows.setpoint)


def test_dataframes():
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis(pd.date_range("2024-01-01", periods=6, name="when", tz="UTC"))
    for source in (frame, frame.convert_dtypes(), frame.astype(str), frame.astype("category")):
        before = source.copy()
        assert lists(read(source, time="when", reward=lambda rows: rows.pop("reward").astype(float))) == lists(read(CLEAN))
        assert source.equals(before)
    with pytest.warns(match="row 2 "):
        log = Log.from_dataframe(pd.DataFrame([0, 1, np.nan, 3, 4]), [0], [0], 0)
    assert story(log) == "0>1| 3>4|"


def test_limits(monkeypatch, tmp_path):
    huge = np.broadcast_to(0.0, limits.MAX_ROWS + 1)
    with pytest.raises(ValueError, match="limit is 5,000,000 rows"):
        Log.from_arrays(huge, huge, huge)
    monkeypatch.setattr(limits, "MAX_ROWS", 6)
    assert len(read(CLEAN)) == 5
    with pytest.raises(ValueError, match="has 7 rows"):
        read(CLEAN + "B,1,1,1,1,0")
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    (tmp_path / "plant.csv").write_text(CLEAN, encoding="utf-8")
    for source in (CLEAN, tmp_path / "plant.csv"):
        with pytest.raises(ValueError, match="over the limit"):
            read(source)


# Replay buffers, Minari and recordings


def filled(steps, n_envs=1, kind=ReplayBuffer, **options):
    """A buffer of four slots for each env. Step 2 times out, and step 3 terminates."""
    box = spaces.Box(0, 1000, (1,))
    space = box if kind is ReplayBuffer else spaces.Dict(a=box, b=spaces.Discrete(9))
    buffer = kind(4 * n_envs, space, spaces.Discrete(9), n_envs=n_envs, **options)
    for step in range(steps):
        pair = [100.0 * np.arange(n_envs)[:, None] + time for time in (step, step + 1)]
        pair = pair if kind is ReplayBuffer else [{"b": np.full(n_envs, 7), "a": value} for value in pair]
        each = np.full(n_envs, step)
        buffer.add(*pair, each, each, np.isin(each, (2, 3)), [{"TimeLimit.truncated": step == 2}] * n_envs)
    return buffer


def test_replay_buffers():
    assert story(Log.from_replay_buffer(filled(2))) == "0>1 1>2|"
    for kind in (ReplayBuffer, DictReplayBuffer):
        log = Log.from_replay_buffer(filled(6, 2, kind))
        assert story(log) == "2>3| 3>4T 4>5 5>6| 102>103| 103>104T 104>105 105>106|"
        assert log.actions.ravel().tolist() == log.rewards.tolist() == [2, 3, 4, 5] * 2
    assert log.observations[0].tolist() == [2, 7]
    lean = filled(6, optimize_memory_usage=True, handle_timeout_termination=False)
    assert story(Log.from_replay_buffer(lean)) == "3>3T 4>5 5>6|"
    for buffer, message in [(filled(0), "empty"), (None, "Log.record")]:
        with pytest.raises(ValueError, match=message):
            Log.from_replay_buffer(buffer)


def test_a_buffers_actions_come_back_in_the_envs_units():
    buffer = SAC("MlpPolicy", Counter(), buffer_size=10, seed=0, policy_kwargs={"net_arch": []}).learn(6).replay_buffer
    log = Log.from_replay_buffer(buffer)
    assert story(log) == "10>11 11>12T 20>21 21>22 22>23| 30>31|"
    assert log.actions[:, 0] == pytest.approx(log.rewards)  # This env pays its action.
    buffer.actions[:] = 15
    with pytest.raises(ValueError, match="scaled_actions=False"):
        Log.from_replay_buffer(buffer)
    assert (Log.from_replay_buffer(buffer, scaled_actions=False).actions == 15).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    pytest.importorskip("h5py")
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"a": np.float32([[0], [1], [2]]) + start, "b": np.array([3, 4, 5])},
            actions=np.array([1, 0]),
            rewards=[0.5, 1.5],
            terminations=[False, start == 0],
            truncations=[False, False],
        )
        for start in (0, 10)
    ]
    space = spaces.Dict(a=spaces.Box(0, 99, (1,)), b=spaces.Discrete(6))
    dataset = minari.create_dataset_from_buffers(
        "count-v0", episodes, observation_space=space, action_space=spaces.Discrete(3)
    )
    for log in (Log.from_minari(dataset), Log.from_minari("count-v0")):
        assert story(log) == "0>1 1>2T 10>11 11>12|"
        assert (log.next_observations[:, 1].tolist(), log.rewards.tolist()) == ([4, 5] * 2, [0.5, 1.5] * 2)
        assert (log.observation_space, log.action_space) == (space, spaces.Discrete(3))


def test_recording_a_function():
    log = Log.record(Counter(), lambda observation: observation[0] + 9, 6)
    assert story(log) == "10>11 11>12T 20>21 21>22 22>23| 30>31|"
    assert log.actions[:, 0].tolist() == log.rewards.tolist() == [19, 20, 29, 30, 30, 30]
    with pytest.raises(ValueError, match=r"chose 0\.5, which is not an action"):
        Log.record("CartPole-v1", lambda observation: 0.5, 5)


@pytest.mark.parametrize("normalized", [False, True])
def test_recording_a_vec_env(normalized):
    env, seen = DummyVecEnv([Counter, lambda: Counter(100)]), []
    log = Log.record(VecNormalize(env) if normalized else env, lambda observation: seen.append(observation[0]) or 12, 11)
    assert story(log) == "10>11 11>12T 20>21 21>22 22>23| 30>31| 110>111 111>112T 120>121 121>122 122>123|"
    assert (log.rewards == 12).all()
    assert max(seen) == (10 if normalized else 130)


def test_recording_a_model_or_random_play():
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, seed=0)
    for env in ("CartPole-v1", model.get_env()):
        log = Log.record(env, model, 30, seed=0)
        assert log.actions[:, 0].tolist() == model.predict(log.observations, deterministic=True)[0].tolist()
    first, again, other = (Log.record("Blackjack-v1", None, 30, seed=seed) for seed in (0, 0, 1))
    assert lists(first) == lists(again) != lists(other)
    assert first.observations.shape == (30, 3)


def test_logs_need_no_torch():
    script = "import sys; from sb3_stateagg import Log; Log.record('CartPole-v1', None, 5); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
