"""A regression of what follows a state and an action, with a standard error for each prediction."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from sb3_stateagg.partitions.scaling import Taming
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.basis import Basis

KERNELS = 128
KERNEL_WIDTH = 3.0  # in distances to the nearest centres
PRODUCTS = 128  # the most features for products of two coordinates, and again for those of an action with the state
#: The scale of a feature is its prior weight: a linear law is the likeliest.
LINEAR, PRODUCT = 10.0, 0.3
PENALTIES = np.geomspace(1e-4, 1e3, 8)
HELD_OUT_RUN = 50  # every fourth run of so many rows judges the penalties


class Dynamics:
    """
    Bayesian linear regression on linear, quadratic and kernel features. Held-out rows choose each outcome's ridge penalty.

    :param z: standardised states
    :param outcomes: standardised, a row for each state
    """

    def __init__(self, actions: ActionSet, z: np.ndarray, action: np.ndarray, outcomes: np.ndarray) -> None:
        self.actions, self.basis = actions, _spread_kernels(z)
        # A controller at its set point uses a sliver of its range. That sliver may still explain all that happens.
        self._unit = np.where(actions.choices, 1.0, 1 / np.maximum(actions.loads(action).std(axis=0), 1e-3))
        features, held = self.features(z, action, np.float64), np.arange(len(z)) // HELD_OUT_RUN % 4 == 0
        self._fit(features, outcomes, held)
        # Fit again with less weight on collisions, so that they do not blur the usual outcomes.
        roots = 1 / np.maximum(np.abs((outcomes - features @ self.weights) / self.noise).max(axis=1, keepdims=True) / 2, 1)
        self._fit(features * roots, outcomes * roots, held)
        self.residuals = outcomes - features @ self.weights
        self._weights = self.weights.astype(np.float32)

    def features(self, z: np.ndarray, action: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """A row for each state and its action. Only fitting needs more than single precision."""
        (n, size), kernels = z.shape, self.basis.features_at(z, dtype).T
        # Rows of a transposed array are long, which makes their products several times quicker.
        z, loads = np.ascontiguousarray(z.T, dtype), np.ascontiguousarray(self.actions.loads(action, dtype).T)
        first, second = np.triu_indices(size) if size * (size + 1) <= 2 * PRODUCTS else np.diag_indices(size)
        context = np.vstack([z, kernels[:32]])[: min(PRODUCTS // len(loads), 32)]
        linear = LINEAR * np.vstack([np.ones(n), z, loads * self._unit[:, None]])
        products = (PRODUCT * z)[first] * z[second], (PRODUCT * loads[:, None] * context).reshape(-1, n)
        return np.vstack([linear, *products, kernels], dtype=dtype).T

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The mean outcomes."""
        return features @ self._weights

    def error(self, features: np.ndarray) -> np.ndarray:
        """The standard error of each prediction. It is large for an action that the state always decided."""
        return np.sqrt(np.square(features @ self._axes) @ self._variances)

    def _fit(self, features: np.ndarray, outcomes: np.ndarray, held: np.ndarray) -> None:
        (gram, totals), (held_gram, held_totals) = [
            (part.T @ part, part.T @ outcomes[rows]) for rows in (~held, held) for part in [features[rows]]
        ]
        energy, axes = eigh(gram, driver="evd", check_finite=False)
        tried = axes @ (axes.T @ totals / (np.maximum(energy, 0)[:, None] + PENALTIES[:, None, None]))
        penalty = PENALTIES[(tried * (held_gram @ tried - 2 * held_totals)).sum(axis=1).argmin(axis=0)]
        energy, axes = eigh(gram + held_gram, driver="evd", check_finite=False)
        shrinkage = 1 / (np.maximum(energy, 0)[:, None] + penalty)
        self.weights = axes @ (axes.T @ (totals + held_totals) * shrinkage)
        self.noise = np.quantile(np.abs(outcomes - features @ self.weights), 0.9, axis=0) + 1e-12
        # Even exact data say nothing off their span, so the variance there never falls below the prior's.
        self._variances = (shrinkage * np.maximum(self.noise**2, penalty / LINEAR**2)).astype(np.float32)
        self._axes = axes.astype(np.float32)


def _spread_kernels(z: np.ndarray) -> Basis:
    """Kernels on points of ``z``, each drawn in proportion to its distance from the earlier ones."""
    z, rng, size = z[:: len(z) // 2048 + 1], np.random.default_rng(0), z.shape[1]
    chosen: list[np.ndarray] = []
    distances = np.full(len(z), 1e30)
    while len(chosen) < KERNELS and distances.any():
        chosen.append(z[rng.choice(len(z), p=distances / distances.sum())])
        distances = np.minimum(distances, np.linalg.norm(z - chosen[-1], axis=1))
    basis = Basis(Taming.none(size), np.zeros(size), np.eye(size), np.array(chosen), np.ones(len(chosen)))
    nearest = np.sort(basis.distances(), axis=1)[:, :5].sum(axis=1) / 4
    return replace(basis, sharpness=1 / (KERNEL_WIDTH**2 * nearest + 1e-9))
