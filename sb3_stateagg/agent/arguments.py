"""The arguments that every algorithm takes, checked and in their plain form."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

from sb3_stateagg.agent.actions import MAX_ACTIONS
from sb3_stateagg.settings import Settings, choice, integer, keywords, names, setting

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
EPISODIC_REFIT_STEPS = 100  # the least between two refits that wait for the end of an episode


@dataclass(eq=False, kw_only=True)
class Arguments(Settings):
    """What a policy is built from. :class:`~sb3_stateagg.base.AggregationAlgorithm` describes each."""

    partition: Any = "oda"
    estimator: Any = None
    exploration: Any = None
    planning: Any = False
    setpoints: Any = None
    max_cells: int | None = setting(None)
    partition_kwargs: Any = None
    estimator_kwargs: Any = None
    joint_actions: bool = setting(False)
    factored_actions: bool | None = setting(None)
    action_levels: int | None = setting(None, 2, MAX_ACTIONS)
    observation_names: Any = None
    action_names: Any = None
    gamma: float = setting(0.99, 0, 1)
    buffer_size: int = setting(100_000, 1)
    train_freq: Any = 1000
    on_policy: bool = setting(False)
    seed: int | None = setting(None, 0, 2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        planning = choice("planning", self.planning, ("auto", "true", "false"))
        self.planning = planning if planning == "auto" else planning == "true"
        self.setpoints = keywords("setpoints", self.setpoints)
        self.partition_kwargs = keywords("partition_kwargs", self.partition_kwargs)
        self.estimator_kwargs = keywords("estimator_kwargs", self.estimator_kwargs)
        self.observation_names = names("observation_names", self.observation_names)
        self.action_names = names("action_names", self.action_names)
        count, *unit = self.train_freq if isinstance(self.train_freq, tuple | list) else (self.train_freq, "step")
        episodic = choice("train_freq's unit", " ".join(map(str, unit)), ("step", "episode")) == "episode"
        count = integer("train_freq", count, 1)
        self.train_freq = (count, "episode") if episodic else count
        self.refit_steps, self.refit_episodes = (EPISODIC_REFIT_STEPS, count) if episodic else (count, 0)

    def as_dict(self) -> dict[str, Any]:
        """Keywords that build the same again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def drop_network_arguments(algorithm: str, given: dict[str, Any], known: list[str]) -> None:
    """Warn of those that only a neural network needs, and refuse all others."""
    for name in given:
        if name not in NETWORK_ARGUMENTS:
            raise TypeError(f"{algorithm} has no argument {name!r}. It takes: {', '.join(known)}")
    ignored = [name for name, value in given.items() if value]
    if ignored:
        warnings.warn(f"{algorithm} has no Q-network, so it ignores {', '.join(ignored)}.", stacklevel=3)
