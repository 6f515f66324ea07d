"""An outside controller as the behaviour of a rollout."""

from typing import Any

import numpy as np

from sb3_stateagg.agent.controllers import Controller
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice


class Teacher:
    """A :class:`~sb3_stateagg.agent.controllers.Controller` whose actions and masks are coded as ``policy`` codes them."""

    def __init__(self, source: Any, policy: AggregationPolicy, name: str, deterministic: bool = False) -> None:
        self.controller, self.policy = Controller(source, policy.action_space, name, deterministic), policy

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, starts: np.ndarray | None) -> Choice:
        """Its choices, as a :data:`~sb3_stateagg.agent.rollout.Behaviour`."""
        policy, codec, normalization = self.policy, self.policy.action_codec, self.policy.normalization
        raw = policy.observations.unflatten(x) if normalization.active else None if normalization.hidden else obs
        rows, probability = self.controller(
            obs, raw, codec.env_masks(masks) if masks.size else None, starts, policy.explorer.rng, len(x)
        )
        action = codec.encode(rows)
        certain = starts is not None and masks.size  # the mask of an episode's last state is a guess
        if certain and not np.take_along_axis(masks, codec.actions.terms(action)[0], axis=1).all():
            raise ValueError(f"{self.controller.name} chose an action that the env's action_masks() forbids")
        return Choice(action, probability, np.ones(len(x)))
