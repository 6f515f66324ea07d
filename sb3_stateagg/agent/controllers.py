"""The one adapter for outside controllers: functions and SB3 models. It needs no torch, since logs use it too."""

import warnings
from inspect import signature
from typing import Any

import numpy as np
from gymnasium import spaces


class Controller:
    """
    Asks an SB3 model, or a function of one observation, for an action in each env.

    A model gets what it was trained on: its recurrent state, the masks, and observations normalised as they were then.
    For Discrete actions a function may return a probability per action instead of an action.

    :param source: the model or the function
    :param name: what the user calls it, for errors
    :param deterministic: for a model's ``predict``
    """

    def __init__(self, source: Any, space: spaces.Space, name: str, deterministic: bool) -> None:
        if not (callable(source) or hasattr(source, "predict")) or isinstance(source, type):
            raise ValueError(f"{name} must be a callable or an SB3 model, got {source!r}")
        self.source, self.space, self.name, self.deterministic = source, space, name, deterministic
        self._state = None
        if hasattr(source, "predict"):
            parameters = signature(source.predict).parameters
            open_ended = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
            self._accepted = {*parameters, *("state", "episode_start", "deterministic") * open_ended}

    def __call__(
        self, obs: Any, raw: Any, masks: np.ndarray | None, starts: np.ndarray | None, rng: np.random.Generator, n: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """
        A flat row of each env's action, and the chance with which it was chosen.

        :param obs: as the envs give it
        :param raw: the same before any ``VecNormalize``: ``obs`` itself if there is none, and None if it cannot be undone
        :param masks: a row for each env, in sb3-contrib's layout
        :param starts: the envs in which an episode begins. None only asks what would come next, and moves no state on.
        :param n: the number of envs; None for one observation that is not in a batch
        """
        if not hasattr(self.source, "predict"):
            each = [obs] if n is None else [_pick(obs, i) for i in range(n)]
            drawn = [self._drawn(self.source(one), None if masks is None else masks[i], rng) for i, one in enumerate(each)]
            return np.vstack([self._rows(answer, 1) for answer, _ in drawn]), np.array([chance for _, chance in drawn])
        n = n or 1
        begin = np.zeros(n, bool) if starts is None else starts
        offered = {"state": None if begin.all() else self._state, "episode_start": begin, "deterministic": self.deterministic}
        offered |= {} if masks is None else {"action_masks": masks}
        options = {key: value for key, value in offered.items() if key in self._accepted}
        answer, state = self.source.predict(self._as_trained(obs, raw), **options)
        if starts is not None:
            self._state = state
        return self._rows(answer, n), np.ones(n)

    def _as_trained(self, obs: Any, raw: Any) -> Any:
        model = self.source
        if raw is None:
            return obs
        if hasattr(policy := getattr(model, "policy", model), "as_observed"):  # one of ours, which saves the statistics
            return policy.as_observed(policy.observations.flatten(raw)[0]) if policy.normalization.active else raw
        if not hasattr(model, "get_vec_normalize_env"):
            return obs
        wrapper, on_policy = model.get_vec_normalize_env(), hasattr(model, "rollout_buffer")
        if wrapper is not None and not (wrapper.norm_obs and wrapper.observation_space != model.observation_space):
            return wrapper.normalize_obs(raw)
        # A file does not hold the wrapper. Only an on-policy model's shows that there was one.
        if wrapper is None and not (on_policy and model._last_original_obs is not None):
            return raw if on_policy or model.get_env() is not None else obs
        if raw is obs:
            warnings.warn(
                f"{self.name} was trained under VecNormalize, and gets observations that are not normalised. "
                "Unless that had norm_obs=False, its actions are wrong: wrap the env as in its training, "
                "with VecNormalize.load(statistics, env).",
                stacklevel=2,
            )
        return obs

    def _drawn(self, answer: Any, mask: np.ndarray | None, rng: np.random.Generator) -> tuple[Any, float]:
        """A function's action, or one drawn from its probabilities of the allowed ones."""
        space = self.space
        if not isinstance(space, spaces.Discrete) or np.shape(answer) != (space.n,) or space.n == 1:
            return answer, 1.0
        chances = np.asarray(answer, float)
        if not (chances.min() >= 0 and abs(chances.sum() - 1) < 1e-4):
            raise ValueError(f"{self.name} returned {answer}, which is neither an action nor probabilities")
        if mask is not None and chances[mask].any():
            chances = chances * mask
        total = chances.cumsum()
        index = total.searchsorted(total[-1] * rng.random(), "right")
        return space.start + index, chances[index] / total[-1]

    def _rows(self, answer: Any, n: int) -> np.ndarray:
        try:
            return np.asarray(answer, float).reshape(n, np.prod(self.space.shape or (), dtype=int))
        except (TypeError, ValueError):
            raise ValueError(f"{self.name} must return one action of {self.space} for each observation: {answer!r}") from None


def _pick(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: part[index] for key, part in batch.items()}
    return tuple(part[index] for part in batch) if isinstance(batch, tuple) else batch[index]
