"""Learn from a log, with no env."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from tqdm.auto import tqdm

from sb3_stateagg.agent.fitting import DEMONSTRATIONS, adding, copy_habit, fitter, fitting
from sb3_stateagg.agent.masks import nearest_masks
from sb3_stateagg.agent.rehearsal import rehearse
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Fitted, FittedGP, Memory, Transitions
from sb3_stateagg.values.coverage import evenly
from sb3_stateagg.values.habit import Habit

if TYPE_CHECKING:
    from sb3_stateagg.data import Log

PLACING_ROWS = 16_384  # values that shape the cells are fitted to so many


@dataclass(frozen=True)
class FitReport:
    """What a policy that was fitted to a log rests on. Print it. Saved files name this class by its import path."""

    rows: int  #: transitions in the log
    used: int  #: those that the memory holds
    evidence: float  #: the share of logged states at which the log shows what other actions do
    departure: float  #: the share in which the policy does not do what the log usually did

    def __str__(self) -> str:
        return (
            f"Fitted {self.used:,} of {self.rows:,} transitions. The log shows what other actions do near {self.evidence:.0%} "
            f"of its states. The policy departs from the log's usual action in {self.departure:.0%} of them."
        )


def transitions_of(log: "Log", policy: AggregationPolicy, inferred: bool = False) -> Transitions:
    """
    The rows of ``log``, checked against the policy's spaces.

    :param inferred: those spaces came from a log. An env's bounds clip an action, but that log's range did not.
    """
    _check_sizes((log.observations.shape[1], log.actions.shape[1]), policy, "model")
    codec, coordinates = policy.action_codec, policy.observations.coordinates
    log = log.matched(policy.observation_space, codec.space, codec.labels or codec.names)
    for logged, own in ((log.observation_names, coordinates.names), (log.action_names, codec.names)):
        if logged and list(logged) != own and sorted(logged) == sorted(own):
            raise ValueError(f"The log's columns are {list(logged)}, and the model's are {own}. Give them in the same order.")
    margin = 0.01 * (codec.high - codec.low)
    if inferred and ((log.actions < codec.low - margin) | (log.actions > codec.high + margin)).any():
        raise ValueError(
            f"The log has actions outside {codec.space}, the range of the model's first log. "
            "Give both logs one action_space, and fit a new model."
        )
    obs, next_obs = np.ascontiguousarray(log.observations), np.ascontiguousarray(log.next_observations)
    for x in (obs, next_obs):
        policy.partition.check(x, "the log's transition")
    ended = log.terminations | log.truncations
    columns = {"terminated": log.terminations, "follow": (~ended).astype(np.int64), "greedy": np.zeros(len(obs))}
    if log.action_masks is not None:
        masks = codec.masks(log.action_masks, len(obs))
        columns["next_mask"] = np.roll(masks, -1, axis=0)
        columns["next_mask"][log.truncations] = nearest_masks(next_obs[log.truncations], obs, masks)
    return Transitions.of(obs, codec.encode(log.actions), log.rewards, next_obs, **columns)


def fit_transitions(policy: AggregationPolicy, data: Transitions, progress_bar: bool = False) -> FitReport:
    """
    Copy the policy behind ``data``, and improve on it as far as the evidence goes.

    A model with more experience of its own than that keeps its policy, and only learns from the transitions.
    """
    estimator, rows = fitter(policy, "fit"), len(data.reward)
    if (estimator.anchor is None or estimator.anchor.proven) and policy.explorer.steps >= rows:
        with adding(policy, estimator, data):
            known = estimator.memory.transitions
            if estimator.smooths and not known.next_mask.size:  # the log's states would draw the fit away from the policy's
                estimator.keep_policy(known.obs[evenly(known.obs, DEMONSTRATIONS)])
                assert estimator.anchor is not None
                estimator.anchor.proven = True
            shown = evenly(data.obs, DEMONSTRATIONS)
            habit = Habit(policy.function, data.obs[shown], data.action[shown], None)
            evidence = habit.evidence
    else:
        habit, evidence = _start_from(policy, estimator, data, progress_bar)
    report = FitReport(rows, min(len(estimator.memory), rows), evidence, habit.departure(policy.function))
    if progress_bar:
        tqdm.write(str(report))
    return report


def _start_from(policy: AggregationPolicy, estimator: Fitted, data: Transitions, progress_bar: bool) -> tuple[Habit, float]:
    """Returns what the log usually did, and the share of its states with evidence about other actions."""
    with tqdm(total=4, desc="Placing cells", disable=not progress_bar) as bar:

        def begin(step: str) -> None:
            bar.update()
            bar.set_description(step)

        with fitting(policy, estimator, data, data.action):
            begin("Copying the log")
            habit, simulable = estimator.habit, estimator.smooths and not data.terminated.all()
            evidence = habit.evidence
            if simulable and not habit.random:
                copy_habit(estimator)
            else:
                _follow_values(estimator, habit.x, habit.action)
            begin("Improving on it")
            if simulable and isinstance(estimator, FittedGP) and not data.next_mask.size:  # a simulator knows no masks
                evidence = max(evidence, rehearse(estimator, habit.random))
            begin("Fitting values")
        begin("Done")
    return habit, evidence


def transfer(old: AggregationPolicy, new: AggregationPolicy) -> None:
    """Fit ``new``, which has an env's spaces, to the log that ``old`` was fitted to."""
    _check_sizes((len(old.observations.coordinates), len(old.action_codec.low)), new, "env")
    if not old.memory or old.anchor is None:
        raise ValueError("The env's spaces differ from the log's, and the model was saved without the log: fit it again.")
    data, estimator = old.memory.transitions, fitter(new, "set_env")
    new.partition.check(data.obs, "the log's transition")

    def recoded(action: np.ndarray) -> np.ndarray:
        return new.action_codec.encode(old.action_codec.decode(action))

    columns = {"terminated": data.terminated, "follow": data.follow, "greedy": data.greedy, "next_mask": data.next_mask}
    data = Transitions.of(data.obs, recoded(data.action), data.reward, data.next_obs, **columns)
    alike = old.layout() == new.layout() and np.array_equal(old.task.actions.levels, new.task.actions.levels)
    if alike and isinstance(new.partition, Codebook) and not old.anchor.logged:  # only bounds differ, so keep what was learned
        new.load_state_dict(old.state_dict())
        estimator.memory, shown = Memory.of(new.task.buffer_size, data), old.anchor.shown.transitions
        estimator.anchor = replace(old.anchor, shown=Memory(old.anchor.shown.capacity))
        estimator.anchor.add(shown.obs, recoded(shown.action))
        new.task.randomness = old.task.randomness
        estimator.refit()
        return
    if old.partition.frozen:
        new.partition.adopt(old.partition)
    if old.anchor.logged:
        fit_transitions(new, data)
    else:
        with fitting(new, estimator, data, recoded(old.function.best(data.obs))):
            copy_habit(estimator)


def _follow_values(estimator: Fitted, x: np.ndarray, action: np.ndarray) -> None:
    """Let the values choose among the actions that were tried near each state."""
    estimator.hold_to(x, action, logged=True)
    with estimator.remembering(PLACING_ROWS):
        for _ in range(1 if estimator.smooths else 8):
            estimator.refit()
            estimator.refit()
            estimator.adapt()


def _check_sizes(logged: tuple[int, int], policy: AggregationPolicy, owner: str) -> None:
    own = len(policy.observations.coordinates), len(policy.action_codec.low)
    if logged != own:
        raise ValueError(f"The log has {logged} coordinates of observations and actions, and the {owner} has {own}.")
