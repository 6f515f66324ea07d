"""Finite MDPs with exact answers, and the envs ``RandomMDP-v0`` and ``RewardGridworld-v0``."""

from sb3_stateagg.mdp.envs import FiniteMDPEnv
from sb3_stateagg.mdp.finite import FiniteMDP, epsilon_greedy_policy, gridworld, random_mdp
from sb3_stateagg.mdp.solvers import bellman_error, mean_squared_error, optimal_q, policy_q, stationary_distribution
from sb3_stateagg.mdp.walks import walk

__all__ = [
    "FiniteMDP",
    "FiniteMDPEnv",
    "bellman_error",
    "epsilon_greedy_policy",
    "gridworld",
    "mean_squared_error",
    "optimal_q",
    "policy_q",
    "random_mdp",
    "stationary_distribution",
    "walk",
]
