"""Rows from running a policy in an env."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_stateagg import settings
from sb3_stateagg.agent.controllers import Controller
from sb3_stateagg.agent.masks import allowed_values, has_masks, read_masks
from sb3_stateagg.data.limits import MAX_ROWS, check_size
from sb3_stateagg.data.rows import Rows
from sb3_stateagg.data.spaces import bounds, flatten, width

#: For each env: observation, next observation, action, reward, terminated, truncated, action mask.
Step = tuple[Any, ...]


class _Actor:
    """Chooses legal actions for ``env``: those of ``policy``, or random ones."""

    def __init__(self, env: Any, policy: Any, seed: int | None, deterministic: bool) -> None:
        self.env, self.space, self.masked = env, copy.deepcopy(env.action_space), has_masks(env)
        if self.space.shape is None:
            raise ValueError(f"Actions of {self.space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or Box.")
        self.controller = None if policy is None else Controller(policy, self.space, "policy", deterministic)
        self.n = None if isinstance(env, gym.Env) else env.num_envs
        self.space.seed(seed)
        self.low, self.high, self.whole = bounds(self.space)

    def __call__(self, obs: Any, raw: Any, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions as the envs take them, and their masks, which have no columns if all is allowed."""
        space, rng, masks = self.space, self.space.np_random, read_masks(self.env) if self.masked else None
        if self.controller is not None:
            actions = self._legal(self.controller(obs, raw, masks, starts, rng, self.n)[0], masks)
        elif masks is None:
            actions = np.array([space.sample() for _ in starts])
        else:
            actions = np.array([[rng.choice(values) for values in allowed_values(space, mask)] for mask in masks])
        actions = actions.astype(space.dtype).reshape(len(starts), *space.shape)
        return actions, np.zeros((len(starts), 0)) if masks is None else masks

    def _legal(self, actions: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if boxed := isinstance(self.space, spaces.Box):
            actions = np.where(self.whole, actions.round(), actions).clip(self.low, self.high)
        legal = ((actions >= self.low) & (actions <= self.high) & (~self.whole | (actions == actions.round()))).all(axis=1)
        if not legal.all():
            raise ValueError(f"The policy chose {actions[legal.argmin()].squeeze()}, which is not an action of {self.space}.")
        for action, mask in () if masks is None or boxed else zip(actions, masks, strict=True):
            if not all(map(np.isin, action, allowed_values(self.space, mask))):
                raise ValueError(f"The policy chose {action.squeeze()}, which the env's action_masks() forbids.")
        return actions


def _env_steps(env: gym.Env, actor: _Actor, seed: int | None) -> Iterator[Step]:
    def flat(observation: Any) -> np.ndarray:
        return flatten("observations", [observation], env.observation_space).copy()

    observation, _ = env.reset(seed=seed)
    done = True
    while True:
        before = flat(observation)
        actions, masks = actor(observation, observation, np.array([done]))
        observation, reward, terminated, truncated, _ = env.step(actions[0].copy())
        yield before, flat(observation), actions, reward, [terminated], [truncated], masks
        if done := terminated or truncated:
            observation, _ = env.reset()


def _vec_env_steps(env: Any, actor: _Actor, seed: int | None) -> Iterator[Step]:
    # Under VecNormalize the policy sees what it was trained on, and the log keeps the env's own units.
    outermost, normalize = hasattr(type(env), "normalize_obs"), getattr(env, "norm_obs", False) and env.normalize_obs
    env = env.venv if outermost else env
    space = env.observation_space
    if seed is not None:
        env.seed(seed)
    observations, dones = env.reset(), np.ones(env.num_envs, bool)
    while True:
        before = flatten("observations", observations, space).copy()
        seen = normalize(observations) if normalize and outermost else observations
        actions, masks = actor(seen, None if normalize and not outermost else observations, dones)
        observations, rewards, dones, infos = env.step(actions.copy())
        after = flatten("observations", observations, space).copy()
        for i in np.flatnonzero(dones):
            after[i] = flatten("observations", [infos[i]["terminal_observation"]], space)[0]
        timeouts = dones & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        yield before, after, actions, rewards, dones & ~timeouts, timeouts, masks


def record_rows(env: Any, policy: Any, steps: int, seed: int | None, deterministic: bool) -> Rows:
    """See :meth:`Log.record`."""
    if isinstance(env, str):
        with gym.make(env) as made:
            return record_rows(made, policy, steps, seed, deterministic)
    if not (isinstance(env, gym.Env) or hasattr(env, "env_method")):
        raise ValueError(f"env must be an id, a Gymnasium env or an SB3 VecEnv; got {type(env).__name__}")
    steps = settings.integer("steps", steps, 1, MAX_ROWS)
    seed = None if seed is None else settings.integer("seed", seed, 0)
    check_size(steps, width(env.observation_space) + width(env.action_space))
    actor = _Actor(env, policy, seed, deterministic)
    n_envs, stream = (1, _env_steps) if isinstance(env, gym.Env) else (env.num_envs, _vec_env_steps)

    length = -(-steps // n_envs)
    for time, step in zip(range(length), stream(env, actor, seed), strict=False):
        if time == 0:
            stores = [np.empty((n_envs, length, np.size(values) // n_envs)) for values in step]
        for store, values in zip(stores, step, strict=True):
            store[:, time] = np.reshape(values, store[:, time].shape)
    # The last round may go past the count, so some envs give up their last step.
    wanted = np.arange(n_envs)[:, None] + n_envs * np.arange(length) < steps
    observations, successors, actions, rewards, terminations, truncations, masks = (store[wanted] for store in stores)
    return Rows(
        observations=observations,
        next_observations=successors,
        actions=actions,
        rewards=rewards[:, 0],
        terminations=terminations[:, 0],
        truncations=truncations[:, 0],
        action_masks=masks > 0 if actor.masked else None,
        ends=np.diff(np.nonzero(wanted)[0], append=n_envs) != 0,
        observation_space=env.observation_space,
        action_space=env.action_space,
        from_env=True,
    )
