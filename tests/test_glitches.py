"""The rules that tell glitches from rare events and drift from slow states, on records whose truth is known."""

import numpy as np
import pytest

from sb3_stateagg.partitions import drift
from sb3_stateagg.partitions.glitches import Circumstances, bulk, reward_range, signal_range
from sb3_stateagg.values import Transitions
from sb3_stateagg.values.costs import evened

N = 10_000
units = pytest.mark.parametrize("unit", [1, -1e-6, 1e6])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scattered(count, n=N):
    """Rows that are far from each other."""
    return np.linspace(0, n, count + 2)[1:-1].astype(int)


def wild_signals(values, actions=None):
    low, high = signal_range(values, Circumstances(np.arange(len(values)), actions))
    return np.flatnonzero((values < low) | (values > high)).tolist()


def wild_rewards(rewards, actions, *places):
    low, high = reward_range(rewards, Circumstances(np.arange(len(rewards)), actions, places))
    return np.flatnonzero((rewards < low) | (rewards > high)).tolist()


@units
@pytest.mark.parametrize(
    "events",
    [np.linspace(6, 12, 30), np.linspace(6, 12, 4), np.linspace(40, 90, 12), np.zeros(20), np.geomspace(6, 1e9, 60)],
    ids=["a chain", "a few", "recurring", "switched off", "a long tail"],
)
def test_rare_readings_are_real(rng, unit, events):
    x = rng.normal(5, 0.1, N)
    x[scattered(len(events))] = events
    assert wild_signals(unit * x) == []


@units
@pytest.mark.parametrize("count", [1, 5, 40])
def test_absurd_readings_without_a_cause_are_glitches(rng, unit, count):
    x, rows = rng.normal(5, 0.1, N), scattered(count)
    x[rows] = rng.choice([-1e6, 1e6], count) * rng.uniform(0.3, 3, count)
    assert wild_signals(unit * x, rng.integers(2, size=N)) == rows.tolist()


def test_absurd_readings_are_real_if_they_last_or_explain_the_actions(rng):
    lasting, lone = rng.normal(0, 0.1, (2, N))
    lasting[500:506] = lone[scattered(6)] = [300, 500, 700, 600, 400, 350]
    assert wild_signals(lasting) == wild_signals(lone, lone > 450) == []
    assert wild_signals(lone) == scattered(6).tolist()


@pytest.mark.parametrize("code", [-9999, 32767, -32768, 99999.9, 1e30])
@pytest.mark.parametrize(
    "rows", [[7], scattered(30), scattered(1000), range(300, 700)], ids=["once", "rare", "often", "stuck"]
)
@pytest.mark.parametrize("size", [1, 3000])
def test_an_error_code_is_a_glitch_however_often_it_comes(rng, code, rows, size):
    x = rng.uniform(-size, size, N)
    x[rows] = code
    assert wild_signals(x) == list(rows)


@pytest.mark.parametrize("levels", [[0, 65535], [0, 500, 999], [0, 1, 1000], [0]])
def test_the_levels_of_a_switch_are_real(rng, levels):
    assert wild_signals(1.0 * rng.choice(levels, N)) == []


@units
@pytest.mark.parametrize("costs", [[-3333] * 3, [-3333] * 5, [-2000, -2500, -3100, -4000, -5000], [-9999] * 30])
def test_rewards_that_recur_after_one_action_are_real(rng, unit, costs):
    action = rng.integers(2, size=N)
    reward, rows = 1 + 0.2 * action, scattered(len(costs))
    reward[rows], action[rows] = costs, 1
    assert wild_rewards(unit * reward, action) == []


@pytest.mark.parametrize("spikes", [[1e6], [1e6, -2e6, 3e5, -7e5, 1.4e6], [-1e6] * 4])
def test_rewards_without_a_common_cause_are_glitches(rng, spikes):
    reward, rows = rng.random(N), scattered(len(spikes))
    reward[rows], action = spikes, rng.integers(2, size=N)
    action[rows] = np.arange(len(rows)) % 2
    assert wild_rewards(reward, action) == rows.tolist()


def test_two_equal_rewards_in_one_place_are_real(rng):
    reward, x, rows = rng.random(N), rng.uniform(-1, 1, (N, 3)), scattered(2)
    reward[rows], x[rows] = -1e4, [[0.5, 0.5, 0.5], [0.52, 0.47, 0.5]]
    assert wild_rewards(reward, np.zeros(N), x) == []
    x[rows[1]] *= -1
    assert wild_rewards(reward, np.zeros(N), x) == rows.tolist()


def test_a_cost_that_comes_by_chance_is_shared_by_the_steps_that_risked_it(rng):
    x, action = rng.uniform(-1, 1, (N, 2)), rng.integers(2, size=N)
    risky = (action == 1) & (x[:, 0] > 0)
    reward = 1 + 0.2 * action
    reward[np.flatnonzero(risky)[::50]] = -3333
    fitted, fines = evened(Transitions.of(x, action, reward, x), True, True)
    assert fines is None and fitted.sum() == pytest.approx(reward.sum())
    assert (fitted[action == 0] == 1).all() and (fitted[(action == 1) & (x[:, 0] < 0)] == 1.2).all()
    assert np.median(fitted[risky]) == pytest.approx(reward[risky].mean(), rel=0.3)


def test_a_certain_fine_is_cut_whatever_its_size(rng):
    x, action, reward = rng.uniform(-1, 1, (N, 2)), rng.integers(2, size=N), rng.uniform(-300, 300, N)
    fined = (action == 1) & (x[:, 0] > 0.8)
    small, large = (evened(Transitions.of(x, action, np.where(fined, -f, reward), x), True, True)[0] for f in (9999, 1e9))
    assert (small == large).all() and (small[~fined] == reward[~fined]).all()
    np.testing.assert_allclose(small[fined], -600, rtol=0.01)


def run(columns, action, reward, logged=True):
    """What the rule ignores in one long episode."""
    x = np.transpose(columns)
    steps = drift.Steps(x[:-1], action[:-1, None], reward[:-1], x[1:], np.ones(len(x) - 1, np.int64), logged)
    return drift.drifting(drift.slow(x, np.arange(len(x)), steps), steps).tolist()


@pytest.mark.parametrize("n", [300, N])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_falling_charge_that_explains_the_actions_is_kept_and_a_timestamp_is_not(rng, n, noise):
    time, demand = np.arange(n), rng.uniform(0.5, 1, n)
    charge = np.exp(-2 * demand.cumsum() / n)
    action = charge * demand + noise * rng.normal(size=n)
    assert run([charge, 1.7e9 + time, demand], action, rng.normal(size=n)) == [False, True, False]
    assert run([charge, 1.7e9 + time, demand], demand, rng.normal(size=n)) == [True, True, False]


def test_a_ramp_that_explains_the_rewards_is_kept(rng):
    target, action, other = np.linspace(0, 1, N), rng.random(N), rng.random(N)
    assert run([target, other], action, -np.abs(target - action), logged=False) == [False, False]


def test_that_a_learner_changes_with_time_does_not_make_a_counter_a_state(rng):
    time, other = np.linspace(0, 1, N), rng.random(N)
    assert run([time, other], time * other, time * other, logged=False) == [True, False]


def test_losing_a_bonus_for_staying_alive_is_no_large_cost():
    x, ended = np.zeros((1000, 1)), np.arange(1000) % 10 == 9
    reward = np.linspace(9, 9.4, 1000) - 10 * ended
    assert evened(Transitions.of(x, np.zeros(1000, int), reward, x, terminated=ended), True, True)[1] is None
    assert evened(Transitions.of(x, np.zeros(1000, int), reward, x), True, True)[1] is not None


def test_the_levels_of_a_quantised_error_are_not_taken_for_fines():
    rewards = -np.abs(45 - 0.3223 * np.round(np.random.default_rng(0).normal(45, 0.18, 2000) / 0.3223).clip(138, 141))
    assert bulk(rewards) == (rewards.min(), rewards.max())
    assert bulk(np.r_[rewards, -20.0]) == (rewards.min(), rewards.max())
