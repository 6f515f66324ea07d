"""The finite set of actions, and how it shares the partition."""

import numpy as np

from sb3_stateagg.partitions import Coordinates


class ActionSet:
    """
    Actions ``0 .. n - 1``.

    With a shared codebook, a state is one point and a cell has a column of values per action. With a joint
    one, a state is one point per action, and a cell has a single column. Either way, points times columns is n.

    :param positions: shape (n, m): where each action lies in ``[-1, 1]^m``; m is 0 for unordered actions
    :param joint: put codevectors in the joint state-action space
    """

    def __init__(self, positions: np.ndarray, joint: bool = False) -> None:
        self.positions = positions
        self.joint = joint
        self.n = len(positions)
        self.n_points, self.n_columns = (self.n, 1) if joint else (1, self.n)
        #: The coordinates that each action appends to a state. They lie in [1, 2], inside every divergence's domain.
        self.embedding = (1.5 + positions / 2 if positions.size else 1 + np.eye(self.n)) if joint else np.zeros((1, 0))

    @classmethod
    def unordered(cls, n: int, joint: bool = False) -> "ActionSet":
        """``n`` actions, none more alike than others."""
        return cls(np.zeros((n, 0)), joint)

    def extend(self, coordinates: Coordinates) -> Coordinates:
        """The space that the partition divides."""
        if not self.joint:
            return coordinates
        extra = Coordinates.unbounded(self.embedding.shape[1])
        extra.names = [f"action[{j}]" for j in range(len(extra))]
        return coordinates + extra

    def points(self, x: np.ndarray) -> np.ndarray:
        """``n_points`` consecutive rows for each state."""
        if not self.joint:
            return x
        return np.hstack([np.repeat(x, self.n, axis=0), np.tile(self.embedding, (len(x), 1))])

    def taken(self, x: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The one point of each state that goes with its action."""
        return np.hstack([x, self.embedding[action]]) if self.joint else x

    def column(self, action: np.ndarray) -> np.ndarray:
        """The column that goes with each action."""
        return np.zeros_like(action) if self.joint else action
