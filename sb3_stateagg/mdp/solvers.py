"""Exact values and stationary distributions, and the PASA paper's scores. Equation numbers are that paper's."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.mdp.finite import FiniteMDP
from sb3_stateagg.settings import number

MAX_SOLVED_STATES = 10_000  # the solvers are dense


def transition_matrix(mdp: FiniteMDP, policy: np.ndarray) -> np.ndarray:
    """The chance of going from each state (row) to each other under ``policy``."""
    if mdp.n_states > MAX_SOLVED_STATES:
        raise ValueError(f"The exact solvers take at most {MAX_SOLVED_STATES:,} states, got {mdp.n_states:,}")
    matrix = np.full((mdp.n_states, mdp.n_states), mdp.noise / mdp.n_states)
    np.add.at(matrix, (np.arange(mdp.n_states)[:, None], mdp.successor), (1 - mdp.noise) * mdp.check_policy(policy))
    return matrix


def policy_q(mdp: FiniteMDP, policy: np.ndarray, gamma: float) -> np.ndarray:
    """Q of ``policy`` (eq. 1)."""
    gamma = number("gamma", gamma, 0, 1 - 1e-9)
    discounted = gamma * transition_matrix(mdp, policy)
    with one_thread():
        values = np.linalg.solve(np.eye(mdp.n_states) - discounted, (policy * mdp.reward).sum(axis=1))
    return mdp.reward + gamma * mdp.expect(values)


def optimal_q(mdp: FiniteMDP, gamma: float, epsilon: float = 0.0) -> np.ndarray:
    """Q of the best policy that acts at random with probability ``epsilon``, by policy iteration."""
    states, best = np.arange(mdp.n_states), mdp.reward.argmax(axis=1)
    while True:
        q = policy_q(mdp, (1 - epsilon) * np.eye(mdp.n_actions)[best] + epsilon / mdp.n_actions, gamma)
        better = q.max(axis=1) > q[states, best] + 1e-10 * np.abs(q).max()
        if not better.any():
            return q
        best = np.where(better, q.argmax(axis=1), best)


def stationary_distribution(mdp: FiniteMDP, policy: np.ndarray, start: int | None = None) -> np.ndarray:
    """The long-run share of time in each state (psi), from ``start`` or from a uniformly random state."""
    matrix = transition_matrix(mdp, policy)
    _, label = connected_components(csr_array(matrix), connection="strong")
    sources, targets = matrix.nonzero()
    transient = np.isin(label, label[sources[label[sources] != label[targets]]])
    arrival = np.full(len(matrix), 1 / len(matrix)) if start is None else 1.0 * (np.arange(len(matrix)) == start)
    psi = np.zeros(len(matrix))
    with one_thread():
        lingering = np.eye(transient.sum()) - matrix[np.ix_(transient, transient)]
        arrival = arrival + np.linalg.solve(lingering.T, arrival[transient]) @ matrix[transient]
        for closed in np.unique(label[~transient]):
            inside = label == closed
            # psi (I - P) = 0 and sum(psi) = 1 together give psi (I - P + 1) = 1.
            system = np.eye(inside.sum()) - matrix[np.ix_(inside, inside)] + 1
            psi[inside] = arrival[inside].sum() * np.linalg.solve(system.T, np.ones(inside.sum())).clip(0)
    return psi


def mean_squared_error(estimate: np.ndarray, exact: np.ndarray, policy: np.ndarray, psi: np.ndarray) -> float:
    """The score MSE (eq. 2)."""
    return float((psi[:, None] * policy * (exact - estimate) ** 2).sum())


def bellman_error(estimate: np.ndarray, mdp: FiniteMDP, policy: np.ndarray, psi: np.ndarray, gamma: float) -> float:
    """The score L (eq. 3-4)."""
    return mean_squared_error(estimate, mdp.reward + gamma * mdp.expect((policy * estimate).sum(axis=1)), policy, psi)
