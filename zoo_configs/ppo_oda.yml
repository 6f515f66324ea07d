# PPO behind an adapting ODA partition. The CartPole result is in docs/benchmarks.md.
default: &default
  policy: MlpPolicy
  n_timesteps: 100000
  n_envs: 8
  n_steps: 32
  batch_size: 256
  gae_lambda: 0.8
  gamma: 0.98
  learning_rate: lin_0.002
  vec_env_wrapper:
    - sb3_stateagg.VecAggregateObservation: {partition: oda, output: membership, max_cells: 128}
  callback:
    - sb3_stateagg.PartitionUpdateCallback: {}

CartPole-v1: *default
