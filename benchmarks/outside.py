"""
ODAQ with default settings on tasks from other projects, beside published figures or a hand rule.

    pip install ".[outside]" && python benchmarks/outside.py

SB3's SAC and PPO are timed in the same run, on a sample of steps of each task, and scaled to ODAQ's steps.
"""

import argparse
from types import SimpleNamespace

import numpy as np
import trial
from control import EARLY, OUTSIDE, TEN
from gymnasium import spaces
from joblib import Parallel, delayed


def measure(name, seed, episodes):
    make, steps, _ = OUTSIDE[name]
    settings, stops = {"policy": "MlpPolicy", "n_timesteps": steps}, (EARLY[name],) if name in EARLY else ()
    return trial.run("sb3_stateagg.ODAQ", make, settings, seed, episodes, stops=stops)


def yardsticks(name, episodes):
    """What to compare the score with, and the CPU seconds that SAC and PPO would take. SAC needs Box actions."""
    make, steps, reference = OUTSIDE[name]
    if callable(reference):
        rule = SimpleNamespace(predict=lambda batch, **_: (np.array([OUTSIDE[name][2](obs) for obs in batch]), None))
        reference = f"hand rule {trial.evaluate(rule, make, episodes):.3g}"
    settings = {"policy": "MlpPolicy", "n_timesteps": steps}
    continuous = isinstance(make().action_space, spaces.Box)
    sac = trial.sampled_cost("stable_baselines3.SAC", make, settings, 500) if continuous else np.nan
    return reference, sac, trial.sampled_cost("stable_baselines3.PPO", make, settings, 2048)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=OUTSIDE, default=list(OUTSIDE), metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()

    calls = [
        call
        for name in args.tasks
        for call in [delayed(yardsticks)(name, args.episodes), *(delayed(measure)(name, s, args.episodes) for s in args.seeds)]
    ]
    results, ten = Parallel(args.jobs, return_as="generator")(calls), []
    print(
        "| Task | Steps | Median return | Each seed | Earlier | Compare with | CPU s | SAC's CPU / ours | PPO's CPU / ours |"
    )
    print("|---" * 9 + "|")
    for name in args.tasks:
        (reference, sac, ppo), runs = next(results), [next(results) for _ in args.seeds]
        scores, seconds = [run["score"] for run in runs], np.median([run["seconds"] for run in runs])
        ratios = " | ".join("" if np.isnan(cost) else f"{cost / seconds:.2g}" for cost in (sac, ppo))
        early = np.median([run["earlier"] or [np.nan] for run in runs])
        earlier = f"{early:.{0 if abs(early) >= 10 else 2}f} at {EARLY[name]:,}" if name in EARLY else ""
        cells = name, f"{runs[0]['steps']:,}", trial.describe(scores), earlier, reference, f"{seconds:.0f}", ratios
        print("| " + " | ".join(cells) + " |", flush=True)
        if name in TEN:
            ten.append([np.median(scores), early, *TEN[name], seconds, sac, ppo])
    if len(ten) == len(TEN):
        ours, early, theirs, best, seconds, sac, ppo = np.mean(ten, axis=0)
        print(
            f"| Mean of the first ten | 50,000 | {ours:.0f} | | {early:.0f} at 15,000 |",
            f"SAC {theirs:.0f}, TD-MPC2 {best:.0f} | {seconds:.0f} |",
            f"{sac / seconds:.2g} | {ppo / seconds:.2g} |",
        )


if __name__ == "__main__":
    main()
