"""Explanations, the table of cells, and figures."""

import io

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_stateagg import ODAQ, GridQ, PartitionUpdateCallback, PASASarsa, VecAggregateObservation, plots
from tests.helpers import Contextual, each_algorithm, each_estimator


def metres(algorithm=ODAQ, **kwargs):
    """A model of a task where the first coordinate, in large units, decides everything."""
    env = Contextual(spaces.Box(np.float32([900, 0]), np.float32([1100, 1])), pay=lambda obs, action: action * (obs[0] - 1000))
    return algorithm("MlpPolicy", env, max_cells=16, exploration_final_eps=0.5, seed=0, **kwargs).learn(1500)


@each_algorithm
@each_estimator
def test_explanations_agree_with_the_model(algorithm, estimator):
    model, obs = metres(algorithm, estimator=estimator), [1080, 0.5]
    why, table = model.explain(obs), model.cell_table()
    assert (why.cell, why.action, why.uncertainty) == (model.cell(obs), 1, model.uncertainty(obs))
    assert (why.q_values == model.q_values(obs)).all()
    assert 1020 < why.centre[0] < 1100 and why.visits > 10
    assert why.prototypes[0].centre[0] > 1020
    assert why.bounds is None or ((why.bounds[0] <= obs) & (obs < why.bounds[1])).all()
    assert f"cell {why.cell}" in str(why) and "1080" in str(why) and "1  <- chosen" in str(why)

    assert [row["cell"] for row in table] == list(range(model.n_cells))
    row = table[why.cell]
    assert (row["centre obs[0]"], row["visits"], row["action"]) == (why.centre[0], why.visits, 1)
    assert [row["q 0"], row["q 1"]] == list(model.q_values(why.centre))


def test_prototype_weights_add_up_to_the_value():
    model = metres(estimator="td_gp")
    why = model.explain([1010, 0.2], n_prototypes=16)
    np.testing.assert_allclose(sum(p.weight * model.policy.estimator.values[p.cell] for p in why.prototypes), why.q_values)


def test_relevance_and_uncertainty():
    model = metres()
    assert model.relevance()["obs[0]"] > 2 * model.relevance()["obs[1]"]
    assert model.uncertainty([5000, 0.5]) > 0.9 > 0.3 > model.uncertainty([1000, 0.5])


def test_explains_states_and_joint_codevectors():
    assert "[14, 15)" in str(PASASarsa("MlpPolicy", "FrozenLake-v1").explain(14))
    model = metres(joint_actions=True)
    assert model.explain([1080, 0.5]).cell == model.cell([1080, 0.5])
    assert len(model.cell_table()) == model.n_cells


@pytest.mark.parametrize("color", plots.COLORS)
def test_the_picture_shows_the_model(color):
    model = metres()
    mesh = plots.plot_cells(model, (1, 0), color).axes[0].collections[0]
    corners = mesh.get_coordinates()
    obs = ((corners[40, 250] + corners[41, 251]) / 2)[::-1]
    expected = {
        "value": model.q_values(obs).max(),
        "action": model.predict(obs, deterministic=True)[0],
        "visits": model.explain(obs).visits,
        "uncertainty": model.uncertainty(obs),
        "cell": model.cell(obs),
    }
    assert mesh.get_array()[40, 250] == pytest.approx(expected[color])


def test_other_shapes_draw_and_bad_requests_are_named():
    for model in (GridQ("MlpPolicy", "FrozenLake-v1").learn(200), metres(PASASarsa), metres(joint_actions=True)):
        assert plots.plot_cells(model).axes[0].get_title() == f"{model.n_cells} cells"
    with pytest.raises(ValueError, match="coordinate must be between 0 and 1"):
        plots.plot_cells(model, (0, 2))
    with pytest.raises(ValueError, match="temperature"):
        plots.plot_annealing(metres(GridQ))


def test_animation(tmp_path):
    recorder = plots.GrowthRecorder()
    model = ODAQ("MlpPolicy", "MountainCar-v0", seed=0).learn(450, recorder)
    plots.animate_growth(recorder.snapshots, tmp_path / "growth.gif")
    assert Image.open(tmp_path / "growth.gif").n_frames == model.partition.n_adaptations == 4


def read_events(folder):
    return EventAccumulator(str(next(folder.iterdir())), {"images": 0}).Reload()


def test_tensorboard_holds_scalars_and_images(tmp_path):
    model = ODAQ("MlpPolicy", "CartPole-v1", max_cells=16, tensorboard_log=tmp_path, seed=0)
    model.learn(1000, plots.PartitionPlotCallback(600, coordinates=(2, 3)))
    events = read_events(tmp_path)
    assert events.Scalars("aggregation/cells")[-1].value == 16
    assert 0 < events.Scalars("aggregation/temperature")[-1].value < 10
    assert set(events.Tags()["images"]) == {f"partition/{name}" for name in (*plots.COLORS[:4], "annealing")}
    images = events.Images("partition/value")
    assert [image.step for image in images] == [600, 1000]
    assert len(Image.open(io.BytesIO(images[-1].encoded_image_string)).getcolors(10**6)) > 100


def test_tensorboard_behind_the_wrapper(tmp_path):
    env = VecAggregateObservation(make_vec_env("CartPole-v1"), max_cells=16)
    model = A2C("MlpPolicy", env, n_steps=100, tensorboard_log=tmp_path, seed=0)
    model.learn(600, [PartitionUpdateCallback(), plots.PartitionPlotCallback()], log_interval=1)
    events = read_events(tmp_path)
    assert events.Scalars("aggregation/cells")[-1].value == 16
    assert "partition/cell" in events.Tags()["images"]
