"""ODAQ beside DQN: the same script, with one word changed. Usage: compare_dqn.py [STEPS]"""

import sys
import time

from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 25_000
for algorithm in (ODAQ, DQN):
    start = time.process_time()
    model = algorithm("MlpPolicy", "CartPole-v1", seed=0).learn(steps)
    seconds = time.process_time() - start
    print(f"{algorithm.__name__}: return {evaluate_policy(model, model.get_env())[0]:.0f} after {seconds:.1f} s")
print("Both ran with their defaults. benchmarks/compare.py gives DQN its tuned settings.")
