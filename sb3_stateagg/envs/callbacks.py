"""The slow timescale, for algorithms that learn behind a wrapper."""

from collections.abc import Iterator, Sequence
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from sb3_stateagg.envs.wrappers import MODEL_ATTRIBUTE, VecAggregateObservation, partition_of
from sb3_stateagg.partitions.files import pack
from sb3_stateagg.settings import integer


def find_wrapper(env: Any) -> VecAggregateObservation | None:
    """The :class:`VecAggregateObservation` in a stack of wrappers, if there is one."""
    return unwrap_vec_wrapper(env, VecAggregateObservation)


class PartitionUpdateCallback(BaseCallback):
    """
    Adapt the partition of the training env's :class:`VecAggregateObservation` when its clock says so.

    It also shares the partition with the env of every ``EvalCallback`` beside it, stores it on the model so that
    every saved file holds it, and gives a loaded model's partition back to a new wrapper.

    :param freeze_after: stop adapting once the partition has seen this many observations
    :param eval_envs: other wrapped envs to share the partition with
    """

    def __init__(self, freeze_after: int | None = None, eval_envs: Sequence[VecEnv] = (), verbose: int = 0) -> None:
        super().__init__(verbose)
        self.freeze_after = None if freeze_after is None else integer("freeze_after", freeze_after, 1)
        self.eval_envs = eval_envs
        self.wrapper: VecAggregateObservation | None = None

    def _on_training_start(self) -> None:
        model, wrapper = self.model, find_wrapper(self.training_env)
        if wrapper is None:
            raise ValueError(
                "PartitionUpdateCallback needs a training env wrapped in VecAggregateObservation. "
                "ODAQ and PASASarsa adapt their own partition without it."
            )
        if hasattr(model, MODEL_ATTRIBUTE) and not wrapper.partition.n_adaptations:
            wrapper.partition = partition_of(model)
            model._last_obs = self.training_env.reset()  # type: ignore[assignment]  # the first reset met an empty partition
            if model._vec_normalize_env is not None:
                model._last_original_obs = model._vec_normalize_env.get_original_obs()
        self.wrapper, wrapper.learning, wrapper.linked = wrapper, True, True
        for env in [*self.eval_envs, *_eval_envs(self.locals.get("callback"))]:
            other = find_wrapper(env)
            if other is None:
                raise ValueError("The evaluation env must be wrapped in VecAggregateObservation, as the training env is.")
            other.partition, other.linked = wrapper.partition, True
        setattr(model, MODEL_ATTRIBUTE, pack(wrapper.partition))

    def _on_step(self) -> bool:
        assert self.wrapper is not None
        partition = self.wrapper.partition
        freeze = self.freeze_after is not None and partition.seen >= self.freeze_after and not partition.frozen
        if freeze or partition.until_due <= 0:
            partition.adapt()
            setattr(self.model, MODEL_ATTRIBUTE, pack(partition.freeze(freeze)))
            for key, value in partition.statistics().items():
                self.logger.record(f"aggregation/{key}", value)
        return True

    def _on_training_end(self) -> None:
        if self.wrapper is not None:
            self.wrapper.learning = self.wrapper.linked = False


def _eval_envs(callback: Any) -> Iterator[VecEnv]:
    """The ``eval_env`` of every callback in a tree of lists and events."""
    if hasattr(callback, "eval_env"):
        yield callback.eval_env
    for child in [*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)]:
        if isinstance(child, BaseCallback):
            yield from _eval_envs(child)
