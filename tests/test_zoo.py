"""The real RL Zoo, in subprocesses."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
import yaml
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ
from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.zoo import search
from tests.helpers import ROOT, each_algorithm, python, score


def zoo(folder, line):
    return python("-m", "sb3_stateagg", *line.split(), cwd=folder)


def enjoyed(folder, flags):
    return float(re.search(r"Mean reward: ([-\d.]+)", zoo(folder, f"enjoy -f logs --no-render -n 1500 {flags}"))[1])


def test_train_continue_enjoy_record_and_plot(tmp_path):
    zoo(tmp_path, "train --algo odaq --seed 0 --eval-freq 12500 --eval-episodes 2")
    first = "logs/odaq/CartPole-v1_1/CartPole-v1.zip"
    assert enjoyed(tmp_path, "--algo odaq --load-best") == 500

    zoo(tmp_path, f"train --algo odaq --seed 1 -n 1000 --eval-freq 500 --eval-episodes 2 -i {first}")
    assert ODAQ.load(tmp_path / "logs/odaq/CartPole-v1_2/CartPole-v1.zip").partition.seen == 26_000
    assert score(ODAQ.load(tmp_path / first)) == enjoyed(tmp_path, "--algo odaq --exp-id 2") == 500

    zoo(tmp_path, "record_video --algo odaq -f logs -n 10 -o videos")
    assert next((tmp_path / "videos").glob("*.mp4")).stat().st_size > 1000

    zoo(tmp_path, "train --algo dqn --seed 0 -n 500 --eval-freq 250 --eval-episodes 2")
    zoo(tmp_path, "all_plots -a odaq dqn -e CartPole -f logs -o results --no-display --min-timesteps 500")
    assert pickle.loads((tmp_path / "results.pkl").read_bytes())["results_table"]["headers"] == ["Environments", "ODAQ", "DQN"]
    python("-c", PLOT_TRAIN, cwd=tmp_path)


PLOT_TRAIN = """
import sys
import matplotlib.pyplot as plt
from sb3_stateagg.cli import main
sys.argv = "sb3-stateagg plot_train -a odaq -e CartPole -f logs -w 5".split()
main()
assert plt.gca().lines[0].get_ydata().max() > 200
"""


@pytest.mark.parametrize("algo", ["ppo_oda", "dqn_oda"])
def test_the_wrappers_partition_reaches_evaluation_and_enjoy(algo, tmp_path):
    """An unlinked wrapper raises, so finishing shows that each env got a partition; equal scores, that it was the same."""
    script = f"""
import sys
from stable_baselines3.common.env_util import make_vec_env
import sb3_stateagg
sb3_stateagg.zoo.register()
from rl_zoo3 import ALGOS
from rl_zoo3.train import train
sys.argv = "train --algo {algo} --seed 0 -n 1500 --eval-freq 750 --eval-episodes 1".split()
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
    cells, expected = map(float, python("-c", script, cwd=tmp_path).split()[-2:])
    assert cells > 10
    assert enjoyed(tmp_path, f"--algo {algo} --load-best") == pytest.approx(expected, abs=0.01)


def test_two_workers_share_one_study(tmp_path):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log")))
    study = optuna.create_study(storage=storage, study_name="shared", direction="maximize")
    line = "train --algo odaq -n 1500 --storage study.log --study-name shared"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda seed: zoo(tmp_path, f"{line} -optimize --n-trials 2 --eval-episodes 1 --seed {seed}"), [1, 2]))
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 4
    assert len({trial.params["exploration_fraction"] for trial in study.trials}) == 4

    zoo(tmp_path, f"{line} --trial-id 3 --eval-freq -1")
    model = ODAQ.load(next(tmp_path.glob("logs/odaq/*/CartPole-v1.zip")))
    assert model.exploration_fraction == study.trials[3].params["exploration_fraction"]


@each_algorithm
@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_every_search_space_builds_a_model(algorithm, env):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    model = algorithm("MlpPolicy", env, **search.sample(algorithm, trial, 0, 1, {})).learn(200)
    assert model.gamma == 1 - trial.params["one_minus_gamma"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_shipped_entry_builds_a_model(name):
    entries = yaml.safe_load((ROOT / "zoo_configs" / f"{name}.yml").read_text())
    assert "default" in entries
    for env, entry in entries.items():
        settings = {
            key: value for key, value in entry.items() if key not in ("n_timesteps", "n_envs", "env_wrapper", "learning_rate")
        }
        model = ALGORITHMS[name](env=make_vec_env(env.replace("default", "CartPole-v1")), **settings)
        assert model.learn(150).partition.seen == 150


def test_a_users_own_config_as_typed(tmp_path):
    (tmp_path / "mine.yml").write_text(
        "Taxi-v4:\n  policy: MlpPolicy\n  n_timesteps: !!float 1e3\n  max_cells: 256.0\n  gamma: 9e-1\n"
        "  partition_kwargs: dict(threshold=1e-3)\n  env_wrapper: sb3_stateagg.InfoActionMasks\n"
    )
    zoo(tmp_path, "train --algo pasa_sarsa --env Taxi-v4 --conf-file mine.yml --eval-freq -1")
    model = ALGORITHMS["pasa_sarsa"].load(tmp_path / "logs/pasa_sarsa/Taxi-v4_1/Taxi-v4.zip")
    assert (model.n_cells, model.gamma, model.partition.threshold) == (256, 0.9, 0.001)
