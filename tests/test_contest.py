"""Which actor drives, and which is the policy."""

import io

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_stateagg import ODAQ, GridQ, PASASarsa
from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.agent.turns import KEPT, LONGEST, SCHEDULE, VALUES, Turns
from sb3_stateagg.values import Transitions
from tests.helpers import snapshot


def play(turns, returns, episodes, n_envs=1, length=10, terminates=False):
    """Episodes that pay ``returns(driver)`` at their last step. Gives the driver of each."""
    x, drivers = np.zeros((n_envs, 1)), []
    if len(turns.turns) != n_envs:
        turns.restart(n_envs)
    for _ in range(episodes):
        turns.assign([VALUES, SCHEDULE])
        drivers += (now := [turn.driver for turn in turns.turns])
        for last in np.arange(length) == length - 1:
            reward, follow = np.array([returns(driver) * last for driver in now], float), np.full(n_envs, n_envs * ~last)
            block = Transitions.of(x, x, reward, x, follow=follow, terminated=np.full(n_envs, last and terminates))
            for turn in turns.note(block):
                turns.confirms(turn)
    return np.array(drivers)


@pytest.mark.parametrize("n_envs", [1, 2, 5, 16])
def test_equals_share_the_steps_and_the_leader_stays(n_envs):
    drivers = play(turns := Turns(), lambda driver: 1.0, 400 // n_envs, n_envs)
    assert turns.leader == VALUES and (drivers == SCHEDULE).mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("better", [VALUES, SCHEDULE])
def test_the_better_one_leads_through_noise_and_the_other_drives_ever_less(better):
    rng, turns = np.random.default_rng(0), Turns()
    drivers = play(turns, lambda driver: 10 * (driver == VALUES) * (1 if better == VALUES else -1) + rng.normal(), 600)
    assert (turns.leader == VALUES) == (better == VALUES)
    assert 0 < ((drivers[300:] == VALUES) != (better == VALUES)).mean() < 0.15


def test_a_lead_within_the_noise_is_not_enough():
    turns, sign = Turns(), iter(np.resize([1.0, -1.0], 1000))
    turns.begin(KEPT, wait=10**6)
    play(turns, lambda driver: 0.1 if driver == SCHEDULE else next(sign), 100, length=1)
    assert turns.leader == KEPT and turns.forecasts()[SCHEDULE] == pytest.approx(0.1)


def test_the_kept_schedule_comes_back_when_its_successor_does_worse():
    play(turns := Turns(), lambda driver: 100.0 * (driver != VALUES), 30)
    assert turns.leader == SCHEDULE
    drivers = play(turns, lambda driver: [0.0, 50.0, 100.0][driver], 6)
    assert turns.leader == KEPT and (drivers == SCHEDULE).sum() <= 3


def test_after_demonstrations_the_values_wait():
    turns = Turns()
    turns.begin(KEPT, wait=1000)
    assert np.argmax(play(turns, lambda driver: 0.0, 150) == VALUES) == pytest.approx(100, abs=2)


@pytest.mark.parametrize(("terminates", "booked"), [(False, -3), (True, -1e6)])
def test_a_glitch_is_bounded_and_a_crash_is_not(terminates, booked):
    (turns := Turns()).bound_rewards(np.array([-1.0, 1.0]))
    play(turns, lambda driver: -1e6, 1, terminates=terminates)
    assert turns.forecasts()[SCHEDULE] == booked


def test_a_long_episode_is_cut_into_turns_and_its_rest_is_no_trial():
    play(turns := Turns(), lambda driver: 1e6, 1, length=LONGEST + 5)
    assert turns.forecasts()[SCHEDULE] == 0 and np.isnan(turns.forecasts()[VALUES])


@pytest.mark.parametrize(
    ("algorithm", "env", "arguments", "plans"),
    [
        (ODAQ, "Pendulum-v1", {}, True),
        (ODAQ, "Pendulum-v1", {"planning": "False"}, False),
        (ODAQ, "Pendulum-v1", {"estimator": "fitted_table"}, False),
        (ODAQ, "Pendulum-v1", {"partition": "pasa_boxes"}, False),
        (PASASarsa, "Pendulum-v1", {}, False),
        (ODAQ, "CartPole-v1", {}, False),
        (ODAQ, "CartPole-v1", {"planning": True}, True),
    ],
)
def test_where_the_planner_is_on(algorithm, env, arguments, plans):
    assert algorithm("MlpPolicy", env, **arguments).policy.contest.plans == plans


def test_planning_that_cannot_be_is_refused():
    with pytest.raises(ValueError, match="planning must be one of auto, true, false"):
        ODAQ("MlpPolicy", "Pendulum-v1", planning="always")
    for algorithm, env in ((ODAQ, "Taxi-v4"), (GridQ, "CartPole-v1")):
        with pytest.raises(ValueError, match="planning=True needs"):
            algorithm("MlpPolicy", env, planning=True)


class Last(KVWriter, dict):
    def write(self, values, excluded, step=0):
        self.update(values)


def test_a_planning_model_repeats_and_is_saved_whole_and_leaves_torch_alone(monkeypatch):
    monkeypatch.setattr("sb3_stateagg.planning.planner.ROUNDS", 1.0)
    whole, cut = (ODAQ("MlpPolicy", make_vec_env("Pendulum-v1", 2), learning_starts=0, max_cells=8, seed=0) for _ in range(2))
    whole.set_logger(Logger(None, [logged := Last()]))
    draws = torch.get_rng_state()
    whole.learn(2400, log_interval=1)
    for _ in range(8):
        cut.learn(300, reset_num_timesteps=False)
    assert snapshot(whole) == snapshot(cut) and torch.equal(draws, torch.get_rng_state())
    assert {"planning/actor", "planning/model_error", "planning/schedule_return"} <= set(logged)

    whole.policy.contest.turns.leader = SCHEDULE
    whole.save(file := io.BytesIO())
    x = whole.replay_buffer.transitions.obs
    for loaded in (ODAQ.load(file), ODAQ.load(file, planning=False)):
        assert snapshot(loaded) == snapshot(whole) and isinstance(loaded.policy.actor, GainSchedule) and loaded.n_cells <= 8
        np.testing.assert_array_equal(loaded.predict(x, deterministic=True)[0], whole.predict(x, deterministic=True)[0])
    loaded.set_parameters(ODAQ("MlpPolicy", "Pendulum-v1", max_cells=8).get_parameters())
    assert loaded.policy.contest.planner.schedule is None and loaded.policy.actor is loaded.policy.function


def test_one_lucky_episode_does_not_overwrite_the_kept_policy():
    (turns := Turns()).begin(KEPT, wait=10_000)
    turns.credit[SCHEDULE] = -10
    for _ in range(20):
        if turns.leader == KEPT:
            play(turns, lambda driver: 100.0 * (driver == SCHEDULE), 1)
    assert turns.leader == SCHEDULE and turns.forecasts()[KEPT] == 0
    play(turns, lambda driver: 100.0 * (driver == SCHEDULE), 3)
    assert turns.forecasts()[KEPT] == 100
