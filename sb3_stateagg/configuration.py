"""The arguments that every algorithm takes: check them, and build the policy from them."""

import warnings
from inspect import signature
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_stateagg.agent.spaces import MAX_ACTIONS, ActionCodec, ObservationCodec
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.settings import flag, integer, keywords, number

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
NETWORK_LEARNING_RATE = 0.005


class ConfiguredAlgorithm(BaseAlgorithm):
    """
    The constructor of :class:`~sb3_stateagg.base.AggregationAlgorithm`.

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
            self._policy_class(policy),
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
        if _init_setup_model:
            if env is None:
                raise ValueError("env is None: give an environment, or use load().")
            self._setup_model()

    @classmethod
    def _policy_class(cls, policy: str | type[AggregationPolicy]) -> type[BasePolicy]:
        if isinstance(policy, str) and policy not in cls.policy_aliases:
            raise ValueError(f"Policy {policy} unknown. Use one of {', '.join(cls.policy_aliases)}; they are the same.")
        return cls.policy_aliases[policy] if isinstance(policy, str) else policy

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
        parameters = signature(ConfiguredAlgorithm).parameters.values()
        return [each.name for each in parameters if each.kind != each.VAR_KEYWORD and not each.name.startswith("_")]

    def _setup_model(self) -> None:
        # load() writes attributes behind __init__'s back, so this is the place to check them.
        if not issubclass(self.policy_class, AggregationPolicy):
            raise ValueError(f"{type(self).__name__} needs an AggregationPolicy, and this is a {self.policy_class.__name__}.")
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
        if getattr(self.policy.estimator, "step_decay", 0) and 0 < self.lr_schedule(1.0) < NETWORK_LEARNING_RATE:
            warnings.warn(f"This learning_rate suits a neural network; {self.estimator} needs about 0.1 to 1.", stacklevel=3)
        if self.max_cells is not None:
            self.max_cells = integer("max_cells", self.max_cells)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.policy.reseed(seed)
