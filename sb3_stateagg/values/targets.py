"""
The one TD target, and the two kernels that learn from it: an online step, and lambda-returns over a memory.

Equation numbers are those of "Maximum-Entropy Progressive State Aggregation for Reinforcement Learning",
which minimises cost where we maximise reward.
"""

import numpy as np

from sb3_stateagg._utils.compiled import inlined, kernel


@inlined
def _outlook(q: np.ndarray, row: int, masks: np.ndarray, i: int, next_action: int, epsilon: float) -> tuple[float, float]:
    """
    The value of the next state, whose action values are ``q[row]``, and that of its best action.

    SARSA reads the action that was taken. Otherwise it is the mean under an epsilon-greedy choice among
    the actions that ``masks[i]`` allows: expected SARSA, or Q-learning when ``epsilon`` is 0.
    """
    if next_action >= 0:
        return q[row, next_action], q[row, next_action]
    best, total, count = -np.inf, 0.0, 0
    for a in range(q.shape[1]):
        if masks.shape[1] == 0 or masks[i, a]:
            best, total, count = max(best, q[row, a]), total + q[row, a], count + 1
    return best + epsilon * (total / count - best), best


@kernel()
def td_steps(
    values: np.ndarray,
    visits: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    next_cells: np.ndarray,
    next_action: np.ndarray,
    next_mask: np.ndarray,
    probability: np.ndarray,
    gamma: float,
    rate: float,
    decay: float,
    q: np.ndarray,
    smoother: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
) -> float:
    """
    One TD step per transition, in place: Algorithm 2, or eq. 13 with a ``smoother``.

    The step size is ``rate / visits**decay``, divided by ``probability`` unless that is empty, and at most 1.

    :param q: scratch, of shape (1, actions)
    :param smoother: the next states' kernel features; the inverse in eq. 11; and that inverse times ``values``,
        transposed, which is kept up to date
    :return: the sum of squared TD errors
    """
    n_columns = values.shape[1]
    n_points = q.shape[1] // n_columns
    loss = 0.0
    for i in range(len(cells)):
        target = reward[i]
        if not terminated[i]:
            if smoother is not None:
                features, _, weights = smoother
                for a in range(q.shape[1]):
                    point, column, total = i * n_points + a // n_columns, a % n_columns, 0.0
                    for k in range(len(values)):
                        total += features[point, k] * weights[column, k]
                    q[0, a] = total
                target += gamma * _outlook(q, 0, next_mask, i, next_action[i], 0.0)[0]
            elif n_points == 1:
                target += gamma * _outlook(values, next_cells[i], next_mask, i, next_action[i], 0.0)[0]
            else:
                for a in range(n_points):
                    q[0, a] = values[next_cells[i * n_points + a], 0]
                target += gamma * _outlook(q, 0, next_mask, i, next_action[i], 0.0)[0]
        cell, column = cells[i], columns[i]
        visits[cell, column] += 1
        step = rate
        if decay:
            step *= np.exp(-decay * np.log(visits[cell, column]))
        if len(probability):
            step /= probability[i]
        error = target - values[cell, column]
        change = min(step, 1.0) * error
        values[cell, column] += change
        if smoother is not None:
            _, inverse, weights = smoother
            for k in range(len(values)):
                weights[column, k] += change * inverse[cell, k]
        loss += error * error
    return loss


@kernel()
def lambda_returns(
    q: np.ndarray,
    successor: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    next_action: np.ndarray,
    next_mask: np.ndarray,
    probability: np.ndarray,
    gamma: float,
    epsilon: float,
    trace: float,
    stale_trace: float,
    low: float,
    high: float,
    returns: np.ndarray,
) -> float:
    """
    Lambda-returns, backwards along each episode.

    :param q: action values of every remembered state, then of the loose ends (see ``Memory.successors``)
    :param trace: lambda, where the next action is one that the target policy prefers
    :param stale_trace: lambda where it was preferred only when it was taken. Exploratory actions always cut the trace.
    :param low: the least value that the rewards allow
    :param high: the greatest
    :return: the sum of squared differences from the present values
    """
    loss = 0.0
    for i in range(len(action) - 1, -1, -1):
        row, total = successor[i], reward[i]
        if row >= 0:
            value, best = _outlook(q, row, next_mask, i, next_action[i], epsilon)
            if row < len(action):
                if q[row, action[row]] >= best:
                    value += trace * (returns[row] - q[row, action[row]])
                elif probability[row] > 0.5:
                    value += stale_trace * (returns[row] - value)
            total += gamma * min(max(value, low), high)
        returns[i] = total
        loss += (total - q[i, action[i]]) ** 2
    return loss
