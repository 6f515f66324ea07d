"""Models that act with a regulator made by hand, and a plant for them to hold."""

from functools import cache

import numpy as np
from gymnasium import spaces

from sb3_stateagg import ODAQ
from sb3_stateagg.actors import Regulator
from tests.helpers import Contextual

#: Name -> the coordinates, the set points, and the commands' bounds.
RECIPES = {
    "single": (["temp", "target"], {"temp": "target"}, {"heater": (0, 100)}),
    "double": (["goal", "temp", "room", "level"], {"level": 321.1, "temp": "goal"}, {"pump": (-1, 3), "heater": (0, 100)}),
}


def fresh(name):
    """With readings from 317 to 327, and no regulator yet."""
    names, setpoints, commands = RECIPES[name]
    env = Contextual(spaces.Box(317, 327, (len(names),)), spaces.Box(*np.float32(list(commands.values())).T), lambda *_: 0.0)
    options = {"observation_names": names, "action_names": list(commands), "setpoints": setpoints}
    model = ODAQ("MlpPolicy", env, max_cells=8, learning_starts=100, seed=0, **options)
    model.policy.contest.update = lambda: None  # tuning would take seconds
    return model.learn(200)


def pid_gains(loops, p, i, d):
    """Of ``u = last u + p * change of e + i * e + d * change of that``, at a fixed set point. Each is (loops, commands)."""
    n = p.shape[1]
    readings, commands = np.zeros((6, len(loops.readings), n)), np.zeros((5, n, n))
    controlled = np.minimum(loops.signs[loops.readings], 0)
    readings[0], readings[1] = controlled @ (p + 2 * d), controlled @ -d
    commands[:4] = np.eye(n) / 5  # from the mean of five stages to the first
    return np.vstack([i, *readings, *commands])


def install(model, gains, gates):
    size, policy = len(gates) - 1, model.policy
    start, fences = np.linspace(-0.3, 0.2, gains.shape[1]), np.outer([320.0, 324.0], np.ones(size))
    policy.contest.start_from(Regulator.of(policy.task.actions, policy.loops, start, gains, gates, fences), 0, 0)
    return model


@cache
def regulated(name):
    """Eight cells about a PI law, with every gain in use. Tests must not change it."""
    model, rng = fresh(name), np.random.default_rng(0)
    loops, eye = model.policy.loops, np.eye(len(model.policy.loops.levels))
    gains = pid_gains(loops, 0.3 * eye, 0.06 * eye, 0 * eye)[:, :, None]
    gains = gains + 0.01 * rng.uniform(-1, 1, (*gains.shape[:2], 8))
    return install(model, gains, 0.5 * rng.normal(size=(1 + len(loops.signs), 8)))


def closed_loop(model, act, targets):
    """The observations and commands on a lagging plant, in which each command moves its loop's reading from 317 to 327."""
    loops, codec = model.policy.loops, model.policy.action_codec
    x, controlled, rows = np.full(len(loops.signs), 319.0), loops.signs.argmin(axis=0), []
    for step, target in enumerate(targets):
        others = np.full(len(x), 322 + np.sin(min(step, 150) / 7))
        others[controlled], others[loops.signs.max(axis=1) > 0] = x[controlled], target
        obs = np.float32(others)
        rows.append((obs, command := act(obs)))
        x[controlled] += 0.15 * (317 + 10 * (command - codec.low) / (codec.high - codec.low) - x[controlled])
    return map(np.array, zip(*rows, strict=True))
