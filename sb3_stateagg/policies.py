"""The SB3 policy: prediction in NumPy, and all learned state as tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_stateagg._utils.state import FORMAT_VERSION, State, Stateful, all_or_nothing, part_of
from sb3_stateagg.actors import Actor, Loops, Regulator
from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.agent.arguments import Arguments
from sb3_stateagg.agent.contest import Contest
from sb3_stateagg.agent.exploration import EXPLORATIONS, Exploration, Explorer
from sb3_stateagg.agent.learner import Learner
from sb3_stateagg.agent.migration import FORMAT_1_ARGUMENTS, migrate
from sb3_stateagg.agent.normalization import Normalization
from sb3_stateagg.agent.observations import ObservationCodec
from sb3_stateagg.partitions import ODAPartition, make_partition
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.notices import Source
from sb3_stateagg.settings import build, component
from sb3_stateagg.values import ESTIMATORS, Estimator, Fitted, Function, Memory, Task
from sb3_stateagg.values.actions import NO_MASKS
from sb3_stateagg.values.inheritance import Inheritance

ANNOUNCING_STEPS = 100  # between two looks at the data, so that very short calls of learn() stay cheap
#: A state has these keys only once the planner has trained, or a policy has been kept.
_OPTIONAL = "planner.units.", "planner.parameters.", "planner.schedule.", "kept.schedule.", "kept.function.", "kept.partition."

P = TypeVar("P", bound="AggregationPolicy")


class AggregationPolicy(BasePolicy):
    """
    A partition, the values on it, and the translation from and to the env's spaces.

    The algorithms build it; see :class:`~sb3_stateagg.base.AggregationAlgorithm` for the arguments.
    Saved files name this class by its import path, which therefore must not change.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.arguments = given = Arguments(**arguments)
        self.observations = ObservationCodec(observation_space, given.observation_names)
        self.normalization = Normalization(self.observations)
        coordinates = self.observations.coordinates

        default = "fitted_table" if coordinates.states else "fitted_gp"
        estimator = component("estimator", given.estimator or default, Estimator, ESTIMATORS)  # type: ignore[type-abstract]
        self.estimator = build(estimator, "estimator_kwargs", given.estimator_kwargs)
        if given.factored_actions and (given.joint_actions or not estimator.factored):
            raise ValueError("factored_actions needs the fitted_gp estimator, without joint_actions.")
        factored = given.factored_actions if estimator.factored else False
        self.action_codec = ActionCodec(action_space, given.action_levels, factored, given.joint_actions, given.action_names)
        actions = self.action_codec.actions

        rule = given.exploration or ("boltzmann" if estimator.factored else "epsilon_greedy")
        rule = rule if isinstance(rule, Exploration) else component("exploration", rule, Exploration, EXPLORATIONS)()
        if estimator.online and rule.mixture(0.5)[1]:
            raise ValueError(
                f"{rule.name} exploration takes its temperature from refits, which {estimator.name} does not have."
            )
        self.explorer = Explorer(rule, actions, not coordinates.states)
        self.reseed(given.seed)

        seed = int(self.explorer.rng.integers(2**48))
        self.partition = make_partition(
            given.partition, actions.extend(coordinates), given.max_cells, given.partition_kwargs, seed
        )
        if actions.joint and (coordinates.states or not isinstance(self.partition, Codebook)):
            raise ValueError("joint_actions needs codevectors: use ODAQ or SOMQ, on observations that are not Discrete.")
        _check_names(self.partition, self.estimator)
        self.task = Task(actions, given.gamma, given.buffer_size, given.refit_steps, given.on_policy)
        self.learner = Learner(self.partition, self.estimator, self.task, self._review)
        self.loops = Loops.of(given.setpoints, coordinates.names) if given.setpoints else None
        if self.loops and not (self.action_codec.continuous and all(self._plans())):
            raise ValueError("setpoints needs ODAQ with continuous actions, and with its planner on.")
        self.contest = Contest(self.estimator, self.explorer, len(coordinates), self._plans(), self.loops)
        self._past: np.ndarray | None = None  # a regulator's memory of the calls of predict() that bring none
        self._saves_memory, self._announced = True, 0

    def _plans(self) -> tuple[bool, bool]:
        """Whether the planner trains in a model that starts from nothing, and in one that has had demonstrations."""
        given, estimator = self.arguments, self.estimator
        able = isinstance(estimator, Fitted) and not (self.observations.coordinates.states or self.task.actions.joint)
        if given.planning is True and not able:
            raise ValueError(
                "planning=True needs fitted_gp or fitted_table, without joint_actions, on observations that are not Discrete."
            )
        if given.planning != "auto":
            return given.planning, given.planning
        # Whoever asks for a table wants one. And a rule of the user's own should choose every action.
        usual = able and estimator.factored and type(self.explorer.rule) in EXPLORATIONS.values()
        cold = self.action_codec.continuous and isinstance(self.partition, ODAPartition) and not given.on_policy
        return usual and cold, usual

    @property
    def actor(self) -> Actor:
        """What chooses the actions, as one whole version: the action values, a gain schedule, or a kept table."""
        return self.contest.actor

    @property
    def function(self) -> Function:
        """The action values, as one whole version. Read it once for answers that belong together."""
        return self.estimator.function

    @property
    def memory(self) -> Memory | None:
        """The remembered transitions of a fitted estimator."""
        return self.estimator.memory if isinstance(self.estimator, Fitted) else None

    def layout(self) -> dict[str, Any]:
        """The arguments that shape the learned state, as they took effect."""
        codec = self.action_codec
        return {
            "partition": self.partition.name,
            "estimator": self.estimator.name,
            "setpoints": self.arguments.setpoints,
            "joint_actions": codec.actions.joint,
            "action_levels": None if codec.continuous else codec.counts,
            "factored_actions": not codec.actions.listed,
        }

    def reseed(self, seed: int | None) -> None:
        """Seed training and, separately, prediction, so that evaluating cannot change what is learned."""
        self.explorer.rng, self.rng = np.random.default_rng(seed).spawn(2)

    def encode(self, observation: Any, row_name: str = "observation") -> tuple[np.ndarray, bool]:
        """Checked rows in the env's own units, and whether ``observation`` was a batch."""
        x, batched = self.observations.flatten(observation)
        if self.normalization.active:
            x = self.normalization.undo(x)
        self.partition.check(x, row_name)
        return x, batched

    def as_observed(self, x: np.ndarray) -> Any:
        """The inverse of :meth:`encode`: a batch as ``predict`` takes it."""
        active = self.normalization.active
        return self.observations.unflatten(self.normalization.apply(x) if active else x, floats=active)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The greedy action (the first, among ties), or an exploring one unless ``deterministic``. Learns nothing.

        :param state: a regulator's memory, as the last call returned it. Calls with neither this nor ``episode_start`` are
            taken as consecutive steps.
        :param episode_start: the rows whose memory starts afresh
        :param action_masks: which actions are allowed, as in sb3-contrib
        """
        x, batched = self.encode(observation)
        actor, masks = self.contest.actor, self.masks(action_masks, len(x))
        if isinstance(actor, Regulator):
            actor = actor.after(self._recall(actor.loops.blank(len(x), len(actor.start)), state, episode_start))
        action = actor.best(x, masks) if deterministic else self.explorer.choose_once(actor, x, masks, self.rng).action
        if isinstance(actor, Regulator):
            past = actor.remember(x, action)
            self._past, state = past if state is None and episode_start is None else self._past, (past,)
        actions = self.action_codec.decode(action)
        return (actions if batched else actions[0, ...]), state

    def _recall(self, blank: np.ndarray, state: tuple[np.ndarray, ...] | None, starts: np.ndarray | None) -> np.ndarray:
        """The memory that the arguments of :meth:`predict` stand for."""
        if state is None:
            return self._past if starts is None and self._past is not None and len(self._past) == len(blank) else blank
        if np.shape(state) != (1, *blank.shape):
            raise ValueError(f"state must be what predict() last returned for these {len(blank)} observations, or None.")
        return np.where(np.reshape(False if starts is None else starts, (-1, 1, 1)), blank, state[0])

    def masks(self, action_masks: np.ndarray | None, n: int) -> np.ndarray:
        """The user's masks for ``n`` observations, as functions take them."""
        return NO_MASKS if action_masks is None else self.action_codec.masks(action_masks, n)

    def announce_steps(self) -> None:
        """Warn of what was clipped, compressed or ignored in the model's own steps, unless that was done before."""
        steps, origin = self.explorer.steps, self.partition.notices.origin
        if abs(steps - self._announced) >= ANNOUNCING_STEPS:
            self._announced = steps
            self._announce(Source("step", origin + 1, steps - origin, origin))

    def announce_log(self, x: np.ndarray, numbers: np.ndarray, gaps: Sequence[object]) -> None:
        """
        The same for the log that was just fitted.

        :param x: its observations
        :param numbers: what the user calls their rows
        :param gaps: its own, of which it has already warned
        """
        source = Source("row", numbers, len(x), len(self.partition.notices.texts))
        self.partition.notices = replace(self.partition.notices.of_gaps(gaps, source), origin=self.explorer.steps)
        self._announce(source, x)

    def _announce(self, source: Source, x: np.ndarray | None = None) -> None:
        self.partition.announce(source, x)
        for fate, rows in self.estimator.changed_rewards().items():
            self.partition.notices = self.partition.notices.of_values("The reward", rows[:, 1], rows[:, 0], source, fate)

    def _review(self) -> None:
        if self.memory:
            self.explorer.review(self.memory.transitions, self.task, self.partition)
            self.contest.update()

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if th.jit.is_tracing() or th.compiler.is_compiling():  # a trace would record one action as a constant
            raise RuntimeError("This policy computes in NumPy, so torch cannot trace it. Use export.to_onnx or export.to_c.")
        if isinstance(observation, dict):
            arrays: Any = {key: value.cpu().numpy() for key, value in observation.items()}
        else:
            arrays = observation.cpu().numpy()
        return th.as_tensor(self.predict(arrays, deterministic=deterministic)[0])

    def forward(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Actions for a batch of tensors."""
        return self._predict(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, **self.arguments.as_dict()}

    @classmethod
    def load(cls: type[P], path: str, device: th.device | str = "auto") -> P:
        """Read a file that ``save`` wrote. Loading can run code, so load only files that you trust."""
        saved = th.load(path, map_location="cpu", weights_only=False)
        policy = cls(**FORMAT_1_ARGUMENTS | saved["data"])
        policy.load_state_dict(saved["state_dict"])
        return policy

    def _components(self) -> dict[str, Stateful]:
        """In the order of loading. The names say which kind of partition and estimator a state belongs to."""
        return {
            self.partition.name: self.partition,
            self.estimator.name: self.estimator,
            "explorer": self.explorer,
            "normalization": self.normalization,
            "planner": self.contest.planner,
            "kept": self.contest.kept,
            "turns": self.contest.turns,
        }

    def _state(self) -> State:
        parts = {
            f"{name}.{key}": array for name, part in self._components().items() for key, array in part.state_dict().items()
        }
        return {"format_version": np.array(FORMAT_VERSION), **parts}

    @contextmanager
    def saving_memory(self, wanted: bool) -> Iterator[None]:
        """Inside the block, ``state_dict()`` holds the memory only if it is ``wanted``."""
        self._saves_memory = wanted
        try:
            yield
        finally:
            self._saves_memory = True

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state = self._state()
        if self.memory and self._saves_memory:
            state |= {f"memory.{key}": array for key, array in self.memory.state_dict().items()}
            if inheritance := getattr(self.estimator, "inheritance", None):
                state |= {f"inheritance.{key}": array for key, array in inheritance.state_dict().items()}
        destination.update({prefix + key: th.from_numpy(array) for key, array in state.items()})

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        """
        Adopt a state of any number of cells, or change nothing. With ``strict=False``, absent entries stay as they are.

        The memory may always be absent. The values then count as evidence until new transitions outweigh them.
        """
        components, present, part = self._components(), self._state(), "header"
        try:
            arrays = {key: th.as_tensor(value).cpu().numpy() for key, value in state_dict.items()}
            given = migrate(arrays, getattr(self.estimator, "noise", 0.0))
            own = {key for key in given if not (key.startswith(("memory.", "inheritance.")) and self.memory is not None)}
            missing, unexpected = (
                sorted(key for key in keys if not key.startswith(_OPTIONAL))
                for keys in (set(present) - own, own - set(present))
            )
            if strict and (missing or unexpected):
                raise RuntimeError(
                    f"The saved state does not fit this model ({self.partition.name} with {self.estimator.name}). "
                    "It is damaged, or was learned with another algorithm or estimator. "
                    f"Missing keys: {missing}. Unexpected keys: {unexpected}."
                )
            if (cells := len(given.get(f"{self.partition.name}.centres", ()))) > self.partition.max_cells:
                raise RuntimeError(
                    f"The saved model has {cells} cells, so max_cells cannot be {self.partition.max_cells}. Use shrink()."
                )
            required = {key: array for key, array in present.items() if not key.startswith(_OPTIONAL)}
            moved = any(key.startswith(f"{self.partition.name}.") for key in given)
            with all_or_nothing(*components.values()):
                for part, each in components.items():
                    if any(key.startswith(f"{part}.") for key in given) or (each is self.estimator and moved):
                        each.load_state_dict(part_of(required | given, part))
                if memory := part_of(given, part := "memory"):
                    self.remember(memory)
                if (evidence := part_of(given, part := "inheritance")) and isinstance(self.estimator, Fitted):
                    self.estimator.inheritance = Inheritance.restored(
                        evidence, len(self.observations.coordinates), self.task.actions
                    )
        except (ValueError, KeyError) as error:  # SB3's load() would mistake a ValueError for an old DQN file
            raise RuntimeError(
                f"The saved state is damaged or does not fit this model. In its {part} part, {error}"
            ) from error
        return th.nn.modules.module._IncompatibleKeys(missing, unexpected)

    def remember(self, state: State) -> None:
        """Replace the memory of a fitted estimator by a saved one."""
        if isinstance(self.estimator, Fitted):
            size = len(self.observations.coordinates)
            self.estimator.remember(Memory.restored(state, self.task.buffer_size, size, self.task.actions))


def _check_names(*parts: Stateful) -> None:
    """Saved state is filed under these names, so a clash would lose some of it."""
    taken = ["explorer", "normalization", "planner", "kept", "turns", "memory", "inheritance"]
    for part in parts:
        name = getattr(part, "name", "")
        if not name or "." in name or name in taken:
            raise ValueError(f"Give {type(part).__name__} a class attribute `name`, with no dot and none of {taken}.")
        taken.append(name)


MlpPolicy = MultiInputPolicy = AggregationPolicy
