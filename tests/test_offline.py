"""Fitting a log: what is copied, what is refused, and what is shown."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_stateagg import ODAQ, GridQ, Log, cli
from sb3_stateagg.plots import plot_cells
from tests.helpers import Contextual, TwoStates
from tests.logs import LEVITATOR, act, balance, fitted, little_planning, lqr, reloaded  # noqa: F401

# In a log of one short episode, the cart may only move one way.
pytestmark = [pytest.mark.usefixtures("little_planning"), pytest.mark.filterwarnings("ignore:.*taken for drift")]


@pytest.fixture(scope="module")
def lqr_log():
    return Log.record("Levitator-v0", lqr, 1000, seed=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def labelled(x, actions, **kwargs):
    """A log of single steps that all pay the same."""
    return Log.from_arrays(x, actions, np.zeros(len(x)), terminations=np.ones(len(x), bool), **kwargs)


# Copying


def test_a_linear_controller_becomes_one_cell_with_its_gains_and_the_report_says_so(lqr_log, capsys):
    model = ODAQ("MlpPolicy", None, max_cells=16, seed=0).fit(lqr_log)
    assert model.n_cells == 1
    np.testing.assert_allclose(model.explain(lqr_log.observations[199]).gains, -LEVITATOR.unwrapped.gain, rtol=1e-3)
    np.testing.assert_allclose(act(model, lqr_log.observations), lqr_log.actions, atol=1e-3)
    assert model.fit_report.departure == 0 and "usual action in 0% of them" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "commands"), [(1, 1), (3, 2), (6, 3)])
def test_a_linear_law_that_saturates_is_copied_exactly_in_any_units(rng, size, commands):
    unit, origin, gains = 10 ** rng.uniform(-4, 4, size), rng.normal(0, 100, size), rng.normal(0, 0.5, (size, commands))

    def law(x):
        return ((x / unit - origin) @ gains + 0.2).clip(-1, 1)

    x, others = (rng.uniform(-2, 2, (2, 300, size)) * [[[1]], [[0.9]]] + origin) * unit
    model = fitted(labelled(x, law(x), action_space=spaces.Box(-1, 1, (commands,), float)))
    assert model.n_cells == 1
    np.testing.assert_allclose(act(model, others), law(others), atol=1e-3)


def test_each_of_two_laws_holds_in_its_own_region(rng):
    x = rng.uniform(-1, 1, (1000, 2)) + rng.choice([-3, 3], (1000, 1)) * [1, 0]
    law = np.where(x[:, :1] > 0, 0.3, -0.3) * x[:, 1:]
    assert np.abs(act(fitted(labelled(x, law)), x) - law).mean() < 0.01


def test_noise_that_is_clipped_does_not_weaken_a_saturated_command(rng):
    x = rng.uniform(-1, 1, (2000, 1))
    law, saturated = (3 * x).clip(-1, 1), np.abs(x) > 0.5
    labels = (law + rng.normal(0, 0.5, x.shape)).clip(-1, 1)
    errors = np.abs(act(fitted(labelled(x, labels)), x) - law)
    assert np.abs(labels[saturated]).mean() < 0.85 and errors[saturated].mean() < 0.13 and errors[~saturated].mean() < 0.1


def test_random_choices_among_meant_ones_are_not_copied(rng):
    x = rng.uniform(-1, 1, (2000, 2))
    law = np.c_[x, -x.sum(axis=1)].argmax(axis=1)
    model = fitted(labelled(x, np.where(rng.random(2000) < 0.4, rng.integers(3, size=2000), law)))
    assert (act(model, x) == law).mean() > 0.88


@pytest.mark.parametrize("masked", [False, True])
def test_after_random_play_the_values_choose(masked):
    env = Contextual(action_space=spaces.Discrete(3))
    if masked:
        env.action_masks = lambda: [True, True, False]
    log = Log.record(env, None, 1000, seed=0)
    assert (act(fitted(log), log.observations) == (log.observations[:, 0] > 0)).mean() > 0.85


@pytest.mark.parametrize(("rows", "share"), [(50, 0.8), (1000, 0.95)])
def test_a_switching_controller_is_copied_even_from_a_tiny_log(rows, share):
    log = Log.record("CartPole-v1", balance, rows, seed=0)
    assert (act(fitted(log), log.observations) == log.actions[:, 0]).mean() > share


def test_a_later_log_adds_to_an_earlier_one(rng):
    x = rng.uniform(-1, 1, (400, 2))
    left, right = (labelled(x + np.array([centre, 0]), 1 * (x[:, 1] * centre > 0)) for centre in (-3, 3))
    model = fitted(left).fit(right, progress_bar=False)
    for log in (left, right):
        assert (act(model, log.observations) == log.actions[:, 0]).mean() > 0.9


# Tables


def untried():
    """Action 2 never occurs, and all that do occur cost."""
    states, actions = np.arange(600) % 2, np.arange(600) // 2 % 2
    given = {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(3)}
    return Log.from_arrays(states, actions, -1.0 - (actions != states), terminations=np.ones(600, bool), **given)


def test_a_table_shuns_what_the_log_never_tried():
    model = fitted(untried())
    np.testing.assert_allclose(model.q_values([0, 1])[:, :2], [[-1, -2], [-2, -1]])
    assert list(act(model, [0, 1])) == [0, 1]


def test_a_kept_table_shows_its_preferences_and_the_estimators_values():
    states = np.arange(300) % 2
    actions = np.where(np.arange(300) % 30 < 2, 1 - states, states)  # the rare action pays more
    log = Log.from_arrays(
        states, actions, 1.0 + (actions != states), terminations=np.ones(300, bool), observation_space=spaces.Discrete(2)
    )
    model = reloaded(fitted(log))
    why, row = model.explain(0), model.cell_table()[model.cell(0)]
    assert why.action == row["action"] == why.logits.argmax() == 0
    assert "preference" in str(why) and "value" not in str(why) and row["preference 0"] > row["preference 1"]
    np.testing.assert_allclose([why.q_values, [row["q 0"], row["q 1"]], model.q_values(0)], [[1, 2]] * 3)
    assert why.value == row["value"] == pytest.approx(1)
    np.testing.assert_allclose(plot_cells(model).axes[0].collections[0].get_array(), 1)
    assert "a kept policy of" in model.summary()


def test_a_kept_table_is_read_by_its_own_cells_once_those_of_the_values_have_moved():
    log = Log.record(Contextual(), lambda obs: int(obs[0] > 0), 100, seed=0)
    model = fitted(log, Contextual(), partition="pasa_boxes", estimator="fitted_table", max_cells=64)
    table, rules = model.cell_table(), model.rules()
    model.policy.contest.turns.credit[0] = -np.inf  # the values get no turn
    model.learn(1000)
    assert model.n_cells == len(table) == len(model.cell_table()) < model.partition.n_cells
    assert model.rules().splitlines()[0] == rules.splitlines()[0]
    assert model.explain([0.5, 0.5]).cell == model.cell([0.5, 0.5]) and f"policy of {len(table)} cells" in model.summary()


def test_explain_shows_what_decided():
    log = Log.record("CartPole-v1", balance, 300, seed=0)
    model = fitted(log)
    for obs in log.observations[::15]:
        why = model.explain(obs)
        shown = {float(line.split()[0]): "<- chosen" in line for line in str(why).split("\n\n")[2].splitlines()[1:]}
        assert why.action == act(model, obs) == why.logits.argmax() and shown[max(shown)] and "logit" in str(why)


# Spaces


def test_spaces_that_were_inferred_give_way_to_the_envs(lqr_log):
    model = fitted(Log.from_arrays(lqr_log.observations, lqr_log.actions, lqr_log.rewards, truncations=lqr_log.truncations))
    assert model.action_space != LEVITATOR.action_space
    with pytest.raises(ValueError, match="coordinates"):
        model.set_env(gym.make("CartPole-v1"))
    model.set_env(LEVITATOR)
    assert model.action_space == LEVITATOR.action_space
    assert np.abs(act(model.learn(100), lqr_log.observations) - lqr_log.actions).mean() < 0.005


def test_a_log_of_state_numbers_meets_its_env():
    log = Log.record("FrozenLake-v1", None, 500, seed=0)
    names = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"
    model = fitted(Log.from_arrays(**{name: getattr(log, name) for name in names}))
    model.set_env("FrozenLake-v1")
    assert (model.estimator, model.exploration_final_eps, len(model.learn(100).replay_buffer)) == ("fitted_table", 0.02, 600)


@pytest.mark.parametrize("env_first", [True, False])
def test_a_fitted_model_takes_normalised_observations(env_first, lqr_log):
    env = VecNormalize(make_vec_env("Levitator-v0"), training=False, clip_obs=1000)
    env.obs_rms.update(lqr_log.observations)
    model = fitted(lqr_log, env if env_first else None)
    model.set_env(env)
    assert np.abs(act(model, env.normalize_obs(lqr_log.observations)) - lqr_log.actions).mean() < 0.01


def test_from_a_csv_file_to_a_header_by_commands(lqr_log, tmp_path, monkeypatch):
    rows = np.c_[np.arange(len(lqr_log)) // 200, lqr_log.observations, lqr_log.actions, lqr_log.rewards]
    np.savetxt(tmp_path / "plant.csv", rows, delimiter=";", header="Run;Gap;Speed;Current;Volts;Reward", comments="")
    monkeypatch.chdir(tmp_path)
    for line in (
        "fit plant.csv --observations gap,speed current --actions volts --reward reward --episode run --max-cells 16",
        "export plant.zip",
    ):
        monkeypatch.setattr("sys.argv", ["sb3-stateagg", *line.split()])
        cli.main()
    assert "speed" in (tmp_path / "policy.h").read_text(encoding="utf-8").lower()
    np.testing.assert_allclose(act(ODAQ.load("plant.zip"), lqr_log.observations), lqr_log.actions, atol=0.01)


# Refusals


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


def test_a_second_log_must_match_the_first(rng):
    def log(reach, names):
        x = rng.uniform(-1, 1, (100, 2))
        return Log.from_arrays(x, reach * x[:, :1], np.zeros(100), observation_names=names)

    model = fitted(log(0.2, ["level", "flow"]))
    with pytest.raises(ValueError, match="actions outside"):
        model.fit(log(1.0, ["level", "flow"]))
    with pytest.raises(ValueError, match="same order"):
        model.fit(log(0.1, ["flow", "level"]))
    with pytest.raises(TypeError, match=r"Log\.from_csv"):
        model.fit("plant.csv")
    assert len(model.replay_buffer) == 99


def heating(actions, **options):
    """The heater stays at 50, the fan is off, and the valve follows the temperature."""
    temperatures = 40 + 10 * np.sin(np.arange(200) / 7)
    text = "T,Heater,Fan,Valve\n" + "".join(f"{t},50.0,0,{90 - t}\n" for t in temperatures)
    return Log.from_csv(io.StringIO(text), "T", actions, lambda rows: -abs(rows["T"] - 45), **options)


@pytest.mark.parametrize(
    ("actions", "space", "message"),
    [
        ("Heater", None, "Heater is 50 in every row"),
        ("Heater", spaces.Box(0, 100), "Heater is 50 in every row"),
        (["Heater", "Fan"], None, "Heater is 50 and Fan is 0 in every row"),
    ],
)
def test_a_log_whose_action_never_changes_is_refused(actions, space, message):
    with pytest.raises(ValueError, match=message):
        fitted(heating(actions, action_space=space))


@pytest.mark.parametrize("space", [None, spaces.Box(0, 100, (2,))])
def test_a_constant_actuator_beside_one_that_moves_is_copied(space):
    model = fitted(heating(["Heater", "Valve"], action_space=space))
    np.testing.assert_allclose(act(model, [[35], [48]]), [[50, 55], [50, 42]], atol=0.01)


def test_a_constant_action_is_accepted_after_other_data_or_where_there_is_no_other():
    model = fitted(heating("Valve", action_space=spaces.Box(0, 100)))
    assert len(model.fit(heating("Heater"), progress_bar=False).replay_buffer) == 2 * 199
    chain = fitted(Log.record(env := TwoStates(terminate=True), None, 100), env, gamma=0.5)
    np.testing.assert_allclose(chain.q_values([0, 1]), [[0.5], [1]], atol=0.01)
