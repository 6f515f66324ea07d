"""One timed training run and its evaluation: the unit of every learning benchmark."""

import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import yaml
from stable_baselines3.common import env_util
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from threadpoolctl import threadpool_limits

EVALUATION_EPISODES = 100
EVALUATION_SEED = 1_000_000


def make_vec_env(env: str | Callable[[], gym.Env], n_envs: int = 1, seed: int | None = None) -> Any:
    """Envs as the Zoo makes them. Given an id, SB3 asks for rendering, and LunarLander then simulates its exhaust."""
    return env_util.make_vec_env(partial(gym.make, env) if isinstance(env, str) else env, n_envs, seed)


def zoo_entries(package: str, file: str) -> dict[str, Any]:
    """An RL Zoo config that ships in ``package``."""
    return yaml.safe_load((files(package) / file).read_text(encoding="utf-8"))


def zoo_settings(package: str, file: str, env_id: str) -> dict[str, Any]:
    """Its entry for ``env_id``."""
    entries = zoo_entries(package, file)
    settings = dict(entries.get(env_id) or entries["default"])
    if "policy_kwargs" in settings:
        settings["policy_kwargs"] = eval(settings["policy_kwargs"])  # as the Zoo reads it
    for key, value in settings.items():
        if str(value).startswith("lin_"):
            settings[key] = LinearSchedule(float(value[4:]), 0, 1)
    return settings


def evaluate(model: Any, env: str | Callable[[], gym.Env], episodes: int = EVALUATION_EPISODES) -> float:
    """Mean greedy return, on starts that training never saw."""
    envs = make_vec_env(env, n_envs=10, seed=EVALUATION_SEED)
    return float(np.mean(evaluate_policy(model, envs, episodes, return_episode_rewards=True)[0]))


def describe(scores: list[float], decimals: int = 0) -> str:
    """Two table cells: the median, and every seed's score."""
    texts = [f"{score:.{decimals}f}" if abs(score) >= 10 else f"{score:.2f}" for score in [np.median(scores), *scores]]
    return f"{texts[0]} | {', '.join(texts[1:])}"


def sampled_cost(algorithm: str, env: str | Callable[[], gym.Env], settings: dict[str, Any], sample: int) -> float:
    """The CPU seconds of a whole run of one of SB3's algorithms, scaled up from ``sample`` steps after its warm-up."""
    settings = dict(settings)
    steps, envs = int(settings.pop("n_timesteps")), make_vec_env(env, settings.pop("n_envs", 1), seed=0)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        model = resolve_name(algorithm)(env=envs, seed=0, device="cpu", **settings)
        warm_up = getattr(model, "learning_starts", 0)
        model.learn(warm_up + 20 if warm_up else 0)
        before, start = model.num_timesteps, time.process_time()
        model.learn(sample, reset_num_timesteps=False)
        return (time.process_time() - start) / (model.num_timesteps - before) * (steps - warm_up)


def run(
    algorithm: str,
    env: str | Callable[[], gym.Env],
    settings: dict[str, Any],
    seed: int,
    episodes: int = EVALUATION_EPISODES,
    keep: bool = False,
    stops: tuple[int, ...] = (),
) -> dict[str, Any]:
    """
    Train ``algorithm`` (a dotted class name) on one thread, and score the final model. With ``keep``, return it too.

    It is also scored after the steps in ``stops``, which is not timed and does not change what it learns.
    A short untimed run comes first, so that no method is charged for lazy imports or compilation.
    """
    cls, settings = resolve_name(algorithm), dict(settings)
    steps, n_envs = int(settings.pop("n_timesteps")), settings.pop("n_envs", 1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        cls(env=make_vec_env(env), device="cpu", **settings).learn(1_300)
        envs = make_vec_env(env, n_envs=n_envs, seed=seed)
        start = time.process_time()
        model, seconds, scores = cls(env=envs, seed=seed, device="cpu", **settings), 0.0, []
        for stop in (*stops, steps):
            model.learn(stop - model.num_timesteps, reset_num_timesteps=False)
            seconds += time.process_time() - start
            scores.append(evaluate(model, env, episodes))
            start = time.process_time()
    monitor = envs.envs[0]  # type: ignore[attr-defined]
    times = np.array(monitor.get_episode_times())
    return {
        "steps": steps,
        **({"model": model} if keep else {}),
        "seconds": seconds,
        "score": scores[-1],
        "earlier": scores[:-1],
        "episode_steps": (n_envs * np.cumsum(monitor.get_episode_lengths())).tolist(),
        "episode_seconds": (times * seconds / times.max(initial=1e-9)).tolist(),
        "episode_returns": monitor.get_episode_rewards(),
    }
