"""Rows from the named columns of a table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces

from sb3_stateagg.data import cells
from sb3_stateagg.data.cells import Notation
from sb3_stateagg.data.columns import Columns, Name, key, locate, title
from sb3_stateagg.data.limits import check_size
from sb3_stateagg.data.rows import Rows
from sb3_stateagg.data.spaces import bounds, flatten, infer_observation_space
from sb3_stateagg.data.times import find_jumps

#: The decimal mark is looked for in this many rows at a time.
BLOCK = 1000


class Table(NamedTuple):
    """Cells under their header, what the source calls each row, and how numbers are written."""

    frame: pd.DataFrame
    numbers: np.ndarray
    notation: Notation

    def column(self, name: Any) -> pd.Series:
        """The column that ``name`` matches, under that name, indexed by row number."""
        return self.frame.iloc[:, locate(name, list(self.frame.columns))].set_axis(self.numbers).rename(name)


class _AnySpelling(pd.DataFrame):
    """The rows as a reward function gets them: it may spell a column's name as freely as the arguments do."""

    def _spelled(self, name: Any) -> Any:
        if not isinstance(name, str) or name in self.columns:
            return name
        return next((column for column in self.columns if key(column) == key(name)), name)

    def __getitem__(self, names: Any) -> Any:
        return super().__getitem__(list(map(self._spelled, names)) if isinstance(names, list) else self._spelled(names))

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name if name.startswith("_") else self._spelled(name))


def read_frame(frame: pd.DataFrame, columns: Columns, numbers: np.ndarray | None = None) -> Table:
    """A DataFrame as a table. Rows are numbered by position unless ``numbers`` are given. A named index is a column."""
    if frame.empty:
        raise ValueError("The DataFrame is empty.")
    check_size(len(frame), len(columns.used))
    for name in frame.index.names:
        if name is not None and name not in frame.columns and key(name) in map(key, columns.used):
            frame = frame.reset_index(name)
    if columns.positions and not set(map(key, columns.used)) <= set(map(key, frame.columns)):
        frame = frame.set_axis(columns.numbered(frame.shape[1]), axis=1)
    frame = _without_arrow(frame)
    positions = [locate(name, list(frame.columns)) for name in columns.numeric]
    texts = frame.iloc[:, [i for i in positions if frame.dtypes.iloc[i].kind == "O"]]
    blocks = (texts.iloc[start : start + BLOCK] for start in range(0, len(texts) if texts.size else 0, BLOCK))
    mark = columns.decimal or cells.decimal_mark(blocks)
    return Table(frame, np.arange(len(frame)) if numbers is None else numbers, Notation(mark, columns.decimal is not None))


def _without_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """``frame`` with pandas' usual types in place of Arrow's."""
    frame = frame.copy(deep=False)
    for i, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(i, frame.iloc[:, i].array.__arrow_array__().to_pandas().array)
    return frame


def table_rows(
    table: Table, columns: Columns, observation_space: spaces.Space | None, action_space: spaces.Space | None
) -> Rows:
    """See :meth:`Log.from_csv`."""
    n = len(table.frame)
    flags = [name for name in (columns.terminated, columns.truncated) if name is not None]
    named = {name: found for name in columns.actions if (found := cells.named_actions(table.column(name)))}
    values = {
        name: (cells.flags if name in flags else cells.required_numbers)(table.column(name), table.notation)
        for name in columns.numeric
        if name not in named
    }
    terminations, truncations = (
        np.zeros(n) if name is None else values[name] for name in (columns.terminated, columns.truncated)
    )
    ends, jumps, unplaced = np.zeros(n, bool), None, {}
    if columns.episode is not None:
        ends, unplaced[str(columns.episode)] = _episode_ends(table.column(columns.episode))
    if columns.time is not None:
        starts = np.roll(ends | (terminations == 1) | (truncations == 1), 1)
        jumps, unplaced[str(columns.time)] = find_jumps(
            table.column(columns.time), starts, table.notation, columns.time_format, columns.max_interval
        )
    coded = values | {name: codes for name, (codes, _) in named.items()}
    observations, actions = (
        np.column_stack([coded[name] for name in names]) for names in (columns.observations, columns.actions)
    )
    actions = flatten("actions", actions, action_space)
    labels = {columns.actions.index(name): names for name, (_, names) in named.items()}
    if action_space is not None:
        _place_codes(actions, labels, action_space)
    reward = (lambda rows: 0.0) if columns.reward is None else columns.reward
    return Rows(
        observations=flatten("observations", observations, observation_space),
        actions=actions,
        rewards=_computed_rewards(reward, table, values) if callable(reward) else coded[reward],
        rewarded=columns.reward is not None,
        terminations=terminations,
        truncations=truncations,
        observation_space=infer_observation_space(observations) if observation_space is None else observation_space,
        action_space=action_space,
        observation_names=list(map(title, columns.observations)),
        action_names=list(map(title, columns.actions)),
        action_labels=labels,
        numbers=table.numbers,
        ends=ends,
        jumps=jumps,
        unplaced=unplaced,
        labels=("the reward" if callable(reward) else str(reward), str(columns.terminated), str(columns.truncated)),
    )


def _place_codes(actions: np.ndarray, labels: dict[int, list[str]], space: spaces.Space) -> None:
    """Let the codes of named actions start where ``space`` does."""
    low, high, _ = bounds(space)
    for column, names in labels.items():
        count = high[column] - low[column] + 1
        if count < len(names) or (isinstance(space, spaces.Box) and count != len(names)):
            raise ValueError(
                f"The actions {names} do not fit {space}. Leave action_space out, or replace the names by numbers."
            )
        actions[:, column] += low[column]


def _episode_ends(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The rows after which the label changes, and the rows that have none."""
    codes = cells.labels(column)
    ends = np.append((codes[:-1] != codes[1:]) & (codes[:-1] >= 0) & (codes[1:] >= 0), False)
    if ends.sum() > max(len(codes) / 2, 2 * codes.max()):
        raise ValueError(
            f"The episodes of column {column.name!r} are interleaved, as at row {column.index[ends.argmax() + 1]}. "
            "Sort the rows by that column, and by time within it."
        )
    return ends, codes < 0


def _computed_rewards(function: Any, table: Table, values: dict[Name, np.ndarray]) -> np.ndarray:
    frame, unread = _as_numbers(table, values)
    try:
        result = function(_AnySpelling(frame))
        if isinstance(result, pd.Series) and frame.index.is_unique and result.index.isin(frame.index).all():
            result = result.reindex(frame.index) if len(result) == len(frame) else result  # groupby may reorder rows.
        rewards = np.asarray(result, np.float64)
    except (TypeError, ValueError) as error:
        if unread:
            raise ValueError(f"The reward function failed, perhaps on a column left as text. {' '.join(unread)}") from error
        raise
    if result is None or rewards.shape not in ((), (len(frame),), (len(frame), 1)):
        got = "None" if result is None else f"shape {rewards.shape}"
        raise ValueError(f"The reward function must return a number for each of {len(frame):,} rows, got {got}.")
    return np.broadcast_to(rewards.ravel(), len(frame))


def _as_numbers(table: Table, values: dict[Name, np.ndarray]) -> tuple[pd.DataFrame, list[str]]:
    """A copy of the cells with numbers wherever a column holds them, and why any such column was left as text."""
    frame, unread = table.frame.copy(), []
    named = {locate(name, list(frame.columns)): name for name in values}
    for i, (_, column) in enumerate(table.frame.items()):
        if i in named:
            frame.isetitem(i, values[named[i]])
        elif column.dtype.kind == "O" and _mostly_numbers(column):
            try:
                frame.isetitem(i, cells.numbers(column.set_axis(table.numbers), table.notation, words=False))
            except ValueError as error:  # The function may never read this column.
                unread.append(str(error))
    frame.columns = [named.get(i, name) for i, name in enumerate(frame.columns)]
    return frame, unread


def _mostly_numbers(column: pd.Series) -> bool:
    sample = column.dropna()
    sample = sample.iloc[:: len(sample) // BLOCK + 1]
    return 2 * sum(cells.is_number(str(cell).strip("()-%")) for cell in sample) > len(sample)
