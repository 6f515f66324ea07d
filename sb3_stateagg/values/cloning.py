"""
Behaviour cloning: fit kernels to given actions by gradient descent.

Least squares would waste cells. It insists that a choice's score be exactly 1, and a saturated command exactly at its
bound, where any larger value acts alike. And it follows the mean of noisy commands, which clipping pulls away from the bounds.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.basis import Basis, kernels

SMALL_ERROR = 0.05  # in a command: the loss is quadratic below it, and linear above
RIDGES = np.geomspace(3e-4, 30, 11)
WEIGHT_STEPS, GEOMETRY_STEPS = 25, 50
GEOMETRY_PACE = 3.0  # relative to the weights, which can make up for much of a change in geometry
PROBES = 6
MIN_CELLS = 8  # with fewer, a poor fit cannot be told from random choices


@kernel()
def _loss(scores: np.ndarray, labels: np.ndarray, levels: np.ndarray, importance: np.ndarray, slips: np.ndarray) -> float:
    """
    The negative log-likelihood of choices, plus the pseudo-Huber error of commands. ``scores`` become its gradient.

    :param slips: per factor, the chance of a uniformly random choice in place of the softmax's
    """
    total = 0.0
    for i in range(len(scores)):
        first = 0
        for f in range(len(levels)):
            label, end = labels[i, f], first + (levels[f] or 2)
            if levels[f] == 0:
                error = scores[i, first] - label
                error = 0.0 if abs(label) >= 1 and error * label > 0 else error
                size = np.sqrt(error * error + SMALL_ERROR**2)
                total += importance[i] * (size - SMALL_ERROR)
                scores[i, first], scores[i, first + 1] = importance[i] * error / size, 0.0
            else:
                best, mass, chosen = -np.inf, 0.0, first + int(label)
                for a in range(first, end):
                    best = max(best, scores[i, a])
                if slips[f] == 0:  # what the floor under the exponent would hide
                    total += importance[i] * max(best - scores[i, chosen] - 30.0, 0.0)
                for a in range(first, end):
                    scores[i, a] = np.exp(max(scores[i, a] - best, -30.0))
                    mass += scores[i, a]
                meant = (1 - slips[f]) * scores[i, chosen] / mass
                chance = meant + slips[f] / levels[f]
                total -= importance[i] * np.log(chance)
                for a in range(first, end):
                    scores[i, a] = importance[i] * meant / chance * (scores[i, a] / mass - (a == chosen))
            first = end
    return total


@kernel(allocates=True, reorder=True)
def _backpropagate(
    z: np.ndarray,
    centres: np.ndarray,
    sharpness: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
    by_z: np.ndarray,
    by_centres: np.ndarray,
    by_sharpness: np.ndarray,
) -> None:
    """Back-propagate ``slopes``, the gradient by the scores, to the states, the centres and the log of each sharpness."""
    row = np.empty_like(sharpness)
    for i in range(len(z)):
        row[:] = 0
        for c in range(len(weights)):
            for k in range(len(row)):
                row[k] += slopes[i, c] * weights[c, k]
        for k in range(len(row)):
            by_sharpness[k] += row[k] * features[i, k] * (features[i, k] - 1)
            row[k] *= 2 * features[i, k] * features[i, k] * sharpness[k]
        for j in range(len(centres)):
            total = 0.0
            for k in range(len(row)):
                force = row[k] * (z[i, j] - centres[j, k])
                by_centres[j, k] += force
                total += force
            by_z[i, j] = -total


def _slips(actions: ActionSet, shares: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """How often each choice was random, judged in the half of the states where its fitted ``shares`` are clearest."""
    slips, shown = np.zeros(len(actions.levels)), shown.reshape(len(shown), -1)
    for f in np.flatnonzero(actions.levels > 1):
        own = shares[:, actions.firsts[f] :][:, : actions.levels[f]]
        clear = own.max(axis=1) >= np.median(own.max(axis=1))
        slips[f] = (own.argmax(axis=1) != shown[:, f])[clear].mean() / (1 - 1 / actions.levels[f])
    return slips.clip(max=0.95)


class Cloner:
    """
    Fits the weights of ``basis`` to actions at the states ``x``.

    A choice's scores become its logits, and a command's first score becomes the command before clipping.

    :param shown: the demonstrated actions, whose noise sets the penalty
    :param importance: of each state in the loss
    """

    def __init__(self, basis: Basis, actions: ActionSet, x: np.ndarray, shown: np.ndarray, importance: np.ndarray) -> None:
        self.basis, self.actions, self.x, self.importance = basis, actions, x, importance
        features, roots, loads = basis.features(x), np.sqrt(importance[:, None]), actions.linear_loads(shown)
        weighted = features * roots
        energy, axes = eigh(weighted.T @ weighted, driver="evd", check_finite=False)
        energy, totals = np.maximum(energy, 0), axes.T @ (weighted.T @ (roots * loads))

        # Noisy actions need a firmer penalty. Generalised cross-validation finds it for least squares.
        kept = 1 / (energy + RIDGES[:, None])
        misfit = np.square(roots * loads).sum() - (kept * (2 - energy * kept)) @ np.square(totals).sum(axis=1)
        best = np.argmin(misfit / np.maximum(len(x) - 1.5 * kept @ energy, 1) ** 2)
        self.ridge = RIDGES[best] * (0.1 if actions.levels.any() else 1)  # logits are larger than shares
        #: Per factor, the chance that a choice was made at random.
        self.slips = _slips(actions, features @ (axes @ (kept[best, :, None] * totals)), shown) * (len(basis) >= MIN_CELLS)
        #: Descent changes the weights in these units, along which the kernels are uncorrelated.
        self.unit = (axes / np.sqrt(energy + self.ridge)).T
        self._whitened = self.unit.astype(np.float32) @ features.T.astype(np.float32)  # a row per unit

    def nearest(self, scores: np.ndarray) -> np.ndarray:
        """The weights, of shape (scores, cells), that come nearest to ``scores`` at ``x``."""
        return self._gather(scores * self.importance[:, None]) @ self.unit

    def fit(self, action: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Weights that choose ``action`` at ``x``, found from the weights ``start``."""
        scores = self.basis.combine(self.x, start)

        def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
            change = change.reshape(start.shape)
            slopes = scores + (change.astype(np.float32) @ self._whitened).T
            loss, gradient = self._judge(slopes, start + change @ self.unit, action)
            return loss, (self._gather(slopes) + gradient @ self.unit.T).ravel()

        return start + _descend(objective, start.size, WEIGHT_STEPS).reshape(start.shape) @ self.unit

    def refine(self, action: np.ndarray, start: np.ndarray, movable: bool) -> tuple[Basis, np.ndarray]:
        """As :meth:`fit`, but the metric and the widths change too, and the centres if they are ``movable``."""
        basis, placed = self.basis, self.basis.place(self.x)
        before = _Geometry(basis.centres, np.log(basis.sharpness), np.eye(len(basis.centres)))

        # Measure each parameter by how much it changes the scores, so that one step size suits all.
        rng, roots = np.random.default_rng(0), np.sqrt(self.importance[:, None])
        noises = roots * rng.normal(size=(PROBES, len(placed), len(start)))
        features = before.features(placed)
        effects = np.square([before.gradient(placed, features, start, noise) for noise in noises]).mean(axis=0)
        unit = GEOMETRY_PACE / np.sqrt(effects + 0.1 * np.median(effects) + 1e-6)
        unit[: basis.centres.size] *= movable

        def unpack(change: np.ndarray) -> tuple[np.ndarray, _Geometry]:
            own, shared = np.split(change, [start.size])
            return start + own.reshape(start.shape) @ self.unit, before.shifted(shared * unit)

        def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
            weights, geometry = unpack(change)
            features = geometry.features(placed)
            loss, gradient = self._judge(slopes := features @ weights.T, weights, action)
            gradient = (slopes.T @ features + gradient) @ self.unit.T
            return loss, np.r_[gradient.ravel(), geometry.gradient(placed, features, weights, slopes) * unit]

        weights, after = unpack(_descend(objective, start.size + len(unit), GEOMETRY_STEPS))
        taming, points = basis.taming, basis.points
        tamed = taming(points) + (after.centres - before.centres).T @ np.linalg.pinv(basis.metric)
        fenced = tamed.clip(*taming(taming.table[:2])) if movable else tamed
        points = np.ascontiguousarray(taming.undo(fenced)) if movable else points
        basis = replace(basis, metric=basis.metric @ after.turn, points=points, sharpness=np.exp(after.sharpness))
        if (fenced != tamed).any():  # the weights belong to centres beyond the fences, where none may lie
            weights = Cloner(basis, self.actions, self.x, action, self.importance).nearest(after.features(placed) @ weights.T)
        return basis, weights

    def _gather(self, columns: np.ndarray) -> np.ndarray:
        return columns.T.astype(np.float32) @ self._whitened.T

    def _judge(self, scores: np.ndarray, weights: np.ndarray, action: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the gradient of its penalty on ``weights``. ``scores`` become the gradient of the rest."""
        labels = np.ascontiguousarray(action, np.float64).reshape(len(action), -1)
        loss = _loss(scores, labels, self.actions.levels, self.importance, self.slips)
        return loss + self.ridge / 2 * np.square(weights).sum(), self.ridge * weights


class _Geometry(NamedTuple):
    """What :meth:`Cloner.refine` changes, in the coordinates of the basis that it started from."""

    centres: np.ndarray  #: as columns
    sharpness: np.ndarray  #: its logarithm
    turn: np.ndarray  #: multiplies the metric

    def shifted(self, change: np.ndarray) -> "_Geometry":
        centres, sharpness, turn = np.split(change, np.cumsum([self.centres.size, self.sharpness.size]))
        return _Geometry(
            self.centres + centres.reshape(self.centres.shape),
            self.sharpness + sharpness.clip(-3, 3),
            self.turn + turn.reshape(self.turn.shape),
        )

    def features(self, z: np.ndarray) -> np.ndarray:
        return kernels(z @ self.turn, self.turn.T @ self.centres, np.exp(self.sharpness))

    def gradient(self, z: np.ndarray, features: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """In the layout of :meth:`shifted`, from the gradient by the scores."""
        by_z, by_centres, by_sharpness = np.empty_like(z), np.zeros_like(self.centres), np.zeros_like(self.sharpness)
        turned = z @ self.turn, self.turn.T @ self.centres, np.exp(self.sharpness)
        _backpropagate(*turned, features, weights, slopes, by_z, by_centres, by_sharpness)
        return np.concatenate([self.turn @ by_centres, by_sharpness, z.T @ by_z + self.centres @ by_centres.T], axis=None)


def _descend(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, steps: int) -> np.ndarray:
    options = {"maxiter": steps, "maxfun": 2 * steps, "maxcor": 20}
    return minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", options=options).x
