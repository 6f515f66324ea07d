"""Train ODAQ on CartPole, and ask it why it acts as it does."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_stateagg import ODAQ

model = ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn(25_000, progress_bar=True)
print(f"Mean return: {evaluate_policy(model, model.get_env())[0]:.0f}\n")
print(model.explain([0.0, 0.0, 0.05, 0.3]))
