"""
Time every algorithm and estimator through every call that users make, on small and large inputs.

Each figure is a ratio to something measured in the same run: learn() to stepping the env alone, and the rest
to DQN (two layers of 256, as in the Zoo) on the same spaces.
"""

import argparse
import contextlib
import io
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_stateagg import VecAggregateObservation
from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.export import to_c
from sb3_stateagg.values import ESTIMATORS

#: Coordinates, cells, actions, envs: a middling case, then one size at a time.
SIZES = [(8, 256, 2, 1), (2, 256, 2, 1), (64, 256, 2, 1), (8, 16, 2, 1), (8, 2048, 2, 1), (8, 256, 18, 1), (8, 256, 2, 64)]


class Drift(gym.Env):
    """Nearly free to step, so that our own cost shows."""

    def __init__(self, coordinates, actions):
        self.observation_space, self.action_space = gym.spaces.Box(-9, 9, (coordinates,)), gym.spaces.Discrete(actions)
        self.states, self.time = np.random.default_rng(0).normal(size=(50_021, coordinates)).astype(np.float32), 0

    def reset(self, *, seed=None, options=None):
        self.time += 700 * (seed or 0)
        return self.states[self.time % 50_021], {}

    def step(self, action):
        self.time += 1
        return self.states[self.time % 50_021], float(action == 0), self.time % 200 == 0, False, {}


def seconds(call, budget=0.02):
    """CPU seconds per call, after one call to warm up."""
    call()
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < budget:
        for _ in range(calls or 1):
            call()
        calls += calls or 1
    return elapsed / calls


def common_calls(model, batch):
    def save_and_load():
        model.save(file := io.BytesIO())
        type(model).load(file)

    return [
        seconds(call)
        for call in (
            lambda: model.predict(batch[0], deterministic=True),
            lambda: model.predict(batch, deterministic=True),
            save_and_load,
        )
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument(
        "--sizes", nargs="+", type=lambda text: tuple(map(int, text.split(","))), default=SIZES, metavar="D,K,A,N"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    header = Path(tempfile.mkdtemp()) / "policy.h"
    print("| Coordinates, cells, actions, envs | Model | learn / env | predict 1 | predict 10k | save + load |", end=" ")
    print("q_values 10k | uncertainty 10k | export / save + load | wrapper / env |\n" + "|---" * 10 + "|")
    for size in args.sizes:
        coordinates, cells, actions, n_envs = size
        env = DummyVecEnv([partial(Drift, coordinates, actions)] * n_envs)
        batch, zeros, steps = env.envs[0].states[:10_000], np.zeros(n_envs, int), max(8000, 26 * cells)
        env.reset()
        bare = seconds(partial(env.step, zeros), 0.2)
        dqn = common_calls(DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [256, 256]}), batch)
        for name in args.algorithms:
            for estimator in ESTIMATORS:
                bins = {"bins": [2] * min(cells.bit_length() - 1, coordinates) + [1] * (coordinates - cells.bit_length() + 1)}
                kwargs = bins if name.startswith("grid") and 2**coordinates > cells else {}
                make = partial(
                    ALGORITHMS[name], "MlpPolicy", env, estimator=estimator, max_cells=cells, partition_kwargs=kwargs, seed=0
                )
                if size == args.sizes[0]:
                    make().learn(300)
                start = time.process_time()
                model = make().learn(steps)
                learning = (time.process_time() - start) / steps * n_envs
                ours = common_calls(model, batch)
                with contextlib.closing(VecAggregateObservation(env, model)) as wrapper:
                    wrapper.learning = True
                    ratios = [
                        learning / bare,
                        *np.divide(ours, dqn),
                        seconds(partial(model.q_values, batch)) / dqn[1],
                        seconds(partial(model.uncertainty, batch)) / dqn[1],
                        seconds(partial(to_c, model, header)) / dqn[2],
                        seconds(partial(wrapper.step, zeros)) / bare,
                    ]
                print(f"| {size} | {name}, {estimator} | " + " | ".join(f"{ratio:.3g}" for ratio in ratios) + " |", flush=True)


if __name__ == "__main__":
    main()
