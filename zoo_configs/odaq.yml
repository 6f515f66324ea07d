# Results are in docs/benchmarks.md. For speed, several envs share the cost of each Python call,
# and there are fewer cells and adaptations than by default.
default:
  policy: MlpPolicy
  n_timesteps: 100000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 12500
  n_envs: 10
  max_cells: 96
  partition_kwargs: {interval_growth: 1.1}
  estimator_kwargs: {sweeps: 4, action_variance: 0.001}

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 30000
  n_envs: 16
  max_cells: 96
  partition_kwargs: {interval_growth: 1.2}
  estimator_kwargs: {sweeps: 4, action_variance: 0.001}

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 25000
  n_envs: 8
  max_cells: 128
  partition_kwargs: {interval_growth: 0.9}
  estimator_kwargs: {sweeps: 4, action_variance: 0.001}

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 25000
  n_envs: 16
  max_cells: 160
  gamma: 0.98
  exploration_initial_eps: 0.85
  exploration_final_eps: 0.45
  exploration_fraction: 1.0
  partition_kwargs: {interval_growth: 0.45}
  estimator_kwargs: {sweeps: 5, action_variance: 0.0001, stale_trace: 0.85, noise: 0.015, averaging: 0.04}

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 10000
  n_envs: 4

MountainCarContinuous-v0:
  policy: MlpPolicy
  n_timesteps: 30000
  max_cells: 128

# Trains with Taxi's action masks. The Zoo evaluates without them.
Taxi-v4:
  policy: MlpPolicy
  n_timesteps: 50000
  env_wrapper: sb3_stateagg.InfoActionMasks

FrozenLake-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4

Blackjack-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4
  max_cells: 64
