"""
What actions do.

A return is noisy, and an action changes it little. Its effect on the next state and on the reward is far easier to
measure. So regress those on the same features, move each remembered successor to where another action would have
taken it, and read the value there.
"""

import numpy as np

from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.algebra import cholesky, solve
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.design import Design, Ridge
from sb3_stateagg.values.memory import Transitions

POINTS_PER_CELL = 12
TREND_POINTS = 4096
USUAL = 4.0  # standard deviations, beyond which an outcome is a collision or the like, and not an action's usual effect
PENALTY = 0.01
MAX_WIDTH = 128  # with more scores than this, imagining every action costs more than it teaches
_COMMANDS = np.array([[-1.0, 0.5], [0.0, -0.5], [1.0, 0.5]])  # the loads of u = -1, 0 and 1
_PARABOLA = np.linalg.pinv(_COMMANDS - _COMMANDS.mean(axis=0))  # from the values of those three to b and c


class Trend:
    """
    The outcomes of a transition as one linear function of state and action. The kernels fit what it leaves.

    The outcomes are the change of state, under the metric, and the reward, standardised.
    """

    def __init__(self, basis: Basis, actions: ActionSet, data: Transitions) -> None:
        rows = np.flatnonzero(~data.terminated)
        data = data.rows(rows[:: len(rows) // TREND_POINTS + 1])
        self.basis, self.actions = basis, actions
        self.usual_reward, self.reward_unit = data.reward.mean(), data.reward.std() or np.abs(data.reward).max() or 1.0
        inputs, outcomes = self._columns(data)
        self.weights = solve(cholesky(inputs.T @ inputs, 1e-6 * len(inputs)), inputs.T @ outcomes)
        left = (outcomes - inputs @ self.weights).var(axis=0)
        self.limit = USUAL * np.sqrt(left)
        #: The share of the variance of the change of state that the trend leaves.
        self.unexplained = left[:-1].sum() / (outcomes[:, :-1].var(axis=0).sum() or 1.0)

    def residuals(self, data: Transitions) -> np.ndarray:
        """What the trend leaves of each outcome. Last transitions follow other rules, and are left out."""
        inputs, outcomes = self._columns(data)
        return (outcomes - inputs @ self.weights).clip(-self.limit, self.limit) * ~data.terminated[:, None]

    def _columns(self, data: Transitions) -> tuple[np.ndarray, np.ndarray]:
        z, reward = self.basis.place(data.obs), (data.reward - self.usual_reward) / self.reward_unit
        return np.c_[self.actions.loads(data.action), z, np.ones(len(z))], np.c_[self.basis.place(data.next_obs) - z, reward]


class Effects:
    """
    The outcomes of other actions, in a sample of ``data``.

    :param penalty: the ridge penalty of their regression
    """

    def __init__(self, design: Design, trend: Trend, data: Transitions, penalty: float) -> None:
        actions, basis, n = design.actions, design.modes.basis, len(data.action)
        rows = np.random.default_rng(n).choice(n, min(n, POINTS_PER_CELL * len(basis)), replace=False)
        self.modes, self.features = design.modes, design.features[rows]
        slopes = Ridge(design, penalty, penalty).solve(design.moments)[1].reshape(actions.width, design.n_coarse, -1)
        local = self.features[:, : design.n_coarse] @ slopes.astype(np.float32)  # (scores, rows, outcomes)
        local += trend.weights[: actions.width, None].astype(np.float32)
        taken, successors = actions.loads(data.action[rows], np.float32), basis.place(data.next_obs[rows]).astype(np.float32)

        #: Per factor: each probed value's successors and change of reward, and the map from their values to scores.
        self.probes = []
        for level, first, size in zip(actions.levels, actions.firsts, actions.sizes, strict=True):
            own, loads = local[first : first + size], np.eye(level) if level else _COMMANDS
            change = np.tensordot(loads.astype(np.float32), own, 1) - np.einsum(
                "is,sij->ij", taken[:, first : first + size], own
            )
            to_scores = np.eye(level) - 1 / level if level else _PARABOLA
            self.probes.append((successors + change[..., :-1], trend.reward_unit * change[..., -1].astype(float), to_scores))

    def scores(self, value: np.ndarray, gamma: float) -> np.ndarray:
        """The scores that follow from a state value. Both are weights of modes."""
        weights = value @ self.modes.from_modes
        unit = np.abs(weights).max() or 1.0

        def outlook(successors: np.ndarray) -> np.ndarray:
            return unit * self.modes.basis.total(successors.reshape(-1, successors.shape[2]), weights / unit)

        gains = np.vstack(
            [fit @ (reward + gamma * outlook(states).reshape(reward.shape)) for states, reward, fit in self.probes]
        )
        scale = np.abs(gains).max() or 1.0
        totals, gram = self.features.T @ (gains.T / scale).astype(np.float32), self.features.T @ self.features
        return scale * solve(cholesky(gram, PENALTY), totals).T
