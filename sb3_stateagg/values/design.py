"""
The regression behind ``fitted_gp``.

Its features are the *modes* of a basis: combinations of the kernels that are independent under the Gaussian-process
prior, ordered by how much they vary over the states that matter. Base values use all modes, and each column of scores
only the first ``n_coarse``. Ridge regression on the modes is then the GP's posterior mean.
"""

import numpy as np
from scipy.linalg import eigh

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.algebra import cholesky, forward, solve
from sb3_stateagg.values.basis import CHUNK, Basis

JITTER = 1e-3
COARSE = 128
#: Several factors are fitted together. Their modes share this budget, which bounds the cost however many there are.
FACTORED_MODES = 512
MIN_COARSE = 8
MAX_TABULAR_NUMBERS = 2**24
FEW_COLUMNS = 8
MIN_MODE_POINTS, MODE_POINTS_PER_CELL = 4096, 4


@kernel(reorder=True)
def _project(features: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """``out = features @ weights.T``. BLAS is slow on so few columns."""
    for i in range(len(features)):
        for c in range(len(weights)):
            total = np.float32(0.0)
            for k in range(features.shape[1]):
                total += features[i, k] * weights[c, k]
            out[i, c] = total


@kernel(reorder=True)
def _accumulate(
    features: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    loads: np.ndarray,
    targets: np.ndarray,
    fine: np.ndarray,
    coarse: np.ndarray,
) -> None:
    """Add each transition's features, times its target, to those of the base value and of its action's columns."""
    for i in range(len(targets)):
        row, target = features[rows[i]], targets[i]
        for k in range(len(fine)):
            fine[k] += target * row[k]
        for j in range(columns.shape[1]):
            total, load = coarse[columns[i, j]], np.float32(loads[i, j]) * target
            for k in range(len(total)):
                total[k] += load * row[k]


class Modes:
    """
    The modes of ``basis`` on the states ``x``.

    ``weights @ to_modes`` expresses kernel weights in modes, and ``from_modes`` goes back.
    """

    def __init__(self, basis: Basis, x: np.ndarray) -> None:
        self.basis, self.x = basis, x
        factor = cholesky(basis.covariance(JITTER))
        whiten = forward(factor, np.eye(len(basis))).T
        features = basis.features(x, np.float32) @ whiten.astype(np.float32)
        wide = features.astype(np.float64)
        energy, axes = eigh(wide.T @ wide, driver="evd", check_finite=False)
        self._energy, axes = np.maximum(energy[::-1], 0), axes[:, ::-1]
        self.to_modes, self.from_modes = factor @ axes, (whiten @ axes).T
        self._rotation = self.from_modes.T.astype(np.float32)
        self._on_x = features @ axes.astype(np.float32)

    @classmethod
    def sampled(cls, basis: Basis, x: np.ndarray) -> "Modes":
        """The modes on the centres and on enough of ``x``. Each state costs cells squared."""
        most = max(MIN_MODE_POINTS, MODE_POINTS_PER_CELL * len(basis))
        return cls(basis, np.vstack([x[:: max(len(x) - 1, 0) // most + 1], basis.points]))

    def __call__(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Every mode at every state, in float32."""
        return np.matmul(self.basis.features(x, np.float32), self._rotation, out=out)

    def express(self, values: np.ndarray, penalty: float = JITTER) -> np.ndarray:
        """Kernel weights, of shape (columns, cells), that reproduce ``values`` at ``x``."""
        unit = np.abs(values).max() or 1.0
        totals = self._on_x.T @ (values / unit).astype(np.float32)
        return unit * (totals.T / (self._energy + penalty)) @ self.from_modes  # the modes are orthogonal on x


class Design:
    """
    The features of the remembered transitions, and the sums of their products. It lasts while the cells do.

    The normal equations have one block for the base value and one per *group*, with no products between groups. In
    a list of actions each is a group, so the cost is linear in their number. Several factors form a single group.

    :param tabular: the scores of a list use every mode
    """

    def __init__(self, modes: Modes, actions: ActionSet, tabular: bool) -> None:
        self.modes, self.actions, size = modes, actions, len(modes.basis)
        if actions.listed:
            self.n_coarse = min(size, max(COARSE, tabular * MAX_TABULAR_NUMBERS // (actions.n_columns * size)))
        else:
            self.n_coarse = min(size, COARSE, max(FACTORED_MODES // actions.width, MIN_COARSE))
        self.edition: tuple | None = None  # of the batches whose first rows it holds

    def clear(self, capacity: int, remembered: int) -> None:
        """
        Start again with no transitions.

        :param capacity: the most transitions
        :param remembered: how many there are now
        """
        actions, size = self.actions, len(self.modes.basis)
        groups, block = (actions.n_columns, self.n_coarse) if actions.listed else (1, actions.width * self.n_coarse)
        self.edition, self._remembered = None, remembered
        self._features = np.empty((capacity * actions.n_points, size), np.float32)  # pages cost nothing until written
        self.weights, self.visits = np.zeros(0), np.zeros(size)  # per transition, and per cell
        self.gram, self.cross = np.zeros((size, size)), np.zeros((groups, size, block))
        self.blocks = np.zeros((groups, block, block))
        #: The right-hand sides for the outcomes of the transitions: the change of state, and the reward.
        self.moments = np.zeros((size + groups * block, len(self.modes.basis.centres) + 1))

    def recency(self, positions: np.ndarray) -> np.ndarray:
        """Weights for these rows of the memory. Early policies went where later ones do not, and must not use up the cells."""
        return np.where(positions < 0, 1.0, np.minimum(0.2 + 1.6 * positions / self._remembered, 2.5))

    @property
    def features(self) -> np.ndarray:
        """A row for each point of each state so far."""
        return self._features[: len(self.weights) * self.actions.n_points]

    def extend(self, x: np.ndarray, action: np.ndarray, weights: np.ndarray, outcomes: np.ndarray | None) -> None:
        """Add transitions. ``outcomes`` go into ``moments``."""
        actions, size, coarse, done = self.actions, len(self.gram), self.n_coarse, len(self.weights)
        self.weights = np.r_[self.weights, weights]
        step = CHUNK * (min(actions.n_columns, 8) if actions.listed else 1)
        for start in range(0, len(x), step):
            part = slice(start, start + step)
            points, taken, n = actions.points(x[part]), action[part], len(action[part])
            features = self.modes(points, self._features[(done + start) * actions.n_points :][: len(points)])
            if actions.joint:
                features = features[np.arange(n) * actions.width + taken]
            roots = np.sqrt(weights[part, None], dtype=np.float32)
            for group in np.unique(actions.column(taken)) if actions.listed else [0]:
                rows = np.flatnonzero(actions.column(taken) == group) if actions.listed else np.arange(n)
                fine = features.take(rows, axis=0)
                fine *= roots[rows]
                gram = fine.T @ fine
                if actions.listed:
                    own, cross, block = fine[:, :coarse], gram[:, :coarse], gram[:coarse, :coarse]
                else:
                    own = (actions.loads(taken, np.float32)[:, :, None] * fine[:, None, :coarse]).reshape(n, -1)
                    cross, block = fine.T @ own, own.T @ own
                self.gram += gram
                self.cross[group] += cross
                self.blocks[group] += block
                if outcomes is not None:
                    outcome = (outcomes[part] * roots)[rows].astype(np.float32)
                    self.moments[:size] += fine.T @ outcome
                    self.moments[size + group * own.shape[1] :][: own.shape[1]] += own.T @ outcome

    def project(self, weights: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """``weights`` of modes, of shape (columns, modes), at every remembered point and then at the features ``others``."""
        unit = np.abs(weights).max() or 1.0
        small, n = np.ascontiguousarray(weights / unit, np.float32), len(self.features)
        out = np.empty((n + (0 if others is None else len(others)), len(weights)), np.float32)
        for features, rows in ((self.features, out[:n]), (others, out[n:])):
            if features is not None and len(weights) <= FEW_COLUMNS:
                _project(features, small, rows)
            elif features is not None:
                np.matmul(features, small.T, out=rows)
        return np.multiply(out, unit, dtype=np.float64)

    def totals(self, rows: np.ndarray, columns: np.ndarray, loads: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The right-hand side of the normal equations, for a target per transition."""
        targets = self.weights * targets
        unit, size = np.abs(targets).max() or 1.0, len(self.gram)
        out = np.zeros(len(self.moments), np.float32)
        coarse = out[size:].reshape(-1, self.n_coarse)
        _accumulate(self._features, rows, columns, loads, (targets / unit).astype(np.float32), out[:size], coarse)
        return np.multiply(out, unit, dtype=np.float64)


class Ridge:
    """
    One factorisation of a design's normal equations, which serves many right-hand sides.

    :param base_penalty: on the weights of the base value
    :param score_penalty: on those of the scores
    """

    def __init__(self, design: Design, base_penalty: float, score_penalty: float) -> None:
        self.size = len(design.gram)
        self.factors = [cholesky(block, score_penalty) for block in design.blocks]
        self.links = [forward(factor, cross.T) for factor, cross in zip(self.factors, design.cross, strict=True)]
        self.base = cholesky(design.gram - sum(link.T @ link for link in self.links), base_penalty)

    def solve(self, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the base value and, one group after another, of the scores. Each has a column per right-hand side."""
        groups = totals[self.size :].reshape(len(self.factors), -1, totals.shape[1])
        halves = [forward(factor, group) for factor, group in zip(self.factors, groups, strict=True)]
        base = solve(
            self.base, totals[: self.size] - sum(link.T @ half for link, half in zip(self.links, halves, strict=True))
        )
        parts = zip(self.factors, self.links, halves, strict=True)
        return base, np.vstack([forward(factor, half - link @ base, transposed=True) for factor, link, half in parts])
