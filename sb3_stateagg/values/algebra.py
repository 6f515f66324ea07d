"""Positive definite systems, without SciPy's checks and copies."""

import numpy as np
from scipy.linalg import blas, lapack


def cholesky(matrix: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """The lower factor of the symmetric ``matrix + ridge * I``."""
    shifted = np.array(matrix.T, np.float64, order="F")
    shifted.flat[:: len(shifted) + 1] += ridge
    factor, info = lapack.dpotrf(shifted, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError(f"The matrix is not positive definite (pivot {info})")
    return factor


def solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    """x with ``factor @ factor.T @ x = right``."""
    return lapack.dpotrs(factor, right, lower=True)[0]


def forward(factor: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """x with ``factor @ x = right``, or with ``factor.T``, for a matrix ``right``."""
    return blas.dtrsm(1.0, factor, right, lower=True, trans_a=transposed)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a symmetric positive definite matrix."""
    lower = lapack.dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0]
    return np.ascontiguousarray(lower + np.tril(lower, -1).T)
