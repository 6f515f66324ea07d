"""Hand-written controllers of four tasks, good and poor, whose logs the offline benchmarks learn from."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import plants  # noqa: F401  (it registers its envs)
import trial


def balance(obs, gains=(0.1, 0.5, 6, 1.5)):
    return int(obs @ np.array(gains) > 0)


def swing_up(obs, gain=1.0):
    """Pump energy into the pendulum, and catch it at the top."""
    cos, sin, spin = obs
    energy = spin**2 / 2 + 15 * (cos - 1)
    torque = -10 * np.arctan2(sin, cos) - 2 * spin if cos > 0.8 else -energy * spin / 2
    return np.float32([np.clip(gain * torque + 0.5 * (cos <= 0.8 and abs(spin) < 0.05), -2, 2)])


def lqr(env, factors=1.0):
    """With each state's gain multiplied by its factor."""
    gain = gym.make(env).unwrapped.gain * factors
    return lambda obs: np.float32(np.clip(-gain @ obs, -1, 1))


#: The good controller, and a detuned one: too little damping, or for the pendulum too little gain.
#: Two plants have a third, with too much gain.
CONTROLLERS = {
    "CartPole-v1": (balance, partial(balance, gains=(0, 0, 1, 0.003))),
    "Pendulum-v1": (swing_up, partial(swing_up, gain=0.45)),
    "Levitator-v0": (lqr("Levitator-v0"), lqr("Levitator-v0", [1, 0.2, 1]), lqr("Levitator-v0", 4)),
    "Helicopter-v0": (lqr("Helicopter-v0"), lqr("Helicopter-v0", [1, 1, 1, 0.15, 0.15, 0.3]), lqr("Helicopter-v0", 4)),
}
#: Which of them acts, and its noise: the share of random choices, or a command's standard deviation in half ranges.
KINDS = {
    "good": (0, 0.0),
    "noisy": (0, 0.5),
    "detuned": (1, 0.0),
    "detuned, dithered": (1, 0.1),
    "high gain": (2, 0.0),
    "random": None,
}


def kinds_of(env, kinds):
    """Those of ``kinds`` for which ``env`` has a controller."""
    return [kind for kind in kinds if KINDS[kind] is None or KINDS[kind][0] < len(CONTROLLERS[env])]


def behaviour(env, kind, seed):
    """The policy behind a log, as a function of one observation."""
    space, rng = gym.make(env).action_space, np.random.default_rng(seed)
    space.seed(seed)
    if KINDS[kind] is None:
        return lambda obs: space.sample()
    which, noise = KINDS[kind]
    controller = CONTROLLERS[env][which]
    if space.shape:
        return lambda obs: np.float32(np.clip(controller(obs) + rng.normal(0, noise * space.high), space.low, space.high))
    return lambda obs: space.sample() if rng.random() < noise else controller(obs)


def own_return(env, policy):
    return trial.evaluate(SimpleNamespace(predict=lambda batch, **_: (np.array([policy(obs) for obs in batch]), None)), env)
