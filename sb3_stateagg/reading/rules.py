"""A model whose cells are boxes, as if/else rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_stateagg.reading.formulas import formulas
from sb3_stateagg.reading.pid import pid_table
from sb3_stateagg.reading.text import Text, action_text, brief, counted, percent, plain
from sb3_stateagg.reading.view import View
from sb3_stateagg.values.functions import Table

STATES = 8192  # on which the rules are compared with the policy
PRECISION = 1e-5  # of a printed threshold, in deviations of its coordinate


class Fork(NamedTuple):
    """Branch i applies below ``cuts[i]``, unless an earlier one does. A leaf is the number of an action."""

    axis: int
    cuts: tuple[float, ...]
    branches: tuple["Fork | int", ...]


def rules(view: View) -> Text:
    """Rules that give each box the action at its centre, and say how far that is the policy; or a schedule's laws."""
    if view.regulator:
        return pid_table(view, view.regulator)
    if view.laws:
        return formulas(view, view.laws)
    bounds = view.cells.bounds()
    if bounds is None:
        raise ValueError(
            f"rules() needs cells that are boxes, and those of the {view.partition.name} partition are not. "
            "Train with partition='pasa_boxes' or 'grid', or read summary()."
        )
    actions, labels = np.unique(view.act(view.centres()), axis=0, return_inverse=True)
    writer = _Writer(view, actions)
    body = list(writer.lines(_tree(*bounds, labels.ravel()), np.arange(len(writer.x)), np.arange(len(labels))))
    return Text("\n".join([f"# {line}" for line in writer.heading()] + body))


def _tree(lower: np.ndarray, upper: np.ndarray, labels: np.ndarray) -> Fork | int:
    """Slice the boxes along the coordinate that best sorts their labels, and merge neighbours with the same rules."""
    if (labels == labels[0]).all():
        return int(labels[0])
    slicings = [(axis, *_slabs(lower[:, axis], upper[:, axis])) for axis in range(lower.shape[1])]
    slicings = [each for each in slicings if len(each[1])]
    if not slicings:
        raise ValueError("rules() needs boxes that straight cuts can separate, as those of a tree or a grid are.")
    axis, cuts, slabs = max(slicings, key=lambda each: _purity(each[2], labels))
    members = np.split(np.argsort(slabs, kind="stable"), np.bincount(slabs).cumsum()[:-1])
    kept: list[tuple[float, Fork | int]] = []
    for end, rows in zip([*cuts.tolist(), np.inf], members, strict=True):
        branch = _tree(lower[rows], upper[rows], labels[rows])
        inner = branch if isinstance(branch, Fork) and branch.axis == axis else Fork(axis, (), (branch,))
        for cut, each in zip((*inner.cuts, end), inner.branches, strict=True):
            if kept and kept[-1][1] == each:
                kept.pop()
            kept.append((cut, each))
    ends, branches = zip(*kept, strict=True)
    return Fork(axis, ends[:-1], branches) if len(kept) > 1 else branches[0]


def _slabs(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cuts that pass through none of these intervals, and the slab between cuts in which each lies."""
    order = np.argsort(lower)
    cuts = lower[order][1:][np.maximum.accumulate(upper[order])[:-1] <= lower[order][1:]]
    return cuts, cuts.searchsorted(lower, "right")


def _purity(slabs: np.ndarray, labels: np.ndarray) -> float:
    """Gini's measure, gained per bit that it takes to name a slab."""
    pairs, counts = np.unique(slabs * (labels.max() + 1) + labels, return_counts=True)
    sizes = np.bincount(slabs)
    gain = (counts**2 / sizes[pairs // (labels.max() + 1)]).sum() - np.square(np.bincount(labels)).sum() / len(labels)
    return float(gain / -(sizes * np.log(sizes / len(slabs))).sum())


class _Writer:
    """Prints a tree, and follows visited states through it to say what happens under each rule."""

    def __init__(self, view: View, actions: np.ndarray) -> None:
        self.view, self.actions = view, actions
        self.x, masks = view.visited(STATES)
        self.masked, self.real = bool(masks.size), view.act(self.x).reshape(len(self.x), len(view.codec.low))
        self.ruled = np.empty_like(self.real)
        self.visits, self.centres = view.survey.visits, view.centres()
        spreads = np.subtract(*np.quantile(self.x if len(self.x) else self.centres, [0.84, 0.16], axis=0)) / 2
        self.tolerance, self.n_rules = PRECISION * spreads, 0
        self._thresholds: dict[tuple[int, float], str] = {}

    def lines(
        self, node: Fork | int, rows: np.ndarray, cells: np.ndarray, indent: str = "", first: str = "if"
    ) -> Iterator[str]:
        """The rules under ``node``, which these rows of the visited states and these cells reach."""
        if not isinstance(node, Fork):
            yield indent + self._leaf(self.actions[node], rows, cells)
            return
        name = plain(self.view.coordinates.names[node.axis])
        parts = zip(node.branches, _divide(node, self.x, rows), _divide(node, self.centres, cells), strict=True)
        for i, (branch, own_rows, own_cells) in enumerate(parts):
            if i < len(node.cuts):
                yield f"{indent}{'elif' if i else first} {name} < {self._threshold(node.axis, node.cuts[i])}:"
            elif isinstance(branch, Fork):
                yield from self.lines(branch, own_rows, own_cells, indent, "elif")
                return
            else:
                yield f"{indent}else:"
            yield from self.lines(branch, own_rows, own_cells, indent + "    ")

    def heading(self) -> list[str]:
        """What the rules are worth, once :meth:`lines` has run."""
        view, codec = self.view, self.view.codec
        lines = [f"{counted(self.n_rules, 'rule')} from {counted(view.cells.count, 'cell')}."]
        if not self.visits.any():
            lines.append("The model has not been trained.")
        elif isinstance(view.actor, Table) and (self.real == self.ruled).all():
            lines[0] += " They are the greedy policy."
        else:
            lines[0] += " The action varies inside a cell, and a rule gives that at its centre."
            if len(self.x) and codec.continuous:
                error = np.abs(self.real.astype(float) - self.ruled).mean(axis=0)
                lines.append(
                    f"On visited states, the policy differs from the rules by {brief(error.squeeze(), 8)} on average."
                )
            elif len(self.x):
                agreed = (self.real == self.ruled).all(axis=1).mean()
                lines.append(f"The rules agree with the policy on {percent(agreed)} of visited states.")
        if len(codec.names) > 1 or not (codec.labels or codec.names == ["action"]):
            lines.append(f"An action is [{', '.join(map(plain, codec.names))}].")
        return lines + ["They leave out masks: a masked action gives way to the best allowed one."] * self.masked

    def _leaf(self, action: np.ndarray, rows: np.ndarray, cells: np.ndarray) -> str:
        codec, real, share = self.view.codec, self.real[rows], self.visits[cells].sum() / (self.visits.sum() or 1.0)
        self.ruled[rows], self.n_rules = action.ravel(), self.n_rules + 1
        note, agreed = f"{percent(share)} of visits" if share else "no data", (real == action.ravel()).all(axis=1)
        if not agreed.all() and codec.continuous:
            note += f"; really {brief(real.min(axis=0).squeeze(), 4)} to {brief(real.max(axis=0).squeeze(), 4)}"
        elif not agreed.all():
            note += f"; holds for {percent(agreed.mean())} of them"
        if codec.labels:
            return f"action = {brief(action)}  # {action_text(codec, action)}; {note}"
        exact = f"[{', '.join(map(str, action.flat))}]" if action.ndim else str(action)
        return f"action = {brief(action) if codec.continuous else exact}  # {note}"

    def _threshold(self, axis: int, cut: float) -> str:
        """The shortest number that is as good as ``cut``: very close, and with no visited state in between."""
        if self.view.coordinates.whole[axis]:
            return f"{np.ceil(cut):.0f}"
        if (axis, cut) not in self._thresholds:
            values = self.x[:, axis]
            below = (values < cut).sum()
            for short in (0.0, *(float(f"{cut:.{digits}g}") for digits in range(1, 18))):
                if abs(short - cut) <= self.tolerance[axis] and (values < short).sum() == below:
                    break
            self._thresholds[axis, cut] = repr(short).removesuffix(".0")
        return self._thresholds[axis, cut]


def _divide(fork: Fork, points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The ``rows`` of ``points`` that take each branch."""
    rows = rows[np.argsort(points[rows, fork.axis])]
    return np.split(rows, points[rows, fork.axis].searchsorted(fork.cuts))
