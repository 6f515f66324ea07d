"""Follow a fixed policy through a finite MDP at compiled speed, for experiments too long for an env."""

from collections.abc import Iterator

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.mdp.finite import FiniteMDP
from sb3_stateagg.values import Transitions


@kernel()
def _walk(
    successor: np.ndarray,
    rewards: np.ndarray,
    policy: np.ndarray,
    draws: np.ndarray,
    jumps: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    reward: np.ndarray,
    probability: np.ndarray,
    first: int,
) -> None:
    """Fill rows from ``first`` on. ``jumps[i]``, unless empty or negative, replaces the state after row i."""
    state, action = np.uint64(states[0, 0]), np.uint64(actions[0])
    for i in range(len(states)):
        if i >= first:
            action, left = np.uint64(0), draws[i] - policy[state, 0]
            while left >= 0 and action < np.uint64(policy.shape[1] - 1):
                action += np.uint64(1)
                left -= policy[state, action]
        states[i, 0], actions[i], reward[i], probability[i] = state, action, rewards[state, action], policy[state, action]
        state = np.uint64(jumps[i] if len(jumps) and jumps[i] >= 0 else successor[state, action])


def walk(
    mdp: FiniteMDP, policy: np.ndarray, steps: int, seed: int = 0, start: int = 0, block_size: int = 10_000
) -> Iterator[Transitions]:
    """
    One trajectory of ``steps`` transitions, in blocks for ``Learner.update``.

    Every block reuses the arrays of the one before: copy what you keep.
    """
    policy, rng = mdp.check_policy(policy), np.random.default_rng(seed)
    if not 0 <= start < mdp.n_states:
        raise ValueError(f"start must be a state from 0 to {mdp.n_states - 1}, got {start}")
    size = block_size + 1  # the last row only supplies a next state and a next action
    states, actions, jumps = np.full((size, 1), float(start)), np.zeros(size, np.int64), np.empty(0, np.int64)
    reward, probability, draws = np.empty((3, size))
    block = Transitions.of(
        states[:-1], actions[:-1], reward[:-1], states[1:], next_action=actions[1:], probability=probability[:-1]
    )
    for done in range(0, steps, block_size):
        states[0], actions[0] = states[-1], actions[-1]
        rng.random(out=draws)
        if mdp.noise:
            jumps = np.where(rng.random(size) < mdp.noise, rng.integers(mdp.n_states, size=size), -1)
        _walk(mdp.successor, mdp.reward, policy, draws, jumps, states, actions, reward, probability, min(done, 1))
        yield block if done + block_size <= steps else block.rows(slice(steps - done))
