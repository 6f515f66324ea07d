"""
Final greedy returns for every learning claim in the docs that has no neural baseline.

    python benchmarks/scores.py defaults pasa control planning actuators zoo envs long small masks finite wrapped
"""

import argparse
import io
import tracemalloc
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import plants
import tasks
import trial
from joblib import Parallel, delayed
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ, InfoActionMasks, PartitionUpdateCallback, VecAggregateObservation
from sb3_stateagg.algorithms import ALGORITHMS

STEPS = {
    "CartPole-v1": 25_000,
    "MountainCar-v0": 60_000,
    "Acrobot-v1": 50_000,
    "LunarLander-v3": 100_000,
    "Taxi-v4": 200_000,
    "Pendulum-v1": 20_000,
    "MountainCarContinuous-v0": 30_000,
}


def plain(algorithm, env, steps, seed, stops=(), **settings):
    settings = {"policy": "MlpPolicy", **settings, "n_timesteps": steps}
    run = trial.run(f"sb3_stateagg.{algorithm}", env, settings, seed, stops=stops)
    earlier = {f"after {stop:,}": score for stop, score in zip(stops, run["earlier"], strict=True)}
    return {"": run["score"], "CPU seconds": run["seconds"], **earlier}


def against_lqr(name, seed):
    """The share of LQR's return, and how far a settled command moves in a step, as a percentage of its range."""
    env, settings = gym.make(f"plants:{name}-v0"), {"policy": "MlpPolicy", "n_timesteps": 30_000}
    run = trial.run("sb3_stateagg.ODAQ", f"plants:{name}-v0", settings, seed, keep=True, stops=(10_000,))
    model = run["model"]
    lqr = SimpleNamespace(predict=lambda obs, **_: (env.unwrapped.lqr(obs), None))
    envs, commands = trial.make_vec_env(env.spec.id, 20, trial.EVALUATION_SEED), []
    obs = envs.reset()
    for _ in range(plants.LENGTH):
        commands.append(model.predict(obs, deterministic=True)[0])
        obs = envs.step(commands[-1])[0]
    percent = 100 / trial.evaluate(lqr, env.spec.id)
    return {
        "% of LQR's return": percent * run["score"],
        "the same after 10,000": percent * run["earlier"][0],
        "CPU seconds": run["seconds"],
        "% moved per step": 50 * np.abs(np.diff(commands[-50:], axis=0)).mean(),
    }


def many_actuators(actuators, seed):
    """A stable linear plant with 27 coordinates, which costs almost nothing to step."""
    return plain("ODAQ", partial(tasks.Linear, 27, actuators), 10_000, seed)


def configured(name, env, seed):
    settings = trial.zoo_settings("sb3_stateagg.zoo_configs", f"{name}.yml", env)
    if settings.pop("env_wrapper", None):  # the only one in the configs
        env = lambda env=env: InfoActionMasks(gym.make(env))  # noqa: E731
    return {"": trial.run(f"sb3_stateagg.{ALGORITHMS[name].__name__}", env, settings, seed)["score"]}


def resumed(env, seed):
    """With default settings: as trained, and after a save, a load and more steps."""
    run = trial.run("sb3_stateagg.ODAQ", env, {"policy": "MlpPolicy", "n_timesteps": STEPS[env]}, seed, keep=True)
    run["model"].save(file := io.BytesIO())
    later = trial.evaluate(ODAQ.load(file, gym.make(env)).learn(10_000), env)
    return {"": run["score"], "CPU seconds": run["seconds"], "10,000 steps after loading": later}


def long_run(seed):
    """Memory is the peak that Python and NumPy allocate for a whole model, over the last steps and an adaptation."""
    model = ODAQ("MlpPolicy", trial.make_vec_env("CartPole-v1", 8), seed=seed).learn(970_000)
    model.save(file := io.BytesIO())
    tracemalloc.start()
    model = ODAQ.load(file, model.get_env()).learn(30_000)
    model.partition.adapt(model.policy.estimator.guide())
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return {"": trial.evaluate(model, "CartPole-v1"), "peak MB": megabytes}


def masked_taxi(steps, seed):
    make = partial(make_vec_env, "Taxi-v4", wrapper_class=InfoActionMasks)
    model = ODAQ("MlpPolicy", make(), seed=seed).learn(steps)
    with_masks = evaluate_with_masks(model, make(10, trial.EVALUATION_SEED), trial.EVALUATION_EPISODES)[0]
    return {"with masks": with_masks, "without": plain("ODAQ", "Taxi-v4", steps, seed)[""]}


def finite(env_id, kwargs, seed):
    """Reward per step with the config's 140 cells, on a new MDP for each seed."""
    env = partial(gym.make, env_id, mdp_seed=seed, **kwargs)
    settings = trial.zoo_settings("sb3_stateagg.zoo_configs", "pasa_sarsa.yml", env_id)
    return {
        name: trial.run(f"sb3_stateagg.{name}", env, settings, seed)["score"] / 1000 for name in ("PASASarsa", "GridSarsa")
    }


def wrapped(algorithm, seed):
    settings = trial.zoo_settings("sb3_stateagg.zoo_configs", f"{algorithm.__name__.lower()}_oda.yml", "CartPole-v1")
    (wrapper,), (callback,) = (settings.pop(key)[0].values() for key in ("vec_env_wrapper", "callback"))
    env = VecAggregateObservation(make_vec_env("CartPole-v1", settings.pop("n_envs", 1)), **wrapper)
    steps = settings.pop("n_timesteps")
    algorithm(env=env, seed=seed, **settings).learn(steps, PartitionUpdateCallback(**callback)).save(file := io.BytesIO())
    model = algorithm.load(file)
    env = VecAggregateObservation(make_vec_env("CartPole-v1", 10, trial.EVALUATION_SEED), model, wrapper["output"])
    return {"": evaluate_policy(model, env, trial.EVALUATION_EPISODES)[0]}


def zoo_rows():
    compared = {*list(STEPS)[:4], "Pendulum-v1"}  # compare.py has these
    for name in ALGORITHMS:
        for env in trial.zoo_entries("sb3_stateagg.zoo_configs", f"{name}.yml"):
            if env not in ("default", *FINITE) and not (name == "odaq" and env in compared):
                yield f"{name}, {env}", partial(configured, name, env)


FINITE = {"RewardGridworld-v0": {}, "RandomMDP-v0": {"n_states": 1000}}
CAPPED_CARTPOLE = partial(gym.make, "CartPole-v1", max_episode_steps=1000)
SUITES = {
    "defaults": {f"{env}, {steps:,}": partial(resumed, env) for env, steps in STEPS.items()},
    "pasa": {
        f"{env}, {steps:,}": partial(plain, "PASASarsa", env, steps) for env, steps in STEPS.items() if "Lunar" not in env
    },
    "control": {
        **{
            f"{env}, 30,000": partial(plain, "ODAQ", f"cart:{env}-v0", 30_000, stops=(12_000,))
            for env in ("Balance", "SwingUp")
        },
        **{name: partial(against_lqr, name) for name in plants.PLANTS},
        **{f"{name}, 30,000": partial(plain, "ODAQ", f"tasks:{name}-v0", 30_000) for name in tasks.TASKS},
    },
    "planning": {
        "Pendulum-v1, 1,000": partial(plain, "ODAQ", "Pendulum-v1", 1000),
        "Pendulum-v1, 20,000, planning=False": partial(plain, "ODAQ", "Pendulum-v1", 20_000, planning=False),
        "CartPole-v1, 10,000, planning=True": partial(plain, "ODAQ", "CartPole-v1", 10_000, stops=(2500, 5000), planning=True),
        "Acrobot-v1, 12,500, planning=True": partial(plain, "ODAQ", "Acrobot-v1", 12_500, planning=True),
    },
    "actuators": {f"{n} actuators, 10,000": partial(many_actuators, n) for n in (8, 32)},
    "zoo": dict(zoo_rows()),
    "envs": {f"{env}, 8 envs": partial(plain, "ODAQ", env, STEPS[env], n_envs=8) for env in list(STEPS)[:4]},
    "long": {"CartPole-v1, 1,000,000": long_run},
    "small": {
        **{f"CartPole to 1000, {k} cells": partial(plain, "ODAQ", CAPPED_CARTPOLE, 50_000, max_cells=k) for k in (16, 28)},
        "CartPole-v1, 40 cells": partial(plain, "ODAQ", "CartPole-v1", 25_000, max_cells=40),
    },
    "masks": {f"Taxi-v4, {steps:,}": partial(masked_taxi, steps) for steps in (5000, 10_000, 20_000)},
    "finite": {env: partial(finite, env, kwargs) for env, kwargs in FINITE.items()},
    "wrapped": {algorithm.__name__: partial(wrapped, algorithm) for algorithm in (PPO, DQN)},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="", help="run only the rows whose name holds this")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    for suite in args.suites:
        rows = {name: row for name, row in SUITES[suite].items() if args.only in name}
        runs = Parallel(args.jobs, return_as="generator")(
            delayed(row)(seed=seed) for row in rows.values() for seed in args.seeds
        )
        print(f"\n| {suite} | Median | Each seed |\n|---|---|---|")
        for name in rows:
            results = [next(runs) for _ in args.seeds]
            for key in results[0]:
                print(
                    f"| {name}{key and ', '}{key} | {trial.describe(np.array([each[key] for each in results]))} |", flush=True
                )


if __name__ == "__main__":
    main()
