"""Harmless changes to a task must not change what is learned under default settings."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_stateagg import ODAQ, SOMQ, ODAPartition, PASABoxPartition, PASASarsa
from tests.helpers import BALANCED, Contextual, Disturbed, accuracy, each_estimator, each_pairing, score
from tests.tasks import Chase, Snake, assert_swings_up, quadrants

both = pytest.mark.parametrize("algorithm", [ODAQ, PASASarsa])
PENDULUM_STEPS = {ODAQ: 3000, PASASarsa: 6000}  # only the first plans


def pendulum(observe=lambda obs, t: obs, pay=lambda reward, t: reward):
    return Disturbed(gym.make("Pendulum-v1"), observe, pay)


@both
def test_one_wild_reading(algorithm):
    env = pendulum(lambda obs, t: np.r_[obs[:2], 1000] if t == 500 else obs)
    assert_swings_up(algorithm("MlpPolicy", env, seed=0).learn(PENDULUM_STEPS[algorithm]))


@pytest.mark.parametrize("partition", [ODAPartition, PASABoxPartition])
def test_one_wild_reading_sets_no_scale_for_a_partition_alone(partition):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    clean, wild = (partition(max_cells=32).fit(np.r_[x, [[0, last]]]) for last in (0, 1e6))
    np.testing.assert_allclose(wild.deviation, clean.deviation, rtol=0.25)
    assert len(set(wild.assign(x))) >= 30


@pytest.mark.parametrize("algorithm", [ODAQ, PASASarsa, SOMQ])
def test_heavy_tails(algorithm):
    env = Contextual(
        spaces.Box(0, np.inf, (1,)),
        pay=lambda obs, a: a == (obs[0] > 1),
        draw=lambda env: np.float32(env.np_random.lognormal(0, 3, 1)),
    )
    assert accuracy(algorithm("MlpPolicy", env, seed=0).learn(3000), env, 500) > 0.93


@both
@pytest.mark.parametrize("offset", [10, -10])
def test_reward_offset(algorithm, offset):
    assert score(algorithm("MlpPolicy", quadrants(offset), seed=0).learn(3000), quadrants(0)) / 200 > 0.9


@each_pairing
def test_where_nothing_terminates_an_offset_only_shifts_the_values(algorithm, estimator):
    plain, raised = (
        algorithm("MlpPolicy", quadrants(offset), gamma=0.9, estimator=estimator, max_cells=16, seed=0).learn(900)
        for offset in (0, 16)
    )
    x = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    assert np.ptp(plain.q_values(x)) > 0.2
    np.testing.assert_allclose(raised.q_values(x), plain.q_values(x) + 160, atol=0.02)


def test_reward_offset_on_the_pendulum():
    assert_swings_up(ODAQ("MlpPolicy", pendulum(pay=lambda r, t: r + 100), seed=0).learn(PENDULUM_STEPS[ODAQ]))


@both
def test_one_reward_spike(algorithm):
    env = Disturbed(gym.make("CartPole-v1"), pay=lambda reward, t: -1e6 if t == 500 else reward)
    assert score(algorithm("MlpPolicy", env, seed=0).learn(6000)) > BALANCED


@each_estimator
@pytest.mark.parametrize("spike", [1e6, -1e6])
def test_a_lone_spike_leaves_no_mark_on_any_estimator(estimator, spike):
    env = Disturbed(quadrants(0), pay=lambda reward, t: spike if t == 500 else reward)
    model = ODAQ("MlpPolicy", env, gamma=0.5, estimator=estimator, max_cells=16, seed=0).learn(1500)
    assert np.abs(model.q_values(np.random.default_rng(0).uniform(-1, 1, (200, 2)))).max() < 4


@pytest.mark.parametrize("every", [300, 1500])
def test_a_rare_large_reward_that_recurs_in_one_place_counts_in_full(every):
    def pay(obs, action):
        """Action 1 pays more, but in state 0 it now and then costs a fortune."""
        if obs == 0 and action == 1 and env.steps > every * (len(fines) + 0.5):
            fines.append(env.steps)
            return -1e4
        return action

    env, fines = Contextual(spaces.Discrete(4), pay=pay), []
    model = ODAQ("MlpPolicy", env, exploration_final_eps=1, exploration_initial_eps=1, seed=0).learn(6000)
    model.policy.estimator.refit()
    data = model.replay_buffer.transitions
    assert model.q_values(0)[1] == pytest.approx(data.reward[(data.obs[:, 0] == 0) & (data.action == 1)].mean())
    assert list(model.predict([0, 1], deterministic=True)[0]) == [0, 1]


@both
def test_a_counter_that_never_resets(algorithm):
    model = algorithm("MlpPolicy", pendulum(lambda obs, t: np.r_[obs, t]), seed=0).learn(PENDULUM_STEPS[algorithm])
    assert_swings_up(model, pendulum(lambda obs, t: np.r_[obs, t + 1e6]))


@pytest.mark.parametrize("period", [50, 1000])
def test_a_clock_that_matters_is_used(period):
    env = Contextual(
        spaces.Box(-1, period, (2,)),
        pay=lambda obs, action: action == (obs[1] < period / 2),
        draw=lambda env: np.float32([env.np_random.uniform(-1, 1), env.steps % period]),
    )
    assert accuracy(ODAQ("MlpPolicy", env, seed=0).learn(5000), env, 1000) > 0.9


@both
@pytest.mark.parametrize("noise", [False, True])
def test_categories(algorithm, noise):
    right = np.random.default_rng(0).integers(4, size=40)
    space = spaces.Dict(id=spaces.Discrete(40), **({"noise": spaces.Box(-1, 1, (1,))} if noise else {}))
    env = Contextual(space, spaces.Discrete(4), lambda obs, action: action == right[obs["id"]])
    assert accuracy(algorithm("MlpPolicy", env, seed=0).learn(8000 if noise else 5000), env) >= (0.8 if noise else 0.95)


def test_few_distinct_observations():
    assert score(ODAQ("MlpPolicy", Snake(), seed=0).learn(20_000), Snake(), 20) > 5  # random turns get -1


def test_without_a_time_limit_a_policy_that_loops_gets_out():
    model = ODAQ("MlpPolicy", Chase(), seed=0).learn(10_000)
    assert max(model.get_env().envs[0].get_episode_lengths()) < 3000
    assert score(model, gym.wrappers.TimeLimit(Chase(), 30), 300) >= 0.9


def in_pieces(env, pieces, steps):
    model = ODAQ("MlpPolicy", env, seed=0)
    for _ in range(pieces):
        model.learn(steps).save(file := io.BytesIO())
        model = ODAQ.load(file, env)
    assert len(model.replay_buffer) == model.partition.seen == pieces * steps
    return model


def test_training_in_saved_pieces():
    assert score(in_pieces("CartPole-v1", 12, 500)) > BALANCED
    assert_swings_up(in_pieces("Pendulum-v1", 5, 600))


def test_short_calls_that_do_not_reset_give_the_very_model_of_one_call():
    whole, cut = ODAQ("MlpPolicy", "Pendulum-v1", seed=0).learn(900), ODAQ("MlpPolicy", "Pendulum-v1", seed=0)
    for _ in range(18):
        cut.learn(50, reset_num_timesteps=False)
    np.testing.assert_array_equal(cut.policy.function.weights, whole.policy.function.weights)
    np.testing.assert_array_equal(*(model.policy.contest.planner.schedule.table for model in (cut, whole)))


def test_vec_normalize_does_not_clip_what_is_learned():
    def one_hot():
        lake = gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=8))
        return gym.wrappers.DtypeObservation(lake, np.float32)

    env = VecNormalize(make_vec_env(one_hot), clip_obs=1)
    model = ODAQ("MlpPolicy", env, seed=0).learn(2000)
    data = model.replay_buffer.transitions
    assert set(data.obs.flat) == set(data.next_obs.flat) == {0, 1}
    seen = np.unique(data.obs[-500:], axis=0)
    np.testing.assert_allclose(
        model.policy.encode(env.normalize_obs(seen))[0], seen, atol=0.05
    )  # a clipped 1 would be under 0.9


def test_vec_normalize_inside_a_frame_stack():
    plain, normalized = (VecFrameStack(wrap(make_vec_env("Pendulum-v1")), 2) for wrap in (lambda env: env, VecNormalize))
    models = [ODAQ("MlpPolicy", env, planning=False, seed=0).learn(1000) for env in (plain, normalized)]
    np.testing.assert_allclose(*(model.replay_buffer.transitions.obs for model in models))
    normalized.venv.training = normalized.venv.norm_reward = False
    plain.seed(1), normalized.seed(1)
    returns = [evaluate_policy(model, env, 3)[0] for model, env in zip(models, (plain, normalized), strict=True)]
    assert returns[1] == pytest.approx(returns[0], rel=0.02)


@pytest.mark.parametrize("estimator", ["fitted_table", "td_table"])
def test_random_masks_at_a_time_limit(estimator):
    class Lottery(Contextual):
        def action_masks(self):
            return [True, self.steps * 0.6180339887 % 1 < 0.1]

    env = gym.wrappers.TimeLimit(Lottery(spaces.Discrete(1), pay=lambda obs, action: action, length=10**9), 2)
    kwargs = {"step_decay": 0.7} if estimator == "td_table" else {}
    model = ODAQ("MlpPolicy", env, gamma=0.9, estimator=estimator, estimator_kwargs=kwargs, seed=0).learn(6000)
    np.testing.assert_allclose(model.q_values(0), [0.9, 1.9], atol=0.8)  # and not 4.4
