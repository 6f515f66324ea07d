"""PPO behind a partition that adapts while it learns. Usage: wrapper_ppo.py [STEPS]"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import PartitionUpdateCallback, VecAggregateObservation

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
env = VecAggregateObservation(make_vec_env("CartPole-v1", 8), "oda", max_cells=256)
model = PPO("MlpPolicy", env, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, learning_rate=1e-3, seed=0)
model.learn(steps, PartitionUpdateCallback()).save("ppo_cells")

# The saved file holds the partition too.
loaded = PPO.load("ppo_cells")
env = VecAggregateObservation(make_vec_env("CartPole-v1"), loaded)
print(f"Return {evaluate_policy(loaded, env)[0]:.0f} on {env.partition.n_cells} cells")
