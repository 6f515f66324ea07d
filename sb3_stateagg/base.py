"""The SB3 algorithm that every preset shares, with the package's only learning loop."""

import io
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, fields
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import safe_mean

from sb3_stateagg._utils.state import replacing, snapshot
from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.agent.arguments import Arguments, drop_network_arguments
from sb3_stateagg.agent.buffers import read_buffer, write_buffer
from sb3_stateagg.agent.exploration import Exploration
from sb3_stateagg.agent.imitation import Student, copy_fixed_policy, distil
from sb3_stateagg.agent.migration import migrate_arguments
from sb3_stateagg.agent.observations import ObservationCodec
from sb3_stateagg.agent.offline import FitReport, fit_transitions, transfer, transitions_of
from sb3_stateagg.agent.rollout import Behaviour, Rollout
from sb3_stateagg.agent.teachers import Teacher
from sb3_stateagg.data.matching import ordered_like
from sb3_stateagg.partitions import Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.reading import Inspection
from sb3_stateagg.settings import integer, number
from sb3_stateagg.values import Choice, Estimator, Memory, Transitions
from sb3_stateagg.values.support import support_of

if TYPE_CHECKING:
    from sb3_stateagg.data import Log

A = TypeVar("A", bound="AggregationAlgorithm")
File = str | Path | io.BufferedIOBase

ROLLOUT_STEPS = 1000  # between on_rollout_start and on_rollout_end
NETWORK_LEARNING_RATE = 0.005
#: The policy's arguments that the algorithm keeps under the same names.
_SHARED = [field.name for field in fields(Arguments) if field.name not in ("partition", "on_policy")]


class AggregationAlgorithm(Inspection, BaseAlgorithm):
    """Temporal-difference learning on a partition that adapts on a slower timescale."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("AggregationPolicy", "MlpPolicy", "MultiInputPolicy"), AggregationPolicy
    )
    policy: AggregationPolicy

    #: What a preset chooses: the partition family, SARSA or Q-learning, and the estimator if not the best for the space.
    partition_name: ClassVar[str | type[Partition]]
    on_policy: ClassVar[bool] = False
    default_estimator: ClassVar[str | type[Estimator] | None] = None

    #: After :meth:`fit`: how much of the policy rests on evidence.
    fit_report: FitReport | None = None
    #: The spaces were inferred from a log, so those of an env may replace them.
    spaces_from_log = False
    observation_names: list[str] | None
    action_names: list[str] | None
    _rollout: Rollout | None = None
    _followed: Teacher | None = None
    _unseeded_env = False

    def __init__(
        self,
        policy: str | type[AggregationPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1.0,
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        *,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1000,
        planning: bool | str = "auto",
        setpoints: dict[str, str | float] | None = None,
        exploration: str | Exploration | type[Exploration] | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_cells: int | None = None,
        partition: str | Partition | type[Partition] | None = None,
        partition_kwargs: dict[str, Any] | None = None,
        estimator: str | type[Estimator] | None = None,
        estimator_kwargs: dict[str, Any] | None = None,
        joint_actions: bool = False,
        factored_actions: bool | None = None,
        action_levels: int | None = None,
        observation_names: Iterable[str] | None = None,
        action_names: Iterable[str] | None = None,
        fixed_policy: Any = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **network_arguments: Any,
    ) -> None:
        """
        :param policy: ``"AggregationPolicy"``, or its aliases ``"MlpPolicy"`` and ``"MultiInputPolicy"``
        :param env: the environment, or its registered id; None to :meth:`fit` a log
        :param learning_rate: the step size of ``td_table`` and ``td_gp``, or a schedule; fitted estimators have none
        :param buffer_size: how many transitions a fitted estimator remembers
        :param learning_starts: steps of purely random actions, in the model's life
        :param gamma: the discount factor
        :param train_freq: transitions between refits; fewer at first, and more once the memory is large.
            With ``(n, "episode")``, refits and adaptations wait for the end of every n-th episode.
        :param planning: also learn a model of the plant, and improve a gain schedule in it. Real returns decide whether that
            or the action values are the policy. ``"auto"`` does so for ODAQ with continuous actions, and after
            demonstrations.
        :param setpoints: from the name of each controlled coordinate to that of its set point, or to a number. The policy is
            then a regulator with memory, which leaves no offset.
        :param exploration: ``boltzmann`` (the default of ``fitted_gp``), ``epsilon_greedy``, or a rule of your own
        :param exploration_fraction: as for DQN, the share of training over which the exploration rate falls.
            By default it falls with the steps of the model's life, however many are planned.
        :param exploration_initial_eps: that rate at first, from 0 (greedy) to 1 (random); the default is the rule's
        :param exploration_final_eps: that rate in the end
        :param max_cells: the most cells; the default depends on the partition and the observation space
        :param partition: in place of the algorithm's own: a name, a class, or a partition (new or trained) to copy
        :param partition_kwargs: the partition's own settings
        :param estimator: ``fitted_gp``, ``fitted_table``, ``td_gp``, ``td_table``, or a class of your own
        :param estimator_kwargs: the estimator's own settings
        :param joint_actions: place codevectors in the joint state-action space, as the ODA paper does
        :param factored_actions: value each coordinate of an action on its own. False lists all their combinations.
            By default ``fitted_gp`` does so for a Box, and for more than 16 combinations.
        :param action_levels: make Box actions a grid, with so many values per coordinate, bounds included
        :param observation_names: one per coordinate, for explanations, plots, errors and exports
        :param action_names: one per coordinate; for Discrete, one per action
        :param fixed_policy: for the SARSA algorithms, a callable or SB3 model to follow and evaluate. It is not saved.
        :param stats_window_size: episodes in the logged means
        :param tensorboard_log: the folder for TensorBoard
        :param verbose: 0 for silence, 1 for tables of logs
        :param seed: for the env and every random choice
        :param device: accepted for SB3's sake; everything runs on the CPU
        """
        given = dict(locals())
        drop_network_arguments(type(self).__name__, network_arguments, self._argument_names())
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"Policy {policy} unknown. Use one of {', '.join(self.policy_aliases)}; they are the same.")
        if env is not None:  # refuse a space before SB3 allocates for it, or words the refusal its own way
            env = maybe_make_env(env, verbose)
            if isinstance(env.observation_space, spaces.Space):
                ObservationCodec(env.observation_space), ActionCodec(env.action_space, factored=True)
        super().__init__(
            self.policy_aliases[policy] if isinstance(policy, str) else policy,
            env,
            learning_rate,
            stats_window_size=integer("stats_window_size", stats_window_size, 1),
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu",
            support_multi_env=True,
        )
        vars(self).update({name: given[name] for name in _SHARED})
        self.preset = self._preset()
        self.partition_class = type(partition) if isinstance(partition, Partition) else partition
        self.estimator = self.default_estimator if estimator is None else estimator
        self.learning_starts = learning_starts
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.fixed_policy = fixed_policy
        self._given_partition = partition if isinstance(partition, Partition) else None
        if self._given_partition is not None:
            if partition_kwargs or max_cells is not None:
                raise ValueError("partition_kwargs and max_cells are for a new partition; this one has its settings.")
            self.partition_kwargs = asdict(self._given_partition)
            self.max_cells = self.partition_kwargs.pop("max_cells")
        self._unseeded_env = env is None
        if _init_setup_model and env is not None:
            self._setup_model()

    @classmethod
    def _preset(cls) -> str:
        """The name of the preset that this class is, or derives from."""
        return next((base.__name__ for base in reversed(cls.__mro__) if "partition_name" in vars(base)), cls.__name__)

    @staticmethod
    def _argument_names() -> list[str]:
        parameters = signature(AggregationAlgorithm).parameters.values()
        return [each.name for each in parameters if each.kind != each.VAR_KEYWORD and not each.name.startswith("_")]

    def _setup_model(self) -> None:
        # load() writes attributes behind __init__'s back, so this is the place to check them.
        migrate_arguments(vars(self))
        if not issubclass(self.policy_class, AggregationPolicy):
            raise ValueError(f"{type(self).__name__} needs an AggregationPolicy, and this is a {self.policy_class.__name__}.")
        if self.preset != self._preset():
            raise ValueError(f"This file holds a {self.preset} model: open it with {self.preset}.load().")
        if not callable(self.learning_rate):
            self.learning_rate = number("learning_rate", self.learning_rate, 0.0)
        self.learning_starts = integer("learning_starts", self.learning_starts, 0)
        self._setup_lr_schedule()
        self.policy = self._build_policy(vars(self))
        overrides = vars(self).pop("_overrides", None)
        if overrides:
            self._override(overrides)
        vars(self).update({name: getattr(self.policy.arguments, name) for name in _SHARED})
        super().set_random_seed(self.seed)

        policy = self.policy
        if not (isinstance(self.estimator, type) or "." in (self.estimator or "") or self.spaces_from_log):
            self.estimator = policy.estimator.name
        self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction = self._exploration_schedule()
        self._teacher()
        if self._given_partition is not None and self._given_partition.fitted:
            policy.partition.adopt(self._given_partition)
        if getattr(policy.estimator, "step_decay", 0) and 0 < self.lr_schedule(1.0) < NETWORK_LEARNING_RATE:
            warnings.warn(f"This learning_rate suits a neural network; {self.estimator} needs about 0.1 to 1.", stacklevel=3)

    def _exploration_schedule(self) -> tuple[float, float, float | None]:
        """The initial rate, the final rate and the fraction, checked. Users may set them between calls of ``learn()``."""

        def checked(name: str, default: Any) -> Any:
            return default if (value := getattr(self, name)) is None else number(name, value, 0, 1)

        rule = self.policy.explorer.rule
        initial, final = checked("exploration_initial_eps", rule.initial), checked("exploration_final_eps", rule.final)
        return initial, final, checked("exploration_fraction", None)

    def _build_policy(self, attributes: dict[str, Any]) -> AggregationPolicy:
        arguments = {name: attributes[name] for name in _SHARED}
        partition = attributes["partition_class"] or self.partition_name
        return self.policy_class(  # type: ignore[return-value]
            attributes["observation_space"],
            attributes["action_space"],
            self.lr_schedule,
            partition=partition,
            on_policy=self.on_policy,
            **arguments,
        )

    def _override(self, overrides: dict[str, Any]) -> None:
        """Give a model that is being loaded other arguments, or refuse those that would not fit what it has learned."""
        saved = self.policy
        renamed = {"partition_class" if name == "partition" else name: value for name, value in overrides.items()}
        self.policy = self._build_policy(vars(self) | renamed)
        kept = {name: (before, self.policy.layout()[name]) for name, before in saved.layout().items()}
        for name in saved.partition.structural:
            kept[f"partition_kwargs[{name!r}]"] = getattr(saved.partition, name), getattr(self.policy.partition, name, None)
        for name, (before, after) in kept.items():
            if not np.array_equal(before, after):
                raise ValueError(f"The model was learned with {name}={before!r}, and load() cannot change that to {after!r}.")
        self._reconfigured = asdict(saved.estimator) != asdict(self.policy.estimator)
        self._follow_rule(saved.explorer.rule)
        self.partition_class = renamed.get("partition_class", self.partition_class)

    def _follow_rule(self, before: Exploration) -> None:
        """The exploration rule may have changed. Rates that were the old one's defaults become the new one's."""
        rule = self.policy.explorer.rule
        if self.exploration_initial_eps == before.initial:
            self.exploration_initial_eps = rule.initial
        if self.exploration_final_eps == before.final:
            self.exploration_final_eps = rule.final

    def _teacher(self) -> Teacher | None:
        if self.fixed_policy is None:
            return None
        if not self.on_policy:
            raise ValueError("Q-learning values the greedy policy. To evaluate fixed_policy, use PASASarsa or GridSarsa.")
        kept = self._followed  # its recurrent state must outlive a call of learn(), as the episode does
        if kept is None or kept.controller.source is not self.fixed_policy or kept.policy is not self.policy:
            self._followed = Teacher(self.fixed_policy, self.policy, "fixed_policy")
        return self._followed

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.policy.reseed(seed)

    @property
    def partition(self) -> Partition:
        """The live partition. Values follow if it is adapted; ``freeze()`` stops it from changing."""
        return self.policy.partition

    @property
    def replay_buffer(self) -> Memory | None:
        """The remembered transitions of a fitted estimator."""
        return self.policy.memory

    @property
    def exploration_rate(self) -> float:
        """From 0 (greedy) to 1 (random), as ``predict(deterministic=False)`` uses it. ``learn()`` sets it at every step."""
        return self.policy.explorer.rate

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        self.policy.explorer.rate = number("exploration_rate", rate, 0, 1)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("q_net", "q_net_target"):
            raise AttributeError(f"{type(self).__name__} has no Q-network, so no {name}: call q_values(obs).")
        if "policy" not in vars(self) and (name == "policy" or hasattr(type(self), name)):
            raise AttributeError("The model has no spaces yet: give it an env, or call fit(log).")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As for DQN, with ``action_masks`` as in sb3-contrib. ``state`` carries a regulator's memory."""
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def status(self, observation: Any) -> int | np.ndarray:
        """For one observation or a batch: 0 if it is familiar, 1 if not finite, 2 if far from the training data."""
        policy = self.policy
        x, batched = policy.observations.flatten(observation)
        codes = support_of(policy.estimator).status(policy.normalization.undo(x) if policy.normalization.active else x)
        return codes if batched else int(codes[0])

    def learn(
        self: A,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> A:
        """As for DQN. Cells, values, memory and exploration carry on from where they were."""
        self._require_env()
        with self._refusable():
            teacher = self._teacher()
            self.policy.task.fixed = self.policy.contest.following = teacher is not None
            self.policy.task.demonstrated = self.policy.explorer.head_start > 0
            behave = teacher or self._explore
            self._run(behave, total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        if teacher is not None:
            copy_fixed_policy(self.policy, self.n_envs)
        return self

    def fit(self: A, log: "Log", progress_bar: bool = True) -> A:
        """
        Learn from logged transitions, with no env. The policy departs from the logged one only as far as the evidence goes.

        Spaces and names come from the log, unless the model has its own. ``learn()`` goes on from here.
        Afterwards ``fit_report`` says how much of the policy rests on evidence; ``progress_bar`` also prints it.
        """
        if not hasattr(log, "next_observations"):
            raise TypeError(f"fit() takes a Log, not a {type(log).__name__}. Make one with Log.from_csv or Log.from_arrays.")
        with self._refusable():
            if "policy" not in vars(self):
                self.observation_names = self.observation_names or log.observation_names
                self.action_names = self.action_names or log.action_names
                self._take_spaces(log, from_log=True)
            self.policy.task.gamma = number("gamma", self.gamma, 0, 1)
            data = transitions_of(log, self.policy, self.spaces_from_log)
            self.fit_report = fit_transitions(self.policy, data, progress_bar)
            self.buffer_size = self.policy.task.buffer_size
            self._meet_normalizer()
        self.policy.announce_log(data.obs, log.row_numbers, log.gaps)
        return self

    @contextmanager
    def _refusable(self) -> Iterator[None]:
        """If the block raises before it has learned from a step in the env, leave the model as it was."""
        policy, parts = vars(self).get("policy"), []
        if policy is not None:
            parts = [policy.arguments, policy.task, policy.partition, policy.estimator, policy.explorer, policy.normalization]
            parts += [policy.contest, policy.contest.planner, policy.contest.kept, policy.contest.turns]
            steps, draws = policy.explorer.steps, policy.explorer.rng.bit_generator.state
        restore = snapshot(self, *parts)
        try:
            yield
        except BaseException:
            if policy is None or policy.explorer.steps == steps:
                lost = self._last_obs is None
                restore()
                self._last_obs = None if lost else self._last_obs  # the env cannot be put back
                if policy is not None:
                    policy.explorer.rng.bit_generator.state = draws
            raise

    def _take_spaces(self, source: Any, from_log: bool) -> None:
        """Set up a model that was made without an env."""
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.spaces_from_log = from_log
        self._setup_model()

    def _meet_normalizer(self) -> None:
        """Before any step in the env, let ``predict`` take what its ``VecNormalize`` gives."""
        normalization, wrapper = self.policy.normalization, self._vec_normalize_env
        if self.env is not None and wrapper is not None and self.replay_buffer and not self.policy.explorer.steps:
            normalization.connect(self.env, wrapper)
            if normalization.active:
                normalization.follow(wrapper, self.replay_buffer.transitions.obs)

    def imitate(self: A, teacher: Any, steps: int, callback: MaybeCallback = None, progress_bar: bool = False) -> A:
        """
        Learn to act as ``teacher`` does: the model drives, and the teacher labels the states that it reaches.

        :param teacher: an SB3 model, or a callable from one observation to an action
        """
        self._require_env()
        if self.setpoints:
            raise ValueError("imitate() cannot train a regulator. Call fit(Log.record(env, teacher, steps)) instead.")
        with self._refusable():
            self.policy.task.fixed, self.policy.contest.following, steps = False, True, integer("steps", steps, 0)
            student = Student(self.policy, Teacher(teacher, self.policy, "teacher", deterministic=True), steps)
            self._run(student, steps, callback, None, None, True, progress_bar)
        student.learn()
        return self

    def shrink(self: A, max_cells: int) -> A:
        """A new model that acts like this one with at most ``max_cells`` cells. It needs no env."""
        if self.setpoints:
            raise ValueError("shrink() cannot copy a regulator. Give max_cells to a new model, and fit or train that.")
        if "bins" in (self.partition_kwargs or {}):
            raise ValueError("shrink() cannot choose fewer cells for given bins. Let a new model imitate() this one.")
        names = [*_SHARED, "exploration_initial_eps", "exploration_final_eps", "verbose", "tensorboard_log"]
        arguments = {name: getattr(self, name) for name in names} | {"max_cells": integer("max_cells", max_cells, 1)}
        small = type(self)(self.policy_class, None, partition=self.partition_class, **arguments)  # type: ignore[arg-type]
        try:
            small._take_spaces(self, self.spaces_from_log)
        except ValueError as error:
            raise ValueError(f"Cannot shrink to {max_cells} cells. {error}") from error
        distil(self.policy, small.policy, getattr(self, "n_envs", 1))
        if self.env is not None:
            small.set_env(self.env)
        return small

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """As in SB3, with any number of envs. A model that took its spaces from a log is refitted to those of ``env``."""
        env = self._wrap_env(maybe_make_env(env, self.verbose), self.verbose)
        given = env.observation_space, env.action_space
        with self._refusable():
            if "policy" not in vars(self):
                self._take_spaces(env, from_log=False)
            elif self.spaces_from_log and given != (self.observation_space, self.action_space):
                space = ordered_like(env.observation_space, self.observation_space, self.observation_names)
                policy = self._build_policy(vars(self) | {"observation_space": space, "action_space": env.action_space})
                transfer(before_policy := self.policy, policy)
                self.policy, self.observation_space, self.action_space = policy, space, env.action_space
                self._follow_rule(before_policy.explorer.rule)
            before, self.n_envs = getattr(self, "n_envs", None), env.num_envs
            super().set_env(env, force_reset or before != env.num_envs)
            self.spaces_from_log, self.estimator = False, self.estimator or self.policy.estimator.name
            if self.seed is not None and self._unseeded_env:
                env.seed(self._lifetime_seed())
            self._unseeded_env = False
            self._meet_normalizer()

    def _lifetime_seed(self) -> int:
        """With the saved seed alone, each piece of training would meet the same episodes."""
        seed, steps = self.seed or 0, self.policy.explorer.steps
        return int(np.random.SeedSequence([seed, steps]).generate_state(1)[0] >> 1) if steps else seed

    def _require_env(self) -> None:
        if self.env is None:
            raise ValueError("The model has no env: pass env= to the constructor or to load(), or call set_env().")

    def _run(
        self,
        behave: Behaviour,
        total_timesteps: int,
        callback: MaybeCallback,
        log_interval: int | None,
        tb_log_name: str | None,
        reset_num_timesteps: bool,
        progress_bar: bool,
    ) -> None:
        """The learning loop, with the actions that ``behave`` chooses."""
        assert self.env is not None
        policy, normalizer, before = self.policy, self._vec_normalize_env, self._last_obs
        total_timesteps, tb_log_name = integer("total_timesteps", total_timesteps, 0), tb_log_name or type(self).__name__
        log_interval = integer("log_interval", log_interval or 0)
        _check_callback(callback)
        number("gamma", self.gamma, 0, 1)
        initial, final, fraction = self._exploration_schedule()
        policy.normalization.connect(self.env, normalizer)
        try:
            with policy.normalization.bypassed(normalizer):
                total_timesteps, callback = self._setup_learn(
                    total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
                )
            self._resume_rollout(raw=self._last_obs is not before)
            if total_timesteps > self.num_timesteps:
                policy.explorer.plan(initial, final, fraction, total_timesteps - self.num_timesteps)
            callback.on_training_start(locals(), globals())
            going = True
            while going and self.num_timesteps < total_timesteps:
                callback.on_rollout_start()
                policy.task.gamma = number("gamma", self.gamma, 0, 1)  # as with DQN, users may set it
                callback.update_locals({"env": self.env, "replay_buffer": self.replay_buffer})
                stop = min(self.num_timesteps + ROLLOUT_STEPS, total_timesteps)
                going = self._collect(stop, behave, callback, log_interval)
                callback.on_rollout_end()
        except BaseException:
            self._last_obs = None  # the env may be a step ahead of us, so the next learn() must reset it
            raise
        callback.on_training_end()
        policy.announce_steps()

    def _resume_rollout(self, raw: bool) -> None:
        """Episodes, and SARSA's pending actions, outlive a call of ``learn()`` unless the env was reset."""
        assert self.env is not None
        rollout = self._rollout
        if rollout is None or raw or rollout.obs is not self._last_obs or rollout.env is not self.env:
            rollout = self._rollout = Rollout(self.env, self._vec_normalize_env, self.policy, self._last_obs, raw)
            self._last_obs = rollout.obs

    def _collect(self, stop: int, behave: Behaviour, callback: BaseCallback, log_interval: int | None) -> bool:
        """Step and learn until ``num_timesteps`` reaches ``stop``. Returns False if a callback ends training."""
        rollout, policy, going = self._rollout, self.policy, True
        assert rollout is not None
        sampled, every = self.on_policy and (policy.estimator.online or policy.task.fixed), policy.arguments.refit_episodes
        while going and self.num_timesteps < stop:
            choice, actions, new_obs, rewards, dones, infos = step = rollout.step(behave)
            self.num_timesteps += self.n_envs
            # As with DQN, callbacks come before the step is stored: they see the old _last_obs, and may edit the rewards.
            callback.update_locals(
                {
                    "actions": actions,
                    "buffer_actions": choice.action,
                    "new_obs": new_obs,
                    "rewards": rewards,
                    "dones": dones,
                    "infos": infos,
                }
            )
            going = bool(callback.on_step())
            self._update_info_buffer(infos, dones)
            self._commit(rollout.finish(step, behave if sampled else None), waits=bool(every))
            self._last_obs, self._last_episode_starts = new_obs, dones
            for _ in range(dones.tolist().count(True)):
                self._episode_num += 1
                if every and self._episode_num % every == 0:
                    policy.learner.catch_up()
                if log_interval and self._episode_num % log_interval == 0:
                    self.dump_logs()
        return going

    def _explore(self, obs: Any, x: np.ndarray, masks: np.ndarray, starts: np.ndarray | None) -> Choice:
        explorer = self.policy.explorer
        if starts is not None:
            return self.policy.contest.explore(x, masks, explorer.steps < self.learning_starts and not explorer.head_start)
        return explorer.choose_once(self.policy.function, x, masks, explorer.rng)

    def _commit(self, block: Transitions, waits: bool) -> None:
        """Learn from one step of every env. If it ``waits``, slow updates are left for the end of the episode."""
        policy, explorer = self.policy, self.policy.explorer
        self._current_progress_remaining = max(1.0 - self.num_timesteps / self._total_timesteps, 0.0)
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        if not 0 <= learning_rate < np.inf:
            raise ValueError(f"The learning_rate schedule gave {learning_rate}; it must be finite and at least 0.")
        explorer.notice(block.reward)
        policy.contest.note(block)
        explorer.advance(self.n_envs)
        policy.task.epsilon, policy.task.randomness = explorer.rule.mixture(explorer.rate)
        (policy.learner.record if waits else policy.learner.update)(block, learning_rate)

    def dump_logs(self) -> None:
        """Write DQN's keys, the partition's under ``aggregation/``, and the planner's under ``planning/``."""
        record, estimator = self.logger.record, self.policy.estimator
        elapsed = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        record("rollout/exploration_rate", self.exploration_rate)
        record("train/learning_rate", self.lr_schedule(self._current_progress_remaining))
        record("train/loss", estimator.loss)
        record("train/n_updates", estimator.n_updates, exclude="tensorboard")
        for key, value in self.partition.statistics().items():
            record(f"aggregation/{key}", value)
        for key, value in self.policy.contest.statistics().items():
            record(f"planning/{key}", value)
        self.logger.dump(step=self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rollout", "_followed", "_given_partition", "_unseeded_env", "fixed_policy"]

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """
        As in SB3, but an earlier file stays whole until the new one is complete.

        The file holds the remembered transitions, unless ``exclude`` names ``"replay_buffer"``.
        """
        exclude, include = set(exclude or ()), set(include or ())
        if "replay_buffer" in include and self.replay_buffer is None:
            raise ValueError(f"Cannot include the replay_buffer: {self.policy.estimator.name} remembers no transitions.")
        with _writing(path, ".zip") as file, self.policy.saving_memory("replay_buffer" not in exclude - include):
            super().save(file, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls: type[A],
        path: File,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> A:
        """As in SB3; ``kwargs`` override the saved arguments. Loading can run code, so load only files that you trust."""
        known = cls._argument_names()
        drop_network_arguments(cls.__name__, {name: kwargs.pop(name) for name in list(kwargs) if name not in known}, known)
        schedule = {name: kwargs.pop(name) for name in ("exploration_initial_eps", "exploration_fraction") if name in kwargs}
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = integer("stats_window_size", kwargs.pop("stats_window_size"), 1)
        overrides = {name: kwargs.pop(name) for name in [*_SHARED, "partition"] if name in kwargs}
        model = super().load(path, None, "cpu", custom_objects, print_system_info, force_reset, _overrides=overrides, **kwargs)
        if overrides.get("seed") is not None:
            model.policy.reseed(model._lifetime_seed())
        for name, value in schedule.items():  # the Zoo passes its whole config again, which must not rewind the schedule
            if value is not None and (value := number(name, value, 0, 1)) != getattr(model, name):
                setattr(model, name, value)
                model.policy.explorer.rewind()
        if env is not None:
            model.set_env(env, force_reset)
        if vars(model).pop("_reconfigured", False):
            model.policy.learner.reconfigure()
        return model

    def save_replay_buffer(self, path: File) -> None:
        """Save the remembered transitions alone. An online estimator has none, and writes an empty buffer."""
        with _writing(path, ".pkl") as file:
            write_buffer(file, self.replay_buffer.state_dict() if self.replay_buffer else {})

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the remembered transitions. ``truncate_last_traj`` is for the Zoo's sake: episodes never run together."""
        with open_path(path, "r", suffix="pkl") if isinstance(path, str | Path) else nullcontext(path) as file:
            content = file.read()
        try:
            if state := read_buffer(content):
                self.policy.remember(state)
        except ValueError as error:
            raise ValueError(f"Cannot use the replay buffer {path}: {error}") from error


def _check_callback(callback: Any) -> None:
    """SB3 would find out only after the env has moved."""
    listed = isinstance(callback, list) and all(isinstance(each, BaseCallback) for each in callback)
    function = callable(callback) and not isinstance(callback, type)
    if not (callback is None or listed or function or isinstance(callback, BaseCallback)):
        raise TypeError(f"callback must be an instance of BaseCallback, a list of those, or a function; got {callback!r}")


def _writing(path: File, suffix: str) -> AbstractContextManager[Any]:
    return replacing(path, suffix) if isinstance(path, str | Path) else nullcontext(path)
