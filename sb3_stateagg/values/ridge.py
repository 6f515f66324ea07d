"""
Least squares for one weight vector per action, with a Gaussian-process prior that the actions share.

Action c has weights ``w_c = sum_j shared[c, j] s_j + v_c``. With K the kernel matrix of the centres, the penalty is
``noise * (sum_j s_j' K s_j + sum_c v_c' K v_c / own)``, which equals ``noise * w' (inv(U) kron K) w`` for the action
kernel ``U = shared shared' + own I``. Eliminating each v_c first makes the cost linear in the number of actions.
"""

import numpy as np
from scipy.linalg import blas, lapack

from sb3_stateagg.values.gp import cholesky, lower_inverse


class SharedRidge:
    """
    One factorisation that serves many right-hand sides. Only lower triangles are read.

    :param grams: per action, the sum of ``outer(features, features)`` over its data
    :param kernel: K
    :param kernel_inverse: its inverse
    """

    def __init__(
        self,
        grams: list[np.ndarray],
        kernel: np.ndarray,
        kernel_inverse: np.ndarray,
        shared: np.ndarray,
        own: float,
        noise: float,
    ) -> None:
        size, parts = len(kernel), shared.shape[1]
        penalty = kernel * (noise / own)
        self.shared = shared
        self.inverses = [lower_inverse(np.add(gram, penalty, order="F")) for gram in grams]
        coupling = (own * np.eye(parts) + shared.T @ shared) * (own / noise)
        system = np.zeros((parts * size, parts * size), order="F")
        for i in range(parts):
            for j in range(i + 1):
                block = coupling[i, j] * kernel_inverse
                for loading, inverse in zip(shared, self.inverses, strict=True):
                    block -= loading[i] * loading[j] * inverse
                system[i * size : (i + 1) * size, j * size : (j + 1) * size] = (
                    block if i == j else block + np.tril(block, -1).T
                )
        self.factor = cholesky(system)

    def solve(self, totals: np.ndarray) -> np.ndarray:
        """The weights, given each action's sum of ``features * target``. Both have shape (actions, cells)."""
        right = self.shared.T @ self._separately(totals)
        common = lapack.dpotrs(self.factor, right.ravel(), lower=True)[0].reshape(right.shape)
        return self._separately(totals + self.shared @ common)

    def _separately(self, totals: np.ndarray) -> np.ndarray:
        return np.array(
            [blas.dsymv(1.0, inverse, total, lower=True) for inverse, total in zip(self.inverses, totals, strict=True)]
        )
