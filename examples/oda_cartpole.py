"""
Figs. 1 and 2 of "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning".

CartPole is capped at 1000 steps. An aggregate state is a cell and an action, or one joint codevector.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from tqdm import tqdm

from sb3_stateagg import ODAQ, SOMQ, GridQ, plots

PAPER = {  # read from its Fig. 2: aggregate states -> steps balanced
    "Grid": {16: 10, 81: 30, 256: 140, 625: 245},
    "SOM": {16: 10, 81: 15, 256: 230, 625: 545},
    "ODA, td_table": {56: 190, 118: 195, 136: 430, 202: 845, 252: 920},
}
SIZES = (32, 56, 126, 252)

#: The online methods were each given the same search (--tune), on seeds other than the reported ones.
SEARCH = {
    "rate": (0.1, 0.3, 0.6),
    "gamma": (0.95, 0.97, 0.99),
    "exploration_initial_eps": (0.35, 1.0),
    "exploration_final_eps": (0.02, 0.1, 0.2),
    "own": (0.5, 1.0, 2.0),  # a factor on the setting that matters most to the method: see build()
}
METHODS = {  # name: class, its other arguments, and the search's choice
    "Grid": (GridQ, {}, (0.6, 0.97, 1.0, 0.02, 0.5)),
    "SOM": (SOMQ, {}, (0.6, 0.97, 1.0, 0.02, 0.5)),
    "ODA, td_table": (ODAQ, {"estimator": "td_table"}, (0.6, 0.95, 0.35, 0.2, 0.5)),
    "ODA, td_table, joint": (ODAQ, {"estimator": "td_table", "joint_actions": True}, (0.6, 0.97, 1.0, 0.02, 0.5)),
    "ODA, td_gp": (ODAQ, {"estimator": "td_gp"}, (0.6, 0.97, 1.0, 0.02, 1.0)),
    "ODA, fitted_table": (ODAQ, {"estimator": "fitted_table"}, None),
    "ODA, fitted_gp": (ODAQ, {}, None),
}
GRID_BINS = {32: [1, 1, 4, 4], 56: [1, 1, 7, 4], 126: [1, 3, 7, 3], 252: [1, 3, 7, 6]}
GRID_LIMITS = np.array([2.4, 1.0, 0.1, 0.8])  # as in the paper, the grid's limits are set by hand


def cartpole():
    return gym.make("CartPole-v1", max_episode_steps=1000)


def build(method, size, seed, choice=None):
    algorithm, arguments, chosen = METHODS[method]
    arguments = {**arguments, "max_cells": size if arguments.get("joint_actions") else size // 2}
    if chosen:
        arguments |= zip(SEARCH, choice or chosen, strict=True)
        rate, own = arguments.pop("rate"), arguments.pop("own")
        values, cells = {"step_decay": 0}, {}
        if method == "Grid":
            cells = {"bins": GRID_BINS[size], "low": -own * GRID_LIMITS, "high": own * GRID_LIMITS}
        elif method == "SOM":
            cells = {"step_size": 0.1 * own**2}
        elif method == "ODA, td_gp":
            values["noise"] = 0.5 * own**2
        else:
            cells = {"interval_growth": 0.25 * own}
        arguments |= {"learning_rate": LinearSchedule(rate, 0, 1), "estimator_kwargs": values, "partition_kwargs": cells}
        arguments["exploration_fraction"] = 0.8
    return algorithm("MlpPolicy", make_vec_env(cartpole, 4), seed=seed, **arguments)


def balanced(method, size, seed, steps, episodes, choice=None):
    """The final greedy policy's mean steps."""
    model = build(method, size, seed, choice).learn(steps)
    return evaluate_policy(model, make_vec_env(cartpole, min(episodes, 10), seed=10**6), episodes)[0]


def run_all(calls, jobs):
    return list(tqdm(Parallel(jobs, return_as="generator")(delayed(balanced)(*call) for call in calls), "runs", len(calls)))


def tune(args):
    rng = np.random.default_rng(0)
    choices = [tuple(float(rng.choice(options)) for options in SEARCH.values()) for _ in range(args.tune)]
    for method in (name for name, entry in METHODS.items() if entry[2]):
        calls = [(method, SIZES[-1], seed, args.steps, 10, choice) for choice in choices for seed in (100, 101)]
        scores = np.reshape(run_all(calls, args.jobs), (len(choices), -1)).mean(axis=1)
        print(method, *(f"{choices[i]}: {scores[i]:.0f}" for i in np.argsort(-scores)), sep="\n  ", flush=True)


def figure_1(steps, path):
    recorder = plots.GrowthRecorder()
    build("ODA, td_table", SIZES[-1], 0).learn(steps, recorder)
    growing = [each for each in recorder.snapshots if each.n_cells < SIZES[-1] // 2]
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
    figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for method, medians in zip(METHODS, np.median(scores, axis=2), strict=True):
        (line,) = ax.plot(sizes, medians, "o-", label=method)
        if method in PAPER:
            ax.plot(*zip(*PAPER[method].items(), strict=True), "x:", color=line.get_color(), label="  the paper's")
    ax.set(xlabel="aggregate states", ylabel="steps balanced (median over seeds)", xscale="log")
    ax.set_xticks([16, *SIZES, 625], labels=[16, *SIZES, 625])
    ax.minorticks_off()
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000, help="of training; the fitted estimators get a quarter")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--quick", action="store_true", help="a few seconds, to see that it runs")
    parser.add_argument("--tune", type=int, metavar="N", help="instead, try N random settings for each online method")
    parser.add_argument("--output", type=Path, default=".", help="the folder for the figures")
    args = parser.parse_args()
    if args.tune:
        return tune(args)
    sizes, seeds, steps, episodes = (SIZES[:2], 1, 1500, 2) if args.quick else (SIZES, args.seeds, args.steps, 100)

    calls = [
        (method, size, seed, steps if METHODS[method][2] else steps // 4, episodes)
        for method in METHODS
        for size in sizes
        for seed in range(seeds)
    ]
    scores = np.reshape(run_all(calls, args.jobs), (len(METHODS), len(sizes), seeds))
    print("| Median (least to most) | " + " | ".join(map(str, sizes)) + " |\n" + "|---" * (1 + len(sizes)) + "|")
    for method, rows in zip(METHODS, scores, strict=True):
        print(
            f"| {method} | " + " | ".join(f"{np.median(row):.0f} ({row.min():.0f} to {row.max():.0f})" for row in rows) + " |"
        )
    args.output.mkdir(parents=True, exist_ok=True)
    figure_1(steps, args.output / "oda_fig1.png")
    figure_2(sizes, scores, args.output / "oda_fig2.png")


if __name__ == "__main__":
    main()
