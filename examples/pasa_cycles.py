"""
Figs. 2 and 3 of "Unsupervised Basis Function Adaptation for Reinforcement Learning".

A nearly deterministic agent spends its time in few states. Quick run: --sides 5 8 --trials 3
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from sb3_stateagg import mdp

EPSILONS = (0.001, 0.01)
SHARES = (0.9, 0.95, 0.99, 0.999)


def cycles(successor):
    """C_1, the length of the cycle that state 0 leads to; C, the states on any cycle; and C_N, the number of cycles."""
    far, lowest = successor, np.arange(len(successor))
    for _ in range(len(successor).bit_length()):  # each round doubles the steps taken
        lowest, far = np.minimum(lowest, lowest[far]), far[far]
    labels = lowest[np.unique(far)]
    return (labels == lowest[far[0]]).sum(), len(labels), len(set(labels))


def trial(side, seed):
    states, rng = side**2, np.random.default_rng([seed, side, 0])
    uniform, grid = mdp.random_mdp(states, 2, seed=[seed, side, 1]), mdp.gridworld(side, 0, torus=True)
    counts = [
        cycles(world.successor[np.arange(states), rng.integers(world.n_actions, size=states)]) for world in (uniform, grid)
    ]
    needed = []
    for epsilon in EPSILONS:
        psi = mdp.stationary_distribution(uniform, mdp.epsilon_greedy_policy(rng.integers(2, size=states), 2, epsilon))
        needed.append(np.sort(psi)[::-1].cumsum().searchsorted(SHARES) + 1)  # eq. 20
    return np.ravel(counts).tolist() + np.ravel(needed).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[10, 16, 22, 27, 32], help="square roots of the state counts")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--figure", type=Path, default="pasa_fig2_fig3.png")
    args = parser.parse_args()

    jobs = [delayed(trial)(side, seed) for side in args.sides for seed in range(args.trials)]
    results = np.array(list(tqdm(Parallel(args.jobs, return_as="generator")(jobs), "trials", len(jobs))))
    results = results.reshape(len(args.sides), args.trials, -1)
    states, mean, margin = np.square(args.sides), results.mean(axis=1), 1.96 * results.std(axis=1) / args.trials**0.5

    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
    panels = [(f"Fig. 2: {name}", ("$C_1$", "$C$", "$C_N$")) for name in ("uniform transitions", "gridworld")]
    panels += [(f"Fig. 3: epsilon = {epsilon}", [f"$M_{{{p}}}$" for p in SHARES]) for epsilon in EPSILONS]
    columns = iter(range(mean.shape[1]))
    lemma = np.sqrt(np.pi * states / 8)
    for ax, (title, labels) in zip(axes.flat, panels, strict=True):
        for label, j in zip(labels, columns, strict=False):
            ax.errorbar(states, mean[:, j], margin[:, j], capsize=2, label=label)
        if title.startswith("Fig. 2"):
            ax.plot(states, lemma, "k:", label="Lemma 1")
            ax.plot(states, lemma * (np.log(states) + 1), "k--", label="Lemma 2's bound")
        ax.set(title=title, xlabel="states", ylabel="mean count")
        ax.legend()
    figure.savefig(args.figure)
    for count, row, expected in zip(states, mean, lemma, strict=True):
        print(
            f"S = {count}: C_1 = {row[0]:.1f} (Lemma 1: {expected:.1f}), C = {row[1]:.1f}, M_0.99 (eps 0.01) = {row[-2]:.0f}"
        )


if __name__ == "__main__":
    main()
