"""Improving a copied controller in a learned simulator, on a linear plant whose best controller is known."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

from sb3_stateagg import ODAQ, Log
from sb3_stateagg.values import Transitions
from sb3_stateagg.values.anchor import FIRST_REVIEW, settled
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Contest
from tests.helpers import score, snapshot

DRIFT, PUSH, EFFORT, GAMMA = 1.02, 0.1, 0.1, 0.99
DETUNED = 0.5


class Line(gym.Env):
    """x grows by 2% a step, unless it is pushed back. The cost is quadratic."""

    observation_space, action_space = spaces.Box(-9, 9, (1,), float), spaces.Box(-1, 1, (1,), float)

    def __init__(self, drift=DRIFT, push=PUSH):
        self.drift, self.push, self.goal = drift, push, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-0.4, 0.4, 1), 0
        return self.x, {}

    def step(self, action):
        cost = (self.x[0] - self.goal) ** 2 + EFFORT * action[0] ** 2
        self.x, self.time = (self.drift * self.x + self.push * action).clip(-9, 9), self.time + 1
        return self.x, -cost, False, self.time == 100, {}


def best_gain():
    a, b = np.sqrt(GAMMA) * np.array([DRIFT, PUSH])
    p = solve_discrete_are(a, b, 1, EFFORT).item()
    return a * b * p / (EFFORT + b * b * p)


def regret(model):
    """0 for the best controller, and 1 for the detuned one."""
    best, detuned = (score(lambda obs, gain=gain: -gain * obs, Line(), 20) for gain in (best_gain(), DETUNED))
    return (best - score(model, Line(), 20)) / (best - detuned)


def fitted(controller):
    log = Log.record(Line(), controller, 3000, seed=0)
    return ODAQ("MlpPolicy", None, max_cells=24, gamma=GAMMA, seed=0).fit(log, progress_bar=False)


@pytest.fixture(scope="module")
def dithered_file():
    rng = np.random.default_rng(0)
    fitted(lambda obs: -DETUNED * obs + rng.normal(0, 0.3, 1)).save(file := io.BytesIO())
    return file


def test_a_dithered_log_leads_to_the_riccati_solution(dithered_file):
    assert regret(ODAQ.load(dithered_file)) < 0.03


def test_a_controller_that_saturates_shows_what_commands_do():
    model = fitted(lambda obs: (-15 * obs).clip(-1, 1))
    before = score(lambda obs: (-15 * obs).clip(-1, 1), Line(), 20)
    assert model.fit_report.evidence > 0.1 and score(model, Line(), 20) > 0.9 * before


def test_where_two_plants_give_the_same_log_only_the_models_own_steps_can_improve_on_it():
    def detuned(obs):
        return -DETUNED * obs

    mirrored = Line(DRIFT - 2 * PUSH * DETUNED, -PUSH)  # here more gain is worse
    np.testing.assert_allclose(*[Log.record(env, detuned, 300, seed=0).observations for env in (Line(), mirrored)])
    model = fitted(detuned)
    assert model.fit_report.evidence == 0 and regret(model) == pytest.approx(1, abs=0.05)
    model.set_env(Line())
    assert regret(model.learn(FIRST_REVIEW + 500)) < 0.1
    assert len(model.replay_buffer) == 3000 + FIRST_REVIEW + 500  # nothing simulated


def test_a_proven_policy_is_held_until_real_rewards_fall(dithered_file):
    model = ODAQ.load(dithered_file, env := Line())
    cells = model.partition.n_adaptations
    assert model.learn(1500).policy.anchor.proven and model.partition.n_adaptations == cells
    env.goal = 0.3
    assert not model.learn(1800).policy.anchor.proven
    assert model.policy.anchor.slack(model.policy.estimator.seen) > 0


def test_cells_grow_after_a_short_log():
    model = ODAQ("MlpPolicy", Line(), max_cells=24, seed=0).fit(Log.record(Line(), lambda obs: -obs, 100, seed=0), False)
    assert model.n_cells <= 5 and model.learn(1500).n_cells >= 12


def test_a_poor_log_does_not_undo_a_policy_that_has_run_for_longer(dithered_file):
    model = ODAQ.load(dithered_file, Line()).learn(1500)
    assert regret(model.fit(Log.record(Line(), lambda obs: 0 * obs, 1000, seed=0), progress_bar=False)) < 0.05


def test_ctrl_c_in_a_review_leaves_the_model_as_it_was(dithered_file, monkeypatch):
    model, before = ODAQ.load(dithered_file, Line()), {}

    def interrupted(estimator):
        before.update(snapshot(model) | {"anchor.proven": np.array(True).tobytes()})
        before.pop("anchor.since")
        estimator.adapt()
        raise KeyboardInterrupt

    monkeypatch.setattr("sb3_stateagg.agent.rehearsal.rehearse", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.learn(FIRST_REVIEW + 1000)
    assert before.items() <= snapshot(model).items()


@pytest.mark.parametrize(
    ("rewards", "last_ends", "expected"),
    [
        (np.r_[np.linspace(-9, 0, 900), np.zeros(100)], False, True),
        (np.r_[np.linspace(-9, 0, 900), np.full(100, -1)], False, False),  # a steady error
        (np.r_[np.full(50, -500), np.linspace(-9, 0, 850), np.full(100, -1)], False, False),  # which penalties do not hide
        (np.r_[np.linspace(-9, 0, 900), np.zeros(99), -500], False, False),
        (np.ones(1000), False, True),
        (np.ones(1000), True, False),
        (-np.ones(1000), False, False),  # the goal was never reached
    ],
)
def test_settled(rewards, last_ends, expected):
    x, ends = np.zeros((1000, 1)), np.arange(1000) == (999 if last_ends else 0)
    assert settled(Transitions.of(x, x, rewards, x, terminated=ends, follow=np.zeros(1000, int)), 100) == expected


def test_a_contest_is_won_only_by_a_clear_gain_within_the_evidence(dithered_file):
    policy = ODAQ.load(dithered_file).policy
    contest = Contest(policy.function, Simulator(policy.memory.transitions, policy.function, 100.0), GAMMA, ran=True)
    first = contest.best
    noise = np.resize([1.0, -1.0], len(first.returns))
    assert not contest.enter(first._replace(returns=first.returns + 0.01 + noise))
    assert not contest.enter(first._replace(returns=first.returns + 1, known=noise > 0))
    assert contest.enter(first._replace(returns=first.returns + 1))
    assert not contest.enter(first._replace(returns=first.returns + 0.5))
