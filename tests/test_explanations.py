"""Explanations, values, uncertainty and the table of cells."""

import sys
import threading

import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ, SOMQ, PASASarsa
from tests.helpers import Contextual, each_algorithm, each_estimator, snapshot
from tests.reading import awkward, greedy, masked, metres, observations, regulator, states, trained, wide

SMOOTH = ["fitted_gp", "td_gp"]


@each_algorithm
@each_estimator
def test_explanations_agree_with_the_model(algorithm, estimator):
    model, obs = metres(algorithm, estimator=estimator), [1080, 0.5]
    before, why, table = snapshot(model), model.explain(obs), model.cell_table()
    assert (why.cell, why.action, why.uncertainty, why.gains) == (model.cell(obs), 1, model.uncertainty(obs), None)
    assert (why.q_values == model.q_values(obs)).all() and why.value == why.q_values[1]
    assert 1020 < why.centre[0] < 1100 and why.visits > 10
    assert why.prototypes[0].centre[0] > 1020
    assert why.bounds is None or ((why.bounds[0] <= obs) & (obs < why.bounds[1])).all()
    assert f"cell {why.cell}" in str(why) and "1080" in str(why) and "1  <- chosen" in str(why)

    assert [row["cell"] for row in table] == list(range(model.n_cells))
    row = table[why.cell]
    assert (row["centre obs[0]"], row["visits"], row["action"]) == (why.centre[0], why.visits, 1)
    assert [row["q 0"], row["q 1"]] == list(model.q_values(why.centre))
    assert "Depends on    obs[0]" in model.summary() and snapshot(model) == before


@each_algorithm
@each_estimator
def test_an_untrained_model_says_so(algorithm, estimator):
    model = algorithm("MlpPolicy", "Pendulum-v1", estimator=estimator, max_cells=27)
    why = model.explain([1, 0, 0])
    assert why.visits == 0 and why.action == greedy(model, [1, 0, 0]) and "0 visits" in str(why)
    assert len(model.cell_table()) == model.n_cells and "not trained" in model.summary()


@pytest.mark.parametrize("estimator", ["fitted_table", "td_table", *SMOOTH])
def test_an_untrained_model_is_uncertain(estimator):
    assert ODAQ("MlpPolicy", "Pendulum-v1", estimator=estimator).uncertainty([1, 0, 0]) > 0.9


def test_prototype_weights_add_up_to_the_value():
    model = metres(estimator="td_gp")
    why = model.explain([1010, 0.2], n_prototypes=16)
    np.testing.assert_allclose(sum(p.weight * model.policy.estimator.values[p.cell] for p in why.prototypes), why.q_values)


def test_relevance():
    assert metres().relevance()["obs[0]"] > 2 * metres().relevance()["obs[1]"]


@each_algorithm
@each_estimator
def test_uncertainty_is_about_one_far_from_the_data(algorithm, estimator):
    model = metres(algorithm, estimator=estimator)
    assert np.median(model.uncertainty(observations(model))) < 0.2
    np.testing.assert_allclose(model.uncertainty([[5000, 0.5], [1000, -100]]), 1, atol=0.1)


@each_estimator
@pytest.mark.parametrize("algorithm", [ODAQ, SOMQ])
def test_uncertainty_notices_a_coordinate_that_never_moved(algorithm, estimator):
    env = Contextual(spaces.Box(np.float32([-1, 3]), np.float32([1, 3])))
    model = trained(env, algorithm, 400, estimator=estimator)
    assert model.uncertainty([0, 3]) < 0.3 and model.uncertainty([0, 1e6]) == pytest.approx(1, abs=0.1)
    assert model.relevance()["obs[1]"] == 0


def test_explains_states_and_joint_codevectors():
    assert "[14, 15)" in str(PASASarsa("MlpPolicy", "FrozenLake-v1").explain(14))
    assert str(states().explain(25)).startswith("Action go in cell 15")
    assert [states().cell_table()[15][key] for key in ("q go", "action", "action name")] == [1, 1, "go"]
    model = metres(joint_actions=True)
    assert model.explain([1080, 0.5]).cell == model.cell([1080, 0.5])
    assert len(model.cell_table()) == model.n_cells and "Depends on    obs[0]" in model.summary()


def test_gains_are_the_slopes_of_predict():
    model = regulator()
    for obs in observations(model, 10).astype(float):
        steps = np.diag([0.001, 0.01])
        slopes = (greedy(model, obs + steps) - greedy(model, obs - steps)).T / (2 * steps.diagonal())
        np.testing.assert_allclose(model.explain(obs).gains, slopes, rtol=0.01, atol=1e-3)
    mean = np.mean([model.explain(obs).gains for obs in observations(model, 40)], axis=0)
    np.testing.assert_allclose(mean * [[0.1, 1], [1, 10]], [[0.4, 0], [0, -0.5]], atol=0.25)
    assert "gain of push" in str(model.explain([0, 0]))


def test_a_command_at_its_limit_has_no_gain():
    model = trained(Contextual(action_space=spaces.Box(-1, 1, (1,)), pay=lambda obs, action: action[0] * (obs[0] + 3)))
    why = model.explain([0.5, 0])
    assert why.action == 1 and not why.gains.any() and "at its limit" in str(why)


def test_values_of_particular_actions():
    model, obs, actions = regulator(), np.array([[0.5, 4], [-0.5, 0]]), [[2, -0.2], [-7, 0.3], [5, 0.9]]
    truth = [[model.env.envs[0].unwrapped.pay(o, a) for a in actions] for o in obs]
    q = model.q_values(obs, actions)
    np.testing.assert_allclose(q, truth, atol=0.15)
    np.testing.assert_allclose(model.q_values(obs, actions[1]), q[:, 1])
    np.testing.assert_allclose(model.q_values(obs[0], actions), q[0])
    np.testing.assert_allclose(model.q_values(obs), model.q_values(obs, model.actions))
    assert model.explain(obs[0]).value == pytest.approx(model.q_values(obs[0], greedy(model, obs[0])))
    assert states().q_values(25, [1, 0, 1]).tolist() == [1, 0, 1] and states().q_values(25, 1) == 1
    with pytest.raises(ValueError, match="shape"):
        model.q_values(obs, [1, 2, 3, 4])
    with pytest.raises(ValueError, match="not an action"):
        states().q_values(25, [2])


@pytest.mark.parametrize("continuous", [True, False])
def test_thirty_two_actuators(continuous):
    model, obs = wide(continuous), [0.9, 0, 0]
    why, row = model.explain(obs), model.cell_table()[3]
    assert (why.action == greedy(model, obs)).all() and why.action[-1] > 0.3
    assert why.actions.shape == (1, 32) and why.q_values[0] == pytest.approx(why.value)
    assert why.gains.shape == (32, 3) if continuous else why.gains is None
    assert len(str(why).splitlines()) < 50 and max(map(len, str(why).splitlines())) <= 100
    assert row["action"] == greedy(model, [row[f"centre obs[{j}]"] for j in range(3)]).tolist() and len(row) < 50
    with pytest.raises(ValueError, match="particular actions"):
        model.q_values(obs)


def test_masks():
    why = masked().explain([0, 0.5], action_masks=[1, 1, 0])
    assert (masked().explain([0, 0.5]).action, why.action) == (2, 1) and "2  (masked)" in str(why)
    why = wide(False).explain([0.9, 0, 0], action_masks=[1, 1, 0] * 32)
    assert why.action[-1] < 1 and str(why).count("1 (masked)") == 32


def test_a_long_list_of_actions_prints_the_best():
    model = trained(
        Contextual(action_space=spaces.Discrete(40), pay=lambda obs, a: float(a)), max_cells=1, estimator="td_table"
    )
    text = str(model.explain([0, 0]))
    assert "39  <- chosen" in text and "and 28 more" in text


def test_names_stay_on_their_line():
    model = awkward()
    for text in (str(model.explain([-0.5, 0])), model.summary(), model.rules()):
        assert "two\\nlines" in text and "\nlines" not in text
    assert {"centre two\nlines", "q two\nlines"} < set(model.cell_table()[0])


@pytest.mark.parametrize("estimator", ["fitted_gp", "td_table"])
def test_a_second_thread_reads_whole_versions(estimator):
    model = PASASarsa("MlpPolicy", "CartPole-v1", estimator=estimator, max_cells=64, seed=0)
    obs, interval = np.array([0, 0, 0.05, 0.3]), sys.getswitchinterval()
    sizes, read = set(), threading.Event()

    def wait_for_a_reading(*_):
        """Now and then, so that a busy machine cannot starve the reader."""
        if model.num_timesteps % 400 == 1:
            read.clear()
            read.wait(10)
        return True

    learner = threading.Thread(target=model.learn, args=(1000, wait_for_a_reading))
    sys.setswitchinterval(1e-4)
    learner.start()
    try:
        while learner.is_alive():
            why, table = model.explain(obs), model.cell_table()
            assert why.value == why.q_values.max() == why.q_values[why.action]
            assert ((why.bounds[0] <= obs) & (obs < why.bounds[1])).all()
            assert all(row["value"] == max(row["q 0"], row["q 1"]) for row in table)
            assert np.abs(model.q_values(obs)).max() < 200 and model.uncertainty(obs) > 0
            assert model.summary() and model.rules()
            sizes.add(len(table))
            read.set()
    finally:
        learner.join()
        sys.setswitchinterval(interval)
    assert len(sizes) > 1
