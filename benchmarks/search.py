"""
What two minutes of ``sb3-stateagg train -optimize`` gain over ODAQ's defaults, on tasks from other projects.

    pip install ".[zoo,outside]" && python benchmarks/search.py

The search is stopped as by Ctrl-C. The Zoo does not seed its trials, so each run finds other settings.
"""

import _thread
import argparse
import sys
import threading
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import optuna
import trial
from control import OUTSIDE
from optuna.storages.journal import JournalFileBackend, JournalStorage
from threadpoolctl import threadpool_limits

from sb3_stateagg import cli
from sb3_stateagg.zoo.search import convert

SEARCH_SEED = 100  # of the sampler and of the search's envs; the comparison uses others


def interrupt_at(deadline):
    while time.process_time() < deadline:
        time.sleep(0.2)
    _thread.interrupt_main()


def search(name, steps, seconds):
    """The number of finished trials after ``seconds`` of CPU time, and the parameters of the best."""
    env_id = f"Search-{name}"
    gym.register(env_id, lambda: OUTSIDE[name][0](), disable_env_checker=True)
    with TemporaryDirectory() as folder, threadpool_limits(1), redirect_stdout(sys.stderr):
        storage = str(Path(folder) / "study.log")
        line = f"sb3-stateagg train --algo odaq --env {env_id} -n {steps} -optimize --no-optim-plots --seed {SEARCH_SEED}"
        sys.argv = [*line.split(), "--n-trials", "100000", "--storage", storage, "--study-name", name, "-f", folder]
        threading.Thread(target=interrupt_at, args=[time.process_time() + seconds], daemon=True).start()
        cli.main()
        study = optuna.load_study(study_name=name, storage=JournalStorage(JournalFileBackend(storage)))
        return sum(each.state.name in ("COMPLETE", "PRUNED") for each in study.trials), study.best_params


def scores(name, arguments, args):
    settings = {"policy": "MlpPolicy", "n_timesteps": args.steps, **arguments}
    runs = [trial.run("sb3_stateagg.ODAQ", OUTSIDE[name][0], settings, seed, args.episodes) for seed in args.seeds]
    return trial.describe([run["score"] for run in runs])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=OUTSIDE, default=["Reacher-v5", "Finite-CC-PMSM-v0"], metavar="TASK")
    parser.add_argument("--steps", type=int, default=10_000, help="of each trial, and of each run of the comparison")
    parser.add_argument("--seconds", type=float, default=120, help="CPU time of each search")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--episodes", type=int, default=trial.EVALUATION_EPISODES)
    args = parser.parse_args()

    print("| Task | Trials | Defaults: median | Each seed | Best trial: median | Each seed | Its settings |")
    print("|---" * 7 + "|")
    for name in args.tasks:
        before = scores(name, {}, args)  # first, so that the search is not charged for compilation
        n_trials, best = search(name, args.steps, args.seconds)
        found = ", ".join(f"{key.rpartition('.')[2]} {value:.3g}" for key, value in best.items())
        print(f"| {name} | {n_trials} | {before} | {scores(name, convert(best), args)} | {found} |", flush=True)


if __name__ == "__main__":
    main()
