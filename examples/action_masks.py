"""Taxi with and without its action masks, after the same few steps."""

import gymnasium as gym

from sb3_stateagg import ODAQ, InfoActionMasks

for masked in (True, False):
    env = InfoActionMasks(gym.make("Taxi-v4"))
    model = ODAQ("MlpPolicy", env if masked else env.env, seed=0).learn(10_000)
    total = 0.0
    for episode in range(100):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            action, _ = model.predict(obs, deterministic=True, action_masks=env.action_masks() if masked else None)
            obs, reward, terminated, truncated, _ = env.step(int(action))
            total, done = total + reward, terminated or truncated
    print(f"{'With' if masked else 'Without'} masks: {total / 100:.1f}")
