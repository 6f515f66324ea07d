"""
Final returns of fit() on logs of 10,000 steps, and of imitate() with 32 cells.

    python benchmarks/offline.py
"""

import argparse
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import plants  # noqa: F401  (it registers its envs)
import trial
from joblib import Parallel, delayed

from sb3_stateagg import ODAQ, Log

STEPS = 10_000


def swing_up(obs):
    """Pump energy into the pendulum, and catch it at the top."""
    cos, sin, spin = obs
    energy = spin**2 / 2 + 15 * (cos - 1)
    torque = -10 * np.arctan2(sin, cos) - 2 * spin if cos > 0.8 else 0.5 * (abs(spin) < 0.05) - energy * spin / 2
    return np.float32([np.clip(torque, -2, 2)])


CONTROLLERS = {
    "CartPole-v1": lambda obs: int(obs @ [0.1, 0.5, 6, 1.5] > 0),
    "Pendulum-v1": swing_up,
    **{name: gym.make(name).unwrapped.lqr for name in ("Levitator-v0", "Helicopter-v0")},
}


def behaviour(env, kind, seed):
    """The good controller; the same with half its choices random, or noise of a quarter of the range; or random actions."""
    good, space, rng = CONTROLLERS[env], gym.make(env).action_space, np.random.default_rng(seed)
    space.seed(seed)
    if kind != "noisy":
        return (lambda obs: space.sample()) if kind == "random" else good
    if space.shape:
        return lambda obs: np.float32(np.clip(good(obs) + rng.normal(0, space.high / 2), space.low, space.high))
    return lambda obs: good(obs) if rng.random() < 0.5 else space.sample()


def measure(env, kind, seed):
    policy = behaviour(env, kind, seed)
    if kind == "teacher":
        return trial.evaluate(ODAQ("MlpPolicy", gym.make(env), max_cells=32, seed=seed).imitate(policy, STEPS), env)
    return trial.evaluate(ODAQ("MlpPolicy", None, seed=seed).fit(Log.record(env, policy, STEPS, seed=seed), False), env)


def own_return(env, kind):
    policy = behaviour(env, kind, 0)
    return trial.evaluate(SimpleNamespace(predict=lambda batch, **_: (np.array([policy(obs) for obs in batch]), None)), env)


def main():
    kinds = ["good", "noisy", "random", "teacher"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=CONTROLLERS, default=list(CONTROLLERS))
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    print("| Task | Source | Its return | Median return | Each seed |\n" + "|---" * 5 + "|")
    with Parallel(-1) as parallel:
        for env in args.tasks:
            for kind in args.kinds:
                *scores, own = parallel(
                    [*(delayed(measure)(env, kind, seed) for seed in args.seeds), delayed(own_return)(env, kind)]
                )
                print(f"| {env} | {kind} | {own:.0f} | {trial.describe(scores)} |", flush=True)


if __name__ == "__main__":
    main()
