"""Tell ordinary rewards from rare events, and those from glitches."""

import numpy as np

from sb3_stateagg.partitions import Partition
from sb3_stateagg.partitions.scaling import TRIMMED
from sb3_stateagg.values.memory import Transitions

FAR = 10.0  # a reward this many ranges beyond the ordinary ones needs confirming
RECURRENCES = 8  # so many alike are part of the task, wherever they come
NEAR = 0.01  # the same place: within this share of the remembered states
MIN_PEERS = 5
PENALISED = 0.2  # the greatest share of steps with a penalty
APART = 3.0  # the least factor by which a penalty exceeds other losses


def without_glitches(data: Transitions, partition: Partition) -> np.ndarray:
    """
    The rewards, with each lone extreme one replaced by the nearest ordinary value.

    Last rewards are judged among last rewards, since reaching a goal is rare by nature. Where all other rewards
    are equal and give no scale, a lone one is all there is to learn from, and it stays.
    """
    reward, groups = data.reward, [np.flatnonzero(data.terminated == ending) for ending in (False, True)]
    bulks = [_bulk(reward[rows]) for rows in groups if len(rows)]
    groups = [rows for rows in groups if len(rows)]
    # A termination is followed by rewards of 0, so 0 then belongs to the scale.
    scale = np.ptp(np.r_[np.ravel(bulks), [0.0] * bool(data.terminated.any())])
    suspects = np.concatenate(
        [
            rows[(reward[rows] < low - FAR * scale) | (reward[rows] > high + FAR * scale)]
            for rows, (low, high) in zip(groups, bulks, strict=True)
        ]
    )
    if not len(suspects):
        return reward
    middle = bulks[0][0]
    sizes = reward[suspects] - middle
    confirmed = _recurring(sizes, suspects, data, partition)
    scale = scale or np.abs(sizes[confirmed]).max(initial=0.0) or np.abs(sizes).min()
    cleaned = reward.copy()
    for i in suspects[~confirmed & (np.abs(sizes) > FAR * scale)]:
        cleaned[i] = np.clip(reward[i], *bulks[-1 if data.terminated[i] else 0])
    return cleaned


def mishaps(data: Transitions) -> np.ndarray:
    """Which steps terminated, or got a penalty that stands apart from the other rewards and would dwarf their differences."""
    rewards = np.sort(data.reward[~data.terminated])
    if not len(rewards):
        return data.terminated
    losses = np.quantile(rewards, 0.998) - rewards[: int(PENALISED * len(rewards))]
    jumps = np.flatnonzero((losses[:-1] > APART * losses[1:]) & (losses[1:] > 0))
    return data.terminated | (data.reward < rewards[jumps.max(initial=-1) + 1])


def _bulk(rewards: np.ndarray) -> tuple[float, float]:
    skip = max(int(TRIMMED * len(rewards)), 1) if len(rewards) >= MIN_PEERS else 0
    low, high = np.partition(rewards, [skip, len(rewards) - 1 - skip])[[skip, -1 - skip]]
    return low, high


def _recurring(sizes: np.ndarray, suspects: np.ndarray, data: Transitions, partition: Partition) -> np.ndarray:
    """Which suspects have others of their sign and rough size: many anywhere, or in the same place two, or an equal one."""
    ratios = sizes[:, None] / np.where(sizes == 0, np.inf, sizes)
    alike = (ratios > 1 / FAR) & (ratios < FAR) & ~np.eye(len(sizes), dtype=bool)
    confirmed, size = alike.sum(axis=1) >= RECURRENCES - 1, data.obs.shape[1]
    scale = np.ones(size) if partition.coordinates.states else partition.scale[:size]
    for k in np.flatnonzero(~confirmed & alike.any(axis=1)):
        for states in (data.obs, data.next_obs):  # a reward may belong to either end of its transition
            others, everyone = (
                np.square((points - states[suspects[k]]) * scale).sum(axis=1)
                for points in (states[suspects[alike[k]]], states[:: len(states) // 2048 + 1])
            )
            near = (everyone < others[:, None]).mean(axis=1)
            equal = np.abs(ratios[k, alike[k]] - 1) < 0.02
            confirmed[k] |= (near <= 3 * NEAR).sum() >= 2 or (equal & (near <= NEAR)).any()
    return confirmed
