"""Transitions that were logged, from wherever they are kept."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from sb3_stateagg.data.actions import infer_action_space
from sb3_stateagg.data.arrays import read_arrays, read_names
from sb3_stateagg.data.columns import Columns, Name, key
from sb3_stateagg.data.files import read_file
from sb3_stateagg.data.matching import action_codes, coordinate_order
from sb3_stateagg.data.recording import record_rows
from sb3_stateagg.data.rows import Gap, Rows
from sb3_stateagg.data.spaces import bounds, check_inside
from sb3_stateagg.data.stores import read_minari, read_replay_buffer
from sb3_stateagg.data.tables import read_frame, table_rows
from sb3_stateagg.data.wild import wild_commands


class Log:
    """
    Transitions in time order, episode after episode. Make one with a ``from_`` method or with :meth:`record`.

    :ivar observations: float64, a row per transition, flattened in the space's own order; likewise ``next_observations``
    :ivar actions: float64, a row per transition, in the env's own units
    :ivar rewards: the reward for each action
    :ivar rewarded: whether the source has rewards. If not, they are 0, and only a model with ``setpoints`` can fit the log.
    :ivar terminations: whether the transition reached a terminal state
    :ivar truncations: whether it is the last of a stretch that did not terminate
    :ivar action_masks: for a recorded env that has them, the actions that were allowed at each observation; otherwise None
    :ivar gaps: where data were missing
    :ivar row_numbers: what the source calls each transition's row
    :ivar action_names: as a model takes them: one for each coordinate, or for one column of named actions, those names
    :ivar action_labels: for each column of named actions, by its position: the names in the order of their codes
    """

    def __init__(self, rows: Rows) -> None:
        kept, successors, truncations, gaps = rows.link(wild_commands(rows))
        if len(kept) == 0:
            raise ValueError(
                "The log has no transitions: each needs a complete row, and the next observation of the same episode. "
                + (_describe(gaps) if gaps else "Every episode here is one row long.")
            )
        self.observations: np.ndarray = rows.observations[kept]
        self.next_observations: np.ndarray = successors
        self.actions: np.ndarray = rows.actions[kept]
        self.rewards: np.ndarray = rows.rewards[kept]
        self.rewarded = rows.rewarded
        self.terminations: np.ndarray = rows.terminations[kept] == 1
        self.truncations: np.ndarray = truncations
        self.action_masks = None if rows.action_masks is None else rows.action_masks[kept]
        self.gaps: list[Gap] = gaps
        self.row_numbers: np.ndarray = rows.row_numbers[kept]
        self.observation_names: list[str] | None = rows.observation_names
        self.observation_space: spaces.Space = rows.observation_space
        self.action_labels: dict[int, list[str]] = rows.action_labels
        self.action_space: spaces.Space = (
            infer_action_space(self.actions, self.observations, successors, self.rewards, self.action_labels)
            if rows.action_space is None
            else rows.action_space
        )
        self.action_names: list[str] | None = _action_names(rows, self.action_space)

        numbers = rows.row_numbers
        check_inside("action", self.actions, self.action_space, rows.action_names, numbers[kept])
        np.clip(self.actions, *bounds(self.action_space)[:2], out=self.actions)
        if not rows.from_env:
            space, names = self.observation_space, self.observation_names
            check_inside("observation", self.observations, space, names, numbers[kept])
            following = np.append(numbers, numbers[-1] + 1)[kept + (rows.next_observations is None)]
            check_inside("observation", successors, space, names, following)
        if gaps:
            warnings.warn(
                f"{_describe(gaps)} Episodes are broken there, and nothing is filled in. See log.gaps.", stacklevel=3
            )

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        episodes = np.count_nonzero(self.terminations | self.truncations)
        return (
            f"Log(transitions={len(self)}, episodes={episodes}, gaps={len(self.gaps)}, "
            f"coordinates={self.observations.shape[1]}, action_space={self.action_space})"
        )

    def matched(self, observation_space: spaces.Space, action_space: spaces.Space, action_names: Sequence[str]) -> "Log":
        """A copy for a model with these spaces and names: parts in the order of its Dict, and its codes for named actions."""
        log, names = copy.copy(self), self.observation_names
        order = coordinate_order(self.observation_space, names, observation_space)
        if (np.diff(order) != 1).any():
            log.observation_space, log.observation_names = observation_space, names and [names[j] for j in order]
            log.observations, log.next_observations = self.observations[:, order], self.next_observations[:, order]
        if self.action_labels and isinstance(action_space, spaces.Discrete) and self.actions.shape[1] == 1:
            codes = action_codes(self.action_labels[0], action_names, action_space)
            log.actions = codes[(self.actions - bounds(self.action_space)[0]).astype(np.int64)].astype(np.float64)
            log.action_space, log.action_names, log.action_labels = action_space, list(action_names), {}
        elif self.action_labels and list(map(key, action_names)) != list(map(key, self.action_names or ())):
            raise ValueError(
                f"The log's actions are {self.action_names}, and the model's are {list(action_names)}. If their numbers "
                "agree, give the model action_names=log.action_names. Otherwise replace the log's names by its numbers."
            )
        return log

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        next_observations: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> "Log":
        """
        Read arrays that have one row per step.

        :param observations: what each action was chosen on. Without ``next_observations`` there may be one more,
            the last step's successor. For a Dict or Tuple: an array per part, or a list of single observations.
        :param actions: in the env's own units
        :param rewards: the reward for each row's action; optional for a model with ``setpoints``
        :param next_observations: by default the next row. The last row of an episode is then kept only if it terminated.
        :param terminations: whether the row's action reached a terminal state
        :param truncations: whether the episode was stopped after the row's action for another reason
        :param observation_space: by default an unbounded Box
        :param action_space: by default the logged range: Discrete for choices, and a Box for amounts
        :param observation_names: a name for each flat coordinate
        :param action_names: a name for each coordinate of the action
        """
        rows = read_arrays(
            observations, actions, rewards, next_observations, terminations, truncations, observation_space, action_space
        )
        rows.observation_names = read_names("observation_names", observation_names, rows.observations.shape[1])
        rows.action_names = read_names("action_names", action_names, rows.actions.shape[1])
        return cls(rows)

    @classmethod
    def from_csv(
        cls,
        source: str | os.PathLike | IO | pd.DataFrame,
        observations: Sequence[Name] | Name,
        actions: Sequence[Name] | Name,
        reward: Name | Callable[[pd.DataFrame], Any] | None = None,
        *,
        episode: Name | None = None,
        terminated: Name | None = None,
        truncated: Name | None = None,
        time: Name | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        max_interval: float | None = None,
        time_format: str | None = None,
        decimal: str | None = None,
        sep: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
    ) -> "Log":
        """
        Read a table that has one row per step, oldest first. Names match whatever their letter case and spacing.

        Columns may instead all be given by position, from 0. A file then needs no header.

        :param source: a DataFrame, or a file, by path or open: CSV, which may be compressed, a workbook or Parquet
        :param observations: the columns that the action was chosen on
        :param actions: the columns of the action: numbers, or names such as Off and Heat
        :param reward: the column of rewards for each row's action, or a function from all rows to those rewards;
            optional for a model with ``setpoints``
        :param episode: a column that changes where a new episode starts
        :param terminated: a column that is true where the row's action reached a terminal state
        :param truncated: a column that is true on the last row of an episode that was stopped for another reason
        :param time: a column of numbers, dates or times. A jump in it is a gap.
        :param observation_space: by default an unbounded Box
        :param action_space: by default the logged range: Discrete for choices, and a Box for amounts
        :param max_interval: the longest step in ``time`` that is no gap, in seconds or in the column's own numbers;
            by default 1.5 times the median step
        :param time_format: a ``strptime`` format, for dates that can be read in two ways
        :param decimal: ``"."`` or ``","``, for numbers that can be read in two ways
        :param sep: the character between cells, if it is not a comma, semicolon, tab or ``|``
        :param encoding: the file's text encoding
        :param sheet: the name of a workbook's sheet, if several have the columns
        """
        columns = Columns(
            observations, actions, reward, episode, terminated, truncated, time, max_interval, time_format, decimal
        )
        if isinstance(source, pd.DataFrame):
            table = read_frame(source, columns)
        else:
            table = read_file(source, columns, sep, encoding, sheet)
        return cls(table_rows(table, columns, observation_space, action_space))

    #: :meth:`from_csv`, under the name that suits a DataFrame.
    from_dataframe = from_csv

    @classmethod
    def from_replay_buffer(cls, buffer: Any, scaled_actions: bool = True) -> "Log":
        """
        Read an SB3 ``ReplayBuffer`` or ``DictReplayBuffer``, one env after another, oldest step first.

        :param buffer: such as ``dqn.replay_buffer``
        :param scaled_actions: whether Box actions are stored within [-1, 1], as SB3's algorithms store them
        """
        return cls(read_replay_buffer(buffer, scaled_actions))

    @classmethod
    def from_minari(cls, dataset: Any, action_space: spaces.Space | None = None) -> "Log":
        """
        Read a Minari dataset.

        :param dataset: a ``MinariDataset``, or the id of one on this computer
        :param action_space: replaces the dataset's own, if its actions overstep that
        """
        return cls(read_minari(dataset, action_space))

    @classmethod
    def record(cls, env: Any, policy: Any, steps: int, seed: int | None = None, deterministic: bool = True) -> "Log":
        """
        Reset an env, and record a policy in it.

        :param env: an id, a Gymnasium env or an SB3 VecEnv
        :param policy: a function of one observation, an SB3 model, or ``None`` for random actions
        :param steps: the number of transitions, over all envs together
        :param seed: seeds the env and the random actions
        :param deterministic: passed to a model's ``predict``
        """
        return cls(record_rows(env, policy, steps, seed, deterministic))


def _action_names(rows: Rows, space: spaces.Space) -> list[str] | None:
    """A model has names for the actions of a Discrete space only. Elsewhere, a column's name says what its codes mean."""
    if not (rows.action_labels and rows.action_names):
        return rows.action_names
    if isinstance(space, spaces.Discrete):
        return list(rows.action_labels[0])
    names, low = list(rows.action_names), bounds(space)[0]
    for column, labels in rows.action_labels.items():
        names[column] += f" ({', '.join(f'{low[column] + code:g}={label}' for code, label in enumerate(labels))})"
    return names


def _describe(gaps: list[Gap], shown: int = 5) -> str:
    listed = "; ".join(map(str, gaps[:shown])) + (f"; and {len(gaps) - shown:,} more" if len(gaps) > shown else "")
    return f"Data are missing at {listed}."
