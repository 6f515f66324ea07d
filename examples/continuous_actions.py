"""Swing up a pendulum, with no wrapper around its Box actions."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ

model = ODAQ("MlpPolicy", "Pendulum-v1", observation_names=["cos", "sin", "spin"], action_names=["torque"], seed=0)
print(f"Mean return: {evaluate_policy(model.learn(10_000), model.get_env(), 20)[0]:.0f}")
print(model.explain([1.0, 0.05, 0.0]))
