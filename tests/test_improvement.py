"""A fitted policy improves on its log as far as the evidence goes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import Log
from tests.helpers import BALANCED, score
from tests.logs import DETUNED, DRIFT, PUSH, Line, act, balance, detuned, dithered, fitted, regret, steady_pi_loop


def test_a_dithered_log_leads_to_the_riccati_solution():
    model = fitted(Log.record(Line(), dithered(detuned, 0.3), 1200, seed=0))
    assert model.fit_report.evidence > 0.5 and regret(model) < 0.15
    assert len(model.replay_buffer) == model.policy.estimator.seen == 1200  # and nothing imagined


def test_where_two_plants_give_the_same_log_only_the_models_own_steps_can_improve_on_it():
    mirrored = Line(DRIFT - 2 * PUSH * DETUNED, -PUSH)  # here more gain is worse
    log, same = (Log.record(env, detuned, 600, seed=0) for env in (Line(), mirrored))
    np.testing.assert_allclose(log.observations, same.observations)
    model = fitted(log, Line())
    assert model.fit_report.evidence == 0 and regret(model) == pytest.approx(1, abs=0.02)
    assert regret(model.learn(1500)) < 0.5


class Slow(gym.Env):
    """Pushing pays at once, and costs far more over the next thousand steps."""

    observation_space, action_space = spaces.Box(-9, 9, (1,), float), spaces.Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-0.5, 0.5, 1), 0
        return self.x, {}

    def step(self, action):
        reward, self.x, self.time = 0.3 * action[0] - self.x[0] ** 2, self.x + 0.002 * action, self.time + 1
        return self.x, reward, False, self.time == 1000, {}


def test_a_slow_plant_is_judged_over_its_whole_horizon():
    def good(obs):
        return (-5 * obs).clip(-1, 1)

    model = fitted(Log.record(Slow(), dithered(good, 0.3), 3000, seed=0), gamma=0.999)
    assert score(model, Slow(), 3) > score(good, Slow(), 3) - 10  # always pushing loses about 1,000


def test_a_noisy_switching_controller_is_improved():
    rng = np.random.default_rng(0)

    def leaning(obs):
        return int(obs[2] > 0)

    model = fitted(Log.record("CartPole-v1", lambda obs: leaning(obs) ^ (rng.random() < 0.2), 2000, seed=0))
    assert model.fit_report.evidence > 0.8 and model.fit_report.departure > 0.02
    assert score(model) > 2.5 * score(leaning)


def test_random_play_teaches_cartpole():
    assert score(fitted(Log.record("CartPole-v1", None, 3000, seed=0), max_cells=32)) > 70  # the log has 22


def test_a_controller_that_never_failed_is_not_traded_for_the_unknown():
    """Its rewards are all equal and nothing terminates, so the log cannot show that any policy is worse."""
    log = Log.record("CartPole-v1", balance, 1500, seed=0)
    assert not log.terminations.any()
    model = fitted(log)
    assert model.fit_report.departure == 0 and score(model) > 2 * BALANCED


def test_in_episodes_of_one_step_the_policy_chooses_among_what_was_tried():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (1200, 2)), rng.integers(2, size=1200)  # action 2 was never tried
    rewards, ends = -1.0 - (actions != (x[:, 0] > 0)), np.ones(1200, bool)
    log = Log.from_arrays(x, actions, rewards, terminations=ends, action_space=spaces.Discrete(3))
    assert (act(fitted(log), x) == (x[:, 0] > 0)).mean() > 0.9


def test_the_integral_of_a_pi_controller_is_not_taken_for_exploration():
    """It follows a load that wanders unseen, so high commands go with low levels: the opposite of their true effect."""
    x, u = steady_pi_loop(1500)
    report = fitted(Log.from_arrays(x, u[:-1], -np.abs(x[1:]), action_space=spaces.Box(-2, 2, (1,), float))).fit_report
    assert (report.evidence, report.departure) == (0, 0)
