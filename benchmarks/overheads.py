"""
Costs of single calls, of starting up, and of sharing the machine, each beside its yardstick from the same run.

The last row needs the ODA authors' package: pip install online-deterministic-annealing
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from interfaces import seconds
from scipy.spatial.distance import cdist
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, ODAPartition, VecAggregateObservation
from sb3_stateagg.export import to_c
from sb3_stateagg.partitions.divergences import anneal_steps

TRAIN = """
import time
from sb3_stateagg import ODAQ
start = time.perf_counter()
ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn({})
print(time.perf_counter() - start)
"""
C_LOOP = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {
    volatile float angle = 0.01f;
    volatile int action;
    const clock_t start = clock();
    for (long i = 0; i < 2000000; i++) action = policy_act((const float[]){angle, angle, angle, angle});
    printf("%g", (double)(clock() - start) / CLOCKS_PER_SEC / 2000000 + 0 * action);
}
"""


def best(call):
    return min(seconds(call, 0.1) for _ in range(5))


def row(what, ours, yardstick, theirs, unit="µs"):
    factor = 1e6 if unit == "µs" else 1
    print(
        f"| {what} | {ours * factor:.3g} {unit} | {yardstick} | {theirs * factor:.3g} {unit} | {theirs / ours:.3g} |",
        flush=True,
    )


def trainings(steps, copies=1, **variables):
    """Wall-clock seconds of learn() in new processes that run at once."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")} | variables
    running = [
        subprocess.Popen([sys.executable, "-c", TRAIN.format(steps)], env=env, stdout=subprocess.PIPE) for _ in range(copies)
    ]
    return max(float(process.communicate()[0]) for process in running)


def against_the_authors(x):
    from online_deterministic_annealing.oda import ODA

    theirs = ODA(Kmax=[10**4], Tmin=[1e-9], verbose=0)
    point = iter(x[np.random.default_rng(1).integers(len(x), size=10**6)])

    def step():
        theirs.train_step([next(point)], np.zeros(1), 0)

    while not len(theirs.myK) or theirs.myK[-1] < 64:
        step()
    centres = np.array(theirs.myX[-1])
    ours = ODAPartition(max_cells=len(centres), standardize=False).fit(x)
    distortions = [cdist(x, each, "sqeuclidean").min(axis=1).mean() for each in (ours.centres, centres)]
    while theirs.K > 64:
        theirs.pop_codevector(theirs.K - 1, norm=True)
    their_step = seconds(lambda: theirs.sa_step([next(point)], np.zeros(1), 0), 1.0)
    ours = ODAPartition(max_cells=64, standardize=False).fit(x)
    our_steps = partial(anneal_steps, x, np.full(len(x), 1e-4), ours.codebook, ours.mass, ours.temperature, ours.code)
    row("ODA, one sample at 64 codevectors", best(our_steps) / len(x), "the authors' package", their_step)
    row(f"its distortion at {len(centres)} codevectors", distortions[0], "the same", distortions[1], "")


def main():
    torch.set_num_threads(1)
    print("| What | Cost | Yardstick | Its cost | Yardstick / ours |\n|---|---|---|---|---|")
    env, action = make_vec_env("CartPole-v1", seed=0), np.zeros(1, int)
    model, obs = ODAQ("MlpPolicy", env, seed=0).learn(10_000), env.reset()[0]
    dqn = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]})
    ours, theirs = (best(partial(each.predict, obs, deterministic=True)) for each in (model, dqn))
    row("predict, 256 cells", ours, "DQN.predict", theirs)

    table = ODAQ("MlpPolicy", env, estimator="td_table", seed=0).learn(50_000)

    def balance(venv):
        """Steps with episodes of about the length that the model's have."""
        for _ in range(2000):
            state = env.envs[0].unwrapped.state
            action[0] = state[2] + state[3] > 0
            venv.step(action)

    bare = best(partial(balance, env)) / 2000
    row(
        "learn() with td_table, added to a step",
        best(partial(table.learn, 10_000)) / 10_000 - bare,
        "a DummyVecEnv step",
        bare,
    )
    wrapper = VecAggregateObservation(env, model)
    wrapper.learning = True
    row("the wrapper, added to a step", best(partial(balance, wrapper)) / 2000 - bare, "a DummyVecEnv step", bare)

    with tempfile.TemporaryDirectory() as folder:
        size = to_c(ODAQ("MlpPolicy", env, max_cells=40, seed=0).learn(25_000), Path(folder) / "policy.h")
        (Path(folder) / "main.c").write_text(C_LOOP, encoding="utf-8")
        subprocess.run(["gcc", "-std=c99", "-O2", "main.c"], cwd=folder, check=True)
        row(f"C call, 40 cells, {size} bytes", float(subprocess.check_output("./a.out", cwd=folder)), "DQN.predict", theirs)
        first, later = (trainings(1000, NUMBA_CACHE_DIR=folder) for _ in range(2))
    row("learn(1000) in a later process", later, "in the first, which compiles", first, "s")
    single = trainings(25_000, OMP_NUM_THREADS="1")
    row("learn(25,000), default threads", trainings(25_000), "one thread", single, "s")
    row("two of those at once", trainings(25_000, 2), "one thread, alone", single, "s")

    if find_spec("online_deterministic_annealing"):
        against_the_authors(np.random.default_rng(0).normal(size=(10_000, 4)))


if __name__ == "__main__":
    main()
