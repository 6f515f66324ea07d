"""Which observations count as familiar."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ, GridQ
from tests.helpers import Contextual
from tests.targets import RECIPES, trained


def shown(draw, size, algorithm=ODAQ, steps=1500):
    """A model that has seen ``draw(rng, step)``."""
    env = Contextual(spaces.Box(-np.inf, np.inf, (size,)), draw=lambda env: np.float32(draw(env.np_random, env.steps)))
    return algorithm("MlpPolicy", env, estimator="td_table", max_cells=32, seed=0).learn(steps)


@pytest.mark.parametrize("name", ["default", *(name for name in RECIPES if "-" not in name and "joint" not in name)])
def test_visited_states_are_familiar(name):
    model, x = trained(name)
    if name == "default":  # after so few steps on CartPole, a greedy policy really can go where training did not
        x = model.replay_buffer.transitions.obs[::10]
    assert (model.status(model.policy.as_observed(x)) == 0).mean() >= 0.97


def test_codes_for_one_observation_and_for_a_batch():
    model = trained("default")[0]
    obs = [[0, 0, 0, 0], [0, np.nan, 0, 0], [100, 0, 0, -np.inf], [100, 0, 0, 0], [0, 0, 1e300, 0]]
    assert model.status(np.array(obs)).tolist() == [model.status(row) for row in obs] == [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("draw", "usual", "strange"),
    [
        (lambda rng, t: rng.normal() + rng.normal(0, 0.05, 3), [1, 1, 1], [1, 1, -1]),
        (lambda rng, t: rng.normal(size=3) + np.array([0, 20 * rng.integers(2), 0]), [0, 20, 0], [0, 10, 0]),
        (lambda rng, t: [np.cos(angle := rng.uniform(0, 7)), np.sin(angle), rng.normal()], [1, 0, 0], [0, 0, 0]),
        (lambda rng, t: [rng.normal(), 0.1, rng.normal()], [0, 0.1, 0], [0, 0.11, 0]),
        (lambda rng, t: [rng.normal(), t, rng.normal()], [0, 1e9, 0], [30, 1e9, 0]),
        (lambda rng, t: [1e6 if t == 500 else rng.normal(), rng.normal(), rng.normal()], [1, 0, 0], [30, 0, 0]),
        (lambda rng, t: np.resize(rng.normal(size=30), 31), [1] * 31, [1] * 30 + [-1]),
    ],
    ids=["sensors disagree", "between regions", "inside a ring", "constant", "counter", "glitch", "many coordinates"],
)
def test_what_is_unfamiliar(draw, usual, strange):
    assert shown(draw, len(usual)).status(np.array([usual, strange])).tolist() == [0, 2]


def test_states_are_familiar_once_visited():
    model, x = trained("states")
    states = np.arange(0, 120)
    assert states[model.status(states) == 0].tolist() == np.unique(x).tolist()


def test_values_that_predict_refuses_are_unfamiliar():
    assert trained("kl")[0].status([-0.5, 5]) == 2
    assert trained("parts")[0].status({"level": np.zeros((2, 1)), "mode": 2, "flags": [0, 0]}) == 2


def test_a_partition_frozen_from_the_start_goes_by_its_visited_cells():
    model = GridQ("MlpPolicy", Contextual(), max_cells=16, seed=0)
    model.partition.freeze()
    assert model.learn(300).status(np.array([[0.9, -0.9], [9, 0]])).tolist() == [0, 2]


def test_it_follows_learning_and_survives_saving(tmp_path):
    model = shown(lambda rng, t: rng.normal(size=2) + 50 * (t > 700) * (t % 2), 2, steps=700)
    assert model.status([50, 50]) == 2
    model.learn(630).save(tmp_path / "model")
    x = np.random.default_rng(0).uniform(-30, 80, (5000, 2))
    assert model.status([50, 50]) == 0
    assert (ODAQ.load(tmp_path / "model").status(x) == model.status(x)).all()
