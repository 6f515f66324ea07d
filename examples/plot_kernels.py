"""Draw how fitted_gp builds values and a policy from its cells, on MountainCar. Usage: plot_kernels.py [STEPS]"""

import sys

import gymnasium as gym
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from sb3_stateagg import ODAQ

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 40_000
env = gym.make("MountainCar-v0")
model = ODAQ("MlpPolicy", env, max_cells=64, seed=0).learn(steps)
basis, centres = model.policy.estimator.function.basis, model.partition.centres

episode, done = [env.reset(seed=0)[0]], False
while not done:
    obs, _, terminated, truncated, _ = env.step(int(model.predict(episode[-1], deterministic=True)[0]))
    episode.append(obs)
    done = terminated or truncated

x, y = np.meshgrid(*np.linspace(env.observation_space.low, env.observation_space.high, 400, dtype=float).T)
states = np.c_[x.ravel(), y.ravel()]
q, cells = model.q_values(states).reshape(*x.shape, -1), model.cell(states).reshape(x.shape)
borders = (np.diff(cells, axis=0, prepend=cells[:1]) != 0) | (np.diff(cells, axis=1, prepend=cells[:, :1]) != 0)

figure = Figure(figsize=(9.5, 7.4), layout="constrained")
axes = figure.subplots(2, 2, sharex=True, sharey=True)
cell_ax, kernel_ax, value_ax, policy_ax = axes.flat

visited = model.replay_buffer.transitions.obs
cell_ax.scatter(*visited[:: len(visited) // 4000 + 1].T, s=2, c="C0", alpha=0.35, linewidths=0)
cell_ax.set_title(f"1. {model.n_cells} cells, their centres, and visited states")

by_width = np.argsort(-basis.sharpness)
shown = by_width[[0, len(by_width) // 2, -len(by_width) // 8]]  # the narrowest, the median and a wide one
for k, kernel, color in zip(shown, basis.features(states)[:, shown].T, ("C3", "C2", "C4"), strict=True):
    for level in (0.5, 0.7, 0.9):
        kernel_ax.contourf(x, y, kernel.reshape(x.shape), [level, 1], colors=color, alpha=0.2)
    kernel_ax.contour(x, y, kernel.reshape(x.shape), [0.5], colors=color)
    kernel_ax.scatter(*centres[k], s=50, c=color, edgecolors="black", zorder=3)
kernel_ax.set_title(r"2. Three of the kernels, out to $\phi_k = 0.5$")
for ax in (cell_ax, kernel_ax):
    ax.scatter(x[borders], y[borders], s=0.3, c="0.55", linewidths=0)

figure.colorbar(value_ax.contourf(x, y, q.max(axis=2), 20), label="highest Q", location="bottom")
value_ax.set_title("3. The value: a weighted sum of all kernels")

pale = ListedColormap(["#a6cee3", "#eeeeee", "#fdbf6f"])
bar = figure.colorbar(policy_ax.pcolormesh(x, y, q.argmax(axis=2), cmap=pale, vmin=-0.5, vmax=2.5), location="bottom")
bar.set_ticks(range(3), labels=["push left", "coast", "push right"])
policy_ax.plot(*np.transpose(episode), "k", marker="o", markevery=[0])
policy_ax.set_title(f"4. The greedy policy, and an episode of {len(episode) - 1} steps")

for ax in axes.flat:
    if ax is not policy_ax:
        ax.scatter(*centres.T, s=7, c="black", linewidths=0)
    ax.set(xlabel="position", ylabel="velocity", xlim=x[0, [0, -1]], ylim=y[[0, -1], 0])
    ax.label_outer()
figure.savefig("kernels.png")
print(f"Wrote kernels.png: {model.n_cells} cells, and an episode of {len(episode) - 1} steps.")
