"""Demonstrations that are made up around logged ones, against the law behind the log."""

import gymnasium as gym
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import plants  # noqa: F401  (it registers its envs)
from sb3_stateagg import ODAQ, Log
from sb3_stateagg.values.gains import around
from tests.helpers import score


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), size=st.integers(1, 6), commands=st.integers(1, 3))
def test_they_obey_a_linear_law_that_saturates_in_any_units(seed, size, commands):
    rng = np.random.default_rng(seed)
    unit, origin, gains = 10 ** rng.uniform(-4, 4, size), rng.normal(0, 100, size), rng.normal(0, 0.5, (size, commands))

    def law(x):
        return ((x / unit - origin) @ gains + 0.2).clip(-1, 1)

    x = (rng.normal(size=(1000, size)) + origin) * unit
    states, labels = around(x, law(x))
    assert len(states) > 1000
    np.testing.assert_allclose(labels, law(states), atol=1e-6)


def test_each_of_two_laws_holds_in_its_own_region():
    def law(x):
        return np.where(x[:, :1] > 0, 0.3, -0.3) * x[:, 1:]

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 2)) + rng.choice([-3, 3], (2000, 1)) * [1, 0]
    states, labels = around(x, law(x))
    assert (states[:, 0] > 0).any() and (states[:, 0] < 0).any()
    np.testing.assert_allclose(labels, law(states), atol=0.03)


def test_two_envs_that_take_turns_both_get_some():
    x = np.c_[np.random.default_rng(0).uniform(-1, 1, 8000), np.arange(8000) % 2]
    states, labels = around(x, 0.3 * x[:, :1] + 0.2 * x[:, 1:])
    assert 0.3 < (states[:, 1] > 0.5).mean() < 0.7
    np.testing.assert_allclose(labels, states @ [[0.3], [0.2]], atol=1e-9)


def test_noisy_commands_give_none():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 2))
    assert not len(around(x, 0.3 * x[:, :1] + rng.normal(0, 0.05, (2000, 1)))[0])


def test_the_copy_of_a_controller_has_its_gains_at_a_set_point_that_the_plant_nears_from_one_side():
    plant = gym.make("Levitator-v0")

    def controller(obs):
        return plant.unwrapped.lqr(obs + np.array([0.0028, 0, 0]))

    log = Log.record("Levitator-v0", controller, 4000, seed=3)
    model = ODAQ("MlpPolicy", None, max_cells=64, seed=0).fit(log, progress_bar=False)
    rest, steps = log.observations[199], np.diag(0.1 * log.observations.std(axis=0))
    above, below = (model.predict(rest + side * steps, deterministic=True)[0] for side in (1, -1))
    np.testing.assert_allclose((above - below).ravel() / (2 * steps.diagonal()), -plant.unwrapped.gain[0], rtol=0.25)
    assert score(model, plant) > 0.95 * score(controller, plant)
