"""Swing up a pendulum, with no wrapper around its Box actions."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ

model = ODAQ("MlpPolicy", "Pendulum-v1", seed=0).learn(20_000)
print("Torques:", model.actions.ravel())
print(f"Mean return: {evaluate_policy(model, model.get_env(), 20)[0]:.0f}")
