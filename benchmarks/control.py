"""Tasks from other projects, as their published tables run them, and the hand rules to beat. Needs the ``outside`` extra."""

import os
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces

os.environ.setdefault("MUJOCO_GL", "disable")


class DeepMindControl(gym.Env):
    """Flat states, and each action held for two simulator steps."""

    def __init__(self, name):
        from dm_control import suite

        domain, task = name.split("-", 1)
        self.env = suite.load({"cup": "ball_in_cup"}.get(domain, domain), task.replace("-", "_"))
        limits, size = self.env.action_spec(), len(self.flatten(self.env.reset()))
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(np.float32(limits.minimum), np.float32(limits.maximum))

    @staticmethod
    def flatten(time_step):
        return np.concatenate([np.ravel(part) for part in time_step.observation.values()], dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.env.task.random.seed(seed)
        return self.flatten(self.env.reset()), {}

    def step(self, action):
        steps = [self.env.step(action) for _ in range(2)]
        return self.flatten(steps[-1]), sum(step.reward for step in steps), False, steps[-1].last(), {}


def motor(name):
    """Episodes of 500 steps. The observation is the motor's state, then the reference currents."""
    import gym_electric_motor

    env = gym_electric_motor.make(name, visualization=(), disable_env_checker=True)
    return gym.wrappers.TimeLimit(gym.wrappers.FlattenObservation(env), 500)


def flappy_bird():
    """Without lidar, for at most 2,000 steps."""
    return gym.make("flappy_bird_gymnasium:FlappyBird-v0", use_lidar=False, max_episode_steps=2000, disable_env_checker=True)


def dc_hysteresis(obs):
    """Full voltage towards the reference current, and none when it is close."""
    error = obs[5] - obs[2]
    return 1 if error > 0.05 else 2 if error < -0.15 else 0


def pmsm_hysteresis(obs):
    """Switch each phase of the bridge by the sign of its current error."""
    angles = np.pi * obs[12] - 2 * np.pi / 3 * np.arange(3)
    errors = obs[14] * np.cos(angles) - obs[15] * np.sin(angles) - obs[2:5]
    return int((errors > 0) @ [4, 2, 1])


def flap_above_the_lower_pipe(obs):
    """Flap when the bird is about to sink to the lower edge of the next gap."""
    lower_edge = obs[2] if obs[0] > 0.02 else obs[5]
    return int(obs[9] + 0.02 * obs[10] > (lower_edge if lower_edge < 1 else 0.6) - 0.05)


#: Mean returns after 100,000 simulator steps, from the result files of the TD-MPC2 repository: SAC, then TD-MPC2.
TEN = {
    "cartpole-balance-sparse": (808, 1000),
    "cartpole-swingup": (835, 839),
    "cartpole-swingup-sparse": (0, 0),
    "pendulum-swingup": (96, 724),
    "acrobot-swingup": (8, 179),
    "reacher-easy": (540, 937),
    "reacher-hard": (161, 414),
    "cup-catch": (958, 981),
    "finger-spin": (762, 948),
    "finger-turn-easy": (386, 488),
}

#: Tasks that are also scored after fewer steps.
EARLY = {**dict.fromkeys(TEN, 15_000), "InvertedDoublePendulum-v5": 20_000, "Reacher-v5": 25_000, "Hopper-v5": 50_000}

#: Name -> how to make it, the steps of training, and what to compare with: published figures, or a hand rule.
OUTSIDE = {
    **{name: (partial(DeepMindControl, name), 50_000, f"SAC {a}, TD-MPC2 {b}") for name, (a, b) in TEN.items()},
    "Finite-CC-PermExDc-v0": (partial(motor, "Finite-CC-PermExDc-v0"), 50_000, dc_hysteresis),
    "Finite-CC-PMSM-v0": (partial(motor, "Finite-CC-PMSM-v0"), 50_000, pmsm_hysteresis),
    "FlappyBird-v0": (flappy_bird, 100_000, flap_above_the_lower_pipe),
    "InvertedDoublePendulum-v5": (partial(gym.make, "InvertedDoublePendulum-v5"), 50_000, "SAC 9000 at 100,000 steps"),
    "Reacher-v5": (partial(gym.make, "Reacher-v5"), 50_000, "SAC -4.5 at 100,000 steps"),
    "Hopper-v5": (partial(gym.make, "Hopper-v5"), 100_000, "SAC 2600 at 100,000 steps"),
    "LunarLanderContinuous-v3": (partial(gym.make, "LunarLanderContinuous-v3"), 100_000, "200 counts as solved"),
}
