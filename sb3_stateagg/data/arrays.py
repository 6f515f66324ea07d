"""Rows from arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_stateagg.data.limits import check_size
from sb3_stateagg.data.rows import Rows
from sb3_stateagg.data.spaces import flatten, infer_observation_space, numeric, width


def read_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    next_observations: Any,
    terminations: Any,
    truncations: Any,
    observation_space: spaces.Space | None,
    action_space: spaces.Space | None,
) -> Rows:
    """See :meth:`Log.from_arrays`."""
    rewarded = rewards is not None
    rewards = _column("rewards", rewards) if rewarded else np.zeros(len(flatten("actions", actions, action_space)))
    n, counted = len(rewards), "rewards" if rewarded else "actions"
    if n == 0:
        raise ValueError(f"The log is empty: {counted} has no entries.")
    if observation_space is None:
        observation_space = infer_observation_space(observations)
    check_size(n, width(observation_space) + (1 if action_space is None else width(action_space)))
    arrays = {
        "observations": flatten("observations", observations, observation_space),
        "actions": flatten("actions", actions, action_space),
        "rewards": rewards,
        "terminations": np.zeros(n) if terminations is None else _flags("terminations", terminations),
        "truncations": np.zeros(n) if truncations is None else _flags("truncations", truncations),
    }
    if next_observations is not None:
        arrays["next_observations"] = flatten("next_observations", next_observations, observation_space)
    closed = next_observations is None and len(arrays["observations"]) == n + 1
    for name, array in arrays.items():
        if len(array) != n + (closed and name == "observations"):
            raise ValueError(f"{name} has {len(array):,} rows, but {counted} has {n:,}. Each needs one row per step.")
        if array.size == 0:
            raise ValueError(f"{name} has no columns.")
    final = None
    if closed:
        arrays["observations"], final = arrays["observations"][:-1], arrays["observations"][-1]
    fields: dict[str, Any] = {**arrays, "rewarded": rewarded}
    return Rows(**fields, final_observation=final, observation_space=observation_space, action_space=action_space)


def read_names(name: str, names: Iterable[str] | str | None, count: int | None = None) -> list[str] | None:
    """The user's argument called ``name`` as a list of ``count`` names. One name may come bare."""
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else [str(item) for item in names]
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} needs {count} names, one for each coordinate; got {listed}")
    return listed


def _column(name: str, values: Any) -> np.ndarray:
    array = numeric(name, values)
    if array.size != len(array):
        raise ValueError(f"{name} must have one number per step, got shape {array.shape}. Put episodes one after another.")
    return array.ravel()


def _flags(name: str, values: Any) -> np.ndarray:
    flags = _column(name, values)
    wrong = np.isfinite(flags) & (flags != 0) & (flags != 1)
    if wrong.any():
        raise ValueError(f"{name} must be true or false, but row {wrong.argmax()} is {flags[wrong.argmax()]:g}.")
    return flags
