"""
fit() against d3rlpy's BC, CQL and IQL, on the same logs of 10,000 steps. It has no IQL for Discrete actions.

    pip install d3rlpy
    python benchmarks/offline_rivals.py

They run with their default settings, standardised observations and rewards, and commands scaled to [-1, 1].
"""

import argparse
import contextlib
import io
import time
from functools import partial
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch
import trial
from controllers import KINDS, behaviour, kinds_of, own_return
from d3rlpy import algos, preprocessing

from sb3_stateagg import ODAQ, Log

RIVALS = {
    "CartPole-v1": {"BC": algos.DiscreteBCConfig, "CQL": algos.DiscreteCQLConfig},
    "Pendulum-v1": {"BC": algos.BCConfig, "CQL": algos.CQLConfig, "IQL": algos.IQLConfig},
}


def rival(config, log, updates, seed):
    d3rlpy.seed(seed)
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler()}
    actions = log.actions.astype(np.float32 if log.action_space.shape else np.int64)
    if log.action_space.shape:
        scalers["action_scaler"] = preprocessing.MinMaxActionScaler(log.action_space.low, log.action_space.high)
        scalers["reward_scaler"] = preprocessing.StandardRewardScaler()
    with contextlib.redirect_stdout(io.StringIO()):  # it logs at length
        data = d3rlpy.dataset.MDPDataset(
            np.float32(log.observations), actions, np.float32(log.rewards), log.terminations, log.truncations
        )
        model = config(**scalers).create(device="cpu:0")
        model.fit(data, updates, updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return SimpleNamespace(predict=lambda obs, **_: (model.predict(obs), None))


def timed(env, train):
    start = time.process_time()
    model = train()
    return time.process_time() - start, trial.evaluate(model, env)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["noisy", "random"])
    parser.add_argument("--updates", type=int, default=5000, help="gradient steps of each rival")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    torch.set_num_threads(1)
    ODAQ("MlpPolicy", None).fit(Log.record("CartPole-v1", behaviour("CartPole-v1", "noisy", 0), 1000), False)  # compiles
    print("| Task | Log | Its return | Method | Median return | Each seed | CPU s |\n" + "|---" * 7 + "|")
    for env in args.tasks:
        for kind in kinds_of(env, args.kinds):
            logs = {seed: Log.record(env, behaviour(env, kind, seed), 10_000, seed=seed) for seed in args.seeds}
            own = own_return(env, behaviour(env, kind, 0))
            for name, config in {"ODAQ": None, **RIVALS[env]}.items():
                runs = [
                    timed(env, partial(rival, config, log, args.updates, seed))
                    if config
                    else timed(env, partial(ODAQ("MlpPolicy", None, seed=seed).fit, log, False))
                    for seed, log in logs.items()
                ]
                seconds, scores = np.transpose(runs)
                print(
                    f"| {env} | {kind} | {own:.0f} | {name} | {trial.describe(scores)} | {np.median(seconds):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
