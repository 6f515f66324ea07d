"""
Figs. 1 and 2 of "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning".

CartPole is capped at 1000 steps. An aggregate state is a cell and an action, or one joint codevector.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from joblib import Parallel, delayed
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_stateagg import ODAQ, plots
from sb3_stateagg.partitions import Guide
from sb3_stateagg.values.online import TDTable

PAPER = {  # read from its Fig. 2: aggregate states -> steps balanced
    "Grid": {16: 10, 81: 30, 256: 140, 625: 245},
    "SOM": {16: 10, 81: 15, 256: 230, 625: 545},
    "Joint, td_table, from a grid": {56: 190, 118: 195, 136: 430, 202: 845, 252: 920},
}
SIZES = (32, 56, 126, 252)
MAX_STEPS = 1000
N_ENVS = 32
FIRST_TUNING_SEED = 100

GRID_BINS = {32: [1, 1, 4, 4], 56: [1, 1, 7, 4], 126: [1, 3, 7, 3], 252: [1, 3, 7, 6]}
GRID_LIMITS = np.array([2.4, 1.0, 0.1, 0.8])  # as in the paper, the grid's limits are set by hand
PAPER_LIMITS = np.array([1.0, 4.0, 1.0, 4.0])

#: What --tune tries, for each of these settings that a method has.
SEARCH = {
    "gamma": (0.9, 0.95, 0.97, 0.99),
    "rate": (0.3, 0.6, 1.0),  # the first learning rate
    "initial_eps": (0.3, 1.0),
    "final_eps": (0.02, 0.1, 0.2),
    "interval": (100, 500, 1000, 2000),
    "width": (0.25, 0.5, 1.0),  # of a grid, as a share of GRID_LIMITS
    "step_size": (0.006, 0.025, 0.1),
    "settle": (0.005, 0.015, 0.05, 0.15, 0.45, None),
    "noise": (0.01, 0.1, 0.5, 1.5),
}
PARTITION_KEYS = ("interval", "step_size", "settle")
ESTIMATOR_KEYS = ("noise", "subtract")


class TableByNeed(TDTable):
    """Draws cells to the states of high value, where a good policy spends its time."""

    def guide(self):
        partition = self.partition
        points = partition.sample[: partition.seen]
        values = self.function.scores(points).max(axis=1)
        if not np.ptp(values):
            return None
        need = np.exp(np.minimum((values - values.mean()) / values.std(), 3))
        rng = np.random.default_rng([partition.seed, partition.seen])
        return Guide(points[rng.choice(len(points), len(points), p=need / need.sum())])


def online(gamma, rate, initial_eps, final_eps, **own):
    return {"estimator": "td_table", "gamma": gamma, "rate": rate, "initial_eps": initial_eps, "final_eps": final_eps, **own}


JOINT, GP = {"joint_actions": True}, {"estimator": "td_gp"}
TABLE = online(0.99, 0.6, 0.3, 0.02, interval=500, settle=0.15)
JOINT_GP = online(0.97, 0.6, 0.3, 0.1, **JOINT, **GP, noise=0.1, interval=2000, settle=0.15)
METHODS = {
    "Grid": online(0.99, 0.3, 0.3, 0.02, partition="grid", width=0.5),
    "Fixed centres": online(0.97, 0.3, 0.3, 0.02, partition="som", interval=500, moves=False),
    "SOM": online(0.97, 0.6, 0.3, 0.02, partition="som", interval=500, step_size=0.025),
    "ODA, td_table": TABLE,
    "ODA, td_table, by need": TABLE | {"estimator": TableByNeed},
    "ODA, td_gp": online(0.97, 0.3, 1.0, 0.2, **GP, noise=1.5, interval=100, settle=0.45),
    "ODA, fitted_table": {"estimator": "fitted_table"},
    "ODA, fitted_gp": {"estimator": "fitted_gp"},
    "Joint, td_table, as stated": online(0.9, 1.0, 1.0, 0.1, **JOINT, interval=500, settle=None, as_stated=True),
    "Joint, td_table": online(0.97, 0.6, 0.3, 0.02, **JOINT, interval=2000, settle=0.05),
    "Joint, td_table, from a grid": online(0.99, 0.6, 0.3, 0.02, **JOINT, interval=1000, settle=0.015, width=0.5),
    "Joint, td_gp": JOINT_GP,
    "Joint, td_gp, eq. 13": JOINT_GP | {"subtract": "cell"},
}


class CartPoles(VecEnv):
    """CartPole-v1's equations on arrays, which is many times faster than stepping its envs one by one."""

    render_mode = None

    def __init__(self, n_envs):
        super().__init__(n_envs, CartPoleEnv().observation_space, gym.spaces.Discrete(2))

    def reset(self):
        self.rng, self.age = np.random.default_rng(self._seeds[0]), np.zeros(self.num_envs, int)
        self.state = self.rng.uniform(-0.05, 0.05, (self.num_envs, 4))
        return self.state.astype(np.float32)

    def step_async(self, actions):
        _, speed, angle, spin = self.state.T
        sin, cos = np.sin(angle), np.cos(angle)
        push = (20.0 * actions - 10 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos**2)
        self.state += 0.02 * np.array([speed, push - 0.05 / 1.1 * turn * cos, spin, turn]).T
        self.age += 1

    def step_wait(self):
        fell = (np.abs(self.state[:, 0]) > 2.4) | (np.abs(self.state[:, 2]) > np.radians(12))
        dones, infos = fell | (self.age >= MAX_STEPS), [{} for _ in range(self.num_envs)]
        for i in dones.nonzero()[0]:
            infos[i] = {"terminal_observation": self.state[i].astype(np.float32), "TimeLimit.truncated": not fell[i]}
            self.state[i], self.age[i] = self.rng.uniform(-0.05, 0.05, 4), 0
        return self.state.astype(np.float32), np.ones(self.num_envs, np.float32), dones, infos

    def get_attr(self, attr_name, indices=None):
        return [getattr(self, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def set_attr(self, *args, **kwargs):
        raise NotImplementedError

    env_method = set_attr

    def close(self):
        pass


def shared_grid(bins, limits):
    """Joint codevectors: the middle of each box of a grid, once with each action."""
    axes = [(2 * np.arange(n) + 1) / n - 1 for n in bins]
    states = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(bins)) * limits
    return np.array([[*state, *action] for state in states for action in 1 + np.eye(2)])


def build(method, size, seed):
    arguments = dict(method)
    joint = "joint_actions" in arguments
    cells = {key: arguments.pop(key) for key in PARTITION_KEYS if key in arguments}
    values = {key: arguments.pop(key) for key in ESTIMATOR_KEYS if key in arguments}
    if "rate" in arguments:
        values["step_decay"] = 0
        arguments |= {
            "learning_rate": LinearSchedule(arguments.pop("rate"), 0, 1),
            "exploration_initial_eps": arguments.pop("initial_eps"),
            "exploration_final_eps": arguments.pop("final_eps"),
            "exploration_fraction": 0.8,
        }
    if "width" in arguments:
        bins, limits = GRID_BINS[size], arguments.pop("width") * GRID_LIMITS
        cells |= {"initial_centres": shared_grid(bins, limits)} if joint else {"bins": bins, "low": -limits, "high": limits}
    if not arguments.pop("moves", True):
        cells["step_size"] = 0
    if arguments.pop("as_stated", False):
        # The largest of the paper's grids that fits; distances in the env's units, with forces 20 apart; steps of 1/n^(2/3).
        cells["initial_centres"] = shared_grid([int((size / 2) ** 0.25)] * 4, PAPER_LIMITS)
        cells |= {"divergence": "mahalanobis", "precision": np.diag([1, 1, 1, 1, 200, 200])}
        arguments["learning_rate"], values["step_decay"] = method["rate"], 2 / 3
    arguments |= {"max_cells": size if joint else size // 2, "partition_kwargs": cells, "estimator_kwargs": values}
    return ODAQ("MlpPolicy", CartPoles(N_ENVS), seed=seed, **arguments)


def evaluate(model, episodes):
    """The greedy policy's mean steps in Gymnasium's own CartPole, with all episodes side by side."""
    env = CartPoleVectorEnv(episodes, MAX_STEPS)
    obs, _ = env.reset(seed=10**6)
    going, actions, steps = np.ones(episodes, bool), np.zeros(episodes, int), 0
    while going.any():
        actions[going] = model.predict(obs[going], deterministic=True)[0]
        steps += going.sum()
        obs, _, terminated, truncated, _ = env.step(actions)
        going &= ~(terminated | truncated)
    return steps / episodes


def balanced(method, size, seed, steps, episodes):
    steps = steps if "rate" in method else steps // 8
    return evaluate(build(method, size, seed).learn(steps, log_interval=None), episodes)


def run_all(calls, jobs, name):
    results = Parallel(jobs, return_as="generator")(delayed(balanced)(*call) for call in calls)
    return np.array(list(tqdm(results, name, len(calls), leave=False, disable=None)))


def tune(name, args):
    """One run of each random choice of settings, size and seed. Single runs are noisy, so a regression judges each value."""
    rng, method = np.random.default_rng(0), METHODS[name]
    space = {key: values for key, values in SEARCH.items() if key in method}
    choices = [{key: values[rng.integers(len(values))] for key, values in space.items()} for _ in range(args.tune)]
    sizes = np.resize(args.sizes, args.tune)
    calls = [(method | each, int(sizes[i]), FIRST_TUNING_SEED + i, args.steps, 10) for i, each in enumerate(choices)]
    scores = run_all(calls, args.jobs, name)
    for size in set(sizes):
        scores[sizes == size] -= scores[sizes == size].mean()
    used = np.array([[each[key] == value for key in space for value in space[key]] for each in choices], float)
    used -= used.mean(axis=0)
    effects = iter(np.linalg.solve(used.T @ used + np.eye(used.shape[1]), used.T @ scores))
    print(f"{name}: steps gained by each value")
    for key, values in space.items():
        print(f"  {key}:", ", ".join(f"{value} {next(effects):+.0f}" for value in values), flush=True)


def figure_1(steps, path):
    recorder = plots.GrowthRecorder()
    build(TABLE | {"interval": 100}, SIZES[-1], 0).learn(steps, recorder)
    growing = [each for each in recorder.snapshots if each.n_cells < recorder.snapshots[-1].n_cells]
    shown = [growing[i] for i in np.linspace(0, len(growing) - 1, 4).astype(int)] + recorder.snapshots[-1:]
    figure, axes = plt.subplots(2, 3, figsize=(9, 5.5), sharex=True, sharey=True, layout="constrained")
    for ax, partition in zip(axes.flat, shown, strict=False):
        ax.scatter(*partition.sample[: min(partition.seen, 1500), 2:].T, s=2, c="lightgray")
        ax.scatter(*partition.centres[:, 2:].T, s=10, c="red")
        ax.set_title(f"T = {partition.temperature:.2g}, K = {partition.n_cells}")
    axes[1, 2].scatter(*np.meshgrid(np.linspace(-0.2, 0.2, 11), np.linspace(-2.5, 2.5, 11)), s=10, c="black")
    axes[1, 2].set_title("a grid of 11 bins")
    figure.supxlabel("angle")
    figure.supylabel("angular velocity")
    figure.savefig(path, dpi=90)


def figure_2(sizes, scores, path):
    figure, axes = plt.subplots(1, 2, figsize=(11, 6), sharey=True, layout="constrained")
    for name, rows in scores.items():
        ax = axes[int("joint_actions" in METHODS[name])]
        (line,) = ax.plot(sizes, np.median(rows, axis=1), "o-", label=name)
        if name in PAPER:
            label = "ODA" if "joint_actions" in METHODS[name] else name
            ax.plot(*zip(*PAPER[name].items(), strict=True), "x:", color=line.get_color(), label=f"The paper's {label}")
    for ax, title in zip(axes, ("Cells that the actions share", "Joint codevectors"), strict=True):
        ax.set(xlabel="aggregate states", xscale="log", title=title, xlim=(14, 700))
        ax.set_xticks([16, *SIZES, 625], labels=[16, *SIZES, 625])
        ax.minorticks_off()
        if ax.lines:
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2)
    axes[0].set_ylabel("steps balanced (median over seeds)")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000, help="of training; the fitted estimators get an eighth")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--sizes", type=int, nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="ROW", help="of the table")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--quick", action="store_true", help="a few seconds, to see that it runs")
    parser.add_argument("--tune", type=int, metavar="N", help="instead, try N random settings for each online method")
    parser.add_argument("--output", type=Path, default=".", help="the folder for the figures")
    args = parser.parse_args()
    if args.tune:
        for name in (name for name in args.methods if "rate" in METHODS[name]):
            tune(name, args)
        return
    sizes, seeds, steps, episodes = (SIZES[:1], 1, 2500, 2) if args.quick else (args.sizes, args.seeds, args.steps, 100)

    print("| Median (quartiles) | " + " | ".join(map(str, sizes)) + " |\n" + "|---" * (1 + len(sizes)) + "|")
    scores = {}
    for name in args.methods:
        calls = [(METHODS[name], size, seed, steps, episodes) for size in sizes for seed in range(seeds)]
        scores[name] = run_all(calls, args.jobs, name).reshape(len(sizes), seeds)
        entries = ("{:.0f} ({:.0f} to {:.0f})".format(*np.quantile(row, [0.5, 0.25, 0.75])) for row in scores[name])
        print(f"| {name} | " + " | ".join(entries) + " |", flush=True)
    args.output.mkdir(parents=True, exist_ok=True)
    figure_1(steps, args.output / "oda_fig1.png")
    figure_2(sizes, scores, args.output / "oda_fig2.png")


if __name__ == "__main__":
    main()
