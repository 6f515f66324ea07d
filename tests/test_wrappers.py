"""Partitions in front of other algorithms."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_stateagg import (
    ODAQ,
    AggregateObservation,
    GridPartition,
    ODAPartition,
    PartitionUpdateCallback,
    VecAggregateObservation,
)
from sb3_stateagg.envs.wrappers import partition_of
from tests.helpers import Contextual, TwoStates, snapshot

each_family = pytest.mark.parametrize("family", ["oda", "pasa", "som", "grid"])


def wrapped(partition="oda", output="centre", env="CartPole-v1", n_envs=1):
    return VecAggregateObservation(make_vec_env(env, n_envs, seed=0), partition, output, max_cells=16)


def idle(env):
    """A DQN that only collects."""
    return DQN("MlpPolicy", env, learning_starts=10**6, buffer_size=2000, policy_kwargs={"net_arch": [8]}, seed=0)


@each_family
@pytest.mark.parametrize("output", ["cell", "centre", "membership"])
def test_outputs_and_last_observations(family, output):
    env = wrapped(family, output, n_envs=2)
    idle(env).learn(600, PartitionUpdateCallback())
    partition, raw = env.partition, make_vec_env("CartPole-v1", 2, seed=5)
    expected = {
        "cell": partition.assign,
        "centre": lambda x: partition.centres[partition.assign(x)],
        "membership": partition.memberships,
    }
    env.seed(5), env.reset(), raw.reset()
    before, ends = snapshot(partition), 0
    for _ in range(30):
        (obs, _, _, infos), (raw_obs, _, dones, raw_infos) = env.step(np.ones(2, int)), raw.step(np.ones(2, int))
        assert env.observation_space.contains(obs[0])
        np.testing.assert_allclose(obs, expected[output](raw_obs), atol=1e-6)
        for i in np.flatnonzero(dones):
            ends += 1
            np.testing.assert_allclose(
                infos[i]["terminal_observation"], expected[output](raw_infos[i]["terminal_observation"]), atol=1e-6
            )
    assert ends and partition.n_cells == 16 and snapshot(partition) == before


def test_time_limits_reach_the_algorithm():
    cells = GridPartition(bins=2, max_cells=2, low=0, high=1)
    env = VecAggregateObservation(make_vec_env(lambda: TwoStates(boxed=True)), cells, "cell")
    np.testing.assert_allclose(ODAQ("MlpPolicy", env, gamma=0.5).learn(500).q_values([0, 1]).ravel(), [1, 2], atol=0.01)


@each_family
def test_the_partition_reaches_evaluation_checkpoints_and_resumed_training(family, tmp_path):
    env, evaluation_env = wrapped(family), wrapped(family)
    evaluation = EvalCallback(evaluation_env, eval_freq=50, n_eval_episodes=1, verbose=0)
    model = A2C("MlpPolicy", env, n_steps=50, seed=0)
    model.learn(500, [EveryNTimesteps(10, PartitionUpdateCallback()), CheckpointCallback(250, tmp_path), evaluation])
    x = env.partition.sample[:300]
    assert evaluation_env.partition is env.partition and env.partition.seen == 500

    path = tmp_path / "rl_model_500_steps.zip"
    for source in (path, str(path)[:-4], A2C.load(path)):
        assert (wrapped(source).partition.assign(x) == env.partition.assign(x)).all()
    fresh = wrapped(family)
    A2C.load(path, fresh).learn(50, PartitionUpdateCallback())
    assert fresh.partition.seen > 450


def test_evaluating_does_not_change_the_partition():
    def train(*extra):
        env = wrapped()
        idle(env).learn(500, [PartitionUpdateCallback(), *extra])
        return snapshot(env.partition)

    assert train() == train(EvalCallback(wrapped(), eval_freq=100, n_eval_episodes=1, verbose=0))


def test_an_empty_partition_never_evaluates():
    model = idle(wrapped())
    with pytest.raises(RuntimeError, match="no learned partition"):
        evaluate_policy(model, wrapped())
    with pytest.raises(RuntimeError, match="PartitionUpdateCallback"):
        model.learn(10)
    with pytest.raises(ValueError, match="Found no partition"):
        wrapped(model)
    with pytest.raises(ValueError, match="learned nothing"):
        AggregateObservation(gym.make("CartPole-v1"), ODAPartition())
    with pytest.raises(ValueError, match="needs a training env wrapped"):
        ODAQ("MlpPolicy", "CartPole-v1").learn(10, PartitionUpdateCallback())
    with pytest.raises(ValueError, match="evaluation env must be wrapped"):
        model.learn(10, PartitionUpdateCallback(eval_envs=[make_vec_env("CartPole-v1")]))


def test_freeze_after():
    env = wrapped()
    model = idle(env).learn(600, PartitionUpdateCallback(freeze_after=250))
    assert env.partition.frozen and env.partition.seen == 250
    assert snapshot(partition_of(model)) == snapshot(env.partition)


def test_wrapper_order():
    with pytest.raises(ValueError, match=r"VecNormalize\(VecAggregateObservation\(env\)\)"):
        VecAggregateObservation(VecNormalize(make_vec_env("CartPole-v1")))
    env = VecNormalize(wrapped())
    model = idle(env).learn(400, PartitionUpdateCallback(freeze_after=200))
    assert np.abs(model.replay_buffer.observations[399] - env.venv.partition.centres).sum(axis=1).min() < 1e-6


@each_family
def test_awkward_spaces_behind_the_wrapper(family):
    parts = spaces.Dict(a=spaces.Box(-1e-9, 1e-9, (1, 2)), b=spaces.Discrete(2, start=7))
    env = wrapped(family, "cell", lambda: Contextual(parts, pay=lambda obs, action: 0))
    idle(env).learn(500, PartitionUpdateCallback())
    assert len(set(env.partition.assign(env.partition.sample[:400]))) > 8

    states = wrapped(family, "cell", lambda: Contextual(spaces.Discrete(4, start=7), pay=lambda obs, action: 0))
    assert list(states.partition.assign([7, 10])) == [0, 3]

    broken = wrapped(family, env=lambda: Contextual(draw=lambda env: np.float32([0, np.nan if env.steps == 50 else 0])))
    with pytest.raises(ValueError, match="env 0, coordinate 1"):
        idle(broken).learn(100, PartitionUpdateCallback())
    assert broken.partition.seen == 49


def test_ppo_learns_behind_an_adapting_wrapper():
    env = wrapped(env=Contextual, n_envs=4)
    model = PPO("MlpPolicy", env, n_steps=64, learning_rate=3e-3, n_epochs=4, seed=0).learn(3000, PartitionUpdateCallback())
    assert evaluate_policy(model, wrapped(model, env=Contextual), 300)[0] > 0.75


def test_the_gym_wrapper_applies_a_frozen_copy(tmp_path):
    model = ODAQ("MlpPolicy", "CartPole-v1", max_cells=16, seed=0).learn(600)
    model.partition.save(tmp_path / "cells.npz")
    raw = gym.make("CartPole-v1").reset(seed=1)[0]
    for source in (model, model.partition, tmp_path / "cells.npz"):
        env = AggregateObservation(gym.make("CartPole-v1"), source, "cell")
        assert env.reset(seed=1)[0] == model.cell(raw) and env.observation_space == spaces.Discrete(16)
        before = snapshot(env.partition)
        assert len({env.observation(np.full(4, 1e3)) for _ in range(500)}) == 1
        assert snapshot(env.partition) == before and not model.partition.frozen
    with pytest.raises(ValueError, match="does not fit"):
        AggregateObservation(gym.make("MountainCar-v0"), model)


def test_pasa_on_states_is_not_fitted_before_it_adapts():
    env = wrapped("pasa", "cell", "Taxi-v4")
    with pytest.raises(RuntimeError, match="no learned partition"):
        evaluate_policy(idle(env), env)


def test_a_family_name_is_never_a_file_and_bins_size_the_space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.zip").touch()
    env = VecAggregateObservation(make_vec_env("MountainCar-v0"), "grid", "cell", partition_kwargs={"bins": 5})
    assert env.observation_space == spaces.Discrete(25)
