"""A CartPole controller in one small C header."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ
from sb3_stateagg.export import to_c

names = {"observation_names": ["position", "speed", "angle", "spin"], "action_names": ["left", "right"]}
model = ODAQ("MlpPolicy", "CartPole-v1", max_cells=32, seed=0, **names).learn(10_000)
size = to_c(model, "cartpole.h", name="cartpole")
print(f"Mean return {evaluate_policy(model, model.get_env())[0]:.0f} from {size} bytes.")
print("Include cartpole.h, and call cartpole_act(obs) whenever cartpole_status(obs) is 0.")
