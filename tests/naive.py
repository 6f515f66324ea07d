"""The papers' equations, written as they are printed and with no thought of speed."""

import numpy as np


def divergence(name, x, mu):
    if name == "kl":
        return np.sum(x * np.log(x / mu) - x + mu)
    if name == "itakura_saito":
        return np.sum(x / mu - np.log(x / mu) - 1)
    return np.sum((x - mu) ** 2)


def oda_steps(name, points, steps, mu, rho, temperature):
    """Eq. 6-7 of the ODA paper."""
    sigma = mu * rho[:, None]
    for x, beta in zip(points, steps, strict=True):
        p = rho * np.exp([-divergence(name, x, m) / temperature for m in mu])
        p /= p.sum()
        rho = rho + beta * (p - rho)
        sigma = sigma + beta * (x * p[:, None] - sigma)
        mu = sigma / rho[:, None]
    return mu, rho


def kohonen(points, steps, radii, mu, columns):
    lattice = np.array([divmod(k, columns) for k in range(len(mu))])
    for x, step, radius in zip(points, steps, radii, strict=True):
        offset = lattice - lattice[np.argmin(((mu - x) ** 2).sum(axis=1))]
        near = np.exp(-(offset**2).sum(axis=1) / (2 * radius**2)) * (np.abs(offset).max(axis=1) <= 3 * radius)
        mu = mu + step * near[:, None] * (x - mu)
    return mu


class Pasa:
    """Algorithm 1 of the PASA paper, with a list of states for each cell."""

    def __init__(self, n_states, base, rho, eta, theta):
        self.base = [[s for s in range(n_states) if s * base // n_states == b] for b in range(base)]
        self.rho, self.eta, self.theta = list(rho), eta, theta
        self.u_bar = np.zeros(base + len(rho))
        self.resplit()

    def visit(self, state):
        self.u_bar += self.eta * (np.array([state in cell for cell in self.nested]) - self.u_bar)

    def resplit(self):
        u, cells, self.nested = self.u_bar.copy(), list(self.base), list(self.base)
        for k in range(len(self.rho)):
            splittable = [i for i, cell in enumerate(cells) if len(cell) > 1]
            best = max(splittable, key=lambda i: u[i])
            if self.rho[k] not in splittable or u[self.rho[k]] < u[best] - self.theta:
                self.rho[k] = best
            whole = cells[self.rho[k]]
            u[self.rho[k]] -= u[len(cells)]
            cells[self.rho[k]] = whole[: (len(whole) + 1) // 2]
            cells.append(whole[(len(whole) + 1) // 2 :])
            self.nested.append(cells[-1])
        self.cells = cells


def kernel(a, b, scale):
    return 1 / (1 + (((a[:, None] - b[None]) * scale) ** 2).sum(axis=2))


def paciorek(a, b, squares_a, squares_b):
    """The kernel for points with these squared widths, after the metric."""
    both = (squares_a[:, None] + squares_b) / 2
    return (np.sqrt(squares_a[:, None] * squares_b) / both) ** (a.shape[1] / 2) / (
        1 + ((a[:, None] - b) ** 2).sum(axis=2) / both
    )


def gp_mean(x, centres, values, scale, noise):
    """Eq. 11."""
    return kernel(x, centres, scale) @ np.linalg.solve(kernel(centres, centres, scale) + noise * np.eye(len(centres)), values)


def gp_variance(x, centres, scale, noise):
    """Eq. 12."""
    k = kernel(x, centres, scale)
    return 1 - np.diag(k @ np.linalg.solve(kernel(centres, centres, scale) + noise * np.eye(len(centres)), k.T)) + noise


def peng_return(rewards, next_values, gamma, trace):
    """The weighted mean of all n-step returns from the start of an episode."""
    returns = [
        sum(gamma**t * rewards[t] for t in range(n + 1)) + gamma ** (n + 1) * next_values[n] for n in range(len(rewards))
    ]
    weights = [(1 - trace) * trace**n for n in range(len(rewards) - 1)] + [trace ** (len(rewards) - 1)]
    return np.dot(weights, returns)
