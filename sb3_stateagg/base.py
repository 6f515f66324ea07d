"""The SB3 algorithm that every preset shares, with the package's only learning loop."""

import time
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean

from sb3_stateagg.agent.inspection import Inspection
from sb3_stateagg.agent.rollout import Choice, Rollout, ask_fixed_policy
from sb3_stateagg.partitions import Partition
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.saving import SavedAlgorithm
from sb3_stateagg.settings import integer, number
from sb3_stateagg.values import Transitions

A = TypeVar("A", bound="AggregationAlgorithm")

ROLLOUT_STEPS = 1000  # between on_rollout_start and on_rollout_end


class AggregationAlgorithm(Inspection, SavedAlgorithm):
    """
    Temporal-difference learning on a partition that adapts on a slower timescale.

    The arguments are described under :class:`~sb3_stateagg.configuration.ConfiguredAlgorithm`.
    """

    policy: AggregationPolicy
    _rollout: Rollout | None = None

    @property
    def partition(self) -> Partition:
        """The live partition. Values follow if it is adapted; ``freeze()`` stops it from changing."""
        return self.policy.partition

    @property
    def exploration_rate(self) -> float:
        """Epsilon, as ``predict(deterministic=False)`` uses it. ``learn()`` sets it at every step."""
        return self.policy.explorer.rate

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        self.policy.explorer.rate = number("exploration_rate", rate, 0, 1)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As for DQN, with ``action_masks`` as in sb3-contrib."""
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def learn(
        self: A,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> A:
        """As for DQN. Cells, values, temperature and epsilon carry on from where they were."""
        if self.env is None:
            raise ValueError("The model has no env: pass env= to load(), or call set_env().")
        tb_log_name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(
            integer("total_timesteps", total_timesteps, 0), callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if total_timesteps > self.num_timesteps:
            schedule = self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction
            self.policy.explorer.plan(*schedule, total_timesteps - self.num_timesteps)
        callback.on_training_start(locals(), globals())
        try:
            rollout, going = self._resume_rollout(), True
            while going and self.num_timesteps < total_timesteps:
                callback.on_rollout_start()
                self.policy.estimator.task.gamma = number("gamma", self.gamma, 0, 1)  # as with DQN, users may set it
                stop = min(self.num_timesteps + ROLLOUT_STEPS, total_timesteps)
                while going and self.num_timesteps < stop:
                    block, actions, new_obs, rewards, dones, infos = rollout.step()
                    self._commit(block, new_obs, dones)
                    self._update_info_buffer(infos, dones)
                    callback.update_locals(
                        {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
                    )
                    going = bool(callback.on_step())
                    for _ in range(dones.tolist().count(True)):
                        self._episode_num += 1
                        if log_interval and self._episode_num % log_interval == 0:
                            self.dump_logs()
                callback.on_rollout_end()
        except BaseException:
            self._last_obs = None  # the env may be a step ahead of us, so the next learn() must reset it
            raise
        callback.on_training_end()
        return self

    def _resume_rollout(self) -> Rollout:
        """SARSA's pending actions outlive a call of ``learn()`` unless the env was reset."""
        assert self.env is not None
        sampled = self.on_policy and (self.policy.estimator.online or self.fixed_policy is not None)
        before = self._rollout
        self._rollout = Rollout(self.env, self._vec_normalize_env, self.policy, self._last_obs, self._behave, sampled)
        if sampled and before is not None and before.obs is self._last_obs:
            self._rollout.pending = before.pending
        return self._rollout

    def _behave(self, obs: Any, x: np.ndarray, masks: np.ndarray, per_env: bool) -> Choice:
        policy = self.policy
        if self.fixed_policy is not None:
            return ask_fixed_policy(self.fixed_policy, policy, obs, per_env, masks)
        explorer = policy.explorer
        epsilon = 1.0 if explorer.steps < self.learning_starts else explorer.rate
        hold = per_env and not policy.observations.coordinates.states
        return Choice._make(explorer.choose(policy.estimator.q_values(x), masks, epsilon, hold))

    def _commit(self, block: Transitions, new_obs: Any, dones: np.ndarray) -> None:
        """Learn from one step of every env, so that callbacks find a consistent model."""
        self.num_timesteps += self.n_envs
        self._last_obs, self._last_episode_starts = new_obs, dones
        self._current_progress_remaining = max(1.0 - self.num_timesteps / self._total_timesteps, 0.0)
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        if not 0 <= learning_rate < np.inf:
            raise ValueError(f"The learning_rate schedule gave {learning_rate}; it must be finite and at least 0.")
        self.policy.explorer.notice(block.reward)
        rate = self.policy.explorer.advance(self.n_envs)
        self.policy.learner.update(block, learning_rate, rate if self.on_policy else 0.0)

    def dump_logs(self) -> None:
        """Write DQN's keys, and the partition's under ``aggregation/``."""
        record, estimator = self.logger.record, self.policy.estimator
        elapsed = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        record("rollout/exploration_rate", self.exploration_rate)
        record("train/learning_rate", self.lr_schedule(self._current_progress_remaining))
        record("train/loss", estimator.loss)
        record("train/n_updates", estimator.n_updates, exclude="tensorboard")
        for key, value in self.partition.statistics().items():
            record(f"aggregation/{key}", value)
        self.logger.dump(step=self.num_timesteps)
