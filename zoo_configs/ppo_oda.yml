# PPO behind an adapting ODA partition.
default: &default
  policy: MlpPolicy
  n_timesteps: 150000
  n_envs: 8
  n_steps: 64
  batch_size: 512
  gae_lambda: 0.9
  gamma: 0.99
  learning_rate: lin_0.002
  vec_env_wrapper:
    - sb3_stateagg.VecAggregateObservation: {partition: oda, output: membership, max_cells: 128}
  callback:
    # The policy needs time on cells that have come to rest.
    - sb3_stateagg.PartitionUpdateCallback: {freeze_after: 60000}

CartPole-v1: *default
