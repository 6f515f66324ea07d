"""Learning with default settings must not regress. Each bar is below what most seeds reach, and far above a failure."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import cart, plants  # noqa: F401  (they register their envs)
from sb3_stateagg import ODAQ, PASASarsa
from tests.helpers import score


def trained(env, steps, seed, algorithm=ODAQ, n_envs=4, **kwargs):
    return algorithm("MlpPolicy", make_vec_env(lambda: gym.make(env), n_envs), seed=seed, **kwargs).learn(steps)


def most_seeds_pass(passes):
    """Two of three. Another machine rounds differently, which is as good as another seed."""
    first = [passes(seed) for seed in range(2)]
    return all(first) or (any(first) and passes(2))


@pytest.mark.parametrize(
    ("env", "steps", "episodes", "bar"),
    [
        ("Balance-v0", 30_000, 5, 950),
        ("SwingUp-v0", 30_000, 2, 750),
        ("Acrobot-v1", 25_000, 20, -95),
        ("LunarLander-v3", 50_000, 20, 150),
        ("MountainCar-v0", 25_000, 20, -115),
        ("MountainCarContinuous-v0", 20_000, 3, 88),
    ],
)
def test_odaq(env, steps, episodes, bar):
    assert most_seeds_pass(lambda seed: score(trained(env, steps, seed), env, episodes) >= bar)


@pytest.mark.parametrize(("algorithm", "n_envs"), [(ODAQ, 1), (ODAQ, 8), (PASASarsa, 1)])
def test_cartpole(algorithm, n_envs):
    assert score(trained("CartPole-v1", 15_000, 0, algorithm, n_envs)) >= 475


def test_an_unstable_plant_is_held_as_by_lqr_and_without_chatter():
    env = gym.make("Levitator-v0")
    model, obs, commands = trained("Levitator-v0", 15_000, 0), env.reset(seed=0)[0], []
    assert score(model, env, 10) > 0.9 * score(env.unwrapped.lqr, env, 10)
    env.reset(seed=0)
    for _ in range(150):
        commands.append(model.predict(obs, deterministic=True)[0])
        obs = env.step(commands[-1])[0]
    assert np.abs(np.diff(commands[100:], axis=0)).max() < 0.04


def test_the_score_outlasts_a_memory_that_fills_many_times():
    assert score(trained("CartPole-v1", 100_000, 0, buffer_size=15_000, max_cells=64)) >= 475
