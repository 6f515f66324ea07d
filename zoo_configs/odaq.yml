# Results are in docs/benchmarks.md. Several envs share the cost of each Python call.
default:
  policy: MlpPolicy
  n_timesteps: 100000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 25000
  n_envs: 4
  max_cells: 64

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 60000
  n_envs: 4
  max_cells: 160
  gamma: 0.99

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4
  estimator_kwargs: {trace: 0.65, stale_trace: 0.65}

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4
  exploration_initial_eps: 0.3
  exploration_final_eps: 0.15
  estimator_kwargs: {sweeps: 6}

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20000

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
