"""Ask another controller for its actions."""

from inspect import signature
from typing import Any

import numpy as np

from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice


class Teacher:
    """
    An SB3 model, or a callable that takes one observation.

    For Discrete actions the callable may return a probability per action instead of an action.

    :param name: what the user calls it, for errors
    :param deterministic: for a model's ``predict``
    """

    def __init__(self, controller: Any, policy: AggregationPolicy, name: str, deterministic: bool = False) -> None:
        if not (callable(controller) or hasattr(controller, "predict")):
            raise ValueError(f"{name} must be a callable or an SB3 model, got {controller!r}")
        self.controller, self.policy, self.name = controller, policy, name
        accepted = signature(controller.predict).parameters if hasattr(controller, "predict") else {}
        self._maskable = "action_masks" in accepted
        self._options = {"deterministic": deterministic} if "deterministic" in accepted else {}

    def __call__(self, obs: Any, x: np.ndarray, masks: np.ndarray, per_env: bool) -> Choice:
        """Its choices for a batch of observations. Only those of the envs (``per_env``) have masks that are certain."""
        codec, n = self.policy.action_codec, len(x)
        if hasattr(self.controller, "predict"):
            options = {"action_masks": codec.env_masks(masks)} if masks.size and self._maskable else {}
            action, probability = codec.encode(self.controller.predict(obs, **self._options, **options)[0]), np.ones(n)
        else:
            actions, probabilities = zip(*[self._call(_one(obs, i)) for i in range(n)], strict=True)
            action, probability = np.concatenate(actions), np.array(probabilities)
        if len(action) != n:
            raise ValueError(f"{self.name} must return one action of {codec.space} for each observation")
        if per_env and masks.size and not np.take_along_axis(masks, codec.actions.terms(action)[0], axis=1).all():
            raise ValueError(f"{self.name} chose an action that the env's action_masks() forbids")
        return Choice(action, probability, np.ones(n))

    def _call(self, obs: Any) -> tuple[np.ndarray, float]:
        codec, answer = self.policy.action_codec, np.asarray(self.controller(obs))
        if codec.space.shape or answer.shape != (codec.actions.width,) or answer.size == 1:
            return codec.encode(answer), 1.0
        if not (answer.min() >= 0 and abs(answer.sum() - 1) < 1e-4):
            raise ValueError(f"{self.name} returned {answer}, which is neither an action nor probabilities")
        total = answer.cumsum()
        action = total.searchsorted([total[-1] * self.policy.explorer.rng.random()], "right")
        return action, answer[action[0]]


def _one(batch: Any, i: int) -> Any:
    if isinstance(batch, dict):
        return {key: value[i] for key, value in batch.items()}
    return tuple(value[i] for value in batch) if isinstance(batch, tuple) else batch[i]
