"""The real RL Zoo. It patches Gymnasium and SB3, so it runs in other processes."""

import io
import multiprocessing
import pickle
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from os import chdir

import optuna
import pytest
import torch

from sb3_stateagg import ODAQ
from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.zoo import search
from tests.helpers import BALANCED, ROOT, each_estimator, python, score, snapshot


def execute(folder, script, *arguments):
    """Run ``script`` in this process, and return what it printed."""
    chdir(folder)
    torch.set_num_threads(1)
    sys.argv = ["script", *map(str, arguments)]
    with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        exec(script, {})
    return printed.getvalue()


class Process(ProcessPoolExecutor):
    """One interpreter for many commands, since importing the Zoo takes longer than most of them."""

    def __init__(self):
        super().__init__(1, multiprocessing.get_context("spawn"))

    def run(self, folder, script, *arguments):
        return self.submit(execute, folder, script, *arguments).result()

    def start(self, folder, line):
        return self.submit(execute, folder, "from sb3_stateagg.cli import main; main()", *line.split())

    def zoo(self, folder, line):
        return self.start(folder, line).result()

    def enjoyed(self, folder, flags):
        return float(re.search(r"Mean reward: ([-\d.]+)", self.zoo(folder, f"enjoy -f logs --no-render -n 1500 {flags}"))[1])


@pytest.fixture(scope="module")
def trainer():
    with Process() as process:
        yield process


@pytest.fixture(scope="module")
def player():
    """It knows the trainer's models only from their files."""
    with Process() as process:
        yield process


def test_train_continue_enjoy_record_and_plot(trainer, player, tmp_path):
    trainer.zoo(tmp_path, "train --algo odaq --seed 0 --eval-freq 6250 --eval-episodes 2")
    first = "logs/odaq/CartPole-v1_1/CartPole-v1.zip"
    assert player.enjoyed(tmp_path, "--algo odaq --load-best") > BALANCED

    trainer.zoo(tmp_path, f"train --algo odaq --seed 1 -n 1000 --eval-freq 500 --eval-episodes 2 -i {first}")
    assert ODAQ.load(tmp_path / "logs/odaq/CartPole-v1_2/CartPole-v1.zip").partition.seen == 13_500
    assert score(ODAQ.load(tmp_path / first)) > BALANCED
    assert player.enjoyed(tmp_path, "--algo odaq --exp-id 2") > BALANCED

    player.zoo(tmp_path, "record_video --algo odaq -f logs -n 10 -o videos")
    assert next((tmp_path / "videos").glob("*.mp4")).stat().st_size > 1000

    trainer.zoo(tmp_path, "train --algo dqn --seed 0 -n 500 --eval-freq 250 --eval-episodes 2")
    player.zoo(tmp_path, "all_plots -a odaq dqn -e CartPole -f logs -o results --no-display --min-timesteps 500")
    assert pickle.loads((tmp_path / "results.pkl").read_bytes())["results_table"]["headers"] == ["Environments", "ODAQ", "DQN"]
    player.zoo(tmp_path, "plot_train -a odaq -e CartPole -f logs -w 5")
    highest = player.run(tmp_path, "import matplotlib.pyplot as plt; print(plt.gca().lines[0].get_ydata().max())")
    assert float(highest) > 100


def test_a_model_that_plans_trains_and_plays(trainer, player, tmp_path):
    trainer.zoo(tmp_path, "train --algo odaq --env Pendulum-v1 --seed 0 -n 700 --eval-freq 600 --eval-episodes 1")
    assert ODAQ.load(tmp_path / "logs/odaq/Pendulum-v1_1/Pendulum-v1.zip").policy.contest.planner.schedule is not None
    assert -2000 < player.enjoyed(tmp_path, "--algo odaq --env Pendulum-v1") < 0


@pytest.mark.parametrize("algo", ["ppo_oda", "dqn_oda"])
def test_the_wrappers_partition_reaches_evaluation_and_enjoy(algo, trainer, player, tmp_path):
    """An unlinked wrapper raises, so finishing shows that each env got a partition; equal scores, that it was the same."""
    script = f"""
import sys
from stable_baselines3.common.env_util import make_vec_env
import sb3_stateagg
sb3_stateagg.zoo.register()
from rl_zoo3 import ALGOS
from rl_zoo3.train import train
sys.argv = "train --algo {algo} --seed 0 -n 1500 --eval-freq 750 --eval-episodes 1 -tb board".split()
train()
model = ALGOS["{algo}"].load("logs/{algo}/CartPole-v1_1/best_model.zip")
output = "centre" if model.observation_space.shape == (4,) else "membership"
env = sb3_stateagg.VecAggregateObservation(make_vec_env("CartPole-v1", seed=0), model, output)
obs, returns = env.reset(), []
for _ in range(1500):
    obs, _, _, (info,) = env.step(model.predict(obs, deterministic=True)[0])
    returns += [info["episode"]["r"]] if "episode" in info else []
print(env.partition.n_cells, sum(returns) / len(returns))
"""
    cells, expected = map(float, trainer.run(tmp_path, script).split()[-2:])
    assert cells > 10
    assert [path.name for path in tmp_path.glob("board/CartPole-v1/*")] == [f"{algo.upper()}_1"]
    assert player.enjoyed(tmp_path, f"--algo {algo} --load-best") == pytest.approx(expected, abs=0.01)


def test_two_workers_share_one_study(trainer, player, tmp_path):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log")))
    study = optuna.create_study(storage=storage, study_name="shared", direction="maximize")
    config = "default: {policy: MlpPolicy, n_timesteps: 300, estimator_kwargs: {sweeps: 2, trace: 0}}"
    (tmp_path / "mine.yml").write_text(config, encoding="utf-8")
    line = "train --algo odaq --conf-file mine.yml --storage study.log --study-name shared"
    search_line = f"{line} -optimize --n-trials 2 --eval-episodes 1"
    for running in [trainer.start(tmp_path, f"{search_line} --seed 1"), player.start(tmp_path, f"{search_line} --seed 2")]:
        running.result()
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 4
    assert len({trial.params["estimator_kwargs.noise"] for trial in study.trials}) == 4

    trainer.zoo(tmp_path, f"{line} --trial-id 0 --eval-freq -1 -params gamma:0.5")
    model, params = ODAQ.load(next(tmp_path.glob("logs/odaq/*/CartPole-v1.zip"))), study.trials[0].params
    estimator = model.policy.estimator
    assert (model.gamma, model.exploration_final_eps) == (0.5, params["exploration_final_eps"])
    assert (estimator.sweeps, estimator.trace) == (2, params["estimator_kwargs.trace"])


@each_estimator
def test_each_searched_setting_changes_what_is_learned(estimator):
    config = {"estimator": estimator, "max_cells": 8, "learning_starts": 50, "exploration_fraction": 0.5, "seed": 0}
    ranges = search.space(ODAQ("MlpPolicy", "CartPole-v1", **config).policy.estimator)

    def learned(params):
        model = ODAQ("MlpPolicy", "CartPole-v1", **search.merge(config, search.convert(params))).learn(600)
        return snapshot(model.policy.estimator)

    highest = {name: each.high for name, each in ranges.items()}
    before = learned(highest)
    assert [name for name, each in ranges.items() if learned(highest | {name: each.low}) == before] == []


def test_a_trial_keeps_the_configs_other_settings():
    config = {"estimator_kwargs": "dict(sweeps=2, noise=9)", "partition_kwargs": {"cooling": 0.5}, "gamma": 0.1}
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    arguments = search.sample(search.space(ODAQ("MlpPolicy", "CartPole-v1").policy.estimator), config, trial, 0, 1, {})
    assert set(arguments) == {*config, "exploration_initial_eps", "exploration_final_eps"}
    assert set(arguments["estimator_kwargs"]) == {"sweeps", "trace", "length_scale", "noise", "action_variance"}
    model = ODAQ("MlpPolicy", "CartPole-v1", **arguments)
    assert (model.policy.estimator.sweeps, model.partition.cooling) == (2, 0.5)
    assert (model.policy.estimator.noise, 1 - model.gamma) == pytest.approx(
        (trial.params["estimator_kwargs.noise"], trial.params["one_minus_gamma"])
    )


EVERY_ENTRY = """
import argparse, pathlib, sys, warnings
import yaml
import sb3_stateagg
sb3_stateagg.zoo.register()
from rl_zoo3.exp_manager import ExperimentManager
warnings.filterwarnings("error", ".*(has no Q-network|suits a neural network)")
for path in pathlib.Path(sys.argv[1]).glob("*.yml"):
    entries = yaml.safe_load(path.read_text(encoding="utf-8"))
    assert "default" in entries, path
    for name, entry in entries.items():
        print(path.name, name, file=sys.stderr)
        pathlib.Path("entry.yml").write_text(yaml.safe_dump({"default": entry}), encoding="utf-8")
        env = name.replace("default", "CartPole-v1")
        quietly = {"eval_freq": -1, "log_interval": -1}
        manager = ExperimentManager(argparse.Namespace(), path.stem, env, "logs", config="entry.yml", **quietly)
        model, _ = manager.setup_experiment()
        assert manager.n_timesteps == entry["n_timesteps"]
        manager.n_timesteps = 120
        manager.learn(model)
        assert model.num_timesteps >= 120
    print("Ran", path.stem)
"""


def test_the_zoo_runs_every_shipped_entry_as_it_is_written(trainer, tmp_path):
    ran = re.findall(r"^Ran (\w+)$", trainer.run(tmp_path, EVERY_ENTRY, ROOT / "zoo_configs"), re.MULTILINE)
    assert set(ran) == {*ALGORITHMS, "ppo_oda", "dqn_oda"}


OWN_ALGORITHM = """
import sys
import pytest
from sb3_stateagg import cli, zoo
from sb3_stateagg.base import AggregationAlgorithm
from own_estimator import Hysteretic
from own_partition import Exemplars

class ExemplarQ(AggregationAlgorithm):
    partition_name = Exemplars
    default_estimator = Hysteretic

for name in ("dqn", "odaq", "ppo_oda", "Mine"):
    with pytest.raises(ValueError, match="already has|lower case"):
        zoo.register(name, ExemplarQ, "mine.yml")
zoo.register("mine", ExemplarQ, "mine.yml")
for line in ("train --eval-freq -1", "enjoy -f logs --no-render -n 600", "train -optimize --n-trials 1 --eval-episodes 1"):
    sys.argv = ["my_zoo.py", *line.split(), "--algo", "mine"]
    cli.main()
model = ExemplarQ.load("logs/mine/CartPole-v1_1/CartPole-v1.zip")
assert (type(model.partition), type(model.policy.estimator), model.n_cells) == (Exemplars, Hysteretic, 5)
"""


def test_a_users_algorithm_trains_plays_and_is_tuned(tmp_path):
    (tmp_path / "mine.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 200, max_cells: 5}", encoding="utf-8")
    printed = python("-c", f"import sys; sys.path.append({str(ROOT / 'examples')!r})\n{OWN_ALGORITHM}", cwd=tmp_path)
    assert "Mean reward: " in printed
    searched = re.findall(r"^    (\w+): ", printed.rpartition("Params:")[2], re.MULTILINE)
    assert set(searched) == {"one_minus_gamma", "exploration_initial_eps", "exploration_final_eps", "learning_rate"}


def test_a_users_own_config_as_typed(tmp_path):
    (tmp_path / "mine.yml").write_text(
        "Taxi-v4:\n  policy: MlpPolicy\n  n_timesteps: !!float 1e3\n  max_cells: 256.0\n  gamma: 9e-1\n"
        "  partition_kwargs: dict(threshold=1e-3)\n  env_wrapper: sb3_stateagg.InfoActionMasks\n",
        encoding="utf-8",
    )
    line = "train --algo pasa_sarsa --env Taxi-v4 --conf-file mine.yml --eval-freq -1"
    python("-m", "sb3_stateagg", *line.split(), cwd=tmp_path)
    model = ALGORITHMS["pasa_sarsa"].load(tmp_path / "logs/pasa_sarsa/Taxi-v4_1/Taxi-v4.zip")
    assert (model.n_cells, model.gamma, model.partition.threshold) == (256, 0.9, 0.001)
