"""Models and replay buffers in files."""

import io
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv

from sb3_stateagg._utils.state import FORMAT_VERSION, check_version, replacing
from sb3_stateagg.configuration import ConfiguredAlgorithm
from sb3_stateagg.settings import integer
from sb3_stateagg.values import Fitted, Memory

A = TypeVar("A", bound="SavedAlgorithm")
File = str | Path | io.BufferedIOBase


def _writing(path: File, suffix: str) -> AbstractContextManager[Any]:
    return replacing(path, suffix) if isinstance(path, str | Path) else nullcontext(path)


class SavedAlgorithm(ConfiguredAlgorithm):
    """The part of an algorithm that reads and writes files."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rollout", "fixed_policy"]

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """As in SB3, but an earlier file stays whole until the new one is complete."""
        with _writing(path, ".zip") as file:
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
        cls._drop_network_arguments({name: kwargs.pop(name) for name in list(kwargs) if name not in cls._arguments()})
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = integer("stats_window_size", kwargs.pop("stats_window_size"), 1)
        env = None if env is None else maybe_make_env(env, 0)
        model = super().load(path, env, "cpu", custom_objects, print_system_info, force_reset, **kwargs)
        if kwargs.get("seed") is not None:
            model.policy.reseed(model.seed)
        return model

    def save_replay_buffer(self, path: File) -> None:
        """Save the remembered transitions. An online estimator has none, and writes an empty buffer."""
        memory = self.replay_buffer
        content = {"format_version": FORMAT_VERSION, "memory": memory.state_dict() if memory else None}
        with _writing(path, ".pkl") as file:
            save_to_pkl(file, content)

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
                estimator.remember(
                    Memory.restored(content["memory"], self.buffer_size, size, estimator.actions.n), fitted_to_it=True
                )
        except ValueError as error:
            raise ValueError(f"Cannot use the replay buffer {path}: {error}") from error

    @property
    def replay_buffer(self) -> Memory | None:
        """The remembered transitions of a fitted estimator."""
        estimator = self.policy.estimator
        return estimator.memory if isinstance(estimator, Fitted) else None
