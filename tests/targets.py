"""Exported policies behind the interface of a model, and small trained models to export."""

import ctypes
import re
import shutil
from functools import cache

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.boards import WARNINGS, call
from sb3_stateagg import ODAQ, SOMQ, GridQ, PASASarsa
from sb3_stateagg.export import to_c, to_onnx
from tests.helpers import Contextual

HOST = """
#include "policy.h"
#ifdef __cplusplus
extern "C"
#endif
int run(const OBS *obs, const unsigned char *masks, int n, double *out, double *statuses) {
    for (int i = 0; i < n; i++, obs += POLICY_OBS_SIZE) {
        const unsigned char *mask = masks ? masks + i * POLICY_N_ACTIONS : 0;
#ifdef ACTION
        ACTION action[POLICY_ACTION_SIZE];
        if (mask) policy_act_masked(obs, mask, action);
        else policy_act(obs, action);
        for (int j = 0; j < POLICY_ACTION_SIZE; j++) *out++ = (double)action[j];
#else
        *out++ = mask ? policy_act_masked(obs, mask) : policy_act(obs);
#endif
        statuses[i] = policy_status(obs);
    }
    return policy_self_test();
}
"""


class Target:
    """``run(x, masks)`` gives a row of actions and a status for each flat row of true observations."""

    def predict(self, obs, deterministic=True):
        space = self.model.action_space
        return self.run(np.reshape(obs, (1, -1)))[0].reshape(space.shape).astype(space.dtype), None


class Compiled(Target):
    """The header, built for this machine. Every call also runs its self-test."""

    def __init__(self, model, folder, *flags, **options):
        if not shutil.which("g++" if "-xc++" in flags else "gcc"):
            pytest.skip("needs gcc and g++")
        self.model, self.size = model, to_c(model, folder / "policy.h", **options)
        self.header = (folder / "policy.h").read_text(encoding="utf-8")
        self.obs_type, action = re.search(r"policy_act\(const (\w+) \*obs(?:, (\w+))?", self.header).groups()
        (folder / "host.c").write_text(HOST, encoding="utf-8")
        flags = [*WARNINGS, "-pedantic", "-Wconversion", "-std=c++11" if "-xc++" in flags else "-std=c99", *flags]
        flags += [f"-DOBS={self.obs_type}", *[f"-DACTION={action}"] * bool(action)]
        call(folder, "gcc", *flags, "-fPIC", "-c", "host.c")
        library = f"host{len(list(folder.glob('*.so')))}.so"  # a loaded library is never read again
        call(folder, "gcc", "-shared", "host.o", "-lm", "-o", library)  # without -ffast-math, which would change this process
        self._run = ctypes.CDLL(str(folder / library)).run

    def run(self, x, masks=None):
        x = np.ascontiguousarray(x, np.float32 if self.obs_type == "float" else np.float64)
        actions, statuses = np.empty((len(x), len(self.model.policy.action_codec.low))), np.empty(len(x))
        flags = None if masks is None else np.array(masks, np.uint8).tobytes()
        assert self._run(x.ctypes, flags, len(x), actions.ctypes, statuses.ctypes) == 0
        return actions, statuses


class Onnx(Target):
    """The ONNX model, in onnxruntime."""

    def __init__(self, model, folder, **options):
        onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
        self.model, self.size = model, to_onnx(model, folder / "policy.onnx", **options)
        onnx.checker.check_model(folder / "policy.onnx", full_check=True)
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = runtime.InferenceSession(folder / "policy.onnx", settings, ["CPUExecutionProvider"])

    def run(self, x, masks=None):
        obs = self.model.policy.observations.unflatten(np.asarray(x, float))
        feed = {f"obs.{key}": part for key, part in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        actions, statuses = self.session.run(None, feed | ({} if masks is None else {"mask": np.array(masks, bool)}))
        assert actions.shape == (len(x), *self.model.action_space.shape)
        return actions.reshape(len(x), -1), statuses


each_target = pytest.mark.parametrize("target", [Compiled, Onnx], ids=["c", "onnx"])


def _task(action_space, observation_space=None, draw=None, middle=5):
    """The signs of the observation's two coordinates, about ``middle``, say which way to push."""

    def pay(obs, action):
        return float(np.resize(np.sign(np.ravel(obs) - middle), np.size(action)) @ np.ravel(action))

    return Contextual(observation_space or spaces.Box(1, 9, (2,)), action_space, pay, draw)


def _long_tail():
    draw = lambda env: np.float32(env.np_random.lognormal(0, 3, 2))  # noqa: E731
    return _task(spaces.Discrete(2), spaces.Box(0, np.inf, (2,)), draw, 1)


def _offset(middle, reach, dtype):
    return _task(spaces.Discrete(2), spaces.Box(middle - reach, middle + reach, (2,), dtype), middle=middle)


def _states(n):
    states = n - 93 + np.r_[0:20, 40:50, 90:100]
    pay = lambda obs, action: (action == -1) + 2.0 * (action == 1 and obs % 2)  # noqa: E731
    return Contextual(spaces.Discrete(n, start=7), spaces.Discrete(3, start=-1), pay, lambda env: env.np_random.choice(states))


def _parts():
    space = spaces.Dict(level=spaces.Box(-1, 1, (2, 1)), mode=spaces.Discrete(3, start=-1), flags=spaces.MultiBinary(2))
    return Contextual(space, pay=lambda obs, action: action * (obs["level"].sum() + obs["mode"] / 2))


def _divergence(name):
    options = {"estimator": "fitted_table", "partition_kwargs": {"divergence": name}}
    return ODAQ, lambda: _task(spaces.MultiDiscrete([2, 3], start=[-1, 4])), options


_CARTPOLE = lambda: make_vec_env("CartPole-v1", 4)  # noqa: E731
#: Name -> the algorithm, its env and its arguments.
RECIPES = {
    **{
        f"{algorithm.partition_name}-{estimator}": (algorithm, _CARTPOLE, {"estimator": estimator, "max_cells": 81})
        for algorithm in (ODAQ, PASASarsa, SOMQ, GridQ)
        for estimator in ("fitted_gp", "fitted_table", "td_gp", "td_table")
    },
    **{name: _divergence(name) for name in ("mahalanobis", "kl", "itakura_saito")},
    "joint_gp": (ODAQ, lambda: "Pendulum-v1", {"joint_actions": True}),
    "joint_table": (ODAQ, _CARTPOLE, {"joint_actions": True, "estimator": "fitted_table"}),
    "commands": (ODAQ, lambda: _task(spaces.Box(np.float32([[-1, 0]]), np.float32([[3, 0.5]]))), {}),
    "whole_commands": (ODAQ, lambda: _task(spaces.Box(0, 255, (2,), np.uint8)), {}),
    "levels": (ODAQ, lambda: _task(spaces.Box(-1, 1, (3,))), {"action_levels": 3}),
    "factors": (ODAQ, lambda: _task(spaces.MultiDiscrete([2, 4, 1, 3], start=[-1, 4, 0, -3])), {}),
    "switches": (ODAQ, lambda: _task(spaces.MultiBinary(2)), {}),
    "long_tail": (ODAQ, _long_tail, {}),
    "long_tail_table": (ODAQ, _long_tail, {"estimator": "fitted_table"}),
    "float64": (ODAQ, lambda: _offset(5.4e6, 1, np.float64), {}),
    "float64_table": (ODAQ, lambda: _offset(5.4e6, 1, np.float64), {"estimator": "fitted_table"}),
    "int64": (ODAQ, lambda: _offset(2**30, 20, np.int64), {}),
    "int64_grid": (GridQ, lambda: _offset(2**30, 20, np.int64), {}),
    "float32_offset": (ODAQ, lambda: _offset(101_325, 2, np.float32), {}),
    "states": (ODAQ, lambda: _states(100), {"max_cells": None}),
    "few_states": (PASASarsa, lambda: _states(100), {}),
    "many_states": (PASASarsa, lambda: _states(2**40), {"max_cells": None, "partition_kwargs": {"interval": 50}}),
    "parts": (ODAQ, _parts, {}),
    "parts_grid": (GridQ, _parts, {"max_cells": 200}),
    "wide": (ODAQ, lambda: _task(spaces.Discrete(2), spaces.Box(1, 9, (20,))), {}),
}


@cache
def trained(name):
    """A model, and flat rows of the states that its greedy policy visits. Tests must not change either."""
    if name == "default":
        model = ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn(10_000)
    else:
        algorithm, env, options = RECIPES[name]
        model = algorithm(
            "MlpPolicy", env(), **{"max_cells": 32, "learning_starts": 300, "planning": False, "seed": 0} | options
        ).learn(1200)
    return model, visited(model, 1000)


def visited(model, n):
    env, rows = model.get_env(), []
    obs = env.reset()
    for _ in range(n // env.num_envs):
        rows.append(model.policy.observations.flatten(obs)[0])
        obs = env.step(model.predict(obs, deterministic=True)[0])[0]
    return np.vstack(rows)


def with_strays(model, x):
    """``x``, and as many legal rows again, up to four times as far from its middle."""
    space, rng = model.policy.observations.coordinates, np.random.default_rng(0)
    far = x.mean(axis=0) + rng.permuted(x - x.mean(axis=0), axis=0) * rng.uniform(1, 4, (len(x), 1))
    far = np.where(space.whole, far.round().clip(space.low, space.high), np.where(space.low > 0, np.abs(far), far))
    codec = model.policy.observations
    return np.vstack([x, codec.flatten(codec.unflatten(far))[0]])


def assert_agrees(model, x, actions, statuses, misses=0):
    """With Python, but for ``misses`` rows; commands to a thousandth of their range."""
    codec, obs = model.policy.action_codec, model.policy.as_observed(x)
    expected = model.predict(obs, deterministic=True)[0].reshape(len(x), -1)
    allowed = 1e-3 * (codec.high - codec.low) + np.issubdtype(codec.space.dtype, np.integer) if codec.continuous else 0
    assert (~(np.abs(actions - expected) <= allowed)).any(axis=1).sum() <= misses
    assert (statuses != model.status(obs)).sum() <= misses


def refused(model, actions):
    """Which rows are "no action" in every coordinate."""
    return (np.isnan(actions) | (actions == min(model.policy.action_codec.low.min(), 0) - 1)).all(axis=1)
