default:
  policy: MlpPolicy
  exploration_fraction: 0.8
  n_timesteps: 200000
  n_envs: 4

CartPole-v1:
  policy: MlpPolicy
  exploration_fraction: 0.8
  n_timesteps: 200000
  n_envs: 4
  gamma: 0.97
  learning_rate: lin_0.6
  exploration_initial_eps: 1.0
  estimator_kwargs: {step_decay: 0}
  partition_kwargs: {bins: [1, 3, 7, 6], low: [-1.2, -0.5, -0.05, -0.4], high: [1.2, 0.5, 0.05, 0.4]}

MountainCar-v0:
  policy: MlpPolicy
  exploration_fraction: 0.8
  n_timesteps: 300000
  n_envs: 8
  gamma: 0.99
  learning_rate: lin_0.4
  estimator_kwargs: {step_decay: 0}
  partition_kwargs: {bins: 20}

Taxi-v4:
  policy: MlpPolicy
  exploration_fraction: 0.8
  n_timesteps: 150000
  n_envs: 4
  gamma: 0.95
