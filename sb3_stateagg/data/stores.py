"""Rows from other libraries' stores of experience: SB3's replay buffers and Minari's datasets."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg.data.limits import check_size
from sb3_stateagg.data.rows import Rows
from sb3_stateagg.data.spaces import ROUNDING, bounds, flatten, width


def read_replay_buffer(buffer: Any, scaled_actions: bool) -> Rows:
    """See :meth:`Log.from_replay_buffer`."""
    if not hasattr(buffer, "timeouts"):
        raise ValueError(
            f"Expected a replay buffer, such as dqn.replay_buffer, got {type(buffer).__name__}. "
            "For PPO and other models that keep none, use Log.record(env, model, steps)."
        )
    size, space = buffer.buffer_size, buffer.observation_space
    slots = np.arange(buffer.pos - size if buffer.full else 0, buffer.pos) % size
    if buffer.full and buffer.optimize_memory_usage:
        slots = slots[1:]  # The newest successor has overwritten the oldest observation.
    if len(slots) == 0:
        raise ValueError("The replay buffer is empty. A saved model has none: call load_replay_buffer() first.")
    check_size(len(slots) * buffer.n_envs, width(space) + width(buffer.action_space))

    def unroll(stored: Any, slots: np.ndarray = slots) -> Any:
        if isinstance(stored, dict):
            return {key: unroll(part, slots) for key, part in stored.items()}
        return stored[slots].swapaxes(0, 1).reshape(-1, *stored.shape[2:])

    done, timeout = unroll(buffer.dones) != 0, unroll(buffer.timeouts) != 0
    observations = flatten("observations", unroll(buffer.observations), space)
    if buffer.optimize_memory_usage:
        successors = flatten("observations", unroll(buffer.observations, (slots + 1) % size), space)
        successors[done] = observations[done]  # The next episode's start has overwritten the terminal state.
    else:
        successors = flatten("next_observations", unroll(buffer.next_observations), space)
    actions = flatten("actions", unroll(buffer.actions), buffer.action_space)
    if scaled_actions and isinstance(buffer.action_space, spaces.Box):
        actions = _unscale(actions, buffer.action_space)
    return Rows(
        observations=observations,
        next_observations=successors,
        actions=actions,
        rewards=unroll(buffer.rewards).astype(float),
        terminations=done & ~timeout,
        truncations=done & timeout,
        ends=np.arange(1, len(done) + 1) % len(slots) == 0,
        observation_space=space,
        action_space=buffer.action_space,
        from_env=True,
    )


def _unscale(actions: np.ndarray, space: spaces.Box) -> np.ndarray:
    low, high, _ = bounds(space)
    if (abs(actions) > 1 + ROUNDING).any() or not np.isfinite([low, high]).all():
        raise ValueError(
            "The buffer's actions are not scaled to [-1, 1], as SB3's algorithms store them. "
            "If they are in the env's own units, pass scaled_actions=False."
        )
    return low + (actions.clip(-1, 1) + 1) / 2 * (high - low)


def read_minari(dataset: Any, action_space: spaces.Space | None) -> Rows:
    """See :meth:`Log.from_minari`."""
    if isinstance(dataset, str):
        try:
            import minari
        except ImportError:
            raise ImportError(
                "Loading a dataset by its id needs Minari: install sb3_stateagg with its extra, '.[minari]'"
            ) from None
        dataset = minari.load_dataset(dataset)
    if not hasattr(dataset, "iterate_episodes"):
        raise ValueError(f"Expected a MinariDataset or its id, got {type(dataset).__name__}.")
    space = dataset.observation_space
    action_space = dataset.action_space if action_space is None else action_space
    if dataset.total_steps == 0:
        raise ValueError("The Minari dataset is empty.")
    check_size(dataset.total_steps, width(space) + width(action_space))
    episodes = []
    for episode in dataset.iterate_episodes():
        states = flatten("observations", episode.observations, space)
        actions = flatten("actions", episode.actions, action_space)
        last = np.arange(len(actions)) == len(actions) - 1
        episodes.append((states[:-1], states[1:], actions, episode.rewards, episode.terminations, episode.truncations, last))
    observations, successors, actions, rewards, terminations, truncations, ends = map(
        np.concatenate, zip(*episodes, strict=True)
    )
    return Rows(
        observations=observations,
        next_observations=successors,
        actions=actions,
        rewards=rewards.astype(float),
        terminations=terminations,
        truncations=truncations,
        ends=ends,
        observation_space=space,
        action_space=action_space,
        from_env=True,
    )
