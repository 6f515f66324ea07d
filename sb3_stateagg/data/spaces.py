"""Flatten logged values in a space's own order, infer spaces from them, and check them against spaces."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

#: Values may pass a bound by this share of it, as they do when it was rounded to float32 or printed.
ROUNDING = 1e-5


def _parts(space: spaces.Space) -> dict[Any, spaces.Space]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each flat coordinate: its lowest value, its highest, and whether it is a whole number."""
    if parts := _parts(space):
        low, high, whole = map(np.concatenate, zip(*map(bounds, parts.values()), strict=True))
        return low, high, whole
    limits: tuple[Any, Any]
    if isinstance(space, spaces.Box):
        limits = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        limits = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        limits = space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)
    else:
        raise ValueError(
            f"A log cannot hold values of {space!r}. Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, "
            "or a Dict or Tuple of those."
        )
    low, high = (np.ravel(limit).astype(float) for limit in limits)
    return low, high, np.full(len(low), not np.issubdtype(space.dtype, np.floating))


def width(space: spaces.Space) -> int:
    """The number of flat coordinates."""
    return len(bounds(space)[0])


def numeric(name: str, values: Any) -> np.ndarray:
    """``values`` as a float64 array with an axis for time. It may share their memory."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim == 0:
        raise ValueError(f"{name} must have one entry per step, got {values!r}")
    return array


def flatten(name: str, values: Any, space: spaces.Space | None) -> np.ndarray:
    """
    One row per step. A Dict or Tuple comes as one array per part, as a list of single values, or already flat.

    :param name: what to call ``values`` in messages
    """
    parts = {} if space is None else _parts(space)
    if parts and isinstance(values, list) and values and isinstance(values[0], Mapping | tuple):
        return _join(name, [flatten(name, [_part(name, value, key) for value in values], parts[key]) for key in parts])
    if parts and isinstance(values, Mapping | tuple):
        return _join(name, [flatten(f"{name}[{key!r}]", _part(name, values, key), parts[key]) for key in parts])
    array = numeric(name, values)
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    if space is not None and rows.shape[1] != (len(bounds(space)[0]) if parts else math.prod(space.shape or ())):
        raise ValueError(f"{name} have {rows.shape[1]} numbers per step, but {space} has {width(space)}.")
    return rows


def _part(name: str, value: Any, key: Any) -> Any:
    try:
        return value[key]
    except (KeyError, IndexError):
        raise ValueError(f"{name} lack the part {key!r} of their space.") from None


def _join(name: str, pieces: list[np.ndarray]) -> np.ndarray:
    if len({len(piece) for piece in pieces}) > 1:
        raise ValueError(f"The parts of {name} differ in length: {[len(piece) for piece in pieces]}")
    return np.hstack(pieces)


def infer_observation_space(observations: Any) -> spaces.Space:
    """An unbounded Box, or a Dict of them: a log does not show how far the plant can go."""
    if isinstance(observations, list) and observations and isinstance(observations[0], Mapping):
        observations = {key: [value] for key, value in observations[0].items()}
    if isinstance(observations, Mapping):
        return spaces.Dict({key: infer_observation_space(part) for key, part in observations.items()})
    return spaces.Box(-np.inf, np.inf, numeric("observations", observations).shape[1:] or (1,), np.float64)


def check_inside(kind: str, values: np.ndarray, space: spaces.Space, names: list[str] | None, rows: np.ndarray) -> None:
    """
    Refuse the first value that ``space`` does not hold.

    :param kind: ``"observation"`` or ``"action"``
    :param rows: the source's number for each row of ``values``
    """
    low, high, whole = bounds(space)
    wrong = (values < low - ROUNDING * abs(low)) | (values > high + ROUNDING * abs(high))
    wrong[:, whole] |= values[:, whole] % 1 != 0
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(
            f"Row {rows[row]}: {names[column] if names else f'{kind}[{column}]'} is {values[row, column]:.10g}, but "
            f"{kind}_space allows {'whole numbers' if whole[column] else 'values'} from {low[column]:g} to {high[column]:g}. "
            f"Check the units and the order of the columns, or pass a wider {kind}_space."
        )
