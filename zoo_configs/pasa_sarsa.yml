default:
  policy: MlpPolicy
  n_timesteps: 100000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 25000
  n_envs: 4
  max_cells: 128

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 60000
  n_envs: 4

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20000

Taxi-v4:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4

FrozenLake-v1:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 4

# The papers' tasks, with far fewer cells than states.
RewardGridworld-v0: &finite
  policy: MlpPolicy
  n_timesteps: 400000
  n_envs: 8
  max_cells: 140
  estimator: td_table
  gamma: 0.95

RandomMDP-v0: *finite
