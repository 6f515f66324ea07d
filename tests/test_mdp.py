"""The exact solvers against closed forms and simulation, and every algorithm against the solvers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

from sb3_stateagg import ODAQ, GridSarsa, PASASarsa, mdp
from tests.helpers import each_algorithm, each_table

#: Written out, because the tolerances below suit these rewards and these shares of the visits.
PROBLEM = mdp.FiniteMDP(
    np.array([[2, 3], [4, 5], [0, 0], [4, 5], [1, 1], [5, 2]]),
    np.array([[-0.54, 0.58], [0.36, 0.29], [0.03, 0.55], [-0.74, -0.16], [-0.48, 0.6], [0.04, -0.29]]),
    noise=0.3,
)
POLICY = mdp.epsilon_greedy_policy(np.array([0, 1, 1, 0, 0, 1]), 2, 0.3)
DECAY = {"td_table": {"step_decay": 0.7}, "fitted_table": {}}


def endless(problem=PROBLEM):
    return gym.wrappers.TimeLimit(mdp.FiniteMDPEnv(problem), 50)


def test_solvers_on_a_two_state_loop():
    loop = mdp.FiniteMDP(np.array([[1, 0], [0, 1]]), np.array([[1.0, 0.0], [0.0, 0.4]]))
    always_move = np.array([[1.0, 0], [1, 0]])
    np.testing.assert_allclose(mdp.policy_q(loop, always_move, 0.5), [[4 / 3, 2 / 3], [2 / 3, 0.4 + 1 / 3]])
    np.testing.assert_allclose(mdp.optimal_q(loop, 0.5).max(axis=1), [1.4, 0.8])
    np.testing.assert_allclose(mdp.stationary_distribution(loop, np.array([[0.1, 0.9], [0.3, 0.7]])), [0.75, 0.25])


def test_stationary_distribution_with_two_traps():
    traps = mdp.FiniteMDP(np.array([[1, 2], [1, 1], [2, 2]]), np.zeros((3, 2)))
    np.testing.assert_allclose(mdp.stationary_distribution(traps, np.tile([0.2, 0.8], (3, 1)), start=0), [0, 0.2, 0.8])


def test_walk_visits_states_as_the_solver_says():
    blocks = [[column.copy() for column in block] for block in mdp.walk(PROBLEM, POLICY, 200_500, block_size=1000)]
    obs, action, reward, next_obs, _, _, next_action, _, chance, _ = (
        np.concatenate(column) for column in zip(*blocks, strict=True)
    )
    state = obs[:, 0].astype(int)
    assert len(state) == 200_500
    assert (obs[1:] == next_obs[:-1]).all() and (action[1:] == next_action[:-1]).all()
    assert (reward == PROBLEM.reward[state, action]).all() and (chance == POLICY[state, action]).all()
    shares = np.bincount(2 * state + action).reshape(6, 2) / len(state)
    np.testing.assert_allclose(shares, mdp.stationary_distribution(PROBLEM, POLICY)[:, None] * POLICY, atol=0.008)


def test_scores():
    q, psi = mdp.policy_q(PROBLEM, POLICY, 0.9), mdp.stationary_distribution(PROBLEM, POLICY)
    assert mdp.bellman_error(q, PROBLEM, POLICY, psi, 0.9) == pytest.approx(0, abs=1e-20)
    assert mdp.mean_squared_error(q + 2, q, POLICY, psi) == pytest.approx(4)
    assert mdp.bellman_error(q + 2, PROBLEM, POLICY, psi, 0.9) == pytest.approx((2 * 0.1) ** 2)


@pytest.mark.parametrize("env_id", ["RandomMDP-v0", "RewardGridworld-v0"])
def test_registered_envs(env_id):
    env = gym.make(env_id, mdp_seed=3)
    check_env(env.unwrapped, skip_render_check=True)
    state = env.reset(seed=0)[0]
    assert env.step(1)[:2] == (env.unwrapped.mdp.successor[state, 1], env.unwrapped.mdp.reward[state, 1])


def test_gridworld_moves_and_pays():
    assert mdp.gridworld(3, 0).successor[[0, 4]].tolist() == [[0, 3, 0, 1], [1, 7, 3, 5]]
    plain, paying = mdp.gridworld(8, 0), mdp.gridworld(8, 5)
    assert len(set(plain.successor[paying.reward == 1])) == 5


@each_algorithm
@each_table
def test_with_a_cell_per_state_values_approach_the_exact_ones(algorithm, estimator):
    model = algorithm(
        "MlpPolicy",
        endless(),
        gamma=0.6,
        estimator=estimator,
        estimator_kwargs=DECAY[estimator],
        exploration_fraction=0,
        exploration_final_eps=0.8,
        seed=0,
    ).learn(8000)
    exact, other = mdp.optimal_q(PROBLEM, 0.6, 0.8), mdp.optimal_q(PROBLEM, 0.6)
    exact, other = (exact, other) if algorithm.on_policy else (other, exact)
    assert model.n_cells == 6
    assert np.abs(model.q_values(np.arange(6)) - exact).max() < 0.18 < np.abs(exact - other).max() / 2


@pytest.mark.parametrize("estimator", ["td_gp", "fitted_gp"])
def test_gps_approach_the_exact_values_too(estimator):
    boxed = gym.wrappers.FlattenObservation(endless())
    kwargs = {"step_decay": 0.7} if estimator == "td_gp" else {"stale_trace": 0}
    model = ODAQ(
        "MlpPolicy", boxed, gamma=0.6, estimator=estimator, estimator_kwargs=kwargs, exploration_final_eps=0.8, seed=0
    )
    assert model.learn(8000).n_cells == 6
    np.testing.assert_allclose(model.q_values(np.eye(6)), mdp.optimal_q(PROBLEM, 0.6), atol=0.25)


@pytest.mark.parametrize("algorithm", [PASASarsa, GridSarsa])
@each_table
@pytest.mark.parametrize("kind", ["probabilities", "actions"])
def test_evaluates_a_fixed_policy(algorithm, estimator, kind):
    rng = np.random.default_rng(0)
    follow = POLICY.__getitem__ if kind == "probabilities" else lambda state: int(rng.random() < POLICY[state, 1])
    model = algorithm(
        "MlpPolicy", endless(), gamma=0.6, estimator=estimator, estimator_kwargs=DECAY[estimator], fixed_policy=follow, seed=0
    )
    np.testing.assert_allclose(model.learn(6000).q_values(np.arange(6)), mdp.policy_q(PROBLEM, POLICY, 0.6), atol=0.25)


def test_evaluates_an_sb3_model():
    ppo = PPO("MlpPolicy", endless(), seed=0)
    chances = (
        ppo.policy.get_distribution(ppo.policy.obs_to_tensor(np.arange(6))[0]).distribution.probs.detach().double().numpy()
    )
    model = PASASarsa("MlpPolicy", endless(), gamma=0.6, fixed_policy=ppo, seed=0).learn(5000)
    np.testing.assert_allclose(model.q_values(np.arange(6)), mdp.policy_q(PROBLEM, chances, 0.6), atol=0.25)


def test_bad_fixed_policies():
    with pytest.raises(ValueError, match="PASASarsa or GridSarsa"):
        ODAQ("MlpPolicy", endless(), fixed_policy=lambda state: 0)
    with pytest.raises(ValueError, match="not an action"):
        GridSarsa("MlpPolicy", endless(), fixed_policy=lambda state: 2).learn(5)
