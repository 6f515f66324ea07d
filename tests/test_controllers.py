"""Outside controllers give their true actions to ``imitate``, ``fixed_policy`` and ``Log.record``, and masks hold."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecFrameStack, VecNormalize

from sb3_stateagg import ODAQ, Log, PASASarsa
from tests.helpers import Contextual
from tests.logs import reloaded

STEPS, LENGTH = 40, 7


def plant():
    """Observations far from 0, in episodes that a time limit ends."""
    env = Contextual(spaces.Box(2, 4, (2,)), spaces.Box(-1, 1, (1,)), lambda obs, action: 0.0, length=10**9)
    return gym.wrappers.TimeLimit(env, LENGTH)


def plants(n=2):
    return make_vec_env(plant, n, seed=0)


def recorded(env, teacher):
    log = Log.record(env, teacher, STEPS, seed=0)
    return log.observations, log.actions


def by_env(env, *columns):
    return [np.concatenate([column[i :: env.num_envs] for i in range(env.num_envs)]) for column in columns]


def imitated(env, teacher):
    """The teacher drives until the first cloning, which comes after these few steps."""
    data = ODAQ("MlpPolicy", env, max_cells=4, seed=0).imitate(teacher, STEPS).replay_buffer.transitions
    return by_env(env, data.obs, data.action)


def followed(env, teacher):
    model = PASASarsa("MlpPolicy", env, max_cells=4, fixed_policy=teacher, seed=0)
    for _ in range(2):  # the second call begins within an episode
        data = model.learn(STEPS // 2, reset_num_timesteps=False).replay_buffer.transitions
    return by_env(env, data.obs, data.action)


#: Each gives the unnormalised observations and the teacher's actions, one env after another.
each_use = pytest.mark.parametrize("use", [recorded, imitated, followed])


def ppo(env, algorithm=PPO, policy="MlpPolicy"):
    """One whose actions depend strongly on its input, and hardly on chance."""
    model = algorithm(policy, env, n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(1)
    model.policy.log_std.data[:] = -20
    model.policy.action_net.weight.data *= 50
    return model


@each_use
def test_a_recurrent_teacher_keeps_its_state_through_each_episode(use):
    teacher = ppo(plants(), pytest.importorskip("sb3_contrib").RecurrentPPO, "MlpLstmPolicy")
    x, actions = use(plants(), teacher)
    state, expected = None, []
    for row, obs in enumerate(x):
        action, state = teacher.predict(obs, state if row % (STEPS // 2) % LENGTH else None, deterministic=True)
        expected.append(action)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert np.abs(actions - teacher.predict(x, deterministic=True)[0]).max() > 1e-4


@each_use
@pytest.mark.parametrize("case", ["raw env", "other statistics", "loaded with them", "env has them", "ours"])
def test_a_teacher_gets_observations_normalised_as_in_its_training(use, case):
    wrapper = VecNormalize(plants())
    if case == "ours":
        teacher = ODAQ("MlpPolicy", wrapper, max_cells=8, seed=0).imitate(lambda obs: obs[:1] / 2, 100)
        teacher.exploration_rate = 0
    else:
        teacher = ppo(wrapper)
    wrapper.training = False
    env = {"other statistics": VecNormalize(plants()), "env has them": wrapper}.get(case, plants())
    given = teacher if case in ("raw env", "other statistics") else reloaded(teacher, wrapper if "loaded" in case else None)
    x, actions = use(env, given)
    np.testing.assert_allclose(actions, teacher.predict(wrapper.normalize_obs(x), deterministic=True)[0], atol=1e-4)
    assert np.ptp(actions) > 0.01


@each_use
def test_a_teacher_trained_without_normalisation_gets_none(use):
    teacher = ppo(plants())
    x, actions = use(VecNormalize(plants()), reloaded(teacher))
    np.testing.assert_allclose(actions, teacher.predict(x, deterministic=True)[0], atol=1e-4)


@each_use
@pytest.mark.parametrize("stacked", [False, True])
def test_statistics_that_cannot_be_applied_are_named(use, stacked):
    stack = (lambda env: VecFrameStack(env, 2)) if stacked else (lambda env: env)
    teacher = ppo(stack(VecNormalize(plants())))
    with pytest.warns(UserWarning, match="trained under VecNormalize"):
        use(stack(plants()), teacher if stacked else reloaded(teacher))


def test_a_normaliser_beneath_another_wrapper_is_applied_once():
    teacher = ppo(env := VecCheckNan(VecNormalize(plants())))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        x, actions = recorded(env, teacher)
    np.testing.assert_allclose(actions, teacher.predict(x, deterministic=True)[0], atol=1e-4)


class Menu(Contextual):
    """Action 3 pays most, where it is allowed; the others pay the observation's coordinates. Refuses a masked action."""

    def __init__(self, random=False, length=1):
        super().__init__(None, spaces.Discrete(4), lambda obs, action: self.values(obs)[action], self.drawn, length)
        self.random = random

    def drawn(self, env):
        obs, rng = self.observation_space.sample(), self.np_random
        self.mask = (rng.random(4) < 0.3) | (np.arange(4) == rng.integers(4)) if self.random else [1, 1, 1, obs[0] > 0.6]
        return obs

    def values(self, obs):
        return np.array([obs[0], -obs[0], obs[1], 2.0])

    def best(self, obs):
        return np.where(self.mask, self.values(obs), -9).argmax()

    def action_masks(self):
        return self.mask

    def step(self, action):
        assert self.mask[action]
        return super().step(action)


def share_of_best(model, env):
    right = 0
    for seed in range(300):
        obs = env.reset(seed=seed)[0]
        right += model.predict(obs, deterministic=True, action_masks=env.mask)[0] == env.best(obs)
    return right / 300


@pytest.mark.parametrize("wrap", [gym.wrappers.RecordEpisodeStatistics, lambda env: DummyVecEnv([lambda: env, Menu])])
@pytest.mark.parametrize("kind", ["random", "model", "probabilities"])
def test_recording_keeps_to_the_masks(wrap, kind):
    model = ODAQ("MlpPolicy", Menu(), seed=0)
    model.exploration_rate = 1
    policy = {"random": None, "model": model, "probabilities": lambda obs: [0.25] * 4}[kind]
    log = Log.record(wrap(Menu()), policy, 600, seed=0, deterministic=False)
    assert (log.action_masks[:, 3] == (log.observations[:, 0] > 0.6)).all()
    assert set(log.actions[log.action_masks[:, 3], 0]) == {0, 1, 2, 3}
    assert set(log.actions[~log.action_masks[:, 3], 0]) == {0, 1, 2}


def test_random_play_keeps_to_the_masks_of_each_coordinate():
    env = Contextual(action_space=spaces.MultiDiscrete([2, 3], start=[5, -1]), pay=lambda obs, action: 0.0)
    env.action_masks = lambda: [0, 1, 1, 0, 1]
    assert set(map(tuple, Log.record(env, None, 60, seed=0).actions)) == {(6, -1), (6, 1)}


def test_a_forbidden_action_is_refused_before_the_env_takes_it():
    blind = DQN("MlpPolicy", Menu(), buffer_size=1, seed=0)
    for policy in (lambda obs: 3, blind):
        with pytest.raises(ValueError, match="forbids"):
            Log.record(Menu(random=True), policy, 200, seed=0)


def test_a_fitted_log_knows_what_was_allowed_next():
    """States alternate. Action 1 is allowed only in the second."""
    env = Contextual(spaces.Discrete(2), pay=lambda obs, a: -1.0 + 11 * a, draw=lambda env: env.steps % 2, length=10**9)
    env.action_masks = lambda: [True, env.obs == 1]
    log = Log.record(gym.wrappers.TimeLimit(env, 5), None, 400, seed=0)
    data = ODAQ("MlpPolicy", None, seed=0).fit(log, False).replay_buffer.transitions
    assert (data.next_mask[:, 1] == (data.next_obs[:, 0] == 1)).all()


@pytest.mark.parametrize(("random", "length", "n_envs"), [(False, 1, 3), (False, 50, 1), (True, 1, 1)])
def test_a_shrunk_model_chooses_well_among_the_allowed_actions(random, length, n_envs):
    envs = make_vec_env(lambda: Menu(random, length), n_envs, seed=0)
    large = ODAQ("MlpPolicy", envs, gamma=0.5, max_cells=32, seed=0).learn(1500)
    assert share_of_best(large.shrink(8), Menu(random)) > 0.88
