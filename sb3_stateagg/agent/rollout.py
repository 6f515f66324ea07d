"""Turn the steps of a VecEnv into transitions."""

from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_stateagg.partitions.coordinates import MAX_MAGNITUDE
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Transitions


class Choice(NamedTuple):
    """An action number per env, and the chance with which each was chosen."""

    action: np.ndarray
    probability: np.ndarray


#: (observations as the env gave them, the same as rows, masks, whether they are one per env) -> choice
Behaviour = Callable[[Any, np.ndarray, np.ndarray, bool], Choice]


class Rollout:
    """
    Where each env stands between two steps.

    :param sampled: the target follows the action taken next (SARSA), so that action is chosen before the update
    """

    def __init__(
        self,
        env: VecEnv,
        normalizer: VecNormalize | None,
        policy: AggregationPolicy,
        obs: Any,
        behave: Behaviour,
        sampled: bool,
    ) -> None:
        self.env, self.normalizer, self.policy, self.behave, self.sampled = env, normalizer, policy, behave, sampled
        n = env.num_envs
        self.masked = env.has_attr("action_masks")
        self._going_on = np.zeros(n, bool), np.full(n, n), np.full(n, -1)  # terminated, follow and next_action
        self._no_masks = np.zeros((n, 0), bool)
        policy.normalization.follow(normalizer)
        self.obs, self.x, self.masks = obs, policy.encode(obs, "env")[0], self._masks()
        self.pending: Choice | None = None

    def step(self) -> tuple[Transitions, np.ndarray, Any, np.ndarray, np.ndarray, Any]:
        """Step every env. Returns the transitions, the env's actions, and what ``VecEnv.step`` returned."""
        policy = self.policy
        action, probability = self.pending or self.behave(self.obs, self.x, self.masks, True)
        actions = policy.action_codec.table.take(action, 0)
        obs, rewards, dones, infos = self.env.step(actions)

        reward = np.array(rewards, np.float64)
        if self.normalizer is not None:
            policy.normalization.follow(self.normalizer)
            if self.normalizer.norm_reward:  # as DQN does: a scale that drifts would set old rewards against new ones
                reward[:] = self.normalizer.get_original_reward()
        for i, value in enumerate(reward.tolist()):
            if not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
                raise ValueError(f"In env {i}, the reward is {value}; it must be finite.")
        x, masks = policy.encode(obs, "env")[0], self._masks()
        ended = True in dones.tolist()
        block = Transitions._make((self.x, action, reward, x, *self._going_on, masks, probability))
        if ended:
            block = self._end_episodes(block, dones, infos)
        if self.sampled:
            self.pending = self.behave(obs, x, masks, True)
            next_action = self.pending.action.copy() if ended else self.pending.action
            for i in np.flatnonzero(dones & ~block.terminated).tolist() if ended else ():
                last = infos[i]["terminal_observation"]
                row = block.rows(slice(i, i + 1))
                next_action[i] = self.behave(last, row.next_obs, policy.estimator.next_masks(row), False).action[0]
            block = block._replace(next_action=next_action)
        self.obs, self.x, self.masks = obs, x, masks
        return block, actions, obs, rewards, dones, infos

    def _masks(self) -> np.ndarray:
        if not self.masked:
            return self._no_masks
        return self.policy.action_codec.masks(self.env.env_method("action_masks"), self.env.num_envs)

    def _end_episodes(self, block: Transitions, dones: np.ndarray, infos: Any) -> Transitions:
        """The env has already been reset: put the episode's real last state in place of the next one's first."""
        policy = self.policy
        next_obs, terminated, masks = block.next_obs.copy(), block.terminated.copy(), block.next_mask.copy()
        for i in np.flatnonzero(dones):
            next_obs[i] = policy.encode(infos[i]["terminal_observation"], f"the last observation of env {i}, row")[0][0]
            terminated[i] = not infos[i].get("TimeLimit.truncated", False)
            masks[i] = False  # unknown: the env can no longer be asked
            policy.explorer.end_episode(int(i), bool(terminated[i]))
        return block._replace(
            next_obs=next_obs, terminated=terminated, next_mask=masks, follow=np.where(dones, 0, block.follow)
        )


def ask_fixed_policy(fixed_policy: Any, policy: AggregationPolicy, obs: Any, batched: bool, masks: np.ndarray) -> Choice:
    """
    The choice of an SB3 model, or of a callable that takes one observation.

    For Discrete actions the callable may return a probability per action instead of an action.
    """
    codec = policy.action_codec
    n = len(masks)
    if hasattr(fixed_policy, "predict"):
        maskable = masks.size and _takes_masks(getattr(fixed_policy.predict, "__func__", fixed_policy.predict))
        actions = fixed_policy.predict(obs, **({"action_masks": codec.env_masks(masks)} if maskable else {}))[0]
        choice = Choice(codec.numbers(actions), np.ones(n))
    else:
        choice = Choice(np.empty(n, np.int64), np.ones(n))
        for i in range(n):
            answer = np.asarray(fixed_policy(_one(obs, i) if batched else obs))
            if codec.table.ndim == 1 and answer.shape == (len(codec),) and len(codec) > 1:
                if not (answer.min() >= 0 and abs(answer.sum() - 1) < 1e-4):
                    raise ValueError(f"fixed_policy returned {answer}, which is neither an action nor probabilities")
                total = answer.cumsum()
                choice.action[i] = total.searchsorted(total[-1] * policy.explorer.rng.random(), "right")
                choice.probability[i] = answer[choice.action[i]]
            else:
                choice.action[i] = codec.numbers(answer).item()
    if batched and masks.size and not masks[np.arange(n), choice.action].all():
        raise ValueError("fixed_policy chose an action that the env's action_masks() forbids")
    return choice


@lru_cache(maxsize=8)
def _takes_masks(predict: Callable[..., Any]) -> bool:
    """Asked at every step, and reading a signature costs about as much as the step."""
    return "action_masks" in signature(predict).parameters


def _one(batch: Any, i: int) -> Any:
    if isinstance(batch, dict):
        return {key: value[i] for key, value in batch.items()}
    return tuple(value[i] for value in batch) if isinstance(batch, tuple) else batch[i]
