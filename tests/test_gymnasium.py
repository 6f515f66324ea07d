"""Our envs and wrappers under Gymnasium's tools, and around VecEnvs that keep SB3's conventions loosely."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from sb3_stateagg import AggregateObservation, GridPartition, InfoActionMasks, VecAggregateObservation

pytestmark = pytest.mark.filterwarnings("ignore:.*(different from the unwrapped|infinity)")


@pytest.fixture
def cells():
    return GridPartition(max_cells=81).fit(np.random.default_rng(0).normal(size=(200, 4)) / 20)


@pytest.mark.parametrize("output", ["centre", "cell", "membership"])
def test_aggregate_observation_is_checked_and_remade_from_its_spec(cells, output, tmp_path):
    cells.save(tmp_path / "cells.npz")
    env = AggregateObservation(gym.make("CartPole-v1"), tmp_path / "cells.npz", output)
    (tmp_path / "cells.npz").unlink()
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    assert again.observation_space == env.observation_space
    assert all(np.array_equal(again.reset(seed=seed)[0], env.reset(seed=seed)[0]) for seed in range(5))


def test_info_action_masks_is_checked_and_remade_from_its_spec():
    env = InfoActionMasks(gym.make("Taxi-v4"))
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    expected = again.reset(seed=0)[1]["action_mask"]
    assert np.array_equal(again.action_masks(), expected)


@pytest.mark.parametrize("name", ["RandomMDP-v0", "RewardGridworld-v0"])
def test_finite_envs_render_their_state(name, capsys):
    check_env(gym.make(name).unwrapped)
    capsys.readouterr()
    human, ansi, picture = envs = [gym.make(name, render_mode=mode) for mode in ("human", "ansi", "rgb_array")]
    (state,) = {env.reset(seed=0)[0] for env in envs}
    assert capsys.readouterr().out.strip() == ansi.render()
    assert int(ansi.render().split()[1]) == state
    assert human.render() is None
    frame = picture.render()
    assert any(picture.reset(seed=seed)[0] != state for seed in range(1, 9))
    assert not np.array_equal(picture.render(), frame)
    with pytest.raises(ValueError, match="render_mode must be one of"):
        gym.make(name, render_mode="video")


class Loose(VecEnvWrapper):
    """Hands on ``edit(info)`` at the end of each episode."""

    def __init__(self, edit):
        super().__init__(make_vec_env("CartPole-v1", 2, seed=0, env_kwargs={"max_episode_steps": 3}))
        self.edit = edit

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, rewards, dones, tuple(self.edit(info) if done else info for info, done in zip(infos, dones, strict=True))


LAST = [0.01, -0.2, 0.03, 0.2]
SHARED = {"terminal_observation": LAST, "TimeLimit.truncated": True}


@pytest.mark.parametrize(
    ("edit", "known"),
    [
        (lambda info: {"TimeLimit.truncated": True}, False),
        (lambda info: info | {"terminal_observation": None}, False),
        (lambda info: info | {"terminal_observation": LAST}, True),
        (lambda info: info | {"terminal_observation": np.array([LAST])}, True),
        (lambda info: SHARED, True),
    ],
    ids=["missing", "none", "list", "batched", "shared"],
)
def test_a_last_observation_may_be_missing_or_raw(cells, edit, known):
    env = VecAggregateObservation(Loose(edit), cells, "cell")
    env.reset()
    infos = [env.step(np.zeros(2, int))[3] for _ in range(3)][-1]
    assert [info.get("terminal_observation") for info in infos] == [cells.assign(LAST) if known else None] * 2
    env = VecNormalize(VecAggregateObservation(Loose(edit), cells))
    assert PPO("MlpPolicy", env, n_steps=4, batch_size=8, n_epochs=1).learn(8).num_timesteps == 8
