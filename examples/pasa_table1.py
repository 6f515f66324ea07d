"""
Table 1 and Fig. 4 of "Unsupervised Basis Function Adaptation for Reinforcement Learning".

SARSA evaluates a fixed policy on random MDPs, on equal cells and on PASA's. Quick run: --states 250 --trials 2 --steps 2e6
"""

import argparse
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from sb3_stateagg import GridSarsa, PASASarsa, mdp

GAMMAS = (0.0, 0.99)
EPSILON = 0.001
CHECKPOINTS = 200
PAPER = {  # (states, gamma): root MSE of fixed cells and of PASA
    (250, 0.0): (0.19, 0.06),
    (250, 0.99): (7.5, 3.23),
    (500, 0.0): (0.26, 0.09),
    (500, 0.99): (9.97, 4.42),
    (750, 0.0): (0.23, 0.09),
    (750, 0.99): (7.99, 4.33),
    (1000, 0.0): (0.27, 0.12),
    (1000, 0.99): (9.41, 5.42),
}
SETTINGS = {  # learning rate, estimator_kwargs, PASA's partition_kwargs
    "paper": (
        3e-4,
        {"step_decay": 0, "weight_by_probability": True, "initial_value": 0},
        {"step_size": 1e-8, "threshold": 0.001, "interval": 10_000, "interval_growth": 0, "recount": False},
    ),
    "fast": (
        1.0,
        {"step_decay": 0.45, "initial_value": 0},
        {"step_size": 1e-7, "threshold": 1e-4, "interval": 50_000, "interval_growth": 0.25},
    ),
}


def trial(states, steps, settings, seed):
    """Root MSE over time, of shape (gammas, methods, checkpoints), and the CPU seconds of the slowest method."""
    cells = min(2 * round(20 + 0.06 * states), states)  # the paper's 70, 100, 130 and 160
    problem = mdp.random_mdp(states, 2, seed=[seed, states, 0])
    preferred = np.random.default_rng([seed, states, 1]).integers(2, size=cells // 2)  # one action per base cell
    policy = mdp.epsilon_greedy_policy(preferred[np.arange(states) * (cells // 2) // states], 2, EPSILON)
    psi = mdp.stationary_distribution(problem, policy, start=0)
    rate, estimator_kwargs, partition_kwargs = SETTINGS[settings]

    runs = []
    for gamma in GAMMAS:
        shared = {
            "gamma": gamma,
            "max_cells": cells,
            "estimator": "td_table",
            "estimator_kwargs": estimator_kwargs,
            "seed": seed,
        }
        fixed = GridSarsa("MlpPolicy", mdp.FiniteMDPEnv(problem), **shared)
        pasa = PASASarsa("MlpPolicy", mdp.FiniteMDPEnv(problem), partition_kwargs=partition_kwargs, **shared)
        exact = mdp.policy_q(problem, policy, gamma)
        runs += [(fixed, exact), (pasa, exact)]

    # All four learn from one trajectory, through the update that learn() calls.
    block_size = min(10_000, max(steps // CHECKPOINTS, 1))
    due = set(np.linspace(0, (steps - 1) // block_size, CHECKPOINTS + 1).astype(int)[1:])
    errors, seconds, start = [], np.zeros(len(runs)), time.process_time()
    for index, block in enumerate(mdp.walk(problem, policy, steps, seed=[seed, states, 2], block_size=block_size)):
        for i, (model, _) in enumerate(runs):
            before = time.process_time()
            model.policy.learner.update(block, rate)
            seconds[i] += time.process_time() - before
        if index in due:
            errors.append([mdp.mean_squared_error(model.q_values(np.arange(states)), q, policy, psi) for model, q in runs])
    walking = time.process_time() - start - seconds.sum()
    return np.reshape(np.transpose(errors), (len(GAMMAS), 2, -1)), walking + seconds.max()


def summarise(states, gamma, mse):
    """A row of the table, from the MSE of shape (trials, methods, checkpoints). Only the last fifth counts."""
    root = np.sqrt(mse[:, :, mse.shape[2] * 4 // 5 :].mean(axis=2))
    resampled = root[np.random.default_rng(0).integers(len(root), size=(2000, len(root)))].mean(axis=1)
    fixed, pasa = root.mean(axis=0)
    interval = np.percentile(100 * (1 - resampled[:, 1] / resampled[:, 0]), [2.5, 97.5]).tolist()
    return {
        "states": states,
        "gamma": gamma,
        "fixed": fixed,
        "pasa": pasa,
        "cut": 100 * (1 - pasa / fixed),
        "interval": interval,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", default=[250, 500, 750, 1000])
    parser.add_argument("--trials", type=int, default=20, help="random MDPs per row (the paper has 100)")
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=500_000_000)
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    parser.add_argument("--settings", choices=SETTINGS, default="paper", help="fast: ours, meant for --steps 1e7")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here")
    parser.add_argument("--figure", type=Path, default="pasa_fig4.png")
    args = parser.parse_args()
    if min(args.states) < 2 or args.trials < 1 or args.steps < 1:
        parser.error("needs at least 2 states, 1 trial and 1 step")

    seeds = range(args.first_seed, args.first_seed + args.trials)
    jobs = [delayed(trial)(states, args.steps, args.settings, seed) for states in args.states for seed in seeds]
    curves, seconds = zip(*tqdm(Parallel(args.jobs, return_as="generator")(jobs), "trials", len(jobs)), strict=True)
    mse = np.reshape(curves, (len(args.states), args.trials, len(GAMMAS), 2, -1))

    rows = [summarise(states, gamma, mse[i, :, j]) for i, states in enumerate(args.states) for j, gamma in enumerate(GAMMAS)]
    print("| States | Gamma | Fixed | PASA | Cut (95% interval) | Paper: fixed | Paper: PASA |\n" + "|---" * 7 + "|")
    for row in rows:
        paper = PAPER.get((row["states"], row["gamma"]), ("", ""))
        print(
            "| {states} | {gamma:g} | {fixed:.3g} | {pasa:.3g} | {cut:.0f}% ({interval[0]:.0f} to {interval[1]:.0f}) |".format(
                **row
            ),
            f"{paper[0]} | {paper[1]} |",
        )
    print(f"The slower method's trial, with its trajectory: {np.median(seconds):.1f} s (median), {max(seconds):.1f} s (most)")
    if args.json:
        args.json.write_text(json.dumps(rows, indent=2), encoding="utf-8")

    figure, axes = plt.subplots(1, len(args.states), figsize=(3.2 * len(args.states), 3), squeeze=False, layout="constrained")
    millions = np.linspace(0, args.steps / 1e6, mse.shape[-1] + 1)[1:]
    for ax, states, curve in zip(axes[0], args.states, np.sqrt(mse[:, :, -1]).mean(axis=1), strict=True):
        ax.plot(millions, curve[0], "black", label="fixed")
        ax.plot(millions, curve[1], "green", label="PASA")
        ax.set(title=f"S = {states}, gamma = 0.99", xlabel="million steps", ylabel="root MSE", ylim=0)
    axes[0, 0].legend()
    figure.savefig(args.figure)


if __name__ == "__main__":
    main()
