"""
Bregman divergences, and every kernel that evaluates them.

A codebook is stored with one column per codevector, so that loops over codevectors vectorise.
Equation numbers are those of "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning".

=========  ===========================
paper      here
=========  ===========================
x          ``z[i]``, a scaled point
mu_k       ``codebook[:, k]``
rho_k      ``mass[k]``
sigma_k    ``mass[k] * codebook[:, k]``
beta_n     ``steps[i]``
=========  ===========================
"""

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel

SQUARED_EUCLIDEAN, KL, ITAKURA_SAITO = range(3)

#: Mahalanobis distance is squared Euclidean distance after a linear map.
DIVERGENCES = {
    "squared_euclidean": SQUARED_EUCLIDEAN,
    "mahalanobis": SQUARED_EUCLIDEAN,
    "kl": KL,
    "itakura_saito": ITAKURA_SAITO,
}

_NEGLIGIBLE = 25.0  # exp(-25) of an association changes nothing that matters


@inlined
def _divergences(z: np.ndarray, i: int, codebook: np.ndarray, code: int, out: np.ndarray) -> None:
    """``out[k]`` = divergence from ``z[i]`` to codevector k."""
    for k in range(len(out)):
        out[k] = 0.0
    # Four coordinates in a pass save loads and stores. The order of the sum stays the same.
    grouped = len(codebook) // 4 * 4 if code == SQUARED_EUCLIDEAN else 0
    for j in range(0, grouped, 4):
        a, b, c, d = z[i, j], z[i, j + 1], z[i, j + 2], z[i, j + 3]
        for k in range(len(out)):
            total = out[k] + (a - codebook[j, k]) ** 2 + (b - codebook[j + 1, k]) ** 2
            out[k] = total + (c - codebook[j + 2, k]) ** 2 + (d - codebook[j + 3, k]) ** 2
    for j in range(grouped, len(codebook)):
        value = z[i, j]
        if code == SQUARED_EUCLIDEAN:
            for k in range(len(out)):
                out[k] += (value - codebook[j, k]) * (value - codebook[j, k])
        elif code == KL:
            for k in range(len(out)):
                out[k] += value * np.log(max(value, 1e-300) / codebook[j, k]) - value + codebook[j, k]
        else:
            for k in range(len(out)):
                out[k] += value / codebook[j, k] - np.log(value / codebook[j, k]) - 1.0


@inlined
def _argmin(values: np.ndarray) -> int:
    best, least = 0, values[0]
    for k in range(1, len(values)):
        if values[k] < least:
            best, least = k, values[k]
    return best


@kernel()
def linear_map(x: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Add ``x @ matrix`` to ``out``. Unlike BLAS's, a row's rounding does not depend on the size of the batch."""
    grouped = len(matrix) // 4 * 4
    for i in range(len(x)):
        for j in range(0, grouped, 4):
            a, b, c, d = x[i, j], x[i, j + 1], x[i, j + 2], x[i, j + 3]
            for k in range(out.shape[1]):
                out[i, k] = out[i, k] + a * matrix[j, k] + b * matrix[j + 1, k] + c * matrix[j + 2, k] + d * matrix[j + 3, k]
        for j in range(grouped, len(matrix)):
            a = x[i, j]
            for k in range(out.shape[1]):
                out[i, k] += a * matrix[j, k]


@kernel()
def gibbs(z: np.ndarray, codebook: np.ndarray, code: int, temperature: float, out: np.ndarray) -> None:
    """Eq. 3: ``out[i, k]`` = the association of ``z[i]`` with codevector k."""
    for i in range(len(z)):
        row = out[i]
        _divergences(z, i, codebook, code, row)
        least, total = row[_argmin(row)], 0.0
        for k in range(len(row)):
            row[k] = np.exp((least - row[k]) / temperature) if row[k] - least < _NEGLIGIBLE * temperature else 0.0
            total += row[k]
        for k in range(len(row)):
            row[k] /= total


@kernel(allocates=True)
def nearest(
    x: np.ndarray,
    fences: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    codebook: np.ndarray,
    code: int,
    cells: np.ndarray,
    least: np.ndarray,
) -> None:
    """
    The nearest codevector to each ``(x[i] - shift) * scale``; its divergence too, unless ``least`` is empty.

    :param fences: lower and upper limits to which ``x`` is clipped first; empty for none
    """
    z = np.empty((1, x.shape[1]))
    row = np.empty(codebook.shape[1])
    for i in range(len(x)):
        for j in range(x.shape[1]):
            value = min(max(x[i, j], fences[0, j]), fences[1, j]) if len(fences) else x[i, j]
            z[0, j] = (value - shift[j]) * scale[j]
        _divergences(z, 0, codebook, code, row)
        cells[i] = _argmin(row)
        if len(least):
            least[i] = row[cells[i]]


@kernel(allocates=True)
def anneal_steps(
    z: np.ndarray, steps: np.ndarray, codebook: np.ndarray, mass: np.ndarray, temperature: float, code: int
) -> None:
    """Eq. 6-7, once for each row of ``z``, in place."""
    row = np.empty(len(mass))
    near, pull = np.empty(len(mass), np.int64), np.empty(len(mass))
    for i in range(len(z)):
        _divergences(z, i, codebook, code, row)
        least = row[_argmin(row)]
        count = 0
        for k in range(len(mass)):
            near[count] = k
            count += row[k] - least < _NEGLIGIBLE * temperature
        total = 0.0
        for k in near[:count]:
            row[k] = mass[k] * np.exp((least - row[k]) / temperature)  # eq. 7
            total += row[k]
        for k in range(len(mass)):
            mass[k] *= 1.0 - steps[i]
            pull[k] = 0.0
        for k in near[:count]:
            gain = steps[i] * row[k] / total
            mass[k] += gain  # eq. 6, rho
            pull[k] = gain / mass[k]
        for j in range(len(codebook)):  # eq. 6, sigma, divided by rho
            value = z[i, j]
            if 8 * count > len(mass):  # moving all of them vectorises, and is then faster
                for k in range(len(mass)):
                    codebook[j, k] += pull[k] * (value - codebook[j, k])
            else:
                for k in near[:count]:
                    codebook[j, k] += pull[k] * (value - codebook[j, k])


@kernel(allocates=True)
def merge_close(z: np.ndarray, codebook: np.ndarray, mass: np.ndarray, limit: float, code: int) -> None:
    """Fold each codevector (``z`` is ``codebook.T``) into earlier ones closer than ``limit``, zeroing its mass."""
    row = np.empty(len(mass))
    for i in range(len(mass)):
        if mass[i] > 0:
            _divergences(z, i, codebook, code, row)
            for k in range(i + 1, len(mass)):
                if mass[k] > 0 and row[k] < limit:
                    mass[i] += mass[k]
                    for j in range(len(codebook)):
                        codebook[j, i] += mass[k] / mass[i] * (codebook[j, k] - codebook[j, i])
                    mass[k] = 0.0


@kernel(allocates=True)
def kohonen_steps(z: np.ndarray, steps: np.ndarray, radii: np.ndarray, codebook: np.ndarray, columns: int, code: int) -> None:
    """Kohonen's rule on a lattice ``columns`` wide, with a Gaussian neighbourhood cut at three radii."""
    size = codebook.shape[1]
    row = np.empty(size)
    for i in range(len(z)):
        _divergences(z, i, codebook, code, row)
        down, across = divmod(_argmin(row), columns)
        reach = int(3 * radii[i])
        for r in range(max(down - reach, 0), down + reach + 1):
            for c in range(max(across - reach, 0), min(across + reach + 1, columns)):
                k = r * columns + c
                if k < size:
                    pull = steps[i] * np.exp(-((r - down) ** 2 + (c - across) ** 2) / (2 * radii[i] ** 2))
                    for j in range(len(codebook)):
                        codebook[j, k] += pull * (z[i, j] - codebook[j, k])
