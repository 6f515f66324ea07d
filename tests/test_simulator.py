"""The simulator that is learned from a log, against the true dynamics."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks import plants  # noqa: F401  (it registers its envs)
from sb3_stateagg import ODAQ, Log
from sb3_stateagg.agent.offline import transitions_of
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Trial


def simulator_of(env, log):
    policy = ODAQ("MlpPolicy", env, max_cells=4).policy
    data = transitions_of(log, policy)
    policy.partition.fit(data.obs)
    return Simulator(data, policy.function, 100.0), policy


def test_it_predicts_transitions_that_it_never_saw_and_keeps_angles_on_the_circle():
    simulator, policy = simulator_of("Pendulum-v1", Log.record("Pendulum-v1", None, 4000, seed=0))
    fresh = transitions_of(Log.record("Pendulum-v1", None, 1000, seed=1), policy)
    step = simulator.step(fresh.obs, fresh.action, np.random.default_rng(0))
    assert step.unknown.mean() < 0.02 and simulator.evidence() > 0.95
    assert np.median(np.abs(step.next_obs - fresh.next_obs)) < 0.01 * np.median(np.abs(fresh.next_obs - fresh.obs))
    assert np.median(np.abs(step.reward - fresh.reward)) < 0.05
    np.testing.assert_allclose(np.hypot(*step.next_obs[:, :2].T), 1)


@pytest.mark.parametrize(("dither", "known"), [(0.0, False), (0.1, True)])
def test_a_linear_controller_needs_dither_to_show_what_actions_do(dither, known):
    gain, rng = gym.make("Levitator-v0").unwrapped.gain, np.random.default_rng(0)
    log = Log.record("Levitator-v0", lambda obs: -0.5 * gain @ obs + dither * rng.normal(), 2000, seed=0)
    assert (simulator_of("Levitator-v0", log)[0].evidence() > 0.5) == known


def test_noise_is_kept_and_leaving_the_log_ends_an_episode_at_a_cost():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (3000, 3)), rng.uniform(-1, 1, (3000, 1))
    log = Log.from_arrays(x, u, -np.abs(x[:, 0]), next_observations=x + 0.1 * u + rng.normal(0, 0.02, x.shape))
    simulator, _ = simulator_of("Levitator-v0", log)
    step = simulator.step(x, -u, rng)
    assert np.std(step.next_obs - (x - 0.1 * u)) == pytest.approx(0.02, rel=0.15)
    far = simulator.step(x[:5] + 10, u[:5], rng)
    assert far.unknown.all() and far.terminated.all() and (far.reward < -90).all()


def test_simulated_episodes_begin_where_real_ones_did_however_long_the_log():
    simulator, _ = simulator_of("Levitator-v0", Log.record("Levitator-v0", None, 17_000, seed=0))
    gaps = simulator.reset(200, 0.0, np.random.default_rng(0))[:, 0]
    assert np.abs(gaps).max() <= 0.002 * 1.6  # the ball soon falls to 0.012


def test_a_trial_scores_a_policy_as_the_env_does():
    simulator, policy = simulator_of("CartPole-v1", Log.record("CartPole-v1", None, 3000, seed=0))
    pushing_left = Log.record("CartPole-v1", lambda obs: 0, 1000, seed=0)
    trial = Trial.of(policy.function, simulator, 1.0, 50)  # an untrained function takes the first action
    assert trial.returns.mean() == pytest.approx(1000 / pushing_left.terminations.sum(), abs=2)
    assert trial._replace(returns=trial.returns + 1).beats(trial, trial.returns > 0) and not trial.beats(
        trial, trial.returns > 0
    )
