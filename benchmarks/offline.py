"""
What fit() makes of logs of 10,000 steps, what learn() then adds, and how the cost of fit() grows with the log.

    python benchmarks/offline.py returns sizes
"""

import argparse
import time
import tracemalloc

import gymnasium as gym
import numpy as np
import trial
from controllers import CONTROLLERS, KINDS, behaviour, kinds_of, lqr, own_return
from joblib import Parallel, delayed

from sb3_stateagg import ODAQ, Log

LOGGED_STEPS = 10_000
PIECES, PIECE = 4, 3000  # of learning on


def learn_on(model, env):
    """The lowest mean of 20 episodes after any piece of learning but the last, and the final return."""
    lowest = min(trial.evaluate(model.learn(PIECE), env, 20) for _ in range(PIECES - 1))
    return lowest, trial.evaluate(model.learn(PIECE), env)


def from_log(env, kind, seed):
    model = ODAQ("MlpPolicy", None, seed=seed).fit(Log.record(env, behaviour(env, kind, seed), LOGGED_STEPS, seed=seed), False)
    fitted = trial.evaluate(model, env)
    model.set_env(gym.make(env))
    return fitted, *learn_on(model, env)


def cold_start(env, seed):
    return trial.evaluate(ODAQ("MlpPolicy", gym.make(env), seed=seed).learn(PIECES * PIECE), env)


def returns(args):
    print(f"| Task | Log | Its return | After `fit` | Each seed | Lowest | After {PIECES * PIECE:,} more | Each seed |")
    print("|---" * 8 + "|")
    with Parallel(args.jobs) as parallel:
        for env in args.tasks:
            for kind in kinds_of(env, args.kinds):
                fitted, lowest, final = np.transpose(parallel(delayed(from_log)(env, kind, seed) for seed in args.seeds))
                own = own_return(env, behaviour(env, kind, 0))
                cells = env, kind, f"{own:.1f}", trial.describe(fitted, 1), f"{np.median(lowest):.0f}", trial.describe(final)
                print("| " + " | ".join(cells) + " |", flush=True)
            cold = parallel(delayed(cold_start)(env, seed) for seed in args.seeds)
            print(f"| {env} | none | | | | | {trial.describe(cold)} |", flush=True)


def sizes(args):
    """A noisy controller of a plant with 8 coordinates and 3 actuators. Memory is traced in a second fit."""
    controller, rng = lqr("Masts-v0", [0.6] * 4 + [0.15] * 4), np.random.default_rng(0)
    print("\n| Rows | CPU s | Peak MB | Return |\n" + "|---" * 4 + "|")
    for rows in (10_000, 100_000, 1_000_000):
        log = Log.record(trial.make_vec_env("Masts-v0", 20), lambda obs: controller(obs) + rng.normal(0, 0.3, 3), rows, seed=0)
        tracemalloc.start()
        ODAQ("MlpPolicy", None, seed=0).fit(log, False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start = time.process_time()
        model = ODAQ("MlpPolicy", None, seed=0).fit(log, False)
        seconds = time.process_time() - start
        print(f"| {rows:,} | {seconds:.1f} | {peak / 1e6:.0f} | {trial.evaluate(model, 'Masts-v0'):.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=["returns", "sizes"])
    parser.add_argument("--tasks", nargs="+", choices=CONTROLLERS, default=list(CONTROLLERS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    for table in args.tables:
        {"returns": returns, "sizes": sizes}[table](args)


if __name__ == "__main__":
    main()
