"""
Learning with default settings must not break.

Each bar lies between what random actions score and the worst of many seeds. ``benchmarks/scores.py`` has the fine figures.
"""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import cart, plants  # noqa: F401  (they register their envs)
from sb3_stateagg import ODAQ, PASASarsa
from tests.helpers import BALANCED, score


def trained(env, steps, algorithm=ODAQ, n_envs=4, **kwargs):
    return algorithm("MlpPolicy", make_vec_env(lambda: gym.make(env), n_envs), seed=0, **kwargs).learn(steps)


@pytest.mark.parametrize(
    ("env", "steps", "episodes", "bar"),
    [
        ("Balance-v0", 7000, 3, 200),
        ("SwingUp-v0", 7000, 1, 350),
        ("Acrobot-v1", 8000, 5, -250),
        ("LunarLander-v3", 28_000, 10, -80),
        ("MountainCar-v0", 10_000, 10, -150),
        ("MountainCarContinuous-v0", 5000, 3, 50),
    ],
)
def test_odaq(env, steps, episodes, bar):
    assert score(trained(env, steps), env, episodes) > bar


@pytest.mark.parametrize(("algorithm", "n_envs"), [(ODAQ, 1), (ODAQ, 8), (PASASarsa, 1)])
def test_cartpole(algorithm, n_envs):
    assert score(trained("CartPole-v1", 6000, algorithm, n_envs)) > BALANCED


def test_an_unstable_plant_is_held_as_by_lqr_and_without_chatter():
    env = gym.make("Levitator-v0")
    model, obs, commands = trained("Levitator-v0", 11_000), env.reset(seed=0)[0], []
    assert score(model, env, 10) > 0.7 * score(env.unwrapped.lqr, env, 10)
    env.reset(seed=0)
    for _ in range(150):
        commands.append(model.predict(obs, deterministic=True)[0])
        obs = env.step(commands[-1])[0]
    assert np.abs(np.diff(commands[100:], axis=0)).max() < 0.04


def test_the_score_outlasts_a_memory_that_fills_many_times():
    model = trained("CartPole-v1", 30_000, n_envs=8, buffer_size=6000, max_cells=64)
    assert np.mean([score(model.learn(5000), episodes=2) for _ in range(4)]) > BALANCED
