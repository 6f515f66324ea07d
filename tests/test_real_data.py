"""Real events are learned from, glitches do no harm, and the user is told of both."""

import io
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ, Log, ODAPartition
from sb3_stateagg.partitions.notices import DataWarning
from sb3_stateagg.values import ESTIMATORS
from tests.helpers import Contextual, Disturbed, each_estimator, score
from tests.logs import Tank, act, fitted, little_planning, reloaded  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::sb3_stateagg.partitions.notices.DataWarning")
briefly = pytest.mark.usefixtures("little_planning")
each_fitter = pytest.mark.parametrize("estimator", ["fitted_gp", "fitted_table"])
SQUARE = np.random.default_rng(1).uniform(-1, 1, (500, 2))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def told(call):
    """What ``call`` returns, and its warnings about the data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [str(each.message) for each in caught if each.category is DataWarning]


def shown(model):
    return " ".join(model.summary().split())


@briefly
def test_a_stepped_target_is_no_drift_and_a_timestamp_is(rng):
    rows, y = [], 28.0
    for time, target in enumerate(np.repeat(np.linspace(30, 70, 9), 150)):
        rows.append([y, target, rng.normal(20, 0.3), 1.7e9 + time, u := target + 2 * (target - y)])
        y += 0.1 * (u - y) + 0.05 * rng.normal()
    x, u = np.array(rows)[:, :4], np.array(rows)[:, 4]
    log = Log.from_arrays(x, u, -np.abs(x[:, 1] - x[:, 0]), observation_names=["y", "target", "room", "time"])
    model, said = told(lambda: fitted(log))
    np.testing.assert_allclose(act(model, [[45, 50, 20, 0], [60, 60, 20, 2e9], [42, 40, 20, 0]])[:, 0], [60, 60, 36], atol=2)
    assert model.status(np.array([[50, 50, 20, 2e9], [500, 50, 20, 2e9]])).tolist() == [0, 2]
    assert len(said) == 1 and said[0].startswith("time only rises") and said[0] in shown(reloaded(model))


@briefly
@each_fitter
def test_a_falling_charge_is_no_drift(rng, estimator):
    demand = rng.uniform(0.5, 1, 1500)
    charge = 100 * np.exp(-demand.cumsum() / 700)
    x, draw = np.c_[charge, demand], 20 * charge * demand
    model = fitted(Log.from_arrays(x, draw, draw), estimator=estimator, max_cells=64)
    assert np.abs(act(model, x)[:, 0] - draw).mean() < (0.15 if estimator == "fitted_gp" else 0.5) * draw.std()


@briefly
@pytest.mark.parametrize(("n", "sign"), [(10_000, 1), (100_000, -1)])
def test_a_valve_opens_only_at_rare_high_pressures(rng, n, sign):
    pressure, rows = rng.normal(5, 0.1, n), np.sort(rng.choice(n - 1, 30, replace=False))
    pressure[rows] = rng.permutation(np.linspace(6, 12, 30))
    log = Log.from_arrays(sign * pressure, 1 * (pressure > 9), -0.1 * (pressure > 9), observation_names=["pressure"])
    model, said = told(lambda: fitted(log))
    x = sign * np.array([[5], [6.5], [8], [10], [11], [12]])
    assert act(model, x).tolist() == [0, 0, 0, 1, 1, 1]
    assert not model.status(x).any() and model.status([sign * 30]) == 2
    assert len(said) == 1 and said[0].startswith("pressure is") and "compressed" in said[0] and f"{rows[2]}," in said[0]


def breakages(rng, n, count):
    x, action = rng.uniform(-1, 1, (n, 2)), rng.integers(2, size=n)
    rows = np.linspace(0, n, count + 2)[1:-1].astype(int)
    action[rows], x[rows[:4]] = 1, [[-0.8, -0.7], [0.7, 0.8], [-0.6, 0.6], [0.5, -0.5]]  # in no one place
    reward = 1 + 0.2 * action
    reward[rows] = -3333
    return x, action, reward


@each_fitter
@pytest.mark.parametrize(("n", "count", "endless"), [(100_000, 30, False), (10_000, 5, True)])
def test_rare_breakages_in_a_log_count_in_full(rng, estimator, n, count, endless, request):
    if endless:  # the other log meets the planner in full
        request.getfixturevalue("little_planning")
    x, action, reward = breakages(rng, n, count)
    model = fitted(Log.from_arrays(x, action, reward, terminations=np.full(n, not endless)), estimator=estimator)
    assert not act(model, SQUARE).any()
    assert np.diff(model.q_values(SQUARE)).mean() == pytest.approx(reward[action == 1].mean() - 1, rel=0.3)
    assert "The reward is -3333 at rows" in shown(model) and "glitch" not in shown(model)


@briefly
def test_a_log_is_judged_before_the_memory_thins_it(rng, monkeypatch):
    monkeypatch.setattr("sb3_stateagg.values.FittedGP.max_remembered", 2000)
    x, action, reward = breakages(rng, 20_000, 5)
    reward[7] = 1e9
    model = fitted(Log.from_arrays(x, action, reward, terminations=np.ones(20_000)), buffer_size=2000)
    assert len(model.replay_buffer) <= 2000 and not act(model, SQUARE).any()
    assert "The reward is 1e+09 at row 7: taken for a glitch" in shown(model)


def breaking():
    """Action 1 pays 1.2 against 1, but once in 2,000 steps it breaks something. Keeps the steps at which it did."""

    def pay(obs, action):
        if action == 1 and env.steps > 2000 * len(env.broke) + 1000 and (obs[0] > 0) == len(env.broke) % 2:
            env.broke.append(env.steps)
            return -3333.0
        return 1 + 0.2 * action

    env = Contextual(pay=pay, length=10**9)
    env.broke = []
    return env


@pytest.mark.parametrize(("estimator", "buffer_size"), [*((name, 10_000) for name in ESTIMATORS), ("fitted_gp", 6000)])
def test_rare_breakages_in_an_env_count_in_full(estimator, buffer_size):
    model = ODAQ("MlpPolicy", env := breaking(), estimator=estimator, max_cells=16, buffer_size=buffer_size, seed=0)
    model.learn(10_000)
    assert act(model, SQUARE).mean() < 0.05
    assert f"The reward is -3333 at steps {env.broke[0]}, {env.broke[1]}" in shown(model) and "glitch" not in shown(model)


@briefly
@pytest.mark.parametrize("code", [-9999, 32767])
@pytest.mark.parametrize("rows", [[1234], [5, 900, 901, 902, 3000]])
def test_a_wild_command_is_a_gap(rng, code, rows):
    x = rng.uniform(-1, 1, 4000)
    table = pd.DataFrame({"x": x, "u": 2000 * x, "r": 0.0})
    table.loc[rows, ["u", "x"] if len(rows) > 1 else "u"] = code
    with pytest.warns(UserWarning, match=rf"row {rows[0] + 2} \(no value for u but {code}, which is taken for a glitch"):
        log = Log.from_csv(io.StringIO(table.to_csv(index=False)), "x", "u", "r")
    assert -2000 <= log.action_space.low < -1990 and 1990 < log.action_space.high <= 2000
    model = fitted(log)
    assert act(model, [-0.023]) == pytest.approx(-46, abs=40)
    assert f"Left out row {rows[0] + 2}" in shown(model)


def test_a_rare_command_that_the_state_explains_is_real(rng):
    x = rng.random(4000)
    log = Log.from_arrays(x, np.where(x > 0.995, 999, x), x)
    assert not log.gaps and log.action_space.high == 999


class Trading(gym.Env):
    """Buy, hold or sell at a price that follows the day. Selling from an empty battery or filling a full one is fined."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,), float), spaces.Discrete(3)

    def __init__(self, fine):
        self.fine = fine

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge = 0, int(self.np_random.integers(3))
        return self.look(), {}

    def look(self):
        angle = 2 * np.pi * self.hour / 24
        self.price = 200 + 120 * np.sin(angle) + 20 * self.np_random.normal()
        return np.array([self.charge, self.price, np.sin(angle), np.cos(angle)])

    def step(self, action):
        bought = int(action) - 1
        possible = 0 <= self.charge + bought <= 6
        reward = -bought * self.price if possible else -self.fine
        self.charge, self.hour = self.charge + bought * possible, self.hour + 1
        return self.look(), float(reward), False, self.hour == 96, {}


@pytest.mark.parametrize("fine", [9999, 1e6])
def test_a_huge_fine_costs_no_profit(fine):
    # With a fine of 500 the profit is about 4,000.
    assert score(ODAQ("MlpPolicy", Trading(fine), max_cells=128, seed=0).learn(6000), Trading(fine)) > 3500


@pytest.mark.parametrize(("toll", "worth_it"), [(30, True), (3000, False)])
def test_a_cut_fine_is_paid_only_if_the_whole_one_is_worth_it(toll, worth_it):
    class Bridge(Contextual):
        """Action 1 crosses, for a toll, to where every step pays about 1. That is worth 100."""

        def step(self, action):
            reward = self.np_random.normal(self.across, 0.05) - toll * (action and not self.across)
            self.across, self.steps = self.across or int(action), self.steps + 1
            return np.float32([self.across, self.np_random.random()]), reward, False, self.steps % 4 == 0, {}

        def reset(self, **kwargs):
            super().reset(**kwargs)
            self.across = 0
            return np.float32([0, self.np_random.random()]), {}

    model = ODAQ("MlpPolicy", Bridge(), max_cells=16, exploration_final_eps=0.5, seed=0).learn(8000)
    assert act(model, [0, 0.5]) == worth_it


@briefly
@each_estimator
def test_a_target_beyond_those_of_training_is_unfamiliar(estimator):
    model = ODAQ("MlpPolicy", Tank(), estimator=estimator, max_cells=32, seed=0).learn(3000)
    assert model.status(np.array([[21, 45], [21, 62], [21, 28]])).tolist() == [0, 2, 2]


@each_estimator
def test_glitches_in_an_env_are_named_once_with_their_steps(estimator):
    env = Disturbed(
        Contextual(length=10**9),
        lambda obs, t: [obs[0], -9999 if t in (299, 799) else obs[1]],
        lambda r, t: r + 1e6 * (t == 500),
    )
    model = ODAQ("MlpPolicy", env, estimator=estimator, max_cells=16, buffer_size=1000, observation_names=["a", "b"], seed=0)
    said = told(lambda: model.learn(6000))[1]
    assert said == [
        "b is -9999 at steps 300, 800: taken for a glitch, and clipped.",
        "The reward is 1e+06 at step 500: taken for a glitch, and clipped.",
    ]
    loaded = reloaded(model, env)
    assert told(lambda: loaded.learn(300))[1] == []
    assert all(text in shown(loaded) for text in said)


@briefly
@pytest.mark.parametrize("count", [3, 200])
def test_an_error_code_in_a_reading_sets_no_scale_and_spoils_no_reward(rng, count):
    x, action = rng.uniform(0, 100, (4000, 2)), rng.integers(2, size=4000)
    x[(rows := np.arange(count) * 19 + 10), 0] = -9999
    log = Log.from_arrays(x, action, -np.abs(100 * action - x[:, 0]), terminations=np.ones(4000))
    model, said = told(lambda: fitted(log))
    assert model.partition.deviation[0] < 60  # evenly spread values have 29
    assert act(model, [[20, 50], [80, 50]]).tolist() == [0, 1] and model.status([-9999, 50]) == 2
    assert said[0].startswith("obs[0] is -9999 at rows 10, 29, 48") and "The reward is" in said[1]
    screened = model.policy.estimator.screened()
    assert np.flatnonzero(screened.wild).tolist() == rows.tolist() and screened.data.reward.min() >= -100


def test_a_partition_alone_keeps_rare_points_apart_and_names_its_glitches(rng):
    x = rng.normal(5, 0.1, (50_000, 1))
    x[1000:31_000:1000, 0], x[77] = np.linspace(6, 12, 30), 1e6
    partition, said = told(lambda: ODAPartition(max_cells=32).fit(x))
    assert len(set(partition.assign([[5], [6.5], [8], [11.5]]))) == 4
    assert said[0] == "x[0] is 1e+06 at row 77: taken for a glitch, and clipped." and "compressed" in said[1]


@briefly
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Acrobot-v1", "Taxi-v4", "CliffWalking-v1"])
def test_clean_tasks_do_not_nag(env):
    assert told(lambda: ODAQ("MlpPolicy", env, seed=0).learn(2000))[1] == []
