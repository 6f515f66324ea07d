"""Rows from running a policy in an env."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_stateagg import settings
from sb3_stateagg.data.limits import MAX_ROWS, check_size
from sb3_stateagg.data.rows import Rows
from sb3_stateagg.data.spaces import bounds, flatten, width

#: For each env: observation, next observation, action, reward, terminated, truncated.
Step = tuple[Any, ...]


class _Actor:
    """Asks any kind of policy for actions, and makes them actions of the env."""

    def __init__(self, policy: Any, space: spaces.Space, seed: int | None, deterministic: bool) -> None:
        if not (policy is None or callable(policy) or hasattr(policy, "predict")):
            raise ValueError(f"policy must be a function of one observation, an SB3 model or None; got {policy!r}")
        if space.shape is None:
            raise ValueError(f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or Box.")
        self.policy, self.deterministic = policy, deterministic
        self.space = copy.deepcopy(space)
        self.space.seed(seed)
        self.low, self.high, self.whole = bounds(space)
        self.state = None

    def __call__(self, observation: Any, starts: np.ndarray, batched: bool) -> np.ndarray:
        if self.policy is None:
            chosen = [self.space.sample() for _ in starts]
        elif hasattr(self.policy, "predict"):
            action, self.state = self.policy.predict(
                observation, state=self.state, episode_start=starts, deterministic=self.deterministic
            )
            chosen = action if batched else [action]
        else:
            chosen = [self.policy(_pick(observation, i) if batched else observation) for i in range(len(starts))]
        actions = flatten("The policy's actions", chosen, self.space)
        if isinstance(self.space, spaces.Box):
            actions = np.where(self.whole, actions.round(), actions).clip(self.low, self.high)
        legal = (actions >= self.low) & (actions <= self.high) & (~self.whole | (actions == actions.round()))
        if not legal.all():
            raise ValueError(f"The policy chose {chosen[legal.all(axis=1).argmin()]}, which is not an action of {self.space}.")
        return actions.astype(self.space.dtype).reshape(len(starts), *(self.space.shape or ()))


def _pick(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: part[index] for key, part in batch.items()}
    return tuple(part[index] for part in batch) if isinstance(batch, tuple) else batch[index]


def _env_steps(env: gym.Env, actor: _Actor, seed: int | None) -> Iterator[Step]:
    def flat(observation: Any) -> np.ndarray:
        return flatten("observations", [observation], env.observation_space).copy()

    observation, _ = env.reset(seed=seed)
    done = True
    while True:
        before = flat(observation)
        actions = actor(observation, np.array([done]), batched=False)
        observation, reward, terminated, truncated, _ = env.step(actions[0].copy())
        yield before, flat(observation), actions, reward, [terminated], [truncated]
        if done := terminated or truncated:
            observation, _ = env.reset()


def _vec_env_steps(env: Any, actor: _Actor, seed: int | None) -> Iterator[Step]:
    # Under VecNormalize the policy sees what it was trained on, and the log keeps the env's own units.
    normalize = env.normalize_obs if hasattr(type(env), "normalize_obs") else None
    env = env.venv if normalize else env
    space = env.observation_space
    if seed is not None:
        env.seed(seed)
    observations, dones = env.reset(), np.ones(env.num_envs, bool)
    while True:
        before = flatten("observations", observations, space).copy()
        actions = actor(normalize(observations) if normalize else observations, dones, batched=True)
        observations, rewards, dones, infos = env.step(actions.copy())
        after = flatten("observations", observations, space).copy()
        for i in np.flatnonzero(dones):
            after[i] = flatten("observations", [infos[i]["terminal_observation"]], space)[0]
        timeouts = dones & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        yield before, after, actions, rewards, dones & ~timeouts, timeouts


def record_rows(env: Any, policy: Any, steps: int, seed: int | None, deterministic: bool) -> Rows:
    """See :meth:`Log.record`."""
    if isinstance(env, str):
        with gym.make(env) as made:
            return record_rows(made, policy, steps, seed, deterministic)
    if not (isinstance(env, gym.Env) or hasattr(env, "env_method")):
        raise ValueError(f"env must be an id, a Gymnasium env or an SB3 VecEnv; got {type(env).__name__}")
    steps = settings.integer("steps", steps, 1, MAX_ROWS)
    seed = None if seed is None else settings.integer("seed", seed, 0)
    coordinates, actuators = width(env.observation_space), width(env.action_space)
    check_size(steps, coordinates + actuators)
    actor = _Actor(policy, env.action_space, seed, deterministic)
    n_envs, stream = (1, _env_steps) if isinstance(env, gym.Env) else (env.num_envs, _vec_env_steps)

    length = -(-steps // n_envs)
    stores = [np.empty((n_envs, length, columns)) for columns in (coordinates, coordinates, actuators, 1, 1, 1)]
    for time, step in zip(range(length), stream(env, actor, seed), strict=False):
        for store, values in zip(stores, step, strict=True):
            store[:, time] = np.reshape(values, (n_envs, -1))
    # The last round may go past the count, so some envs give up their last step.
    wanted = np.arange(n_envs)[:, None] + n_envs * np.arange(length) < steps
    observations, successors, actions, rewards, terminations, truncations = (store[wanted] for store in stores)
    return Rows(
        observations=observations,
        next_observations=successors,
        actions=actions,
        rewards=rewards[:, 0],
        terminations=terminations[:, 0],
        truncations=truncations[:, 0],
        ends=np.diff(np.nonzero(wanted)[0], append=n_envs) != 0,
        observation_space=env.observation_space,
        action_space=env.action_space,
        from_env=True,
    )
