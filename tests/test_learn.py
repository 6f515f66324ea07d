"""learn() as SB3's users know it."""

import csv
import inspect
import io
import itertools
import pydoc
import sys

import gymnasium as gym
import numpy as np
import pytest
import threadpoolctl
import torch
from gymnasium import spaces
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_stateagg import ODAQ, GridQ
from sb3_stateagg.agent.exploration import Exploration
from tests.helpers import BALANCED, Contextual, accuracy, each_algorithm, each_estimator, score, snapshot


@each_algorithm
@each_estimator
def test_the_seed_decides_the_model_and_evaluating_does_not(algorithm, estimator):
    def train(seed, callback=None):
        model = algorithm("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=16, seed=seed)
        return snapshot(model.learn(700, callback))

    evaluation = callbacks.EvalCallback(
        make_vec_env("CartPole-v1"), eval_freq=200, n_eval_episodes=1, deterministic=False, verbose=0
    )
    assert train(1) == train(1, evaluation) != train(2)


def test_nor_does_evaluating_change_a_model_that_plans():
    evaluation = callbacks.EvalCallback(
        make_vec_env("Pendulum-v1"), eval_freq=300, n_eval_episodes=1, deterministic=False, verbose=0
    )
    alone, watched = (ODAQ("MlpPolicy", "Pendulum-v1", seed=0).learn(700, callback) for callback in (None, evaluation))
    assert alone.policy.contest.planner.schedule is not None and snapshot(alone) == snapshot(watched)


def test_subprocesses_give_the_same_model():
    envs = [make_vec_env("CartPole-v1", 2), make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv)]
    dummy, subproc = (snapshot(ODAQ("MlpPolicy", env, seed=0).learn(1500)) for env in envs)
    envs[1].close()
    assert dummy == subproc


def test_vec_normalize_is_undone(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"))
    model = ODAQ("MlpPolicy", env, max_cells=64, seed=0).learn(6000)
    env.training = env.norm_reward = False
    assert np.abs(model.partition.centres[:, 2]).max() < 0.3  # radians, not z-scores
    model.save(tmp_path / "model")
    assert evaluate_policy(ODAQ.load(tmp_path / "model"), env, 3)[0] > BALANCED


def test_stock_callbacks(tmp_path):
    model = ODAQ("MlpPolicy", make_vec_env("CartPole-v1", 2), max_cells=16, seed=0)
    checkpoints = callbacks.CheckpointCallback(200, tmp_path, save_replay_buffer=True)
    evaluation = callbacks.EvalCallback(
        make_vec_env("CartPole-v1"), eval_freq=250, log_path=tmp_path, best_model_save_path=tmp_path
    )
    model.learn(1000, [checkpoints, evaluation, callbacks.LogEveryNTimesteps(2)], progress_bar=True)
    assert list(np.load(tmp_path / "evaluations.npz")["timesteps"]) == [500, 1000]
    assert ODAQ.load(tmp_path / "rl_model_800_steps").num_timesteps == 800
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_400_steps")
    assert len(model.replay_buffer) == 398  # as with DQN, a callback comes before its step is stored

    assert model.learn(10**6, callbacks.StopTrainingOnMaxEpisodes(3))._episode_num in (6, 7)
    stop = callbacks.EvalCallback(make_vec_env("CartPole-v1"), callbacks.StopTrainingOnRewardThreshold(5), eval_freq=10)
    assert model.learn(10**6, stop).num_timesteps == 20


def test_callback_hooks_and_locals():
    class Spy(callbacks.BaseCallback):
        def _on_rollout_start(self):
            events.append("start")

        def _on_rollout_end(self):
            events.append("end")

        def _on_training_end(self):
            events.append("done")

        def _on_step(self):
            assert self.locals["self"].partition.seen == self.num_timesteps - 1
            assert self.locals["new_obs"].shape == (1, 4) and self.locals["actions"].shape == self.locals["rewards"].shape
            return np.bool_(self.num_timesteps < 1500)

    events = []
    assert ODAQ("MlpPolicy", "CartPole-v1", max_cells=8).learn(5000, Spy()).num_timesteps == 1500
    assert events == ["start", "end", "start", "end", "done"]


@each_estimator
def test_a_callback_may_change_the_partition(estimator):
    model = ODAQ("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=32, partition_kwargs={"interval": 10**6}, seed=0)
    model.learn(1000, lambda *_: model.num_timesteps % 300 or model.partition.adapt() is not None)
    assert model.n_cells == len(model.policy.function.visits) == 32


def test_log_keys_and_schedules(tmp_path):
    model = ODAQ(
        "MlpPolicy",
        "CartPole-v1",
        lambda left: left,
        exploration_fraction=0.5,
        exploration_initial_eps=0.35,
        exploration_final_eps=0.2,
        seed=0,
    )
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(2000, log_interval=1)
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text(encoding="utf-8").splitlines()))
    assert set(rows[0]) == {
        *(f"rollout/{key}" for key in ("ep_rew_mean", "ep_len_mean", "exploration_rate")),
        *(f"time/{key}" for key in ("episodes", "fps", "time_elapsed", "total_timesteps")),
        *(f"train/{key}" for key in ("learning_rate", "loss", "n_updates")),
        *(f"aggregation/{key}" for key in ("cells", "temperature", "distortion")),
    }
    for row in rows:
        steps = int(row["time/total_timesteps"])
        assert float(row["rollout/exploration_rate"]) == pytest.approx(max(0.35 - 0.15 * steps / 1000, 0.2))
        assert float(row["train/learning_rate"]) == pytest.approx(1 - steps / 2000)


def test_a_short_trial_run_does_not_end_exploration():
    model, rates = GridQ("MlpPolicy", "FrozenLake-v1", exploration_fraction=0.8, seed=0).learn(100), []
    assert model.exploration_rate == 0.02
    model.learn(1900, lambda *_: rates.append(model.exploration_rate) or True)
    np.testing.assert_allclose(rates, np.maximum(0.35 - 0.33 * np.arange(100, 2000) / 1600, 0.02))


def test_thread_settings_are_left_alone():
    with threadpoolctl.threadpool_limits(2):
        before = torch.get_num_threads(), threadpoolctl.threadpool_info()
        ODAQ("MlpPolicy", "CartPole-v1").learn(500).uncertainty(np.zeros(4))
        assert (torch.get_num_threads(), threadpoolctl.threadpool_info()) == before


@each_algorithm
@each_estimator
def test_asking_changes_nothing_and_a_frozen_partition_stays_frozen(algorithm, estimator):
    model = algorithm("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=16, seed=0).learn(400)
    model.partition.freeze()
    before, cells, far = snapshot(model), snapshot(model.partition), np.full((500, 4), 1e3)
    model.predict(far), model.q_values(far), model.cell(far), model.uncertainty(far), model.explain(far[0]), model.cell_table()
    assert snapshot(model) == before
    assert snapshot(model.learn(400).partition) == cells


def test_settings_as_typed():
    typed = ODAQ(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate="1e-3",
        buffer_size="1e5",
        max_cells=16.0,
        train_freq=[500, "step"],
        estimator="Fitted-GP",
        partition_kwargs="dict(min_temperature='1e-3', standardize='False')",
        estimator_kwargs={"noise": "2e-1"},
        seed=0,
    ).learn(1e3)
    settings = {"partition_kwargs": {"min_temperature": 0.001, "standardize": False}, "estimator_kwargs": {"noise": 0.2}}
    clean = ODAQ("MlpPolicy", "CartPole-v1", max_cells=16, train_freq=500, seed=0, **settings).learn(1000)
    assert snapshot(typed) == snapshot(clean)
    assert typed.learning_rate == 0.001 and type(typed.max_cells) is int


def test_a_file_with_a_retired_setting_opens_and_acts_as_it_did():
    model = ODAQ("MlpPolicy", "CartPole-v1", max_cells=8, seed=0).learn(300)
    model.estimator_kwargs = {"learn_relevance": False}
    model.save(file := io.BytesIO())
    with pytest.warns(UserWarning, match="learn_relevance is no longer a setting"):
        loaded = ODAQ.load(file)
    np.testing.assert_array_equal(loaded.q_values(np.eye(4)), model.q_values(np.eye(4)))


@each_algorithm
@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"partition_kwargs": {"intervall": 5}}, "'intervall' in partition_kwargs.*interval_growth"),
        ({"estimator_kwargs": {"nois": 5}}, "'nois' in estimator_kwargs"),
        ({"partition_kwargs": "dict(interval=__import__('os').getpid())"}, "plain values"),
        ({"max_cells": 2.5}, "max_cells must be a whole number"),
        ({"gamma": 1.5}, "gamma must be between 0 and 1"),
        ({"gamma": "high"}, "gamma must be a number"),
        ({"estimator": "gp"}, "one of fitted_gp"),
        ({"train_freq": (1, "epoch")}, "one of step, episode"),
        ({"observation_names": "a, b"}, "has 2 names"),
        ({"exploration": "softmax"}, "one of boltzmann"),
    ],
)
def test_bad_settings(algorithm, kwargs, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", "CartPole-v1", **kwargs)


def test_a_dqn_script_needs_one_word_changed():
    zoo_dqn = {"learning_rate": 2.3e-3, "learning_starts": 1000, "train_freq": 256, "exploration_fraction": 0.16}
    with pytest.warns(UserWarning, match="ignores batch_size, policy_kwargs"):
        model = ODAQ("MlpPolicy", gym.make("CartPole-v1"), batch_size=64, policy_kwargs={"net_arch": [256]}, seed=0, **zoo_dqn)
    assert score(model.learn(8000)) > BALANCED
    with pytest.raises(TypeError, match=r"no argument 'max_cell'.*max_cells"):
        GridQ("MlpPolicy", "CartPole-v1", max_cell=3)


def test_nan_under_vec_normalize_leaves_a_model_that_saves(tmp_path):
    env = make_vec_env(
        lambda: Contextual(draw=lambda env: np.float32([0, np.nan if env.steps == 50 else env.steps % 2]), length=99)
    )
    model = ODAQ("MlpPolicy", VecNormalize(env))
    with pytest.raises(ValueError, match="env 0, coordinate 1"):
        model.learn(100)
    model.save(tmp_path / "model")
    assert ODAQ.load(tmp_path / "model").predict([0, 0], deterministic=True)[0] == 0


def test_vec_normalize_keeps_zeros_inside_a_divergences_domain():
    env = VecNormalize(make_vec_env(lambda: Contextual(draw=lambda env: np.float32([env.steps % 2, env.steps % 3]))))
    model = ODAQ("MlpPolicy", env, partition_kwargs={"divergence": "kl"}, seed=0).learn(400)
    assert model.replay_buffer.transitions.obs.min() == 0


def test_a_broken_schedule_is_named():
    with pytest.raises(ValueError, match="schedule gave nan"):
        GridQ("MlpPolicy", "FrozenLake-v1", lambda left: np.nan).learn(5)


def test_actions_stay_random_until_there_is_something_to_learn():
    class Keen(Exploration):
        def choose(self, function, x, masks, rate, draws):
            return function.actions.sample(np.array([[0.0, 1.0]]), masks, 0.0, rate, 0.0, draws)

    env = Contextual(pay=lambda obs, action: float(env.steps > 1500 and action), length=10**9)
    ODAQ("MlpPolicy", env, learning_starts=0, exploration=Keen, exploration_fraction=0, max_cells=4, seed=0).learn(3000)
    assert 0.2 < np.mean(env.actions[:1500]) < 0.8 < 0.9 < np.mean(env.actions[1600:])


def test_callbacks_see_and_edit_a_step_as_with_dqn():
    class Meddler(callbacks.BaseCallback):
        def _on_step(self):
            assert self.locals["env"] is self.model.get_env() and len(self.locals["replay_buffer"]) == self.num_timesteps - 1
            seen.append(np.r_[self.model._last_obs[0], self.locals["buffer_actions"]])
            self.locals["rewards"] += 100
            return self.num_timesteps < 300

    seen, model = [], ODAQ("MlpPolicy", "CartPole-v1", max_cells=8)
    data = model.learn(1000, Meddler()).replay_buffer.transitions
    np.testing.assert_array_equal(seen, np.c_[data.obs, data.action])
    assert set(data.reward) == {101}
    with pytest.raises(AttributeError, match="q_values"):
        _ = model.q_net


@pytest.mark.parametrize("episodes", [1, 3])
def test_with_an_episodic_train_freq_nothing_slow_happens_inside_an_episode(episodes):
    def note(local, _):
        steps.append((model.policy.function, model._episode_num))
        return True

    env = gym.make("CartPole-v1", max_episode_steps=40)
    steps, model = [], ODAQ("MlpPolicy", env, train_freq=(episodes, "episode"), max_cells=32, seed=0)
    model.learn(2500, note)
    changes = [(before[1], after[1]) for before, after in itertools.pairwise(steps) if after[0] is not before[0]]
    assert len(changes) > 8 and model.n_cells == 32
    assert all(after == before + 1 and after % episodes == 0 for before, after in changes)


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize("vec_env", [DummyVecEnv, SubprocVecEnv])
def test_a_bare_number_fills_a_box_of_one(parts, vec_env):
    def make():
        box, wrap = spaces.Box(-1, 1, (1,)), (lambda x: {"x": x}) if parts else (lambda x: x)
        env = Contextual(spaces.Dict(x=box) if parts else box, draw=lambda env: wrap(env.np_random.uniform(-1, 1)))
        env.pay = lambda obs, action: action == ((obs["x"] if parts else obs) > 0)
        return env

    envs = make_vec_env(
        make,
        vec_env_cls=vec_env,
        vec_env_kwargs={"start_method": "fork"} if vec_env is SubprocVecEnv and sys.platform == "linux" else {},
    )
    assert accuracy(ODAQ("MlpPolicy", envs, max_cells=8, seed=0).learn(800), make()) > 0.8
    envs.close()


@pytest.mark.parametrize("get_attr", ["none", "raises"])
def test_a_vec_env_that_offers_the_least(get_attr):
    class Bare(DummyVecEnv):
        @property
        def has_attr(self):
            raise AttributeError("has_attr")

        def get_attr(self, name, indices=None):
            if get_attr == "raises" and name != "render_mode":
                raise NotImplementedError
            return [None]

        def step_wait(self):
            obs, rewards, dones, infos = super().step_wait()
            return obs, rewards, dones, [{"TimeLimit.truncated": info["TimeLimit.truncated"]} for info in infos]

    env = gym.wrappers.TimeLimit(Contextual(length=7), 5)
    assert accuracy(ODAQ("MlpPolicy", Bare([lambda: env]), max_cells=16, seed=0).learn(1500), Contextual()) > 0.8


def test_help_shows_the_arguments():
    text = pydoc.render_doc(ODAQ, renderer=pydoc.plaintext)
    assert [name for name in inspect.signature(ODAQ).parameters if f":param {name}:" not in text] == [
        "_init_setup_model",
        "network_arguments",
    ]


def test_dqn_habits_work_or_say_why_not():
    model = ODAQ("MlpPolicy", Contextual(pay=lambda obs, action: 1, length=10**9), seed=0)
    model.gamma = 0.5
    np.testing.assert_allclose(model.learn(1000).q_values([0, 0]), 2, atol=0.01)
    with pytest.raises(RuntimeError, match="to_c"):
        torch.jit.trace(model.policy, torch.zeros(1, 2))
    with pytest.warns(UserWarning, match="suits a neural network"):
        GridQ("MlpPolicy", "CartPole-v1", learning_rate=1e-4)
    with pytest.raises(ValueError, match="MlpPolicy"):
        ODAQ("CnnPolicy", "CartPole-v1")
