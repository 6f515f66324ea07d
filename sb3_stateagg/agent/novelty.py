"""Directed exploration: towards states that are rare, and away from what an episode has already tried."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.values import ActionSet, Transitions

ROWS = 4096  # of the memory, for the regression


class Outward(NamedTuple):
    """
    Scores each action by how far it moves the state from the remembered ones, in Mahalanobis distance.

    An action's effect is taken to be the same everywhere. On a plant that swings, this pushes in time with the swing.
    """

    mean: np.ndarray
    gains: np.ndarray  #: shape (coordinates, scores)

    @classmethod
    def of(cls, data: Transitions, actions: ActionSet) -> "Outward | None":
        """
        From a linear regression of the change of state on the state and the action.

        None unless the state explains more than the action. A held action then gets far, and this would only press on a wall.
        """
        if len(data.reward) <= actions.width + data.obs.shape[1]:  # too few for the regression
            return None
        data = data.rows(slice(None, None, len(data.reward) // ROWS + 1))
        mean, deviation = data.obs.mean(axis=0), data.obs.std(axis=0)
        unit = np.divide(1, deviation, out=np.zeros_like(mean), where=np.ptp(data.obs, axis=0) > 0)
        z, change = (data.obs - mean) * unit, (data.next_obs - data.obs) * unit
        loads = actions.linear_loads(data.action)
        inputs = np.c_[loads, z, np.ones(len(z))]
        effects, drift = np.split(np.linalg.lstsq(inputs.T @ inputs, inputs.T @ change)[0][:-1], [actions.width])
        if (z @ drift).var(axis=0).sum() <= (loads @ effects).var(axis=0).sum():
            return None
        return cls(mean, unit[:, None] * np.linalg.solve(z.T @ z / len(z) + 1e-3 * np.eye(len(mean)), effects.T))

    def scores(self, x: np.ndarray) -> np.ndarray:
        """In the layout of a function's scores."""
        return (x - self.mean) @ self.gains


def least_tried(tried: list[np.ndarray], mask: np.ndarray, actions: ActionSet) -> np.ndarray:
    """``mask``, narrowed to those of its choices that occur least often in ``tried``."""
    counts = np.where(mask, actions.loads(np.array(tried)).sum(axis=0), np.inf)
    return counts == actions.per_score(actions.per_factor(np.minimum, counts))
