"""Turn the steps of a VecEnv into transitions."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_stateagg.agent.exploration import ending_is_goal
from sb3_stateagg.agent.masks import has_masks, read_masks
from sb3_stateagg.partitions.coordinates import MAX_MAGNITUDE
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Choice, Transitions
from sb3_stateagg.values.memory import NO_ACTION

REMEMBERED_MASKS = 512

#: (an observation of each env, the same as rows, masks, which envs begin an episode) -> choice.
#: The last is None where the envs will not take the actions: SARSA asks what would have followed a time limit.
Behaviour = Callable[[Any, np.ndarray, np.ndarray, np.ndarray | None], Choice]


class Step(NamedTuple):
    """One step of every env, as callbacks see it."""

    choice: Choice
    actions: np.ndarray
    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: Any


class Rollout:
    """
    Where each env stands between two steps.

    :param obs: the envs' present observations
    :param raw: they bypassed ``normalizer``
    """

    def __init__(self, env: VecEnv, normalizer: VecNormalize | None, policy: AggregationPolicy, obs: Any, raw: bool) -> None:
        self.env, self.normalizer, self.policy, self.n = env, normalizer, policy, env.num_envs
        self.masked = has_masks(env)
        self._no_masks = np.zeros((self.n, 0), bool)
        self._seen_masks: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=REMEMBERED_MASKS)
        nothing = np.full_like(policy.action_codec.actions.random(self.n, np.random.default_rng(0)), NO_ACTION)
        self._going_on = np.zeros(self.n, bool), np.full(self.n, self.n), nothing  # terminated, follow and next_action
        self.obs, self.x = self._read(obs) if raw else (obs, policy.encode(obs, "env")[0])
        self.masks = self._masks(self.x)
        self.starts = np.ones(self.n, bool)
        self.pending: Choice | None = None
        policy.explorer.restart(self.n)
        policy.contest.restart(self.n)

    def step(self, behave: Behaviour) -> Step:
        """Step every env."""
        choice = self.pending or behave(self.obs, self.x, self.masks, self.starts)
        actions = self.policy.action_codec.decode(choice.action)
        if self.normalizer is None:
            obs, rewards, dones, infos = self.env.step(actions)
        else:
            with self.policy.normalization.bypassed(self.normalizer):
                obs, rewards, dones, infos = self.env.step(actions)
        obs, x = self._read(obs)
        self._next = x, self._masks(x)
        return Step(choice, actions, obs, rewards, dones, infos)

    def finish(self, step: Step, behave: Behaviour | None) -> Transitions:
        """
        The transitions of ``step``, with its rewards as callbacks have left them.

        :param behave: for a target that follows the action taken next (SARSA), which is then chosen here
        """
        reward = np.array(step.rewards, np.float64)
        if self.normalizer is not None and self.normalizer.norm_reward:
            reward[:] = self.normalizer.get_original_reward()  # as DQN does: a drifting scale sets old rewards against new
        for i, value in enumerate(reward.tolist()):
            if not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
                raise ValueError(f"In env {i}, the reward is {value}; it must be finite.")
        (x, masks), (action, probability, greedy) = self._next, step.choice
        block = Transitions._make((self.x, action, reward, x, *self._going_on, masks, probability, greedy))
        ended = True in step.dones.tolist()
        if ended:
            block = self._end_episodes(block, step)
        self.pending = None
        if behave is not None:
            cut, would = step.dones & ~block.terminated, None
            if ended and cut.any():  # first, while a recurrent teacher's state is still that of the old episode
                last = np.where(cut[:, None], block.next_obs, x)
                would = behave(self.policy.as_observed(last), last, block.next_mask, None).action
            self.pending = behave(step.new_obs, x, masks, step.dones)
            block = block._replace(next_action=self.pending.action.copy())
            if would is not None:
                block.next_action[cut] = would[cut]
        self.obs, self.x, self.masks, self.starts = step.new_obs, x, masks, step.dones
        return block

    def _read(self, obs: Any) -> tuple[Any, np.ndarray]:
        """The observations as SB3's users expect them, and as checked rows."""
        policy = self.policy
        x = policy.observations.from_env(obs, self.n)
        policy.partition.check(x, "env")
        if self.normalizer is not None and policy.normalization.active:
            policy.normalization.follow(self.normalizer, x)
            return policy.as_observed(x), x
        return obs, x

    def _masks(self, x: np.ndarray) -> np.ndarray:
        if not self.masked:
            return self._no_masks
        masks = self.policy.action_codec.masks(read_masks(self.env), self.n)
        self._seen_masks.appendleft((x, masks))
        return masks

    def _likely_mask(self, x: np.ndarray) -> np.ndarray:
        """
        The env has been reset, so the last state's mask is unknown. Borrow the latest that was seen nearest to it.

        Where masks are random, that is a fair draw. Allowing all that was ever allowed there would inflate the values.
        """
        states, masks = map(np.concatenate, zip(*self._seen_masks, strict=True))
        partition = self.policy.partition
        if partition.coordinates.states:
            same = np.flatnonzero(states[:, 0] == x[0])
            if len(same):
                return masks[same[0]]
            tried = self.policy.function.visits[partition.locate(x[None])[0]] > 0
            return tried | ~tried.any()
        return masks[np.square((states - x) * (partition.scale[: len(x)] if partition.fitted else 1)).sum(axis=1).argmin()]

    def _end_episodes(self, block: Transitions, step: Step) -> Transitions:
        """The env has already been reset: put the episode's real last state in place of the next one's first."""
        policy = self.policy
        next_obs, terminated, masks = block.next_obs.copy(), block.terminated.copy(), block.next_mask.copy()
        for i in np.flatnonzero(step.dones).tolist():
            last = step.infos[i].get("terminal_observation")
            # A VecEnv that does not keep the last observation leaves the one before it as the best guess.
            next_obs[i] = block.obs[i] if last is None else policy.observations.from_env(last, 1)[0]
            policy.partition.check(next_obs[i : i + 1], f"the last observation of env {i}, row")
            terminated[i] = not step.infos[i].get("TimeLimit.truncated", False)
            if self.masked and not terminated[i]:
                masks[i] = self._likely_mask(next_obs[i])
            judged = policy.memory is None and terminated[i]
            goal = judged and ending_is_goal(block.reward[i], policy.explorer.first_reward, policy.task)
            policy.explorer.end_episode(i, bool(terminated[i]), goal)
        follow = np.where(step.dones, 0, block.follow)
        return block._replace(next_obs=next_obs, terminated=terminated, next_mask=masks, follow=follow)
