"""
Bring what earlier releases saved up to the present format.

A format 1 model is a special case of today's: a diagonal metric, equal widths, a list of actions, and no memory.
"""

from typing import Any

import numpy as np

from sb3_stateagg._utils.state import FORMAT_VERSION, State, check_version, prefixed
from sb3_stateagg.actors import Kept
from sb3_stateagg.agent.turns import KEPT, Turns
from sb3_stateagg.partitions.files import migrate_partition
from sb3_stateagg.values import ESTIMATORS
from sb3_stateagg.values.actions import RATES
from sb3_stateagg.values.memory import NO_ACTION
from sb3_stateagg.values.screening import NO_REWARDS

#: Values for the arguments that format 1 did not have, under which its models act and explore as they did.
FORMAT_1_ARGUMENTS = {"factored_actions": False, "exploration": "epsilon_greedy"}


def migrate_arguments(attributes: dict[str, Any]) -> dict[str, Any]:
    """Update the attributes of a saved algorithm in place, and return them."""
    if "algorithm_name" in attributes:
        attributes["preset"] = attributes.pop("algorithm_name")
        attributes.update({name: value for name, value in FORMAT_1_ARGUMENTS.items() if attributes.get(name) is None})
    return attributes


def migrate(state: State, noise: float) -> State:
    """
    A policy's state in the present format.

    :param noise: the GP's, which format 1 left to the settings
    """
    check_version(version := state.get("format_version", FORMAT_VERSION))
    if version == FORMAT_VERSION:
        return state
    parts: dict[str, State] = {}
    for name, array in state.items():
        part, _, key = name.partition(".")
        parts.setdefault(part, {})[key] = array
    try:
        parts = {name: migrate_partition(each, int(version)) if "centres" in each else each for name, each in parts.items()}
        if version < 2:
            parts = _from_format_1(parts, noise)
        for each in parts.values():
            _from_format_2(each)
        parts = _with_contest(parts)
    except KeyError as error:
        raise ValueError(f"{error} is missing") from None
    migrated = {f"{part}.{key}": array for part, arrays in parts.items() for key, array in arrays.items() if key}
    return {"format_version": np.array(FORMAT_VERSION), **migrated}


def _from_format_1(parts: dict[str, State], noise: float) -> dict[str, State]:
    """:param parts: with the partition's already in the present format"""
    (estimator,), (partition,) = set(parts) & set(ESTIMATORS), [name for name in parts if "centres" in parts[name]]
    normalization, explorer = parts["normalization"], parts["explorer"]
    return {
        partition: parts[partition],
        estimator: _migrate_estimator(parts[estimator], parts[partition], noise),
        "explorer": {
            "clues": explorer["terminations"],
            "patience": np.array(np.inf),
            "head_start": np.array(0.0),
            "origin": np.array(0),
            **explorer,
        },
        "normalization": normalization
        | {"beyond": np.repeat([[np.inf], [-np.inf]], len(normalization["mean"]), axis=1), "stacked": np.array(False)},
    }


def _from_format_2(part: State) -> None:
    """If ``part`` is an estimator's, add its record of doubtful rewards."""
    if "ordinary" in part:  # an online one, which only counted them
        part |= {"ordinary": part["ordinary"][:2], "suspects": np.zeros((0, 0)), "risks": np.zeros(0)}
    elif {"seen", "until_due", "visits"} <= set(part):
        part |= {"real_rewards": NO_REWARDS.copy(), "changed": np.zeros((0, 3))}


def _with_contest(parts: dict[str, State]) -> dict[str, State]:
    """
    Format 2 kept a policy near demonstrations by a *pull*: more weights for the scores, in choosing only.

    The function with its pull added becomes the kept policy, which the demonstrations are no longer needed for.
    """
    turns, kept = Turns(), dict.fromkeys(Kept.learned, np.array(False))
    for function in parts.values():
        if (pull := function.pop("pull", np.zeros(0))).size:
            (partition,) = [each for each in parts.values() if "centres" in each]
            key = "weights" if "weights" in function else "values"
            pulled = function | {key: function[key] + (np.vstack([0 * pull[:1], pull]) if key == "weights" else pull)}
            kept = (
                dict.fromkeys(Kept.learned, np.array(True)) | prefixed("function", pulled) | prefixed("partition", partition)
            )
            turns.begin(KEPT, len(parts.get("anchor", {}).get("x", ())))
    seen = next((each["seen"] for each in parts.values() if "until_due" in each), np.array(0))
    planner = {"origin": seen, "trained_at": seen, "effort": np.array(1.0), "error": np.array(1.0)}
    contest = {"planner": planner, "kept": kept, "turns": turns.state_dict()}
    return {name: each for name, each in parts.items() if name != "anchor"} | contest


def _migrate_estimator(old: State, partition: State, noise: float) -> State:
    fitted, smooth = "seen" in old, "weights" in old
    new: State = {
        key: old[key] for key in ("n_updates", "loss", "visits", "values", "seen", "until_due", "fitted_at") if key in old
    }
    new |= {"offset": old.get("offset", np.array(0.0)), "softness": np.array(0.0), "temperatures": np.zeros(len(RATES))}
    if not fitted:
        new["ordinary"] = np.array([-np.inf, np.inf, -1.0, 0.0])
    if smooth:
        moving = partition["deviation"] > 0
        relevance = partition["stretch"].diagonal() if partition["stretch"].size else np.ones(len(moving))
        scale = np.divide(relevance, partition["deviation"], out=np.zeros(len(moving)), where=moving)
        cells = len(old["visits"])
        new |= {
            "weights": np.vstack([np.zeros(cells), old["weights"]]),
            "taming": partition["taming_table"],
            "shift": partition["shift"],
            "metric": np.diag(scale / (old["length_scale"] * np.sqrt(np.square(relevance[moving]).sum() or 1.0))),
            "sharpness": np.ones(cells),
            "noise": np.array(noise),
            "centre_noise": np.full(cells, noise),
        }
    if smooth and fitted:
        del new["values"]
        new["visits"] = old["visits"].sum(axis=1, keepdims=True)
        new["centre_noise"] = noise / np.maximum(new["visits"][:, 0], 1e-6) + 1e-6
        new |= {"latest_weights": new["weights"], "latest_offset": new["offset"], "tabular": np.array(False)}
        new |= {"chance": np.array(0.0), "trust": np.array(0.0)}
    return new


def migrate_memory(old: State) -> State:
    """A format 1 replay buffer, which left some masks unknown and did not record which actions were greedy."""
    masks = old["next_mask"]
    return old | {
        "own_next_obs": np.ones(len(masks), bool),
        "next_mask": masks | ~masks.any(axis=1, keepdims=True),
        "next_action": np.where(old["next_action"] < 0, NO_ACTION, old["next_action"]),
        "greedy": 1.0 * (old["probability"] > 0.5),
    }
