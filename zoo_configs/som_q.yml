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
  partition_kwargs: {step_size: 0.025}

MountainCar-v0:
  policy: MlpPolicy
  exploration_fraction: 0.8
  n_timesteps: 100000
  n_envs: 4
  gamma: 0.99
  estimator: fitted_table
