"""
Policy iteration by rollouts, for continuous commands.

Fitted values find a good policy, but their errors hide the last few percent. A simulator measures what a small change of
one command is worth almost exactly: make it, and follow the policy from there.
"""

from dataclasses import replace

import numpy as np

from sb3_stateagg.values.algebra import cholesky, solve
from sb3_stateagg.values.coverage import evenly
from sb3_stateagg.values.functions import Expansion
from sb3_stateagg.values.simulator import Simulator
from sb3_stateagg.values.trials import Contest

ROUNDS, ROLLOUTS, STEPS = 6, 3000, 50  # at most; in a round; in a rollout
PROBE = 0.3  # the change of a command that is tried
REACH = 0.5  # and the most that one round makes
DAMPING = 2.0  # added to the curvature of every return, in units of the typical one
INERTIA = 0.03  # the weight of a state whose command should stay, where that of a probed one is 1
PENALTY = 0.01
TOLERANCE = 2e-4  # a round that changes the return by less than this share of its range, and 2% of what it lacks, is the last


def polished(clone: Expansion, shown: np.ndarray, contest: Contest, rng: np.random.Generator) -> Expansion | None:
    """
    ``clone`` with other weights, if those win ``contest``.

    :param shown: the states on which it was cloned
    """
    simulator, others = contest.simulator, shown[evenly(shown, 1500)]
    policy, best, change, share = replace(clone, softness=1.0), None, None, 1.0
    trial = contest.run(policy)
    for _ in range(round(ROUNDS * simulator.effort)):
        if change is None:
            change = improvement(policy, simulator, _visited(policy, simulator, rng), others, contest.gamma)
        tried = replace(policy, weights=policy.weights + share * change)
        result = contest.run(tried)
        gain = contest.gain(result, trial)
        if gain > 0:
            policy, trial, change, share = tried, result, None, min(2 * share, 1.0)
            if contest.enter(trial):
                best = policy
        else:
            share /= 3
        if abs(gain) < min(TOLERANCE, 0.02 * contest.shortfall) * np.ptp(simulator.stakes) * simulator.horizon:
            break
    return best


def improvement(policy: Expansion, simulator: Simulator, x: np.ndarray, others: np.ndarray, gamma: float) -> np.ndarray:
    """
    One Newton step on the commands at the states ``x``, as a change to the weights.

    :param policy: a clone, whose first score for each command is that command before clipping
    :param others: states whose commands should stay as they are
    """
    slope, curvature = _parabolas(policy, simulator, x, gamma)
    stiffness = np.maximum(curvature, 0) + DAMPING * np.median(np.abs(curvature), axis=0)
    stiffness = np.maximum(stiffness, np.abs(slope) / REACH) + 1e-300
    importance = np.sqrt(stiffness.mean(axis=1))
    importance = np.minimum(importance / np.median(importance), 10)

    states = np.vstack([x, others])
    raw = policy.scores(states)[:, ::2]
    now = raw.clip(-1, 1)
    wanted = (now + np.vstack([slope / stiffness, np.zeros_like(now[len(x) :])])).clip(-1, 1)
    saturated = ((np.abs(wanted) == 1) & (wanted == now)).all(axis=1)  # any score beyond the bound acts alike
    weights = np.r_[importance / importance.mean(), np.full(len(others), INERTIA)] * np.where(saturated, 0.1, 1)
    features = policy.basis.features(states)
    gram = (weighted := features.T * weights) @ features + PENALTY * policy.basis.covariance(1e-3)
    change = np.zeros_like(policy.weights)
    change[1::2] = solve(cholesky(gram, 1e-9 * len(states)), weighted @ (wanted - now)).T
    return change


def _visited(policy: Expansion, simulator: Simulator, rng: np.random.Generator) -> np.ndarray:
    """As many of the states that ``policy`` leads to as one round can probe."""
    path = [simulator.reset(128, 0.3, rng)]
    for _ in range(STEPS - 1):
        path.append(simulator.expect(path[-1], policy.best(path[-1]))[0])
    x = np.vstack(path)
    return x[evenly(x, ROLLOUTS // (1 + 2 * len(policy.actions.levels)), rng)]


def _parabolas(policy: Expansion, simulator: Simulator, x: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Per state and command, the slope and the downward curvature of the return. No slope where the log holds no evidence."""
    now = policy.best(x)
    n, size = now.shape
    # Near a bound, both probes lie on its inner side.
    up, down = np.where(now + PROBE <= 1, PROBE, -2 * PROBE), np.where(now - PROBE >= -1, -PROBE, 2 * PROBE)
    tried = np.vstack([now, *[now + side * one for side in (up, down) for one in np.eye(size)]])
    states, action, returns = np.tile(x, (1 + 2 * size, 1)), tried, np.zeros(len(tried))
    known = simulator.knows(states[n:], tried[n:]).reshape(2, size, n).all(axis=0).T
    for t in range(STEPS):
        states, reward = simulator.expect(states, action)
        returns += gamma**t * reward
        action = policy.best(states)
    rises = (returns[n:].reshape(2, size, n) - returns[:n]).transpose(0, 2, 1) / [up, down]
    curvature = 2 * (rises[1] - rises[0]) / (up - down)
    return (rises[0] + curvature * up / 2) * known, curvature
