"""Nothing that was learned is lost."""

import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common import save_util
from stable_baselines3.common.env_util import make_vec_env

import sb3_stateagg
from sb3_stateagg import ODAQ, SOMQ, AggregationPolicy, GridSarsa, PASASarsa
from sb3_stateagg.algorithms import load
from tests.helpers import BALANCED, Contextual, each_algorithm, each_estimator, score, snapshot

OBS = np.random.default_rng(0).normal(size=(200, 4)) * [0.5, 0.5, 0.05, 0.5]
FIXTURES = Path(__file__).parent / "fixtures"


def small(algorithm=ODAQ, estimator=None, steps=600, **kwargs):
    return algorithm("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=16, seed=0, **kwargs).learn(steps)


@each_algorithm
@each_estimator
def test_a_loaded_model_is_the_saved_one_and_carries_on(algorithm, estimator, tmp_path):
    model = small(algorithm, estimator)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy.pth")
    other = algorithm("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=16)
    other.set_parameters(model.get_parameters())
    loaded = algorithm.load(tmp_path / "model")
    for copy in (loaded, other):
        assert snapshot(copy) == snapshot(model)
        assert (copy.q_values(OBS) == model.q_values(OBS)).all()
        assert (copy.uncertainty(OBS) == model.uncertainty(OBS)).all()
    actions = AggregationPolicy.load(tmp_path / "policy.pth")(torch.as_tensor(OBS))
    assert (actions.numpy() == model.predict(OBS, deterministic=True)[0]).all()

    loaded.set_env(make_vec_env("CartPole-v1"))
    rates = []
    loaded.learn(400, lambda *_: rates.append(loaded.exploration_rate) or True)
    assert rates[0] == model.exploration_rate and rates == sorted(rates, reverse=True)
    assert loaded.partition.seen == 1000 and loaded.n_cells >= model.n_cells


def test_a_model_that_plans_is_saved_whole():
    model = ODAQ("MlpPolicy", "Pendulum-v1", seed=0).learn(1000)
    model.save(file := io.BytesIO())
    loaded = ODAQ.load(file)
    assert loaded.policy.contest.planner.schedule is not None and snapshot(loaded) == snapshot(model)
    np.testing.assert_array_equal(*(each.predict(OBS[:, :3], deterministic=True)[0] for each in (loaded, model)))


def test_the_score_holds_without_the_memory():
    model = ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn(6000)
    model.save(file := io.BytesIO(), exclude=["replay_buffer"])
    loaded, x = ODAQ.load(file, "CartPole-v1"), model.replay_buffer.transitions.obs[::20]
    assert len(loaded.replay_buffer) == 0
    assert score(loaded.learn(500)) > BALANCED and loaded.n_cells >= model.n_cells
    assert np.corrcoef(*(each.q_values(x).max(axis=1) for each in (model, loaded)))[0, 1] > 0.7
    assert score(loaded.learn(6000)) > BALANCED and loaded.n_cells >= model.n_cells


def test_a_table_keeps_what_new_steps_do_not_reach(tmp_path):
    ODAQ("MlpPolicy", "Taxi-v4", seed=0).learn(15_000).save(tmp_path / "model", exclude=["replay_buffer"])
    model, states = ODAQ.load(tmp_path / "model", make_vec_env("Taxi-v4", 3)), np.arange(500)
    before, best = model.q_values(states), model.predict(states, deterministic=True)[0]
    unreached = np.setdiff1d(states, model.learn(300).replay_buffer.transitions.obs)
    assert len(unreached) > 100 and np.ptp(before[unreached]) > 1
    np.testing.assert_allclose(model.q_values(unreached), before[unreached], atol=0.01)
    assert (model.predict(unreached, deterministic=True)[0] == best[unreached]).all()


def test_with_its_replay_buffer_a_model_refits_as_a_whole_one_does(tmp_path):
    model = small(steps=2000, buffer_size=1500, estimator_kwargs={"averaging": 0})
    model.save(tmp_path / "whole", include=["replay_buffer"])
    model.save(tmp_path / "model", exclude=["replay_buffer"])
    model.save_replay_buffer(tmp_path / "buffer")
    whole, loaded = ODAQ.load(tmp_path / "whole"), ODAQ.load(tmp_path / "model")
    loaded.load_replay_buffer(tmp_path / "buffer")
    for ours, theirs in zip(loaded.replay_buffer.transitions, model.replay_buffer.transitions, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    whole.policy.estimator.refit(), loaded.policy.estimator.refit()
    assert snapshot(whole) == snapshot(loaded) != snapshot(model)
    with pytest.raises(ValueError, match="4 coordinates"):
        ODAQ("MlpPolicy", "MountainCar-v0").load_replay_buffer(tmp_path / "buffer")
    (tmp_path / "other.pkl").write_bytes(pickle.dumps([1]))
    with pytest.raises(ValueError, match="not written by sb3_stateagg"):
        loaded.load_replay_buffer(tmp_path / "other")


def test_any_flipped_bit_in_a_replay_buffer_is_refused():
    model = small(steps=100)
    model.save_replay_buffer(file := io.BytesIO())
    content, before = file.getvalue(), snapshot(model)
    for place in [*range(70), *range(70, len(content), 97)]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        with pytest.raises(ValueError, match="damaged"):
            model.load_replay_buffer(io.BytesIO(damaged))
    assert snapshot(model) == before


def test_settings_that_cannot_be_honoured_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"partition_kwargs \(cooling\) would change nothing"):
        ODAQ("MlpPolicy", "FrozenLake-v1", partition_kwargs={"cooling": 0.9})
    with pytest.raises(ValueError, match="td_table remembers no transitions"):
        small(estimator="td_table").save(tmp_path / "model", include=["replay_buffer"])


@pytest.mark.parametrize("estimator", ["fitted_gp", "td_gp"])
def test_overrides_at_load_take_effect(estimator):
    (model := small(estimator=estimator)).save(file := io.BytesIO())
    narrow = ODAQ.load(file, estimator_kwargs={"length_scale": 0.2}).policy.function.basis
    np.testing.assert_allclose(narrow.sharpness, 25 * model.policy.function.basis.sharpness, rtol=0.7)
    rates, eager = (
        [],
        ODAQ.load(file, "CartPole-v1", exploration_initial_eps=1, exploration_final_eps=0, exploration_fraction=1),
    )
    eager.learn(200, lambda *_: rates.append(eager.exploration_rate) or True)
    np.testing.assert_allclose(rates, 1 - np.arange(200) / 200)


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "name"),
    [
        (sb3_stateagg.GridQ, {"partition_kwargs": {"bins": 2}}, "bins"),
        (ODAQ, {"partition_kwargs": {"standardize": False}}, "standardize"),
        (ODAQ, {"estimator": "td_table"}, "estimator"),
        (ODAQ, {"joint_actions": True}, "joint_actions"),
        (ODAQ, {"partition": "som"}, "partition"),
        (PASASarsa, {"max_cells": 4}, "max_cells"),
    ],
)
def test_other_overrides_are_refused_by_name(algorithm, kwargs, name):
    small(algorithm).save(file := io.BytesIO())
    with pytest.raises((ValueError, RuntimeError), match=f"{name}.*cannot") as refusal:
        algorithm.load(file, **kwargs)
    assert "damaged" not in str(refusal.value)


def test_parameters_are_copies_and_may_be_partial():
    model = small(estimator="td_table")
    parameters, before = model.get_parameters(), snapshot(model)
    values = parameters["policy"]["td_table.values"].zero_()
    assert snapshot(model) == before
    with pytest.raises(RuntimeError, match="Missing key"):
        model.set_parameters({"policy": {"td_table.values": values}})
    model.set_parameters({"policy": {"td_table.values": values}}, exact_match=False)
    assert not model.q_values(OBS).any()


def test_set_parameters_survive_the_receivers_own_memory():
    taught = ODAQ("MlpPolicy", Contextual(pay=lambda obs, action: action), seed=0).learn(4000)
    receiver = ODAQ("MlpPolicy", Contextual(pay=lambda obs, action: 1 - action), seed=0).learn(1000)
    receiver.set_parameters(taught.get_parameters())
    receiver.policy.estimator.averaging = 0
    receiver.policy.estimator.refit()
    assert receiver.predict([0, 0], deterministic=True)[0] == 1


def rewrite(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "policy.pth" else old.read(name))


@each_algorithm
@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_any_truncated_array_is_refused_and_changes_nothing(algorithm, env):
    model = algorithm("MlpPolicy", env, max_cells=12 if algorithm is PASASarsa else 16, seed=0).learn(600)
    state, before = model.policy.state_dict(), snapshot(model)
    arrays = [key for key, value in state.items() if value.ndim and len(value) and not key.endswith(("sample", "history"))]
    assert len(arrays) >= 10
    for key in arrays:
        with pytest.raises(RuntimeError, match="damaged"):
            model.set_parameters({"policy": {**state, key: state[key][:-1]}})
        assert snapshot(model) == before


def test_damaged_and_foreign_files(tmp_path):
    path, bad = tmp_path / "model.zip", tmp_path / "bad.zip"
    small(PASASarsa).save(path)
    with pytest.raises(ValueError, match=r"PASASarsa\.load"):
        ODAQ.load(path)
    with pytest.raises(RuntimeError, match="another algorithm or estimator"):
        small(PASASarsa, "td_table").set_parameters(str(path))
    with pytest.raises(TypeError, match="gama"):
        PASASarsa.load(path, gama=0.5)

    rewrite(path, bad, lambda data: data[: len(data) // 2])
    with pytest.raises(RuntimeError, match="corrupted"):
        PASASarsa.load(bad)
    bad.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="zip"):
        PASASarsa.load(bad)

    def from_the_future(data):
        torch.save({**torch.load(io.BytesIO(data)), "format_version": torch.tensor(99)}, buffer := io.BytesIO())
        return buffer.getvalue()

    rewrite(path, bad, from_the_future)
    with pytest.raises(RuntimeError, match="format version 99"):
        PASASarsa.load(bad)


def test_a_failed_or_killed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    model, path = small(), tmp_path / "model.zip"
    model.save(path)
    before, during = path.read_bytes(), []

    def fail(*args):
        during.append(path.read_bytes())  # what a kill at this moment would leave
        raise OSError("disk full")

    monkeypatch.setattr(save_util.th, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert [path.read_bytes()] == during == [before]
    assert list(tmp_path.iterdir()) == [path]


def interrupt_each_line(model, steps, *parts):
    """Interrupt ``learn`` at each distinct line in these ``parts`` of the package in turn. Returns the number of lines."""
    paths, hit = tuple(str(Path(sb3_stateagg.__file__).parent / part) for part in parts), set()
    x = np.ascontiguousarray(OBS[:, : model.observation_space.shape[0]])

    def interrupt(frame, event, arg):
        if event == "line" and (place := (frame.f_code.co_filename, frame.f_lineno)) not in hit:
            hit.add(place)
            raise KeyboardInterrupt
        return interrupt

    def trace(frame, event, arg):
        file = frame.f_code.co_filename
        return interrupt if file.startswith(paths) and not file.endswith(("state.py", "threads.py")) else None

    quiet = 0
    while quiet < 3:
        sys.settrace(trace)
        try:
            model.learn(steps)
            quiet += 1
        except KeyboardInterrupt:
            quiet = 0
        finally:
            sys.settrace(None)
        twin = AggregationPolicy(**model.policy._get_constructor_parameters())
        twin.load_state_dict(model.policy.state_dict())
        np.testing.assert_array_equal(twin.function.scores(x), model.policy.function.scores(x))
        np.testing.assert_array_equal(twin.actor.best(x), model.policy.actor.best(x))
        assert np.isfinite(model.q_values(x)).all()
    model.save(file := io.BytesIO())
    assert type(model).load(file, model.get_env()).learn(50).partition.seen == model.partition.seen + 50
    return len(hit)


@pytest.mark.parametrize(  # each estimator and each kind of partition once
    ("algorithm", "estimator"), [(ODAQ, "fitted_gp"), (PASASarsa, "td_table"), (SOMQ, "fitted_table"), (GridSarsa, "td_gp")]
)
def test_ctrl_c_at_any_line_leaves_a_model_that_goes_on(algorithm, estimator):
    often = {"train_freq": 8, "partition_kwargs": {"interval": 8, "interval_growth": 0}}
    parts = [""] if algorithm in (ODAQ, PASASarsa) else ["partitions", "values", "agent/learner.py"]  # the rest is shared
    assert interrupt_each_line(small(algorithm, estimator, 10, buffer_size=64, **often), 24, *parts) > 100


def test_ctrl_c_at_any_line_of_planning(monkeypatch):
    for name, value in {
        "FIRST": 2,
        "ROUNDS": 2,
        "LEAST_ROUNDS": 1,
        "MOST_ROUNDS": 1,
        "LEAST_EFFORT": 1,
        "TRIAL_STEPS": 3,
    }.items():
        monkeypatch.setattr(f"sb3_stateagg.planning.planner.{name}", value)
    env = gym.make("Pendulum-v1", max_episode_steps=5)
    model = ODAQ("MlpPolicy", env, max_cells=4, buffer_size=1000, train_freq=8, learning_starts=10, seed=0)
    assert interrupt_each_line(model, 24, "planning", "actors", "agent/contest.py", "agent/turns.py") > 150
    assert model.policy.contest.planner.schedule is not None


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.zip")))
def test_files_of_every_format_version_open_and_act_alike(name):
    """The fixtures are frozen. A new format adds files beside them, and a migration."""
    expected = json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8"))
    model = load(FIXTURES / f"{name}.zip", env=expected["env"])
    np.testing.assert_allclose(
        model.predict(np.array(expected["observations"]), deterministic=True)[0], expected["actions"], atol=1e-6
    )
    np.testing.assert_allclose(model.q_values(np.array(expected["observations"])), expected["q_values"], rtol=1e-8, atol=1e-8)
    assert model.learn(300).num_timesteps == 300


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("v2_*.zip")))
def test_the_present_format_is_format_2_and_the_keys_that_were_added(name):
    saved = save_util.load_from_zip_file(FIXTURES / f"{name}.zip", device="cpu")[1]["policy"]
    policy = load(FIXTURES / f"{name}.zip").policy
    state, partition, estimator = policy.state_dict(), policy.partition.name, policy.estimator.name
    assert state.pop("format_version") == saved.pop("format_version") + 1
    for key in ("extremes", "extreme_times", "rare_points", "vouched", "informative", "notices_text"):
        del state[f"{partition}.{key}"]
    for key in ("suspects", "risks") if policy.estimator.online else ("real_rewards", "changed"):
        del state[f"{estimator}.{key}"]
    turns = ("credit", "leader", "least_share", "losses", "record", "rewards", "values_turns")
    planner = ("effort", "error", "origin", "trained_at")
    for key in (
        "kept.demonstrated",
        "kept.present",
        *(f"turns.{key}" for key in turns),
        *(f"planner.{key}" for key in planner),
    ):
        del state[key]
    # A policy that was pulled towards demonstrations has become a kept function, with cells of its own.
    kept = [key for key in state if key.startswith(("kept.function.", "kept.partition."))]
    assert bool(kept) == bool(saved.pop(f"{estimator}.pull").numel())
    assert {key: value.numpy().tobytes() for key, value in state.items() if key not in kept} == {
        key: (value[:2] if key.endswith(".ordinary") else value).numpy().tobytes()
        for key, value in saved.items()
        if not key.startswith("anchor.")
    }


def test_a_format_1_model_keeps_its_skill_as_it_learns_on():
    model = ODAQ.load(FIXTURES / "v1_odaq_trained.zip", "CartPole-v1")
    assert min(score(model.learn(steps)) for steps in (0, 1000, 4000)) > BALANCED


def test_the_other_files_of_format_1_open():
    expected = json.loads((FIXTURES / "v1_odaq_with_buffer.json").read_text(encoding="utf-8"))
    policy = AggregationPolicy.load(FIXTURES / "v1_odaq_with_buffer.pth")
    assert policy.predict(np.array(expected["observations"]), deterministic=True)[0].tolist() == expected["actions"]

    model = ODAQ.load(FIXTURES / "v1_odaq_with_buffer.zip", "Pendulum-v1")
    model.load_replay_buffer(FIXTURES / "v1_odaq_with_buffer.pkl")
    old = pickle.loads((FIXTURES / "v1_odaq_with_buffer.pkl").read_bytes())["memory"]
    for column in ("obs", "action", "reward", "next_obs"):
        np.testing.assert_array_equal(getattr(model.replay_buffer.transitions, column), old[column])
    assert len(model.learn(300).replay_buffer) == 700

    expected = json.loads((FIXTURES / "v1_partition.json").read_text(encoding="utf-8"))
    partition = sb3_stateagg.Partition.load(FIXTURES / "v1_partition.npz")
    assert partition.assign(expected["points"]).tolist() == expected["cells"]
    assert partition.fit(expected["points"]).n_adaptations == 2


def test_inherited_evidence_fades_however_often_the_model_is_saved():
    small().save(file := io.BytesIO(), exclude=["replay_buffer"])
    for _ in range(4):
        (model := ODAQ.load(file, "CartPole-v1").learn(300)).save(file := io.BytesIO())
    estimator = model.policy.estimator
    assert estimator.inheritance.since == 600 and estimator.inheritance.share(estimator.seen) < 0.05
