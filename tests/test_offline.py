"""Starting from a log, a teacher or a larger model."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import plants  # noqa: F401  (it registers its envs)
from sb3_stateagg import ODAQ, GridQ, Log, PASASarsa, cli
from tests.helpers import BALANCED, Contextual, accuracy, score
from tests.tasks import assert_swings_up, swing_up

PLANT = gym.make("Levitator-v0")
lqr = PLANT.unwrapped.lqr


def balance(obs):
    return int(obs @ [0.1, 0.5, 6, 1.5] > 0)


def fitted(log, **kwargs):
    return ODAQ("MlpPolicy", None, seed=0, **kwargs).fit(log, progress_bar=False)


@pytest.fixture(scope="module")
def lqr_log():
    return Log.record("Levitator-v0", lqr, 4000, seed=0)


def test_a_deterministic_controller_is_copied_and_the_report_says_so(lqr_log, capsys):
    model = ODAQ("MlpPolicy", None, max_cells=64, seed=0).fit(lqr_log)
    np.testing.assert_allclose(model.predict(lqr_log.observations, deterministic=True)[0], lqr_log.actions, atol=0.1)
    assert model.fit_report.evidence == 0 and model.fit_report.departure < 0.01
    assert "other actions do near 0% of its states" in capsys.readouterr().out
    assert score(model, PLANT) > 0.97 * score(lqr, PLANT)


def test_a_noisy_controller_is_beaten():
    rng = np.random.default_rng(0)

    def noisy(obs):
        return balance(obs) if rng.random() < 0.5 else int(rng.integers(2))

    model = fitted(Log.record("CartPole-v1", noisy, 6000, seed=0), max_cells=64)
    assert model.fit_report.evidence > 0.9
    assert score(model) > 1.2 * score(noisy, episodes=20)


def test_random_actions_leave_the_policy_free():
    assert_swings_up(fitted(Log.record("Pendulum-v1", None, 10_000, seed=0), max_cells=128))


def test_random_play_teaches_cartpole_and_is_mostly_forgotten_once_the_model_acts():
    log = Log.record("CartPole-v1", None, 10_000, seed=0)
    columns = {name: getattr(log, name) for name in ("next_observations", "terminations", "truncations")}
    model = fitted(Log.from_arrays(log.observations, log.actions, log.rewards, **columns))  # its spaces are inferred
    assert len(model.replay_buffer) == model.policy.estimator.seen == 10_000  # and nothing simulated
    assert score(model) > BALANCED
    model.set_env("CartPole-v1")
    assert len(model.learn(600).replay_buffer) < 2000
    assert score(model) > BALANCED


def test_a_controller_that_switches_shows_what_actions_do_and_is_improved():
    def detuned(obs):
        return int(obs[2] > 0)

    model = fitted(Log.record("CartPole-v1", detuned, 10_000, seed=0), max_cells=128)
    assert model.fit_report.evidence > 0.9 and model.fit_report.departure > 0.1
    assert score(model) > 2.5 * score(detuned)


def test_a_controller_that_never_failed_is_not_traded_for_the_unknown():
    """Its rewards are all equal and nothing terminates, so the log cannot show that any policy is worse."""
    log = Log.record("CartPole-v1", balance, 4000, seed=0)
    assert not log.terminations.any()
    model = fitted(log, max_cells=64)
    assert model.fit_report.departure < 0.05 and score(model) > 2 * BALANCED


def test_in_episodes_of_one_step_the_values_choose_among_what_was_tried():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (3000, 2)), rng.integers(2, size=3000)  # action 2 was never tried
    rewards, ends = -1.0 - (actions != (x[:, 0] > 0)), np.ones(3000, bool)
    log = Log.from_arrays(x, actions, rewards, terminations=ends, action_space=spaces.Discrete(3))
    assert (fitted(log, max_cells=32).predict(x, deterministic=True)[0] == (x[:, 0] > 0)).mean() > 0.95


def test_a_table_shuns_what_the_log_never_tried():
    states, actions = np.arange(600) % 2, np.arange(600) // 2 % 2  # action 2 never occurs, and all that do occur cost
    log = Log.from_arrays(
        observations=states,
        actions=actions,
        rewards=-1.0 - (actions != states),
        terminations=np.ones(600, bool),
        observation_space=spaces.Discrete(2),
        action_space=spaces.Discrete(3),
    )
    model = fitted(log)
    np.testing.assert_allclose(model.q_values([0, 1])[:, :2], [[-1, -2], [-2, -1]])
    assert list(model.predict([0, 1], deterministic=True)[0]) == [0, 1]


@pytest.mark.parametrize("start", ["fit", "imitate", "fixed_policy"])
def test_learning_goes_on_near_the_controller_and_through_a_file(start, lqr_log):
    if start == "fit":
        model = fitted(lqr_log, max_cells=64)
    elif start == "imitate":
        model = ODAQ("MlpPolicy", PLANT, max_cells=64, seed=0).imitate(lqr, 3000)
    else:
        model = PASASarsa("MlpPolicy", PLANT, max_cells=64, fixed_policy=lqr, seed=0).learn(3000)
    model.save(file := io.BytesIO())
    loaded = type(model).load(file, "Levitator-v0")
    x = lqr_log.observations[:300]
    np.testing.assert_array_equal(loaded.predict(x, deterministic=True)[0], model.predict(x, deterministic=True)[0])
    for _ in range(2):
        assert score(loaded.learn(2000), PLANT) > 0.9 * score(lqr, PLANT)
        assert np.mean([episode["r"] for episode in loaded.ep_info_buffer]) > 0.9 * score(lqr, PLANT)  # while exploring too


def test_spaces_that_were_inferred_give_way_to_the_envs(lqr_log):
    log = Log.from_arrays(
        observations=lqr_log.observations, actions=lqr_log.actions, rewards=lqr_log.rewards, truncations=lqr_log.truncations
    )
    model = fitted(log, max_cells=32)
    assert model.action_space != PLANT.action_space
    with pytest.raises(ValueError, match="coordinates"):
        model.set_env(gym.make("CartPole-v1"))
    model.set_env(PLANT)
    assert model.action_space == PLANT.action_space
    assert score(model.learn(500), PLANT) > 0.9 * score(lqr, PLANT)


def test_a_student_of_32_cells_copies_a_controller_that_switches_between_two_laws():
    assert_swings_up(ODAQ("MlpPolicy", "Pendulum-v1", max_cells=32, seed=0).imitate(swing_up, 6000))


def test_a_student_copies_an_sb3_model():
    env = Contextual(action_space=spaces.Discrete(3), length=20)
    teacher = DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": []})
    teacher.q_net.q_net[0].load_state_dict({"weight": torch.tensor([[1.0, 0], [0, 1], [-1, -1]]), "bias": torch.zeros(3)})
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    student, labels = (
        ODAQ("MlpPolicy", env, max_cells=48, seed=0).imitate(teacher, 1500),
        teacher.predict(x, deterministic=True)[0],
    )
    assert set(labels) == {0, 1, 2}
    assert (student.predict(x, deterministic=True)[0] == labels).mean() > 0.9


def test_shrink_makes_a_new_small_model_without_an_env():
    ODAQ("MlpPolicy", Contextual(), seed=0).learn(3000).save(file := io.BytesIO())
    model = ODAQ.load(file)
    cells, small = model.n_cells, model.shrink(8)
    assert small.n_cells <= 8 < cells == model.n_cells
    assert accuracy(small, Contextual()) > 0.9


def test_what_cannot_be_done_is_named(lqr_log):
    with pytest.raises(AttributeError, match=r"fit\(log\)"):
        ODAQ("MlpPolicy", None).predict([0])
    with pytest.raises(ValueError, match="needs the estimator fitted_gp or fitted_table"):
        GridQ("MlpPolicy", None).fit(lqr_log)
    with pytest.raises(ValueError, match=r"log has \(3, 1\) coordinates"):
        ODAQ("MlpPolicy", "CartPole-v1").fit(lqr_log)
    with pytest.raises(ValueError, match="nothing to shrink"):
        ODAQ("MlpPolicy", "CartPole-v1").shrink(8)
    with pytest.raises(ValueError, match="teacher must be a callable"):
        ODAQ("MlpPolicy", "CartPole-v1").imitate("pid", 10)


def test_from_a_csv_file_to_a_header_by_commands(lqr_log, tmp_path, monkeypatch):
    rows = np.c_[np.arange(4000) // 200, lqr_log.observations, lqr_log.actions, lqr_log.rewards]
    np.savetxt(tmp_path / "plant.csv", rows, delimiter=";", header="Run;Gap;Speed;Current;Volts;Reward", comments="")
    monkeypatch.chdir(tmp_path)
    for line in (
        "fit plant.csv --observations gap,speed current --actions volts --reward reward --episode run --max-cells 16",
        "export plant.zip",
    ):
        monkeypatch.setattr("sys.argv", ["sb3-stateagg", *line.split()])
        cli.main()
    assert "speed" in (tmp_path / "policy.h").read_text(encoding="utf-8").lower()
    assert score(ODAQ.load("plant.zip"), PLANT) > 0.9 * score(lqr, PLANT)


def test_later_demonstrations_add_to_earlier_ones():
    def log(centre):
        x = np.random.default_rng(0).uniform(-1, 1, (1500, 2)) + np.array([centre, 0])
        return Log.from_arrays(
            observations=x, actions=1 * (x[:, 1] * centre > 0), rewards=np.zeros(1500), terminations=np.ones(1500, bool)
        )

    model = fitted(log(-3), max_cells=32).fit(log(3), progress_bar=False)
    assert (model.predict(log(-3).observations, deterministic=True)[0] == log(-3).actions[:, 0]).mean() > 0.95
    student = ODAQ("MlpPolicy", Contextual(), max_cells=16, seed=0)
    for steps in (1000, 20):
        student.imitate(lambda obs: int(obs[0] > 0), steps)
    assert accuracy(student, Contextual()) > 0.9


def test_a_log_of_state_numbers_meets_its_env():
    recorded = Log.record("FrozenLake-v1", None, 1000, seed=0)
    columns = {
        name: getattr(recorded, name) for name in ("observations", "actions", "rewards", "next_observations", "terminations")
    }
    model = fitted(Log.from_arrays(**columns, truncations=recorded.truncations))
    model.set_env("FrozenLake-v1")
    assert (model.estimator, model.exploration_final_eps, len(model.learn(100).replay_buffer)) == ("fitted_table", 0.02, 1100)


@pytest.mark.parametrize("seed", [0, 4])
def test_few_cells_whose_centres_press_against_the_fences_still_copy_the_log(seed):
    model = fitted(log := Log.record("CartPole-v1", balance, 1500, seed=seed), max_cells=16)
    assert (model.predict(log.observations, deterministic=True)[0] == log.actions[:, 0]).mean() > 0.97


def test_a_new_teacher_replaces_one_that_it_contradicts():
    student = ODAQ("MlpPolicy", Contextual(), max_cells=16, seed=0).imitate(lambda obs: int(obs[1] > 0), 1500)
    assert accuracy(student.imitate(lambda obs: int(obs[0] > 0), 500), Contextual()) > 0.9


def test_a_short_log_does_not_undo_longer_training():
    model = ODAQ("MlpPolicy", Contextual(), max_cells=16, seed=0).learn(2000)
    for seed in range(2):
        model.fit(Log.record(Contextual(), lambda obs: int(obs[0] < 0), 600, seed=seed), progress_bar=False)
    assert len(model.replay_buffer) == 3200 and model.fit_report.departure > 0.9
    assert accuracy(model, Contextual()) > 0.9


def test_a_tiny_log_is_not_taken_for_random_play():
    assert fitted(Log.record("CartPole-v1", balance, 50, seed=0)).fit_report.departure < 0.1


@pytest.mark.parametrize("env_first", [True, False])
def test_a_fitted_model_takes_normalised_observations(env_first, lqr_log):
    env = VecNormalize(make_vec_env("Levitator-v0"), training=False, clip_obs=1000)
    env.obs_rms.update(lqr_log.observations)
    model = ODAQ("MlpPolicy", env if env_first else None, max_cells=8, seed=0).fit(lqr_log, progress_bar=False)
    model.set_env(env)
    actions = model.predict(env.normalize_obs(lqr_log.observations), deterministic=True)[0]
    assert np.abs(actions - lqr_log.actions).mean() < 0.01


def test_a_second_log_must_match_the_first():
    def log(reach, names):
        x = np.random.default_rng(0).uniform(-1, 1, (100, 2))
        return Log.from_arrays(x, reach * x[:, :1], np.zeros(100), observation_names=names)

    model = fitted(log(0.2, ["level", "flow"]))
    with pytest.raises(ValueError, match="actions outside"):
        model.fit(log(1.0, ["level", "flow"]))
    with pytest.raises(ValueError, match="same order"):
        model.fit(log(0.2, ["flow", "level"]))
    with pytest.raises(TypeError, match=r"Log\.from_csv"):
        model.fit("plant.csv")
    assert len(model.replay_buffer) == 99


def test_a_log_at_its_set_point_is_no_long_tail_even_after_the_anchor_is_gone(lqr_log, monkeypatch):
    monkeypatch.setattr("sb3_stateagg.values.anchor.LIFE", 200)
    model = fitted(lqr_log, max_cells=80)
    model.set_env(PLANT)
    adaptations = model.partition.n_adaptations
    model.learn(1600)
    assert model.policy.anchor is None and model.partition.n_adaptations >= adaptations + 2
    knees, x = model.partition.taming.table[3], lqr_log.observations
    assert ((knees == 0) | (knees > 0.1 * x.std(axis=0))).all()
