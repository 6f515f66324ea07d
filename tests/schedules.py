"""Models that act with a random gain schedule, and that schedule worked out naively."""

from functools import cache

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_stateagg import ODAQ
from sb3_stateagg.actors.schedule import GainSchedule, n_outputs
from tests.helpers import Contextual

_PLAIN = spaces.Box(np.float32([1, -200, 0]), np.float32([9, 100, 0.01]))
_COMMANDS = spaces.Box(np.float32([-1, 100]), np.float32([3, 100.5]))
_PARTS = spaces.Dict(level=spaces.Box(-1, 1, (2, 1)), mode=spaces.Discrete(3, start=-1))
#: Name -> the observation space, the action space, and the model's arguments.
RECIPES = {
    "commands": (_PLAIN, _COMMANDS, {"observation_names": ["level", "flow", "leak"], "action_names": ["pump", "valve"]}),
    "whole_commands": (_PLAIN, spaces.Box(0, 255, (2,), np.uint8), {}),
    "list": (_PLAIN, spaces.Discrete(3, start=-1), {"action_names": ["down", "stay", "up"]}),
    "combinations": (_PLAIN, spaces.MultiBinary(2), {}),
    "factors": (_PLAIN, spaces.MultiDiscrete([2, 4, 1, 3], start=[-1, 4, 0, -3]), {}),
    "boxes": (_PLAIN, spaces.Discrete(2), {"partition": "grid", "estimator": "fitted_table"}),
    "parts": (_PARTS, _COMMANDS, {}),
    "normalized": (_PLAIN, _COMMANDS, {}),
    "float32_offset": (spaces.Box(101_323, 101_327, (3,)), _COMMANDS, {}),
    "float64_offset": (spaces.Box(5.4e9 - 1, 5.4e9 + 1, (3,), np.float64), spaces.Box(-1, 1, (1,), np.float64), {}),
    "wide": (spaces.Box(1, 9, (20,)), _COMMANDS, {}),
}


def install(model, table, origin, fences=None):
    fences = np.outer([-np.inf, np.inf], np.ones(len(origin))) if fences is None else fences
    planning = model.policy.contest
    planning.planner.schedule = GainSchedule(model.policy.task.actions, fences, np.array(origin, float), table)
    planning.turns.leader = 1
    return model


def fresh(name):
    """A model whose values act, and the states that it has met."""
    observations, actions, options = RECIPES[name]
    env = DummyVecEnv([lambda: Contextual(observations, actions, lambda obs, action: float(np.sum(action)))])
    env = VecNormalize(env) if name == "normalized" else env
    model = ODAQ("MlpPolicy", env, max_cells=8, learning_starts=200, planning=False, seed=0, **options).learn(300)
    return model, model.policy.memory.transitions.obs.copy()


@cache
def scheduled(name, cells=12):
    """The same with a schedule, which ignores coordinate 1, and clips the last. Tests must not change it."""
    (model, x), rng = fresh(name), np.random.default_rng(0)
    size, spreads = x.shape[1], x.std(axis=0)
    table = rng.normal(size=(1 + size, 1 + n_outputs(model.policy.task.actions), cells)) / np.sqrt(size)
    table[:, 0] *= 8  # some weights are lost in rounding, and some cells never lead
    table[:, 1:] *= 0.5
    table[1:] /= spreads[:, None, None]
    table[2] = 0
    fences = np.outer([-np.inf, np.inf], np.ones(size))
    fences[:, -1] = x[:, -1].mean() + np.array([-1.1, 1.1]) * spreads[-1]
    return install(model, table, x.mean(axis=0), fences), x


def naive(model, x):
    """For one state: each cell's weight, each cell's outputs, and their blend. Commands are in the env's units."""
    schedule, codec = model.policy.contest.planner.schedule, model.policy.action_codec
    z = np.r_[1, np.clip(x, *schedule.fences) - schedule.origin]
    terms = np.array([z @ schedule.table[:, :, k] for k in range(schedule.n_cells)])
    odds, own = np.exp(terms[:, 0] - terms[:, 0].max()), terms[:, 1:]
    if codec.continuous:
        own = codec.low + (own + 1) / 2 * (codec.high - codec.low)
    return odds / odds.sum(), own, odds @ own / odds.sum()


def assert_follows(model, x, actions, masks=None, tolerance=1e-4):
    """Commands are the naive blend, to this share of their range; choices have the best allowed logit, but for rounding."""
    codec, factors = model.policy.action_codec, model.policy.task.actions
    blend, actions = np.array([naive(model, row)[2] for row in x]), np.reshape(actions, (len(x), -1))
    if codec.continuous:
        allowed = tolerance * (codec.high - codec.low) + 0.5 * np.issubdtype(codec.space.dtype, np.integer)
        assert (np.abs(actions - blend.clip(codec.low, codec.high)) <= allowed).all()
        return
    logits = blend if masks is None else np.where(masks, blend, -np.inf)
    chosen = np.take_along_axis(logits, factors.firsts + codec.encode(actions).astype(int).reshape(len(x), -1), axis=1)
    assert (chosen >= np.maximum.reduceat(logits, factors.firsts, axis=1) - tolerance).all()
