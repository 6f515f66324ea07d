"""
How much of a teacher's lead over random play a small model keeps, by imitate() and by shrink().

    python benchmarks/students.py

The neural teachers are trained first, with their RL Zoo configs and seed 0, and are kept in --teachers.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3
import trial
from controllers import own_return, swing_up
from joblib import Parallel, delayed
from scores import STEPS

from sb3_stateagg import ODAQ

IMITATION_STEPS = 10_000
#: Task, teacher, and the students' cells.
CASES = [
    ("CartPole-v1", "PPO", (32, 8)),
    ("Acrobot-v1", "DQN", (32,)),
    ("Pendulum-v1", "controller", (32,)),
    ("CartPole-v1", "ODAQ", (32, 8)),
    ("Acrobot-v1", "ODAQ", (32,)),
    ("LunarLander-v3", "ODAQ", (64,)),
]


def neural_teacher(env, name, folder):
    path = folder / f"{name}-{env}.zip"
    if not path.exists():
        settings = trial.zoo_settings("rl_zoo3", f"hyperparams/{name.lower()}.yml", env)
        trial.run(f"stable_baselines3.{name}", env, settings, 0, keep=True)["model"].save(path)
    return getattr(stable_baselines3, name).load(path)


def imitated(env, teacher, sizes, seed):
    """The teacher's return, then each student's."""
    students = [ODAQ("MlpPolicy", gym.make(env), max_cells=n, seed=seed).imitate(teacher, IMITATION_STEPS) for n in sizes]
    own = own_return(env, teacher) if callable(teacher) else trial.evaluate(teacher, env)
    return own, *(trial.evaluate(student, env) for student in students)


def shrunk(env, teacher, sizes, seed):
    large = ODAQ("MlpPolicy", gym.make(env), seed=seed).learn(STEPS[env])
    return [trial.evaluate(model, env) for model in (large, *map(large.shrink, sizes))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--teachers", type=Path, default="logs/teachers")
    parser.add_argument("--only", nargs="+", choices=["PPO", "DQN", "controller", "ODAQ"], help="these teachers")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    print("| Task | Teacher | Its return | Cells | Median return | Each seed | % of its lead kept |\n" + "|---" * 7 + "|")
    for env, name, sizes in [case for case in CASES if not args.only or case[1] in args.only]:
        teacher = neural_teacher(env, name, args.teachers) if name in ("PPO", "DQN") else swing_up
        measure, space = shrunk if name == "ODAQ" else imitated, gym.make(env).action_space
        own, *students = np.transpose(Parallel(args.jobs)(delayed(measure)(env, teacher, sizes, seed) for seed in args.seeds))
        space.seed(0)
        random = own_return(env, lambda obs, space=space: space.sample())
        for cells, scores in zip(sizes, students, strict=True):
            kept = 100 * np.median((scores - random) / (own - random))
            print(f"| {env} | {name} | {np.median(own):.0f} | {cells} | {trial.describe(scores)} | {kept:.0f} |", flush=True)


if __name__ == "__main__":
    main()
