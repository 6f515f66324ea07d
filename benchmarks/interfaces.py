"""
Time the calls that users make, on small and large inputs.

Each figure is CPU time as a ratio to a yardstick from the same run: stepping the env alone, DQN (two layers of 256,
as in the Zoo) on the same observations, or pandas. The yardsticks' own rows are in microseconds.
"""

import argparse
import io
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_stateagg import Log, PASASarsa, VecAggregateObservation, plots
from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.export import to_c, to_onnx
from sb3_stateagg.values import ESTIMATORS

STATES = 500
PERIOD = 50_021


class Case(NamedTuple):
    coordinates: int = 8  #: 0 for a Discrete observation
    cells: int = 256
    actions: spaces.Space = spaces.Discrete(2)
    envs: int = 1
    steps: int = 10_000  #: of learn(), and rows of a log that is read. A cell is earned every 20.
    shown: int = 3000  #: steps for fit() and imitate()
    batch: int = 10_000


#: A middling case, and others that differ from it in one respect.
CASES = {
    "base": Case(),
    "small": Case(coordinates=2, cells=16),
    "64-coordinates": Case(coordinates=64),
    "256-coordinates": Case(coordinates=256),
    "2048-cells": Case(cells=2048, steps=42_000),
    "64-envs": Case(envs=64),
    "18-actions": Case(actions=spaces.Discrete(18)),
    "continuous": Case(actions=spaces.Box(-1, 1, (4,))),
    "factored": Case(actions=spaces.MultiDiscrete([3] * 4)),
    "states": Case(coordinates=0, cells=STATES),
}
SLOW = ["256-coordinates"]  # run only on request


@cache
def observations(coordinates):
    rng = np.random.default_rng(0)
    return rng.normal(size=(PERIOD, coordinates)).astype(np.float32) if coordinates else rng.integers(STATES, size=PERIOD)


class Drift(gym.Env):
    """Nearly free to step, so that our own cost shows. Observations are noise, and the reward depends on their sign."""

    def __init__(self, coordinates, actions):
        self.observation_space = spaces.Box(-9, 9, (coordinates,)) if coordinates else spaces.Discrete(STATES)
        self.action_space, self.states, self.time = actions, observations(coordinates), 0
        self.signs = (self.states[:, :2].sum(axis=1) > 0 if coordinates else self.states % 2 > 0).tolist()

    def reset(self, *, seed=None, options=None):
        self.time += 700 * (seed or 0)
        return self.states[self.time % PERIOD], {}

    def step(self, action):
        reward = float((action.item(0) > 0) == self.signs[self.time % PERIOD])
        self.time += 1
        return self.states[self.time % PERIOD], reward, self.time % 200 == 0, False, {}


def once(call):
    """CPU seconds of one call."""
    start = time.process_time()
    call()
    return time.process_time() - start


def seconds(call, budget=0.02):
    """CPU seconds per call, after one call to warm up."""
    call()
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < budget:
        for _ in range(calls or 1):
            call()
        calls += calls or 1
    return elapsed / calls


def save_and_load(model):
    model.save(file := io.BytesIO())
    type(model).load(file)


def training(case, env, make, model):
    """Per step of one env. Trains ``model``, which the later groups use."""
    actions = np.array([case.actions.sample() for _ in range(case.envs)])
    env.reset()
    yield "Env step", seconds(partial(env.step, actions), 0.2) / case.envs
    yield "`learn`", once(partial(model.learn, case.steps)) / case.steps
    wrapper = VecAggregateObservation(env, model)
    wrapper.learning = True
    yield "`VecAggregateObservation`", seconds(partial(wrapper.step, actions)) / case.envs
    logs = []
    yield "`Log.record`", once(lambda: logs.append(Log.record(env, None, case.shown, seed=0))) / case.shown
    if model.replay_buffer is not None:
        yield "`fit`", once(partial(make().fit, logs[0], progress_bar=False)) / case.shown
        choices = [case.actions.sample() for _ in range(8)]
        imitate = partial(make().imitate, lambda obs: choices[int(obs.item(0)) % 8], case.shown)
        yield "`imitate`", once(imitate) / case.shown
        if case.coordinates:  # a table of states may need all its cells
            yield "`shrink(16)`", once(partial(model.shrink, 16)) / case.steps


def one_observation(model, dqn, obs):
    yield "DQN's `predict`, one", seconds(partial(dqn.predict, obs, deterministic=True), 0.1)
    yield "`predict`", seconds(partial(model.predict, obs, deterministic=True))
    if not (codec := model.policy.action_codec).continuous:
        masks = np.ones(sum(codec.counts), bool)
        yield "`predict`, masked", seconds(partial(model.predict, obs, deterministic=True, action_masks=masks))
    yield "`status`, first call", once(partial(model.status, obs))
    for call in (model.status, model.explain):
        yield f"`{call.__name__}`", seconds(partial(call, obs))


def many_observations(model, dqn, batch):
    yield "DQN's `predict`, batch", seconds(partial(dqn.predict, batch, deterministic=True), 0.1)
    yield "`predict`, batch", seconds(partial(model.predict, batch, deterministic=True))
    for call in (model.q_values, model.cell, model.uncertainty, model.status):
        yield f"`{call.__name__}`, batch", seconds(partial(call, batch))


def whole_model(case, env, model, dqn, folder):
    yield "DQN's `save` + `load`", seconds(partial(save_and_load, dqn), 0.1)
    yield "`save` + `load`", seconds(partial(save_and_load, model))
    yield "`to_c`", once(partial(to_c, model, folder / "policy.h"))
    yield "`to_onnx`", once(partial(to_onnx, model, folder / "policy.onnx"))
    for call in (model.summary, model.cell_table):
        yield f"`{call.__name__}`", once(call)
    if case.coordinates:
        yield "`plot_cells`", once(partial(plots.plot_cells, model))
    if model.partition.bounds() is None:
        model = PASASarsa("MlpPolicy", env, estimator="fitted_table", max_cells=case.cells, seed=0).learn(case.steps)
    yield "`rules`", once(model.rules)


def reading_logs(case, folder):
    x = observations(case.coordinates)[: case.steps].reshape(case.steps, -1)
    frame = pd.DataFrame(x.astype(float).round(6)).add_prefix("x")
    names, path = list(frame), folder / "log.csv"
    frame = frame.assign(action=np.arange(len(x)) % 2, reward=frame["x0"], run=np.arange(len(x)) // 200)
    frame.to_csv(path, index=False)
    yield "`pandas.read_csv`", seconds(partial(pd.read_csv, path))
    for read, source in (("from_csv", path), ("from_dataframe", frame)):
        yield f"`Log.{read}`", seconds(partial(getattr(Log, read), source, names, "action", "reward", episode="run"))
    yield "`Log.from_arrays`", seconds(partial(Log.from_arrays, x, frame["action"].to_numpy(), frame["reward"].to_numpy()))


def measure(case, algorithm, estimator, folder):
    """A column of the table, with each figure under the number of its group and its call."""
    env, kwargs = DummyVecEnv([partial(Drift, case.coordinates, case.actions)] * case.envs), {}
    if algorithm.startswith("grid") and 2**case.coordinates > case.cells:
        kwargs["bins"] = [1 + (2 ** (j + 1) <= case.cells) for j in range(case.coordinates)]
    make = partial(
        ALGORITHMS[algorithm], "MlpPolicy", env, estimator=estimator, max_cells=case.cells, partition_kwargs=kwargs, seed=0
    )
    listed = case.actions if isinstance(case.actions, spaces.Discrete) else spaces.Discrete(2)
    dqn = DQN("MlpPolicy", Drift(case.coordinates, listed), buffer_size=1, policy_kwargs={"net_arch": [256, 256]})
    model, batch, column = make(), observations(case.coordinates)[: case.batch], {}
    case.actions.seed(0)
    groups = [
        training(case, env, make, model),
        one_observation(model, dqn, batch[0]),
        many_observations(model, dqn, batch),
        whole_model(case, env, model, dqn, folder),
        reading_logs(case, folder),
    ]
    for number, group in enumerate(groups):
        name, yardstick = next(group)
        column[number, f"**{name}, µs**"] = yardstick * 1e6
        column |= {(number, call): cost / yardstick for call, cost in group}
    return column


def print_table(title, columns):
    print(f"\n| {title} | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for row in sorted(dict.fromkeys(row for column in columns.values() for row in column), key=lambda row: row[0]):
        figures = [f"{float(f'{column[row]:.2g}'):,g}" if row in column else "" for column in columns.values()]
        print(f"| {row[1]} | " + " | ".join(figures) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=["odaq"])
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=[None], help="default: each algorithm's own")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[name for name in CASES if name not in SLOW])
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for algorithm in args.algorithms:
            for estimator in args.estimators:
                run = partial(measure, algorithm=algorithm, estimator=estimator, folder=Path(folder))
                needs_distances = estimator in ("fitted_gp", "td_gp")
                cases = {name: CASES[name] for name in args.cases if CASES[name].coordinates or not needs_distances}
                for kind in {(type(case.actions), not case.coordinates): case for case in cases.values()}.values():
                    small = CASES["small" if kind.coordinates else "states"]
                    run(small._replace(actions=kind.actions, steps=400, shown=200, batch=10))  # imports, and compiles
                print_table(f"{algorithm}, {estimator or 'default'}", {name: run(case) for name, case in cases.items()})


if __name__ == "__main__":
    main()
