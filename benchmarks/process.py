"""
Regulators from a short log and from nothing, beside PI and PID controllers that a search has tuned on the true plant.

    pip install ".[outside]" && python benchmarks/process.py
"""

import argparse
import time

import numpy as np
from joblib import Parallel, delayed
from loops import CASES, running
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from sb3_stateagg import ODAQ, Log

ROWS, STEPS = 1500, 4000
SCORED, SEARCHED = 15_000, 1500  # steps of evaluation, and of each trial in the search for gains


def play(plant, controller, steps, seed):
    """The observations, commands and rewards of whole episodes. ``controller()`` makes a fresh one for each."""
    episodes = []
    for episode in range(-(-steps // (2 * plant.hold))):
        seen, act, commands, rewards = [plant.reset(seed=seed + episode)[0]], controller(), [], []
        for _ in range(2 * plant.hold):
            commands.append(act(seen[-1]))
            obs, reward, *_ = plant.step(commands[-1])
            seen.append(obs)
            rewards.append(reward)
        episodes.append((seen, commands, rewards))
    return [np.array(column) for column in zip(*episodes, strict=True)]


def score(plant, controller, steps=SCORED, seed=1_000_000):
    """The mean error; and over the last 20 steps of each set point, the commands' travel per step as a % of their range."""
    _, commands, rewards = play(plant, controller, steps, seed)
    resting = commands.reshape(-1, plant.hold, plant.loops)[:, -20:]
    return -rewards.mean(), 100 * np.abs(np.diff(resting, axis=1)).mean() / np.ptp(plant.commands)


def scores(name, controller):
    """The error, the travel, and the errors with weaker and with stronger actuators."""
    make = CASES[name][0]
    return [*score(make(), controller), *(score(make(gain), controller, SCORED // 5)[0] for gain in (0.8, 1.2))]


def rivals(name):
    """The scores of the logged controller, and of the best PI and PID controllers that Nelder-Mead finds from it."""
    make, kind, gains = CASES[name]
    plant, (p, i) = make(), np.reshape(gains, (2, -1))

    def tuned(terms, first):
        def controller(x):
            return lambda: kind(
                plant, np.array([p, i, p]) * np.exp(np.r_[x, [-np.inf] * 3 * len(p)][: 3 * len(p)]).reshape(3, -1)
            )

        first = np.r_[first, np.zeros(terms * len(p))][: terms * len(p)]
        simplex = np.vstack([first, first + 0.7 * np.eye(len(first))])
        options = {"initial_simplex": simplex, "maxfev": 20 * len(first)}
        x = minimize(lambda x: score(plant, controller(x), SEARCHED, 0)[0], first, method="Nelder-Mead", options=options).x
        return x, scores(name, controller(x))

    x, pi = tuned(2, [])
    return scores(name, lambda: kind(plant, [p, i, 0 * p])), pi, tuned(3, x)[1]


def ours(name, seed, online):
    """The same scores for ODAQ, and its CPU seconds."""
    make, kind, gains = CASES[name]
    plant, (p, i) = make(), np.reshape(gains, (2, -1))
    seen, commands, _ = play(plant, lambda: kind(plant, [p, i, 0 * p]), ROWS, 1000 * (seed + 1))
    before, after, commands = (np.concatenate(each)[:ROWS] for each in (seen[:, :-1], seen[:, 1:], commands))
    log = Log.from_arrays(before, commands, None, after, action_space=plant.action_space)
    with threadpool_limits(1):
        start = time.process_time()
        model = ODAQ("MlpPolicy", plant, observation_names=plant.names, setpoints=plant.setpoints, seed=seed)
        model.learn(STEPS) if online else model.fit(log, False)
        return [time.process_time() - start, *scores(name, lambda: running(model))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plants", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    print("| Plant | Controller | Error | Each seed | Travel % | Actuator 20% weaker | 20% stronger | CPU s |")
    print("|---" * 8 + "|")

    def row(*cells):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells) + " |", flush=True)

    with Parallel(args.jobs) as parallel:
        for name in args.plants:
            for label, (error, *others) in zip(("Logged PI", "Tuned PI", "Tuned PID"), rivals(name), strict=True):
                row(name, label, error, "", *others, "")
            for online, label in enumerate(("`fit`", "`learn`")):
                runs = np.array(parallel(delayed(ours)(name, seed, online) for seed in args.seeds))
                seconds, error, *others = np.median(runs, axis=0)
                row(name, label, error, ", ".join(f"{each:.3g}" for each in runs[:, 1]), *others, f"{seconds:.1f}")


if __name__ == "__main__":
    main()
