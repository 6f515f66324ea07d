"""
What actions do.

A return is noisy, and an action changes it little. Its effect on the next state and on the reward is far easier to
measure. So regress those on the same features, move each remembered successor to where another action would have
taken it, and read the value there.
"""

import numpy as np

from sb3_stateagg._utils.knobs import X
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.algebra import cholesky, solve
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.design import Design, Ridge
from sb3_stateagg.values.memory import Transitions

POINTS_PER_CELL = 12
TREND_POINTS = 4096
MAX_WIDTH = 128  # with more scores than this, imagining every action costs more than it teaches
_COMMANDS = np.array([[-1.0, 0.5], [0.0, -0.5], [1.0, 0.5]])  # the loads of u = -1, 0 and 1


class Trend:
    """The change of state and the reward as one linear function of state and action. The kernels fit what it leaves."""

    def __init__(self, basis: Basis, actions: ActionSet, data: Transitions) -> None:
        self.basis, self.actions = basis, actions
        rows = np.flatnonzero(~data.terminated)
        inputs, outcomes = self._columns(data.rows(rows[:: len(rows) // TREND_POINTS + 1]))
        factor = cholesky(inputs.T @ inputs, 1e-6 * len(inputs) + 1e-9)
        self.weights = solve(factor, inputs.T @ outcomes)
        if not X.get("lin", 1):
            self.weights *= 0
            self.weights[-1] = outcomes.mean(axis=0)
        #: Beyond this a residual is a collision or a glitch, which says nothing about the usual effect of an action.
        self.limit = X.get("limit", 4) * (outcomes - inputs @ self.weights).std(axis=0) if len(inputs) else np.inf

    @property
    def slopes(self) -> np.ndarray:
        """The outcome per unit of each score's load."""
        return self.weights[: self.actions.width]

    def residuals(self, data: Transitions) -> np.ndarray:
        """What the trend leaves of each outcome. Last transitions follow other rules, and are left out."""
        inputs, outcomes = self._columns(data)
        return (outcomes - inputs @ self.weights).clip(-self.limit, self.limit) * ~data.terminated[:, None]

    def _columns(self, data: Transitions) -> tuple[np.ndarray, np.ndarray]:
        z = self.basis.place(data.obs)
        return np.c_[self.actions.loads(data.action), z, np.ones(len(z))], np.c_[self.basis.place(data.next_obs) - z, data.reward]


class Effects:
    """
    The outcomes of other actions, in a sample of ``data``.

    :param penalty: the ridge penalty of the regression
    """

    def __init__(self, design: Design, data: Transitions, penalty: float, rng: np.random.Generator) -> None:
        actions, basis, n = design.actions, design.modes.basis, len(data.action)
        self.design = design
        rows = rng.choice(n, min(n, X.get("epoints", POINTS_PER_CELL) * len(basis)), replace=False)
        self.features = design.features[rows]
        slopes = Ridge(design, penalty, penalty * X.get("epen", 1)).solve(design.moments)[1].reshape(actions.width, design.n_coarse, -1)
        units = np.r_[np.ones(slopes.shape[2] - 1), unit := np.abs(slopes[..., -1]).max() + np.abs(design.trend.slopes[:, -1]).max() or 1.0]
        local = self.features[:, : design.n_coarse] @ (slopes / units).astype(np.float32)  # (scores, rows, state and reward)
        local += (design.trend.slopes / units).astype(np.float32)[:, None]
        taken = actions.loads(data.action[rows], np.float32)
        successors = basis.place(data.next_obs[rows]).astype(np.float32)
        self.live = ~data.terminated[rows]

        #: Per factor: each probed value's successors and change of reward, and the map from their values to scores.
        self.probes = []
        for level, first, size in zip(actions.levels, actions.firsts, actions.sizes, strict=True):
            own, loads = local[first : first + size], np.eye(level) if level else _COMMANDS
            change = np.tensordot(loads.astype(np.float32), own, 1) - np.einsum("is,sij->ij", taken[:, first : first + size], own)
            to_scores = np.eye(level) - 1 / level if level else np.linalg.pinv(loads - loads.mean(axis=0))
            self.probes.append((successors + change[..., :-1], unit * change[..., -1].astype(np.float64), to_scores))

    def scores(self, value: np.ndarray, gamma: float) -> np.ndarray:
        """The scores that follow from the state value with the modes' weights ``value``, as weights of modes."""
        modes, gains = self.design.modes, []
        weights = value @ modes.from_modes
        unit = np.abs(weights).max() or 1.0
        for successors, rewards, to_scores in self.probes:
            outlook = modes.basis.total(successors.reshape(-1, successors.shape[2]), weights / unit).reshape(rewards.shape)
            gains.append(to_scores @ (rewards + gamma * unit * outlook * (self.live if X.get("live") else 1)))
        gains = np.vstack(gains)
        unit = np.abs(gains).max() or 1.0
        totals = self.features.T @ (gains.T / unit).astype(np.float32)
        return unit * solve(cholesky(self.features.T @ self.features, X.get("eridge", 0.01)), totals).T
