"""PPO behind a partition that adapts while it learns. Usage: wrapper_ppo.py [STEPS]"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule

from sb3_stateagg import PartitionUpdateCallback, VecAggregateObservation

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 150_000
env = VecAggregateObservation(make_vec_env("CartPole-v1", 8), "oda", output="membership", max_cells=128)
model = PPO("MlpPolicy", env, n_steps=64, batch_size=512, gae_lambda=0.9, learning_rate=LinearSchedule(2e-3, 0, 1), seed=0)
model.learn(steps, PartitionUpdateCallback(freeze_after=60_000)).save("ppo_cells")

# The saved file holds the partition too.
loaded = PPO.load("ppo_cells")
env = VecAggregateObservation(make_vec_env("CartPole-v1"), loaded, output="membership")
print(f"Return {evaluate_policy(loaded, env)[0]:.0f} on {env.partition.n_cells} cells")
