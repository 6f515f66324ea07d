"""A refused call changes nothing."""

import io
import itertools

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, GridQ, Log
from tests.helpers import Contextual, snapshot


def state(model):
    """The attributes, by identity, and all that was learned."""
    if "policy" not in vars(model):
        return {name: id(value) for name, value in vars(model).items()}
    attributes = {name: id(value) for name, value in vars(model).items() if name != "_last_obs"}
    return attributes, dict(vars(model.policy.task)), snapshot(model)


def random_log(rows, names=("a", "b")):
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-1, 1, (rows, len(names))), rng.integers(2, size=rows)
    return Log.from_arrays(x, action, action * x[:, 0], np.roll(x, -1, axis=0), observation_names=names)


@pytest.fixture(scope="module")
def saved():
    ODAQ("MlpPolicy", Contextual(), max_cells=8, seed=0).fit(random_log(90), False).save(file := io.BytesIO())
    return file.getvalue()


class Unready(BaseCallback):
    def _init_callback(self):
        raise ValueError("not ready")

    def _on_step(self):
        return True


class Masked(Contextual):
    def action_masks(self):
        return [True]


BAD_ARGUMENTS = {
    "total_timesteps": lambda model: model.learn(-1),
    "log_interval": lambda model: model.learn(10, log_interval="often"),
    "callback .* 'eval'": lambda model: model.learn(10, "eval"),
    "callback .*class": lambda model: model.learn(10, Unready),
    "callback .*lambda": lambda model: model.imitate(lambda obs: 0, 10, [lambda *_: True]),
    "steps": lambda model: model.imitate(lambda obs: 0, -1),
    "teacher must": lambda model: model.imitate("pid", 10),
    "coordinates": lambda model: model.fit(random_log(50, ["a", "b", "c"])),
    "takes a Log": lambda model: model.fit("plant.csv"),
    "do not match": lambda model: model.set_env(make_vec_env("CartPole-v1", 2)),
}
BAD_AT_THE_FIRST_STEP = {
    "not ready": lambda model: model.learn(10, Unready()),
    "positional argument": lambda model: model.learn(10, lambda: True),
    "not an action": lambda model: model.imitate(lambda obs: 7, 10),
    "takes 0 positional": lambda model: model.imitate(lambda obs: 0, 10, lambda: True),
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS | BAD_AT_THE_FIRST_STEP)
def test_a_fitted_model_is_left_as_it_was(saved, message):
    model = ODAQ.load(io.BytesIO(saved), Contextual())
    before = state(model)
    with pytest.raises((TypeError, ValueError), match=message):
        (BAD_ARGUMENTS | BAD_AT_THE_FIRST_STEP)[message](model)
    assert state(model) == before
    assert len(model.replay_buffer) == 90 == len(model.learn(1).replay_buffer) - 1


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_training_goes_on_as_if_nothing_had_been_asked(message):
    asked, spared = (ODAQ("MlpPolicy", Contextual(length=7), max_cells=8, seed=0).learn(30) for _ in range(2))
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_ARGUMENTS[message](asked)
    assert snapshot(asked.learn(30, reset_num_timesteps=False)) == snapshot(spared.learn(30, reset_num_timesteps=False))
    assert asked.num_timesteps == 60


@pytest.mark.parametrize(("name", "value"), [("gamma", 2), ("exploration_final_eps", -1), ("exploration_fraction", "half")])
def test_a_bad_setting_between_calls(saved, name, value):
    model = ODAQ.load(io.BytesIO(saved), Contextual())
    setattr(model, name, value)
    before = state(model)
    with pytest.raises(ValueError, match=name):
        model.learn(10)
    assert state(model) == before


@pytest.mark.parametrize("env", [Masked(), Contextual(pay=lambda obs, action: np.nan)], ids=["mask", "reward"])
def test_an_env_that_fails_at_once(saved, env):
    model = ODAQ.load(io.BytesIO(saved), env)
    before = state(model)
    with pytest.raises(ValueError, match=r"flags|finite"):
        model.learn(10)
    assert state(model) == before


def test_steps_before_an_error_are_kept():
    env = Contextual(pay=lambda obs, action: np.nan if env.steps > 20 else 0.0)
    model = ODAQ("MlpPolicy", env, seed=0)
    with pytest.raises(ValueError, match="finite"):
        model.learn(100)
    assert len(model.replay_buffer) == 20


def test_the_corrected_log_fits_after_a_refused_one():
    model = ODAQ("MlpPolicy", None, max_cells=8, action_names=["off", "on"], seed=0)
    before, x = state(model), np.arange(40.0)[:, None]
    with pytest.raises(ValueError, match="action_names"):
        model.fit(Log.from_arrays(x, np.arange(40) % 3, np.zeros(40), observation_names=["level"]))
    assert state(model) == before
    assert model.fit(random_log(50), False).observation_names == ["a", "b"]


def test_a_model_without_spaces_takes_none_from_a_refused_call():
    model = GridQ("MlpPolicy", None)
    before = state(model)
    with pytest.raises(ValueError, match="needs the estimator"):
        model.fit(random_log(50))
    with pytest.raises(ValueError, match="finite bounds"):
        model.set_env(Contextual(action_space=spaces.Box(-np.inf, np.inf, (1,))))
    assert state(model) == before


def test_set_env_takes_another_number_of_envs():
    model = ODAQ("MlpPolicy", Contextual(), seed=0).learn(10)
    model.set_env(make_vec_env(Contextual, 3), force_reset=False)
    assert len(model.learn(30, reset_num_timesteps=False).replay_buffer) == 40


def test_a_log_of_ten_rows():
    """It leads to a matrix of one entry, which SciPy 1.13.0 cannot decompose."""
    turns = itertools.count()
    log = Log.record("CartPole-v1", lambda obs: int(next(turns) > 0), 10, seed=0)
    model = ODAQ("MlpPolicy", None, seed=0).fit(log, False)
    assert model.predict(log.observations, deterministic=True)[0][3:].all()
