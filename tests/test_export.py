"""The C header, compiled, against Python."""

import ctypes
import re
import subprocess

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_stateagg import ODAQ, GridQ, PASASarsa, cli
from sb3_stateagg.export import to_c
from tests.helpers import Contextual, each_algorithm, each_estimator, score


class Compiled:
    """A model's header behind the interface of ``predict``."""

    def __init__(self, model, folder, obs_type="float"):
        self.size, self.space, self.dtype = (
            to_c(model, folder / "policy.h"),
            model.action_space,
            f"float{32 * (1 + (obs_type == 'double'))}",
        )
        if isinstance(self.space, spaces.Discrete):
            call = "out[0] = mask ? policy_act_masked(obs, mask) : policy_act(obs);"
        else:
            element = "float" if isinstance(self.space, spaces.Box) else "int"
            call = f"{element} a[POLICY_ACTION_SIZE]; (void)mask; policy_act(obs, a);"
            call += "for (int j = 0; j < POLICY_ACTION_SIZE; j++) out[j] = a[j];"
        source = f'#include "policy.h"\nvoid act(const {obs_type} *obs, const unsigned char *mask, double *out) {{ {call} }}\n'
        (folder / "main.c").write_text(source)
        (folder / "other.c").write_text('#include "policy.h"\n#include "policy.h"\n')
        flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O1", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, "main.c", "other.c", "-o", "policy.so", "-lm"], cwd=folder, check=True)
        self.act = ctypes.CDLL(str(folder / "policy.so")).act

    def predict(self, obs, deterministic=True, mask=None):
        out, obs = np.empty(self.space.shape), np.array(obs, self.dtype)
        self.act(obs.ctypes, None if mask is None else bytes(mask), out.ctypes)
        return out.astype(self.space.dtype), None


def visited(model, n):
    env, states = model.get_env(), []
    obs = env.reset()
    while len(states) < n:
        states.extend(obs)
        obs = env.step(model.predict(obs)[0])[0]
    return np.array(states)


def assert_agrees(model, compiled, obs, raw=None):
    ours = model.predict(obs, deterministic=True)[0]
    theirs = np.array([compiled.predict(row)[0] for row in (obs if raw is None else raw)])
    q = np.sort(model.q_values(obs), axis=1)
    differs = (ours != theirs).reshape(len(obs), -1).any(axis=1)
    assert len(np.unique(ours, axis=0)) > 1
    assert differs.sum() <= ("gp" in model.estimator) * len(obs) // 500
    assert ((q[:, -1] - q[:, -2])[differs] < 1e-4 * np.abs(q).max()).all()


@each_algorithm
@each_estimator
def test_chooses_pythons_action_and_scores_the_same(algorithm, estimator, tmp_path):
    model = algorithm("MlpPolicy", make_vec_env("CartPole-v1", 4), estimator=estimator, max_cells=81, seed=0).learn(3000)
    compiled = Compiled(model, tmp_path)
    assert_agrees(model, compiled, visited(model, 10_000))
    assert score(compiled, episodes=2) == score(model, episodes=2)


@each_estimator
def test_joint_codevectors_and_box_actions(estimator, tmp_path):
    model = ODAQ("MlpPolicy", "Pendulum-v1", estimator=estimator, max_cells=40, joint_actions=True, seed=0).learn(1500)
    assert_agrees(model, Compiled(model, tmp_path), visited(model, 1000))


@pytest.mark.parametrize("divergence", ["mahalanobis", "kl", "itakura_saito"])
def test_divergences_and_multi_discrete_actions(divergence, tmp_path):
    env = Contextual(
        spaces.Box(1, 9, (2,)), spaces.MultiDiscrete([2, 3], start=[-1, 4]), lambda obs, action: (obs - 5) @ action
    )
    model = ODAQ("MlpPolicy", env, estimator="fitted_table", max_cells=20, partition_kwargs={"divergence": divergence}, seed=0)
    assert_agrees(model.learn(1000), Compiled(model, tmp_path), visited(model, 1000))


@pytest.mark.parametrize("estimator", ["fitted_gp", "fitted_table"])
def test_vec_normalize_is_built_in(estimator, tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"), clip_obs=2)
    model = ODAQ("MlpPolicy", env, estimator=estimator, max_cells=32, seed=0).learn(2000)
    raw = np.float32(np.random.default_rng(0).normal(size=(2000, 4)) * [1, 1, 0.2, 2])
    assert_agrees(model, Compiled(model, tmp_path), env.normalize_obs(raw), raw)
    with pytest.raises(ValueError, match="outermost"):
        to_c(ODAQ("MlpPolicy", VecFrameStack(env, 2)).learn(10), tmp_path / "stacked.h")


@pytest.mark.parametrize(
    ("algorithm", "n_states", "obs_type"), [(ODAQ, 50, "float"), (PASASarsa, 50, "float"), (PASASarsa, 2**40, "double")]
)
def test_states_offsets_and_masks(algorithm, n_states, obs_type, tmp_path):
    states = n_states - 43 + np.arange(50)
    env = Contextual(
        spaces.Discrete(n_states, start=7),
        spaces.Discrete(3, start=-1),
        lambda obs, action: (action == -1) + 2.0 * (action == 1 and obs % 2),
        lambda env: env.np_random.choice(states),
    )
    model = algorithm("MlpPolicy", env, exploration_final_eps=0.5, seed=0).learn(3000)
    compiled = Compiled(model, tmp_path, obs_type)
    assert [compiled.predict([state])[0] for state in states] == list(np.where(states % 2, 1, -1))
    assert {int(compiled.predict([state], mask=[1, 1, 0])[0]) for state in states} == {-1}


@each_algorithm
def test_points_on_a_boundary(algorithm, tmp_path):
    third = np.float32(1 / 3)
    env = Contextual(
        spaces.Box(0, 2 * third, (1,)),
        pay=lambda obs, action: action == (obs[0] > third),
        draw=lambda env: np.float32([2 * third * env.np_random.integers(2)]),
    )
    model = algorithm("MlpPolicy", env, estimator="td_table", max_cells=2, seed=0).learn(1000)
    middle = np.float32(model.partition.centres.mean())
    near = [[np.nextafter(value, value + side)] for value in (third, middle) for side in np.float32([-1, 0, 1])]
    assert_agrees(model, Compiled(model, tmp_path), np.float32(near))


@each_algorithm
def test_an_untrained_model_compiles(algorithm, tmp_path):
    assert Compiled(algorithm("MlpPolicy", "CartPole-v1", estimator="td_table"), tmp_path).predict(np.zeros(4))[0] == 0


def test_a_small_controller_states_its_true_size(tmp_path):
    compiled = Compiled(ODAQ("MlpPolicy", "CartPole-v1", max_cells=40, seed=0).learn(25_000), tmp_path)
    header = (tmp_path / "policy.h").read_text()
    total = "+".join(f"sizeof {name}" for name in re.findall(r"static const \w+ (\w+)\[", header))
    (tmp_path / "size.c").write_text(f'#include "policy.h"\nint main(void) {{ return {total} != POLICY_BYTES; }}')
    subprocess.run("gcc size.c -o size && ./size", shell=True, cwd=tmp_path, check=True)
    assert f"{compiled.size} bytes" in header and compiled.size < 1000
    assert score(compiled) == 500


@pytest.mark.parametrize("name", ["", "2fast", "my-policy", "int", "a\n", "é", "x(){}; int y"])
def test_names_must_be_identifiers(name, tmp_path):
    with pytest.raises(ValueError, match="C identifier"):
        to_c(GridQ("MlpPolicy", "FrozenLake-v1"), tmp_path / "policy.h", name)
    assert not list(tmp_path.iterdir())


def test_dict_keys_stay_text(tmp_path):
    env = Contextual(spaces.Dict({"*/ #error $ ??/\n": spaces.Box(0, 1, (1,))}), pay=lambda obs, action: action)
    assert Compiled(ODAQ("MlpPolicy", env, seed=0).learn(300), tmp_path).predict([0.5])[0] == 1


def test_command(tmp_path, monkeypatch, capsys):
    PASASarsa("MlpPolicy", gym.make("CartPole-v1")).learn(300).save(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["sb3-stateagg", "export", "model.zip", "--name", "pole"])
    cli.main()
    assert "int pole_act(const float *obs)" in (tmp_path / "pole.h").read_text()
    monkeypatch.setattr("sys.argv", ["sb3-stateagg", "export", "absent.zip"])
    with pytest.raises(SystemExit):
        cli.main()
    assert "absent.zip" in capsys.readouterr().err
