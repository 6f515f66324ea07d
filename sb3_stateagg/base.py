"""The SB3 algorithm that every preset shares, with the package's only learning loop."""

import io
import time
import warnings
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import safe_mean

from sb3_stateagg.inspection import Inspection
from sb3_stateagg.partitions import Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.rollout import Choice, Rollout, ask_fixed_policy
from sb3_stateagg.settings import flag, integer, keywords, number
from sb3_stateagg.spaces import MAX_ACTIONS, ActionCodec, ObservationCodec
from sb3_stateagg.state import FORMAT_VERSION, check_version, replacing
from sb3_stateagg.values import Fitted, Memory, Transitions

A = TypeVar("A", bound="AggregationAlgorithm")
File = str | Path | io.BufferedIOBase

#: DQN's arguments that only mean something to a neural network. They are accepted, so that its scripts run.
NETWORK_ARGUMENTS = (
    "batch_size",
    "tau",
    "gradient_steps",
    "target_update_interval",
    "max_grad_norm",
    "n_steps",
    "optimize_memory_usage",
    "replay_buffer_class",
    "replay_buffer_kwargs",
    "policy_kwargs",
)
ROLLOUT_STEPS = 1000  # between on_rollout_start and on_rollout_end


class AggregationAlgorithm(Inspection, BaseAlgorithm):
    """
    Temporal-difference learning on a partition that adapts on a slower timescale.

    :param policy: ``"AggregationPolicy"``, or its aliases ``"MlpPolicy"`` and ``"MultiInputPolicy"``
    :param env: the environment, or its registered id
    :param learning_rate: the step size of ``td_table`` and ``td_gp``, or a schedule; fitted estimators have none
    :param buffer_size: how many transitions a fitted estimator remembers
    :param learning_starts: steps of purely random actions, in the model's life
    :param gamma: the discount factor
    :param train_freq: transitions between refits; fewer at first, and more once the memory is large
    :param exploration_fraction: the share of all training, earlier calls of ``learn()`` included, over which epsilon falls
    :param exploration_initial_eps: epsilon at first
    :param exploration_final_eps: epsilon from then on
    :param max_cells: the most cells; the default depends on the partition and the observation space
    :param estimator: ``fitted_gp``, ``fitted_table``, ``td_gp`` or ``td_table``
    :param partition_kwargs: the partition's own settings
    :param estimator_kwargs: the estimator's own settings
    :param joint_actions: place codevectors in the joint state-action space, as the ODA paper does
    :param action_levels: values per coordinate of Box actions, bounds included
    :param fixed_policy: for the SARSA algorithms, a callable or SB3 model to follow and evaluate. It is not saved.
    :param stats_window_size: episodes in the logged means
    :param tensorboard_log: the folder for TensorBoard
    :param verbose: 0 for silence, 1 for tables of logs
    :param seed: for the env and every random choice
    :param device: accepted for SB3's sake; everything runs on the CPU
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("AggregationPolicy", "MlpPolicy", "MultiInputPolicy"), AggregationPolicy
    )
    policy: AggregationPolicy

    #: What a preset chooses: the partition family, SARSA or Q-learning, and the estimator if not the best for the space.
    partition_name: ClassVar[str]
    on_policy: ClassVar[bool] = False
    default_estimator: ClassVar[str | None] = None

    def __init__(
        self,
        policy: str | type[AggregationPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1.0,
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        *,
        gamma: float = 0.995,
        train_freq: int | tuple[int, str] = 1000,
        exploration_fraction: float = 0.8,
        exploration_initial_eps: float = 0.35,
        exploration_final_eps: float = 0.02,
        max_cells: int | None = None,
        estimator: str | None = None,
        partition_kwargs: dict[str, Any] | None = None,
        estimator_kwargs: dict[str, Any] | None = None,
        joint_actions: bool = False,
        action_levels: int | None = None,
        fixed_policy: Any = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **network_arguments: Any,
    ) -> None:
        self._drop_network_arguments(network_arguments)
        if env is not None:  # refuse a space before SB3 allocates for it, or words the refusal its own way
            env = maybe_make_env(env, verbose)
            if isinstance(env.observation_space, spaces.Space):
                ObservationCodec(env.observation_space), ActionCodec(env.action_space, 2)
        super().__init__(
            self._get_policy_from_name(policy) if isinstance(policy, str) else policy,
            env,
            learning_rate,
            stats_window_size=integer("stats_window_size", stats_window_size, 1),
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu",
            support_multi_env=True,
            seed=seed,
        )
        self.algorithm_name = self._preset()
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.gamma = gamma
        self.train_freq = train_freq
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.max_cells = max_cells
        self.estimator = self.default_estimator if estimator is None else estimator
        self.partition_kwargs = partition_kwargs
        self.estimator_kwargs = estimator_kwargs
        self.joint_actions = joint_actions
        self.action_levels = action_levels
        self.fixed_policy = fixed_policy
        self._rollout: Rollout | None = None
        if _init_setup_model:
            if env is None:
                raise ValueError("env is None: give an environment, or use load().")
            self._setup_model()

    @classmethod
    def _preset(cls) -> str:
        """The name of the preset that this class is, or derives from."""
        return next(base.__name__ for base in reversed(cls.__mro__) if "partition_name" in vars(base))

    @classmethod
    def _drop_network_arguments(cls, arguments: dict[str, Any]) -> None:
        for name in arguments:
            if name not in NETWORK_ARGUMENTS:
                raise TypeError(f"{cls.__name__} has no argument {name!r}. It takes: {', '.join(cls._arguments())}")
        ignored = [name for name, value in arguments.items() if value]
        if ignored:
            warnings.warn(f"{cls.__name__} has no neural network, so it ignores {', '.join(ignored)}.", stacklevel=3)

    @staticmethod
    def _arguments() -> list[str]:
        return [name for name in AggregationAlgorithm.__init__.__annotations__ if name[0] != "_"][:-2]

    def _setup_model(self) -> None:
        # load() writes attributes behind __init__'s back, so this is the place to check them.
        if self.algorithm_name != self._preset():
            raise ValueError(f"This file holds a {self.algorithm_name} model: open it with {self.algorithm_name}.load().")
        if not callable(self.learning_rate):
            self.learning_rate = number("learning_rate", self.learning_rate, 0.0)
        self.buffer_size = integer("buffer_size", self.buffer_size, 1)
        self.learning_starts = integer("learning_starts", self.learning_starts, 0)
        if isinstance(self.train_freq, tuple | list):
            if list(self.train_freq[1:]) != ["step"]:
                raise ValueError(f"train_freq must be a number of steps, got {self.train_freq!r}")
            self.train_freq = self.train_freq[0]
        self.train_freq = integer("train_freq", self.train_freq, 1)
        for name in ("gamma", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"):
            setattr(self, name, number(name, getattr(self, name), 0, 1))
        if self.action_levels is not None:
            self.action_levels = integer("action_levels", self.action_levels, 2, MAX_ACTIONS)
        if self.seed is not None:
            self.seed = integer("seed", self.seed, 0, 2**32 - 1)
        self.joint_actions = flag("joint_actions", self.joint_actions)
        self.partition_kwargs = keywords("partition_kwargs", self.partition_kwargs)
        self.estimator_kwargs = keywords("estimator_kwargs", self.estimator_kwargs)
        if self.fixed_policy is not None:
            if not self.on_policy:
                raise ValueError("Q-learning values the greedy policy. To evaluate fixed_policy, use PASASarsa or GridSarsa.")
            if not (callable(self.fixed_policy) or hasattr(self.fixed_policy, "predict")):
                raise ValueError(f"fixed_policy must be a callable or an SB3 model, got {self.fixed_policy!r}")

        self._setup_lr_schedule()
        super().set_random_seed(self.seed)
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space,
            self.action_space,
            self.lr_schedule,
            partition=self.partition_name,
            estimator=self.estimator,
            max_cells=self.max_cells,
            partition_kwargs=self.partition_kwargs,
            estimator_kwargs=self.estimator_kwargs,
            joint_actions=self.joint_actions,
            action_levels=self.action_levels,
            seed=self.seed,
            gamma=self.gamma,
            buffer_size=self.buffer_size,
            train_freq=self.train_freq,
        )
        self.estimator = self.policy.estimator.name
        if self.max_cells is not None:
            self.max_cells = integer("max_cells", self.max_cells)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.policy.reseed(seed)

    @property
    def partition(self) -> Partition:
        """The live partition. Values follow if it is adapted; ``freeze()`` stops it from changing."""
        return self.policy.partition

    @property
    def exploration_rate(self) -> float:
        """Epsilon, as ``predict(deterministic=False)`` uses it. ``learn()`` sets it at every step."""
        return self.policy.explorer.rate

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        self.policy.explorer.rate = number("exploration_rate", rate, 0, 1)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As for DQN, with ``action_masks`` as in sb3-contrib."""
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def learn(
        self: A,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> A:
        """As for DQN. Cells, values, temperature and epsilon carry on from where they were."""
        if self.env is None:
            raise ValueError("The model has no env: pass env= to load(), or call set_env().")
        tb_log_name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(
            integer("total_timesteps", total_timesteps, 0), callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if total_timesteps > self.num_timesteps:
            self._plan_exploration(total_timesteps - self.num_timesteps)
        callback.on_training_start(locals(), globals())
        try:
            rollout, going = self._resume_rollout(), True
            while going and self.num_timesteps < total_timesteps:
                callback.on_rollout_start()
                stop = min(self.num_timesteps + ROLLOUT_STEPS, total_timesteps)
                while going and self.num_timesteps < stop:
                    block, actions, new_obs, rewards, dones, infos = rollout.step()
                    self._commit(block, new_obs, dones)
                    self._update_info_buffer(infos, dones)
                    callback.update_locals(
                        {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
                    )
                    going = bool(callback.on_step())
                    for _ in range(dones.tolist().count(True)):
                        self._episode_num += 1
                        if log_interval and self._episode_num % log_interval == 0:
                            self.dump_logs()
                callback.on_rollout_end()
        except BaseException:
            self._last_obs = None  # the env may be a step ahead of us, so the next learn() must reset it
            raise
        callback.on_training_end()
        return self

    def _resume_rollout(self) -> Rollout:
        """SARSA's pending actions outlive a call of ``learn()`` unless the env was reset."""
        assert self.env is not None
        sampled = self.on_policy and (self.policy.estimator.online or self.fixed_policy is not None)
        before = self._rollout
        self._rollout = Rollout(self.env, self._vec_normalize_env, self.policy, self._last_obs, self._behave, sampled)
        if sampled and before is not None and before.obs is self._last_obs:
            self._rollout.pending = before.pending
        return self._rollout

    def _behave(self, obs: Any, x: np.ndarray, masks: np.ndarray, per_env: bool) -> Choice:
        policy = self.policy
        if self.fixed_policy is not None:
            return ask_fixed_policy(self.fixed_policy, policy, obs, per_env, masks)
        explorer = policy.explorer
        epsilon = 1.0 if explorer.steps < self.learning_starts else explorer.rate
        hold = per_env and not policy.observations.coordinates.states
        return Choice(*explorer.choose(policy.estimator.q_values(x), masks, epsilon, hold))

    def _commit(self, block: Transitions, new_obs: Any, dones: np.ndarray) -> None:
        """Learn from one step of every env, so that callbacks find a consistent model."""
        self.num_timesteps += self.n_envs
        self._last_obs, self._last_episode_starts = new_obs, dones
        self._current_progress_remaining = max(1.0 - self.num_timesteps / self._total_timesteps, 0.0)
        rate = self._schedule_exploration(self.n_envs)
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        self.policy.learner.update(block, learning_rate, rate if self.on_policy else 0.0)

    def _plan_exploration(self, budget: int) -> None:
        """Epsilon carries on, unless this call is most of the model's life: then a short trial run must not end exploring."""
        explorer = self.policy.explorer
        self._exploration_steps = self.exploration_fraction * (explorer.steps + budget)
        if budget > explorer.steps and self._exploration_steps:
            explorer.progress = min(explorer.progress, explorer.steps / self._exploration_steps)
        self._schedule_exploration(0)

    def _schedule_exploration(self, steps: int) -> float:
        explorer = self.policy.explorer
        explorer.steps += steps
        if explorer.progress < 1:
            due = explorer.steps / self._exploration_steps if self._exploration_steps else 1.0
            explorer.progress = min(max(explorer.progress, due), 1.0)
        final = self.exploration_final_eps
        explorer.rate = final + (1 - explorer.progress) * (self.exploration_initial_eps - final)
        return explorer.rate

    def dump_logs(self) -> None:
        """Write DQN's keys, and the partition's under ``aggregation/``."""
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
        self.logger.dump(step=self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rollout", "fixed_policy"]

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """As in SB3, but an earlier file stays whole until the new one is complete."""
        if isinstance(path, str | Path):
            with replacing(path, ".zip") as file:
                super().save(file, exclude, include)  # type: ignore[arg-type]
        else:
            super().save(path, exclude, include)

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
        cls._drop_network_arguments({name: kwargs.pop(name) for name in list(kwargs) if name not in cls._arguments()})
        env = None if env is None else maybe_make_env(env, 0)
        model = super().load(path, env, "cpu", custom_objects, print_system_info, force_reset, **kwargs)
        if kwargs.get("seed") is not None:
            model.policy.reseed(model.seed)
        return model

    def save_replay_buffer(self, path: File) -> None:
        """Save the remembered transitions. An online estimator has none, and writes an empty buffer."""
        memory = self.replay_buffer
        content = {"format_version": FORMAT_VERSION, "memory": memory.state_dict() if memory else None}
        if isinstance(path, str | Path):
            with replacing(path, ".pkl") as file:
                save_to_pkl(file, content)  # type: ignore[arg-type]
        else:
            save_to_pkl(path, content)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the remembered transitions. ``truncate_last_traj`` is for the Zoo's sake: episodes never run together."""
        content = load_from_pkl(path)
        try:
            if not isinstance(content, dict) or "memory" not in content:
                raise ValueError("it was not written by sb3_stateagg")
            check_version(content["format_version"])
            estimator = self.policy.estimator
            if isinstance(estimator, Fitted) and content["memory"] is not None:
                size = len(self.policy.observations.coordinates)
                estimator.remember(Memory.restored(content["memory"], self.buffer_size, size, estimator.actions.n))
        except ValueError as error:
            raise ValueError(f"Cannot use the replay buffer {path}: {error}") from error

    @property
    def replay_buffer(self) -> Memory | None:
        """The remembered transitions of a fitted estimator."""
        estimator = self.policy.estimator
        return estimator.memory if isinstance(estimator, Fitted) else None
