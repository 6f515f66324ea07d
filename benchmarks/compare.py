"""
ODAQ beside SB3's DQN (SAC on Pendulum), each with its RL Zoo settings: a table, and return against steps and time.

    python benchmarks/compare.py [--sbx] [--suite classic|pendulum|unseen]

A DQN seed of the classic suite takes about 10 minutes. --reuse keeps the baselines' runs for the next call, and
--sample only times SB3's method, on so many of its steps.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import trial
from joblib import Memory, Parallel, delayed
from tasks import TASKS
from tqdm import tqdm

CLASSIC = ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "LunarLander-v3"]
UNSEEN_STEPS = 30_000


def methods(suite, task, sbx):
    """Label -> class and settings. Ours comes first."""
    if suite == "unseen":  # nobody is tuned: ODAQ has its defaults, and DQN the settings that the Zoo uses most
        dqn = trial.zoo_settings("rl_zoo3", "hyperparams/dqn.yml", "Acrobot-v1")
        return {
            "ODAQ": ("sb3_stateagg.ODAQ", {"policy": "MlpPolicy", "n_timesteps": UNSEEN_STEPS}),
            "SB3 DQN": ("stable_baselines3.DQN", {**dqn, "n_timesteps": UNSEEN_STEPS}),
        }
    name = "SAC" if suite == "pendulum" else "DQN"
    theirs = trial.zoo_settings("rl_zoo3", f"hyperparams/{name.lower()}.yml", task)
    return {
        "ODAQ": ("sb3_stateagg.ODAQ", trial.zoo_settings("sb3_stateagg.zoo_configs", "odaq.yml", task)),
        f"SB3 {name}": (f"stable_baselines3.{name}", theirs),
        **({f"SBX {name}": (f"sbx.{name}", theirs)} if sbx else {}),
    }


def draw(results, tasks, path):
    figure, axes = plt.subplots(2, len(tasks), figsize=(3.2 * len(tasks), 5.2), squeeze=False, layout="constrained")
    labels = list(dict.fromkeys(label for _, label in results))
    for (task, label), runs in results.items():
        for ax, key in zip(axes[:, tasks.index(task)], ("episode_steps", "episode_seconds"), strict=True):
            for i, run in enumerate(runs):
                returns = np.array(run["episode_returns"])
                smooth = [returns[max(0, n - 19) : n + 1].mean() for n in range(len(returns))]
                ax.plot(run[key], smooth, f"C{labels.index(label)}", linewidth=0.8, label=None if i else label)
    for task, (top, bottom) in zip(tasks, axes.T, strict=True):
        top.set(title=task, xlabel="steps")
        top.ticklabel_format(axis="x", scilimits=(3, 3))
        bottom.set(xlabel="CPU seconds", xscale="log", xlim=0.05)
    figure.supylabel("training return (last 20 episodes)", fontsize="medium")
    axes[0, 0].legend()
    figure.savefig(path, dpi=90)


def sampled(args, tasks):
    print("| Task | Steps | Median return | Each seed | CPU s | SB3's steps | Its CPU s | Times ours |\n" + "|---" * 8 + "|")
    for task in tasks:
        (ours, settings), (theirs, their_settings) = methods(args.suite, task, sbx=False).values()
        env = f"tasks:{task}-v0" if task in TASKS else task
        calls = [delayed(trial.run)(ours, env, settings, seed) for seed in range(args.seeds)]
        cost, *runs = Parallel(args.jobs)([delayed(trial.sampled_cost)(theirs, env, their_settings, args.sample), *calls])
        seconds, scores = np.median([run["seconds"] for run in runs]), trial.describe([run["score"] for run in runs])
        steps = int(their_settings["n_timesteps"])
        print(f"| {task} | {runs[0]['steps']:,} | {scores} | {seconds:.2g} | {steps:,} | {cost:.0f} | {cost / seconds:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suite", choices=["classic", "pendulum", "unseen"], default="classic")
    parser.add_argument("--only", default="", help="run only the tasks whose name holds this")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--baseline-seeds", type=int, default=3)
    parser.add_argument("--sbx", type=int, nargs="?", const=3, default=0, metavar="SEEDS", help="add SBX (pip install sbx-rl)")
    parser.add_argument("--sample", type=int, nargs="?", const=4096, metavar="STEPS")
    parser.add_argument("--reuse", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--output", type=Path, default="logs/benchmarks", help="the folder for the table and the plot")
    args = parser.parse_args()

    tasks = {"classic": CLASSIC, "pendulum": ["Pendulum-v1"], "unseen": list(TASKS)}[args.suite]
    tasks = [task for task in tasks if args.only in task]
    if args.sample:
        return sampled(args, tasks)
    baseline = Memory(str(Path(__file__).parent / ".cache") if args.reuse else None, verbose=0).cache(trial.run)
    keys, jobs = [], []
    for task in tasks:
        for label, (algorithm, settings) in methods(args.suite, task, args.sbx).items():
            for seed in range({"ODA": args.seeds, "SB3": args.baseline_seeds, "SBX": args.sbx}[label[:3]]):
                keys.append((task, label))
                env = f"tasks:{task}-v0" if task in TASKS else task
                jobs.append(delayed(trial.run if label == "ODAQ" else baseline)(algorithm, env, settings, seed))
    results = {}
    for key, run in zip(keys, tqdm(Parallel(args.jobs, return_as="generator")(jobs), "runs", len(jobs)), strict=True):
        results.setdefault(key, []).append(run)

    lines = ["| Task | Method | Steps | Median return | Each seed | CPU s | Times ODAQ's |", "|---" * 7 + "|"]
    for (task, label), runs in results.items():
        seconds, ours = (np.median([run["seconds"] for run in each]) for each in (runs, results[task, "ODAQ"]))
        scores = trial.describe([run["score"] for run in runs])
        lines.append(f"| {task} | {label} | {runs[0]['steps']:,} | {scores} | {seconds:.3g} | {seconds / ours:.0f} |")
    print("\n".join(lines))
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / f"{args.suite}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    draw(results, tasks, args.output / f"{args.suite}.png")


if __name__ == "__main__":
    main()
