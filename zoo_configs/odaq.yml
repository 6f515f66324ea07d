# Measured results: docs/benchmarks.md. Four envs share the cost of each Python call.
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

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 50000

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20000
