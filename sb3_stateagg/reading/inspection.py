"""The methods with which an algorithm answers questions about its policy."""

from typing import Any

import numpy as np

from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.reading.cells import cells_of
from sb3_stateagg.reading.explanation import Explanation, explain
from sb3_stateagg.reading.rules import rules
from sb3_stateagg.reading.summary import summary
from sb3_stateagg.reading.table import cell_table
from sb3_stateagg.reading.view import View, action_values
from sb3_stateagg.settings import integer


class Inspection:
    """
    The part of an algorithm that only reads its policy.

    Each method takes what ``predict`` takes, one observation or a batch, and changes nothing.
    Each answer comes from one version of the model, even while another thread trains it.
    A regulator's actions are those of an episode's first step.
    """

    policy: AggregationPolicy

    @property
    def n_cells(self) -> int:
        """The number of cells that the policy acts with: the gain schedule's, or the partition's."""
        return cells_of(self.policy.actor).count

    @property
    def actions(self) -> np.ndarray:
        """The env's action for each column of :meth:`q_values`. For continuous actions, a grid for display."""
        return self.policy.action_codec.table.copy()

    def q_values(self, obs: Any, actions: Any = None) -> np.ndarray:
        """
        The value of each action in each observation.

        :param actions: a list of the env's actions, one for each column, in place of :attr:`actions`; or a single one,
            which gives one value for each observation
        """
        codec, (x, batched) = self.policy.action_codec, self.policy.encode(obs)
        single, shape = False, codec.space.shape or ()
        if actions is None:
            wanted = None if codec.actions.listed else codec.encode(codec.table)
        else:
            given, numbers = np.shape(actions), len(codec.low) == 1 and np.ndim(actions) < 2  # bare, for a Box of one
            if shape not in (given, given[1:]) and not numbers:
                raise ValueError(f"Unexpected actions of shape {given}: expected {shape}, or a list of those.")
            wanted, single = codec.encode(actions), given in (shape, ())
        q = action_values(self.policy.function, x, wanted)
        q = q[:, 0] if single else q
        return q if batched else q[0]

    def cell(self, obs: Any) -> np.ndarray:
        """
        The cell's number: in a gain schedule, the one with the greatest weight.

        With ``joint_actions``, it is that of the observation and its greedy action.
        """
        x, batched = self.policy.encode(obs)
        cells = cells_of(self.policy.actor).locate(x)
        return cells if batched else cells[0]

    def uncertainty(self, obs: Any) -> np.ndarray:
        """The variance left in the values, relative to that before any data: near 1 where the model has never been."""
        x, batched = self.policy.encode(obs)
        variance = self.policy.function.variance(x)
        return variance if batched else variance[0]

    def relevance(self) -> dict[str, float]:
        """How much each coordinate counts in distances. Only ``fitted_gp`` learns this; 0 means constant, or a counter."""
        partition = self.policy.function.partition
        relevance = partition.relevance * ((partition.deviation > 0) | partition.coordinates.states)
        return dict(zip(partition.coordinates.names, relevance.tolist(), strict=True))

    def explain(self, obs: Any, n_prototypes: int = 3, action_masks: np.ndarray | None = None) -> Explanation:
        """The cell, the values, the prototypes and the gains behind the greedy action for one observation."""
        x, _ = self.policy.encode(obs)
        if len(x) != 1:
            raise ValueError(f"explain() takes one observation, got {len(x)}")
        return explain(View(self.policy), x, self.policy.masks(action_masks, 1), integer("n_prototypes", n_prototypes, 0))

    def cell_table(self) -> list[dict[str, Any]]:
        """A row per cell: its centre, the values there, and any law. ``pandas.DataFrame`` takes it as it is."""
        return cell_table(View(self.policy))

    def summary(self) -> str:
        """One screen of text: the model's size, what its policy depends on and ignores, and where it lacks data."""
        return summary(View(self.policy), type(self).__name__)

    def rules(self) -> str:
        """
        The greedy policy in Python's syntax: a gain schedule's laws, or if/else rules for cells that are boxes.

        For a regulator it is a table of each cell's nearest PID gains.
        """
        return rules(View(self.policy))
