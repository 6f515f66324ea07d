# DQN behind an adapting ODA partition.
default: &default
  policy: MlpPolicy
  n_timesteps: 120000
  n_envs: 4
  learning_rate: lin_0.002
  buffer_size: 50000
  batch_size: 128
  learning_starts: 1000
  gamma: 0.99
  n_steps: 10
  target_update_interval: 256
  train_freq: 64
  gradient_steps: 32
  exploration_fraction: 0.3
  policy_kwargs: dict(net_arch=[64, 64])
  vec_env_wrapper:
    - sb3_stateagg.VecAggregateObservation: {partition: oda, output: membership, max_cells: 128}
  callback:
    # The replay buffer holds memberships, so the cells must come to rest.
    - sb3_stateagg.PartitionUpdateCallback: {freeze_after: 45000}

CartPole-v1: *default
