"""Learn from a log, with no env."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from tqdm.auto import tqdm

from sb3_stateagg.actors import GainSchedule
from sb3_stateagg.agent.contest import record_of
from sb3_stateagg.agent.fitting import Clone, adding, converge, fitter, steps_shown, with_earlier
from sb3_stateagg.agent.imitation import distil
from sb3_stateagg.agent.masks import nearest_masks
from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.planning import Tuner
from sb3_stateagg.planning.coverage import evenly
from sb3_stateagg.planning.evidence import Evidence
from sb3_stateagg.planning.units import Experience
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Fitted, Function, Memory, Table, Transitions
from sb3_stateagg.values.actions import differs

if TYPE_CHECKING:
    from sb3_stateagg.data import Log

RANDOM = 0.85  # a log is random play if its clone errs nearly as much as it would on uniformly random actions
LEAST_RANDOM = 200  # with fewer rows, a poor clone proves nothing
COMMON = 0.5  # a table may choose an action that the log took this often in the cell, relative to its usual one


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
    # A model with experience can use such a log, and an env that has only one action can give no other.
    if not (np.ptp(log.actions, axis=0).any() or policy.function.visits.any()) and (
        inferred or (codec.low < codec.high).any()
    ):
        settings = " and ".join(f"{name} is {value:g}" for name, value in zip(codec.names, log.actions[0], strict=True))
        raise ValueError(
            f"The log's action never changes: {settings} in every row. So it shows neither a controller nor what "
            "actions do. Record a log in which the action varies."
        )
    margin = 0.01 * (codec.high - codec.low)
    if inferred and ((log.actions < codec.low - margin) | (log.actions > codec.high + margin)).any():
        raise ValueError(
            f"The log has actions outside {codec.space}, the range of the model's first log. "
            "Give both logs one action_space, and fit a new model."
        )
    obs, next_obs = np.ascontiguousarray(log.observations), np.ascontiguousarray(log.next_observations)
    for x in (obs, next_obs):
        policy.partition.check(x, "the log's transition")
    rewards = log.rewards
    if not log.rewarded:
        if policy.loops is None:
            raise ValueError("The log has no rewards. Give it some, or give the model setpoints to hold.")
        rewards = -np.abs(policy.loops.errors(next_obs)).sum(axis=1)
    ended = log.terminations | log.truncations
    columns = {"terminated": log.terminations, "follow": (~ended).astype(np.int64), "greedy": np.zeros(len(obs))}
    if log.action_masks is not None:
        masks = codec.masks(log.action_masks, len(obs))
        columns["next_mask"] = np.roll(masks, -1, axis=0)
        columns["next_mask"][log.truncations] = nearest_masks(next_obs[log.truncations], obs, masks)
    return Transitions.of(obs, codec.encode(log.actions), rewards, next_obs, **columns)


def fit_transitions(policy: AggregationPolicy, data: Transitions, progress_bar: bool = False) -> FitReport:
    """
    Clone the behaviour policy of ``data``, and improve on it as far as the evidence goes.

    A model with more experience of its own than that keeps its policy, and only learns from the transitions.
    """
    estimator, rows, rng = fitter(policy, "fit"), len(data.reward), policy.explorer.rng
    # With set points, the values are no policy to keep.
    starts = policy.explorer.steps < rows or bool(policy.loops and not isinstance(policy.actor, GainSchedule))
    earlier = estimator.memory.transitions.obs
    with tqdm(total=3, desc="Fitting values", disable=not progress_bar) as bar, adding(policy, estimator, data, starts):

        def begin(step: str) -> None:
            bar.update()
            bar.set_description(step)

        actor: GainSchedule | Function
        begin("Copying the log")
        if isinstance(tuner := policy.contest.planner, Tuner):
            begin("Tuning a regulator")
            actor, evidence, departure = tuner.fit(record_of(estimator), None if starts else policy.actor, rng)
        else:
            shown = steps_shown(data)
            clone = Clone(estimator, with_earlier(policy, earlier, shown) if starts else shown, rng)
            begin("Improving on it" if starts else "Weighing the evidence")
            improve = _improved_schedule if isinstance(clone.actor, GainSchedule) else _improved_table
            actor, evidence = improve(estimator, clone, starts, rng)
            x, _, masks = shown.rows(evenly(shown.x, 4096))
            departure = float(differs((actor if starts else policy.actor).best(x, masks), clone.actor.best(x, masks)).mean())
        if starts:
            policy.contest.start_from(actor, estimator.seen, rows)
        begin("Done")
    report = FitReport(rows, min(len(estimator.memory), rows), evidence, departure)
    if progress_bar:
        tqdm.write(str(report))
    return report


def _improved_schedule(
    estimator: Fitted, clone: Clone, wanted: bool, rng: np.random.Generator
) -> tuple[GainSchedule | Function, float]:
    """The policy to take, and the share of states with evidence about other actions."""
    (data, fences, _), actions = record_of(estimator), estimator.actions
    units = clone.units.with_outcomes(data, np.ones(len(data.obs)))
    evidence = Evidence(data, Experience.of(data, actions, units, cautious=True), clone.table, rng)
    actors: list[GainSchedule | Function] = [clone.actor, estimator.function]
    improves = wanted and not data.next_mask.size  # the models know no masks
    best = evidence.improved(actors[0], actors[1:], estimator.task.gamma, fences) if improves else None
    # Random play has no record to defend, so there the values need no proof.
    return best or (estimator.function if _is_random(clone) else clone.actor), evidence.known


def _improved_table(estimator: Fitted, clone: Clone, wanted: bool, rng: np.random.Generator) -> tuple[Function, float]:
    """The same for a table: in each cell, the best of the actions that the log often took there."""
    table, whole = clone.actor, estimator.memory
    assert isinstance(table, Table)
    shares, partition, data = table.values, estimator.partition, whole.transitions
    allowed = shares > 0 if _is_random(clone) else shares >= COMMON * shares.max(axis=1, keepdims=True)
    allowed |= ~allowed.any(axis=1, keepdims=True)
    evidence = float(table.visits[(shares > 0).sum(axis=1) > 1].sum() / table.visits.sum())
    if wanted:  # the values of actions that lead on to those alone
        masks = allowed[partition.locate(data.next_obs)]
        if data.next_mask.size:
            masks = np.where((masks & data.next_mask).any(axis=1, keepdims=True), masks & data.next_mask, data.next_mask)
        estimator.memory = Memory.of(whole.capacity, data._replace(next_mask=masks))
        converge(estimator)
        estimator.memory = whole
    values = cell_means(estimator.function.scores(data.obs), partition.locate(data.obs), 0 * shares)
    return replace(table, values=values - ~allowed * (np.ptp(values) + 1) * (2 - shares)), evidence


def _is_random(clone: Clone) -> bool:
    """Whether the actions hardly depend on the state."""
    (x, action, masks), actions = clone.shown, clone.actor.actions
    best = clone.actor.best(x, masks)
    if actions.levels.any():
        choices = actions.per_factor(np.add, 1.0 * masks) if masks.size else actions.levels
        return len(x) >= LEAST_RANDOM and bool((best != action).mean() > RANDOM * np.mean(1 - 1 / choices))
    return len(x) >= LEAST_RANDOM and bool((np.square(best - action).mean(axis=0) >= RANDOM / 3).all())


def transfer(old: AggregationPolicy, new: AggregationPolicy) -> None:
    """Give ``new``, which has an env's spaces, the policy that ``old`` learned from a log."""
    _check_sizes((len(old.observations.coordinates), len(old.action_codec.low)), new, "env")
    if not old.memory:
        raise ValueError("The env's spaces differ from the log's, and the model was saved without the log: fit it again.")
    new.partition.check(old.memory.transitions.obs, "the log's transition")
    ours, theirs = old.action_codec, new.action_codec
    if (
        old.layout() == new.layout()
        and np.array_equal([ours.low, ours.high], [theirs.low, theirs.high])
        and isinstance(new.partition, Codebook)
    ):
        new.load_state_dict(old.state_dict())
        new.task.randomness = old.task.randomness
        return
    if old.partition.frozen:
        new.partition.adopt(old.partition)
    if old.loops:  # the commands' limits are part of a regulator's tuning
        data = old.memory.transitions
        fit_transitions(new, data._replace(action=theirs.encode(ours.decode(data.action))))
    else:
        distil(old, new, 1, lambda action: theirs.encode(ours.decode(action)))


def _check_sizes(logged: tuple[int, int], policy: AggregationPolicy, owner: str) -> None:
    own = len(policy.observations.coordinates), len(policy.action_codec.low)
    if logged != own:
        raise ValueError(f"The log has {logged} coordinates of observations and actions, and the {owner} has {own}.")
