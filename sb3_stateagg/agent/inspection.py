"""Questions that a trained model can answer, in the user's own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_stateagg.policies import AggregationPolicy


@dataclass
class Prototype:
    """A cell, and the weight of its values in those of the explained observation."""

    cell: int
    centre: np.ndarray
    weight: float


@dataclass
class Explanation:
    """Why the model acts as it does on one observation. Print it."""

    names: list[str]  #: of the coordinates
    observation: np.ndarray  #: flattened, and with VecNormalize undone
    cell: int
    centre: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None  #: lower (included) and upper (excluded), if the cell is a box
    visits: float  #: transitions from this cell behind the present values
    actions: np.ndarray  #: every action, as the env takes it
    q_values: np.ndarray  #: one per action
    action: np.ndarray  #: the greedy one
    uncertainty: float
    prototypes: list[Prototype]  #: the most influential first

    def __str__(self) -> str:
        width = max(len(name) for name in [*self.names, "coordinate"])
        lines = [
            f"Action {_brief(self.action)} in cell {self.cell} "
            f"({self.visits:,.0f} visits, uncertainty {self.uncertainty:.3g})",
            "",
            f"  {'coordinate':<{width}} {'observed':>12} {'centre':>12}" + ("  bounds" if self.bounds else ""),
        ]
        for j, name in enumerate(self.names):
            limits = f"  [{_brief(self.bounds[0][j])}, {_brief(self.bounds[1][j])})" if self.bounds else ""
            lines.append(f"  {name:<{width}} {_brief(self.observation[j]):>12} {_brief(self.centre[j]):>12}{limits}")
        lines += ["", f"  {'value':>10}  action"]
        for action, value in zip(self.actions, self.q_values, strict=True):
            lines.append(
                f"  {value:>10.6g}  {_brief(action)}" + ("  <- chosen" if np.array_equal(action, self.action) else "")
            )
        lines += ["", f"  {'weight':>10}  {'cell':>5}  centre"]
        lines += [f"  {each.weight:>10.3f}  {each.cell:>5}  {_brief(each.centre)}" for each in self.prototypes]
        return "\n".join(lines)


def _brief(values: Any) -> str:
    text = ", ".join(f"{v:.0f}" if v.is_integer() and abs(v) <= 2**53 else f"{v:.4g}" for v in np.ravel(values).astype(float))
    return f"[{text}]" if np.ndim(values) else text


class Inspection:
    """
    The part of an algorithm that only reads its policy.

    Each method takes what ``predict`` takes, one observation or a batch, and changes nothing.
    """

    policy: AggregationPolicy

    @property
    def n_cells(self) -> int:
        """The number of cells in use."""
        return self.policy.partition.n_cells

    @property
    def actions(self) -> np.ndarray:
        """The env's action for each column of :meth:`q_values`."""
        return self.policy.action_codec.table.copy()

    def q_values(self, obs: Any) -> np.ndarray:
        """The value of each action."""
        x, batched = self.policy.encode(obs)
        f = self.policy.function
        q = f.base(x)[:, None] + f.scores(x)
        return q if batched else q[0]

    def cell(self, obs: Any) -> np.ndarray:
        """The cell's number; with ``joint_actions``, that of the observation and its greedy action."""
        x, batched = self.policy.encode(obs)
        cells = self.policy.estimator.greedy_cells(x)
        return cells if batched else cells[0]

    def uncertainty(self, obs: Any) -> np.ndarray:
        """The variance left in the values, relative to that before any data: near 1 where the model has never been."""
        x, batched = self.policy.encode(obs)
        variance = self.policy.estimator.uncertainty(x)
        return variance if batched else variance[0]

    def relevance(self) -> dict[str, float]:
        """How much each coordinate counts in distances. Only ``fitted_gp`` learns this; 0 means that it never moved."""
        partition = self.policy.partition
        relevance = partition.relevance * ((partition.deviation > 0) | partition.coordinates.states)
        return dict(zip(partition.coordinates.names, relevance.tolist(), strict=True))

    def explain(self, obs: Any, n_prototypes: int = 3, action_masks: np.ndarray | None = None) -> Explanation:
        """The cell, the values and the prototypes behind the greedy action for one observation."""
        policy, estimator, partition = self.policy, self.policy.estimator, self.policy.partition
        x, _ = policy.encode(obs)
        if len(x) != 1:
            raise ValueError(f"explain() takes one observation, got {len(x)}")
        action = policy.greedy(x, action_masks)
        point = estimator.actions.taken(x, action)
        cell, weights, bounds = int(partition.locate(point)[0]), estimator.influence(point)[0], partition.bounds()
        centres = partition.centres[:, : x.shape[1]]
        heaviest = np.argsort(-np.abs(weights), kind="stable")[:n_prototypes]
        return Explanation(
            names=policy.observations.coordinates.names,
            observation=x[0],
            cell=cell,
            centre=centres[cell].copy(),
            bounds=bounds and (bounds[0][cell], bounds[1][cell]),
            visits=float(estimator.visits[cell].sum()),
            actions=self.actions,
            q_values=estimator.q_values(x)[0],
            action=self.actions[action[0]],
            uncertainty=float(estimator.uncertainty(x)[0]),
            prototypes=[Prototype(int(k), centres[k].copy(), float(weights[k])) for k in heaviest if weights[k]],
        )

    def cell_table(self) -> list[dict[str, Any]]:
        """The whole model, a row per cell, with values as at its centre. ``pandas.DataFrame`` takes it as it is."""
        estimator, partition = self.policy.estimator, self.policy.partition
        names, bounds = self.policy.observations.coordinates.names, partition.bounds()
        x = np.ascontiguousarray(partition.centres[:, : len(names)])
        q, actions = estimator.q_values(x), self.actions
        columns: dict[str, np.ndarray] = {"cell": np.arange(len(x))}
        for j, name in enumerate(partition.coordinates.names):
            columns[f"centre {name}"] = partition.centres[:, j]
            if bounds:
                columns[f"low {name}"], columns[f"high {name}"] = bounds[0][:, j], bounds[1][:, j]
        columns |= {"visits": estimator.visits.sum(axis=1), "uncertainty": estimator.uncertainty(x)}
        columns |= {f"q {_brief(action)}": values for action, values in zip(actions, q.T, strict=True)}
        columns["action"] = actions[q.argmax(axis=1)]
        return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]
