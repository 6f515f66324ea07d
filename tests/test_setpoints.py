"""Regulators: their memory, their tuning, and their way through the public calls."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.loops import PID, Boiler, Column, Level, running
from sb3_stateagg import ODAQ, Log, PASASarsa, commands
from sb3_stateagg.actors import Loops, Regulator
from sb3_stateagg.actors.loops import RATES
from sb3_stateagg.actors.schedule import blend
from sb3_stateagg.planning import Record, tuner
from sb3_stateagg.planning.closed_loop import ClosedLoop
from sb3_stateagg.values import ActionSet, Transitions
from tests.logs import steady_pi_loop


@pytest.fixture(autouse=True, scope="module")
def few_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuner, "ROUNDS", 25)
        yield


def episode(plant, act, seed):
    """The observations, the commands and the mean error."""
    seen, commands, total = [plant.reset(seed=seed)[0]], [], 0.0
    for _ in range(2 * plant.hold):
        commands.append(act(seen[-1]))
        obs, reward, *_ = plant.step(commands[-1])
        seen.append(obs)
        total -= reward
    return np.array(seen), np.array(commands), total / len(commands)


def logged(plant, controller, episodes=10, **kwargs):
    seen, commands, _ = zip(*(episode(plant, controller(), seed) for seed in range(episodes)), strict=True)
    before, after = np.concatenate([each[:-1] for each in seen]), np.concatenate([each[1:] for each in seen])
    return Log.from_arrays(before, np.concatenate(commands), None, after, observation_names=plant.names, **kwargs)


def error(plant, controller):
    return np.mean([episode(plant, controller(), seed)[2] for seed in range(100, 106)])


def sluggish():
    return PID(Level(), [0.8, 0.02, 0])


def regulated(plant, env=None, **kwargs):
    return ODAQ("MlpPolicy", env, observation_names=plant.names, setpoints=plant.setpoints, seed=0, **kwargs)


def reloaded(model, **kwargs):
    model.save(file := io.BytesIO())
    return ODAQ.load(file, **kwargs)


@pytest.fixture(scope="module")
def model():
    return regulated(Level()).fit(logged(Level(), sluggish, action_space=Level().action_space), False)


@pytest.fixture(scope="module")
def loop():
    plant, rng = Column(), np.random.default_rng(0)
    log = logged(plant, lambda: lambda obs: rng.uniform(-0.3, 0.3, 2), 2)
    data = Transitions.of(log.observations, log.actions, log.rewards, log.next_observations)
    return ClosedLoop(Record(data, None, np.zeros(4, bool)), Loops.of(plant.setpoints, plant.names), ActionSet([0, 0]), rng)


def random_table(loop, rng):
    table = np.zeros((1 + loop.to_inputs.shape[1], 3, 4))
    table[: 1 + loop.n_gated, 0] = rng.normal(0, 0.5, (1 + loop.n_gated, 4))
    table[1 + loop.n_gated :, 1:] = rng.normal(0, 0.02, table[1 + loop.n_gated :, 1:].shape)
    return table


def test_the_delay_line_follows_its_definition():
    loops, rng = Loops.of({"y": "target"}, ["target", "y"]), np.random.default_rng(0)
    x, u = rng.normal(size=(30, 1, 2)), rng.normal(size=(30, 1, 1))
    past, stages = loops.recall(loops.blank(1, 1), x[0], np.array([0.3])), [np.array([x[0, 0, 1], 0.3, 0])] * len(RATES)
    for now, command in zip(x, u, strict=True):
        past, sources = loops.advance(past, now, command), [np.array([now[0, 1], command[0, 0], 1]), *stages]
        stages = [(1 - rate) * stage + rate * source for rate, stage, source in zip(RATES, stages, sources, strict=False)]
    np.testing.assert_allclose(past[0], stages)


def test_whatever_the_gains_a_loop_at_rest_stays_only_if_it_has_no_error(loop):
    actor, u = loop.regulator(random_table(loop, np.random.default_rng(0))), np.array([0.2, -0.4])
    for x, stays in (([5.0, -3.0, 5.0, -3.0], True), ([5.0, -3.0, 5.5, -3.0], False)):
        past = np.tile([5.0, -3.0, *u, 1.0], (1, len(RATES), 1))
        assert np.allclose(actor.after(past).best(np.array([x])), u, rtol=0, atol=1e-12) == stays


def test_the_gradient_matches_finite_differences(loop):
    rng = np.random.default_rng(0)
    table, trials, direction = random_table(loop, rng), loop.trials(8, 12, rng), random_table(loop, rng)
    above, below = (loop.costs(table + step * direction, trials)[0].mean() for step in (1e-8, -1e-8))
    assert (loop.costs(table, trials)[1]() * direction).sum() == pytest.approx((above - below) / 2e-8, rel=1e-3, abs=1e-6)


def test_the_actor_is_the_table_that_was_trained(loop):
    table = random_table(loop, np.random.default_rng(0))
    actor = loop.regulator(table)
    for each in (table, loop.table(actor)):
        wanted = blend(each, loop.states @ loop.to_inputs)[0] + loop.states @ loop.to_base
        np.testing.assert_allclose(loop.acts(actor), wanted.clip(-1, 1), atol=1e-6)


def test_a_short_log_with_no_rewards_gives_a_far_better_controller(model):
    assert isinstance(model.policy.actor, Regulator) and model.n_cells <= 8 and model.fit_report.evidence > 0.45
    for gain in (0.8, 1.2):
        assert error(Level(gain), lambda: running(model)) < 0.75 * error(Level(gain), sluggish)


def test_a_load_and_a_set_point_beyond_the_log_leave_no_offset(model):
    plant, act = Level(0.9), running(model)
    plant.reset(seed=0)
    plant.load, readings = 0.5, [plant.level]
    for _ in range(600):
        readings.append(plant.move(act(np.array([readings[-1], 1.5])), plant.np_random))
    assert np.mean(readings[-200:]) == pytest.approx(1.5, abs=0.005)


def test_a_plain_loop_and_evaluate_policy_carry_the_memory(model):
    wanted = [episode(Level(), running(model), seed)[2] for seed in (7, 8)]
    plain = reloaded(model)
    assert episode(Level(), lambda obs: plain.predict(obs, deterministic=True)[0], 7)[2] == pytest.approx(wanted[0])
    returns, _ = evaluate_policy(plain, make_vec_env(Level, 2, seed=7), 2, return_episode_rewards=True)
    assert returns == pytest.approx(-150 * np.array(wanted), rel=1e-4)


def test_a_recording_of_the_model_carries_the_memory(model):
    log = Log.record(Level(), model, 300, seed=7)
    np.testing.assert_allclose(log.actions[:150], episode(Level(), running(model), 7)[1])
    assert log.actions[150] == running(model)(log.observations[150])


def test_a_new_episode_forgets_only_its_own_row(model):
    first, second = np.array([[0.0, 0.02]] * 2), np.array([[0.01, 0.02]] * 2)
    state = model.predict(first, None, np.ones(2, bool), deterministic=True)[1]
    restarted, going = model.predict(second, state, np.array([True, False]), deterministic=True)[0]
    assert restarted == model.predict(second[0], None, np.ones(1, bool), deterministic=True)[0] != going
    with pytest.raises(ValueError, match="state must be what predict"):
        model.predict(second[0], state)


def test_learning_on_keeps_the_skill_and_is_saved(model):
    later = reloaded(model, env=Level()).learn(1200)
    assert later.policy.contest.planner.schedule is not None
    errors = [error(Level(), lambda each=each: running(each)) for each in (later, reloaded(later))]
    assert errors[0] == errors[1] < 0.75 * error(Level(), sluggish)
    with pytest.raises(ValueError, match="learned with setpoints"):
        reloaded(later, setpoints={"y": 0})


def test_learning_from_nothing_in_two_envs():
    model = regulated(Boiler(), make_vec_env(Boiler, 2, seed=0), learning_starts=600).learn(1500)
    assert error(Boiler(), lambda: running(model)) < 0.75 * error(Boiler(), lambda: PID(Boiler(), [0.2, 0.015, 0]))


def test_a_pi_controller_is_copied_where_its_log_shows_nothing_else():
    x, u = steady_pi_loop(1000)
    log = Log.from_arrays(x, u, action_space=spaces.Box(-2, 2, (1,), float), observation_names="y")
    model = ODAQ("MlpPolicy", None, setpoints={"y": 0}, seed=0).fit(log, False)
    assert (model.n_cells, model.fit_report.departure) == (1, 0)
    replayed = np.array([model.predict([reading], deterministic=True)[0][0] for reading in x[:300]])
    np.testing.assert_allclose(np.diff(replayed)[100:], np.diff(u[:300])[100:], atol=1e-3)


def test_an_open_loop_test_on_the_command_line(tmp_path, monkeypatch):
    plant, levels = Boiler(), np.random.default_rng(0).uniform(-0.6, 0.6, 30).repeat(20)
    plant.reset(seed=0)
    readings = [plant.load, *(plant.move([u], plant.np_random) for u in levels[:-1])]
    pd.DataFrame({"drum": readings, "feed": levels}).to_csv(path := tmp_path / "steps.csv")
    flags = ["--observations", "drum", "--actions", "feed", "--setpoint", "drum = 0.3"]
    monkeypatch.setattr(sys, "argv", ["fit", str(path), *flags])
    commands.fit()
    act = running(ODAQ.load(tmp_path / "steps.zip"))
    for _ in range(200):
        readings.append(plant.move(act(np.array(readings[-1:])), plant.np_random))
    assert np.mean(readings[-50:]) == pytest.approx(0.3, abs=0.01)


def test_an_env_with_wider_limits_than_the_log_gets_a_regulator_too():
    model = regulated(Boiler()).fit(logged(Boiler(), pi := lambda: PID(Boiler(), [0.2, 0.015, 0])), False)
    assert model.action_space != Boiler().action_space
    model.set_env(Boiler())
    assert error(Boiler(), lambda: running(model)) < 1.1 * error(Boiler(), pi)


def test_a_log_in_which_the_command_does_nothing_is_refused():
    rng, model = np.random.default_rng(0), ODAQ("MlpPolicy", None, setpoints={"obs[0]": 0})
    with pytest.raises(ValueError, match="at least 100 transitions"):
        model.fit(Log.from_arrays(rng.normal(size=(50, 1)), rng.random(50)), False)
    with pytest.raises(ValueError, match="neither a controller to copy nor how"):
        model.fit(Log.from_arrays(rng.normal(size=(500, 1)), rng.random(500)), False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ODAQ("MlpPolicy", Level(), setpoints={"y": 1}), r"'y', which is no coordinate.*obs\[0\], obs\[1\]"),
        (lambda: ODAQ("MlpPolicy", Level(), setpoints={"obs[0]": "goal"}), "'goal', is no coordinate and no number"),
        (lambda: ODAQ("MlpPolicy", Level(), setpoints={"obs[0]": "obs[0]"}), "both a set point and a controlled"),
        (lambda: ODAQ("MlpPolicy", Level(), setpoints={"obs[0]": [1, 2]}), "no coordinate and no number"),
        (lambda: ODAQ("MlpPolicy", Level(), setpoints=["obs[0]"]), "setpoints must be a dict"),
        (lambda: ODAQ("MlpPolicy", "CartPole-v1", setpoints={"obs[0]": 0}), "continuous actions"),
        (lambda: PASASarsa("MlpPolicy", Level(), setpoints={"obs[0]": 0}), "needs ODAQ"),
        (lambda: regulated(Level(), Level(), planning=False), "planner on"),
        (lambda: regulated(Level(), Level()).imitate(sluggish(), 100), "Log.record"),
        (lambda: regulated(Level(), Level()).shrink(4), "max_cells"),
        (lambda: ODAQ("MlpPolicy", None).fit(logged(Level(), sluggish, 1)), "no rewards"),
    ],
)
def test_what_cannot_work_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
