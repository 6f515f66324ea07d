"""The rules for glitches and for drift, applied to transitions."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg.partitions import Partition, drift
from sb3_stateagg.partitions.glitches import GAP, Circumstances, bulk, reward_range, signal_range
from sb3_stateagg.partitions.readings import EVERYTHING, Readings, outside
from sb3_stateagg.values.actions import ActionSet
from sb3_stateagg.values.memory import Transitions

FEW_ENDINGS = 5  # with fewer terminations, nothing says what a last reward should be
NO_REWARDS = np.array([np.inf, -np.inf])  # an empty range


class Screened(NamedTuple):
    """Transitions, and what is wrong with them."""

    data: Transitions  #: all rows, with each glitch in the rewards replaced by the nearest ordinary reward
    wild: np.ndarray  #: which rows start or end at a glitch in a reading
    rare: np.ndarray  #: which others start or end at a real reading so far beyond the usual ones that it is compressed
    ignored: np.ndarray  #: which coordinates are drift


def screen(data: Transitions, partition: Partition, known: np.ndarray = NO_REWARDS) -> Screened:
    """
    Screen transitions that ``partition`` has observed.

    :param known: the least and the greatest reward that were found real before
    """
    readings, size = partition.readings(), data.obs.shape[1]
    wild, rare = (
        _wild(data, readings),
        outside(data.obs, readings.uncompressed) | outside(data.next_obs, readings.uncompressed),
    )
    return Screened(data._replace(reward=real_rewards(data, partition, known)), wild, rare & ~wild, partition.ignored[:size])


def real_rewards(data: Transitions, partition: Partition, known: np.ndarray = NO_REWARDS) -> np.ndarray:
    """The rewards of :func:`screen`. Last rewards are judged among last rewards, since reaching a goal is rare by nature."""
    reward, ended = data.reward, data.terminated
    after_the_end = [0.0] * bool(ended.any())  # a termination is followed by rewards of 0, so 0 then belongs to the scale
    if bulk(reward, after_the_end) == (reward.min(), reward.max()):
        return reward
    # A reward that was computed from a wild reading is as wild, however often that happens.
    sound = ~_wild(data, partition.readings())
    around = Circumstances(np.arange(len(reward)), data.action, (data.obs, data.next_obs))
    groups = [rows for rows in (~ended, ended) if (rows & sound).any()]
    scale = [*(np.median(reward[rows & sound]) for rows in groups), *after_the_end, *known[np.isfinite(known)]]
    cleaned = reward.copy()
    for rows in groups:
        judged = np.flatnonzero(rows & sound)
        if rows is ended and len(judged) < FEW_ENDINGS:
            continue
        low, high = reward_range(reward[judged], around.rows(judged), scale)
        glitch = rows & ((reward < min(low, known[0])) | (reward > max(high, known[1])))
        if glitch.any():
            cleaned[glitch] = reward[glitch].clip(*bulk(reward[judged].clip(low, high), after_the_end))
        scale += [low, high]
    return cleaned


def real_readings(data: Transitions) -> np.ndarray:
    """The least and the greatest real value of each coordinate, where the actions that it led to count as support."""
    around = Circumstances(np.arange(len(data.obs)), data.action)
    return np.transpose([signal_range(column, around) for column in data.obs.T])


def drift_in(data: Transitions, partition: Partition, actions: ActionSet, logged: bool) -> tuple[np.ndarray, np.ndarray]:
    """
    Which of the partition's coordinates look like drift, and which of those are.

    :param logged: a fixed controller chose the actions
    """
    steps = drift.Steps(data.obs, data.action, data.reward, data.next_obs, data.follow, logged)
    sample, times = partition.sample[: partition.seen], partition.sample_times[: partition.seen]
    slow = drift.slow(sample, times, steps) & ~partition.informative
    if not slow.any():
        return slow, slow
    clean, wild, *_ = screen(data, partition)
    clean = clean._replace(reward=clean.reward.clip(*bulk(clean.reward))).rows(~wild)
    steps = drift.Steps(clean.obs, actions.loads(clean.action), clean.reward, clean.next_obs, clean.follow, logged)
    return slow, drift.drifting(slow, steps)


def _wild(data: Transitions, readings: Readings) -> np.ndarray:
    """Which rows start or end at a glitch. The partition never saw the state that ends an episode, so that one is lone."""
    reach = GAP * np.diff(readings.extent, axis=0)
    lone = np.where(reach > 0, readings.extent + np.r_[-reach, reach], EVERYTHING)
    ends_wildly = outside(data.next_obs, np.where(np.isfinite(readings.real), readings.real, lone))
    return outside(data.obs, readings.real) | (ends_wildly & ~data.terminated)
