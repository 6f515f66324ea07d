"""A CartPole controller in one small C header."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ
from sb3_stateagg.export import to_c

model = ODAQ("MlpPolicy", "CartPole-v1", max_cells=40, seed=0).learn(25_000)
size = to_c(model, "cartpole.h", name="cartpole")
print(f"Mean return {evaluate_policy(model, model.get_env())[0]:.0f} from {size} bytes. Call cartpole_act() in cartpole.h.")
