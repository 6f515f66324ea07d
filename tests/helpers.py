"""Small envs with known answers, and ways to compare models."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg.algorithms import ALGORITHMS
from sb3_stateagg.values import ESTIMATORS

ROOT = Path(__file__).parent.parent
GREEDY = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 0}
#: On CartPole, random actions score 22 and a broken learner seldom more. A sound one scores 500, with rare dips to half that.
BALANCED = 150

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
#: For slow tests: every estimator on ODA, and the default and one more on each other kind of partition.
each_pairing = pytest.mark.parametrize(
    ("algorithm", "estimator"),
    [
        *[(ALGORITHMS["odaq"], name) for name in ESTIMATORS],
        *[(ALGORITHMS["pasa_sarsa"], name) for name in ("fitted_gp", "td_table")],
        *[(ALGORITHMS["som_q"], name) for name in ("td_table", "fitted_table")],
        (ALGORITHMS["grid_q"], "td_table"),
        (ALGORITHMS["grid_sarsa"], "td_gp"),
    ],
)
each_table = pytest.mark.parametrize("estimator", ["td_table", "fitted_table"])


class Contextual(gym.Env):
    """Random observations, whatever the action; ``pay(obs, action)`` is the reward. Keeps what it was asked to do."""

    def __init__(self, observation_space=None, action_space=None, pay=None, draw=None, length=1):
        self.observation_space = observation_space or spaces.Box(-1, 1, (2,))
        self.action_space = action_space or spaces.Discrete(2)
        self.pay = pay or (lambda obs, action: float(action == (obs.flat[0] > 0)))
        self.draw = draw or (lambda env: env.observation_space.sample())
        self.length, self.steps, self.actions = length, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.draw(self)
        return self.obs, {}

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        reward, self.obs = self.pay(self.obs, action), self.draw(self)
        return self.obs, reward, self.steps % self.length == 0, False, {}


class TwoStates(gym.Env):
    """A -> B pays 0, B -> B pays 1, and time runs out after ``length`` steps."""

    action_space = spaces.Discrete(1)

    def __init__(self, boxed=False, length=2, terminate=False):
        self.observation_space = spaces.Box(0, 1, (1,)) if boxed else spaces.Discrete(2)
        self.states = np.array([[0], [1]], np.float32) if boxed else np.arange(2)
        self.length, self.terminate = length, terminate

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.states[0], {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return self.states[1], float(self.time > 1), over and self.terminate, over, {}


class Disturbed(gym.Wrapper):
    """``observe(obs, t)`` and ``pay(reward, t)`` change what an env gives at its t-th step ever."""

    def __init__(self, env, observe=lambda obs, t: obs, pay=lambda reward, t: reward):
        super().__init__(env)
        self.observe, self.pay, self.t = observe, pay, 0
        self.observation_space = spaces.Box(
            -np.inf, np.inf, np.shape(observe(np.zeros(env.observation_space.shape), 0)), float
        )

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return np.array(self.observe(obs, self.t), float), info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.t += 1
        return np.array(self.observe(obs, self.t), float), self.pay(reward, self.t), *rest


def snapshot(thing):
    """The learned state of a model or a partition, as bytes."""
    state = thing.policy.state_dict() if hasattr(thing, "policy") else thing.state_dict()
    return {key: np.asarray(value).tobytes() for key, value in state.items()}


def score(model, env="CartPole-v1", episodes=5):
    """Mean greedy return over fixed starts, of a model or of a function from an observation to an action."""
    act = (lambda obs: model.predict(obs, deterministic=True)[0][()]) if hasattr(model, "predict") else model
    env = gym.make(env) if isinstance(env, str) else env
    total = 0.0
    for seed in range(episodes):
        obs, done = env.reset(seed=1000 + seed)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, done = total + reward, terminated or truncated
    return total / episodes


def accuracy(model, env, trials=300):
    """Mean reward of greedy single steps in a ``Contextual`` env."""
    return score(model, env, trials) / env.length


def python(*args, cwd=None, env=None, check=True):
    """Run a new interpreter, and return what it printed."""
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8", **(env or {})}
    done = subprocess.run([sys.executable, *map(str, args)], cwd=cwd, env=variables, capture_output=True, encoding="utf-8")
    assert (done.returncode == 0) == check, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout if check else done.stderr
