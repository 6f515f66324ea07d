"""Figures, in files and in TensorBoard."""

import io
import re

import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.collections import PathCollection
from PIL import Image
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_stateagg import ODAQ, GridQ, PartitionUpdateCallback, PASASarsa, VecAggregateObservation, plots
from tests.helpers import Contextual
from tests.reading import AWKWARD, awkward, greedy, masked, metres, oblique, regulator, states, trained, wide


def pixel(ax, row=40, column=250):
    """Where one pixel of the slice is, and its number."""
    mesh = ax.collections[0]
    corners = np.asarray(mesh.get_coordinates())
    return (corners[row, column] + corners[row + 1, column + 1]) / 2, mesh.get_array()[row, column]


def dots(ax):
    """The places and the numbers of the visited states."""
    (found,) = [each for each in ax.collections if isinstance(each, PathCollection)]
    return np.asarray(found.get_offsets()), np.asarray(found.get_array())


@pytest.mark.parametrize("color", plots.COLORS)
def test_the_picture_shows_the_model(color):
    model = metres()
    place, shown = pixel(plots.plot_cells(model, (1, 0), color).axes[0])
    obs = place[::-1]
    expected = {
        "value": model.q_values(obs).max(),
        "action": greedy(model, obs),
        "visits": model.explain(obs).visits,
        "uncertainty": model.uncertainty(obs),
        "cell": model.cell(obs),
    }
    assert shown == pytest.approx(expected[color])


def test_the_axes_are_the_directions_that_matter():
    model = oblique()
    ax = plots.plot_cells(model, color="action").axes[0]
    places, actions = dots(ax)
    x = model.replay_buffer.transitions.obs
    scope = dict(zip("abcdefghijkl", x.T, strict=True))
    formulas = np.transpose([eval(" ".join(label.split()), scope) for label in (ax.get_xlabel(), ax.get_ylabel())])
    rows = np.abs(formulas - places[:, None]).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(formulas[rows], places, atol=1e-9)
    assert (greedy(model, x[rows]) == actions).all()
    assert {"e", "h"} <= set(ax.get_xlabel().split() + ax.get_ylabel().split())
    assert int(re.search(r"matches >?(\d+)%", ax.texts[0].get_text())[1]) > 85


def test_single_coordinates_are_chosen_too():
    model, at = oblique(), np.full(12, 0.5)
    ax = plots.plot_cells(model, at=at).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("e", "h")
    at[[4, 7]], value = pixel(ax)
    assert value == pytest.approx(model.q_values(at).max())
    ax = plots.plot_cells(model.partition).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("e", "h")
    ax = plots.plot_cells(model, ("h", 2), names=("across", "up")).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("across", "up") and ax.get_xlim()[1] > 99


def test_each_actuator_can_be_shown():
    model = regulator()
    for j, name in enumerate(("push", "turn")):
        ax, bar = plots.plot_cells(model, color="action", actuator=name).axes
        obs, shown = pixel(ax)
        assert shown == pytest.approx(greedy(model, obs)[j]) and bar.get_ylabel() == name
    for continuous in (True, False):
        places, actions = dots(plots.plot_cells(wide(continuous), (0, 1), "action", actuator=31).axes[0])
        assert np.corrcoef(places[:, 0], actions)[0, 1] > 0.7


def test_dots_obey_their_masks():
    places, actions = dots(plots.plot_cells(masked(), color="action").axes[0])
    assert (actions == np.where(places[:, 1] > 0, 2, 1)).all()


SHAPES = {
    "states": states,
    "boxes": lambda: metres(PASASarsa),
    "joint": lambda: metres(joint_actions=True),
    "untrained": lambda: ODAQ("MlpPolicy", "Pendulum-v1"),
    "untrained grid": lambda: GridQ("MlpPolicy", "CartPole-v1"),
    "one coordinate": lambda: trained(Contextual(spaces.Box(-1, 1, (1,))), steps=200),
    "flags": lambda: trained(
        Contextual(spaces.MultiBinary(5), spaces.MultiBinary(2), lambda o, a: float(a @ o[:2])), steps=300
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_draw(shape, monkeypatch):
    monkeypatch.setattr("sb3_stateagg.plots.cells.RESOLUTION", 30)
    model = SHAPES[shape]()
    for color in plots.COLORS:
        assert plots.plot_cells(model, color=color).axes[0].get_title() == f"{model.n_cells} cells"


def test_names_stay_text():
    figure = plots.plot_cells(awkward(), color="action")
    figure.savefig(io.BytesIO())  # as mathematics, the first name is an error
    ax, bar = figure.axes
    assert [ax.get_xlabel(), ax.get_ylabel()] == [AWKWARD[0], "two\\nlines"]
    assert [label.get_text() for label in bar.get_yticklabels()] == ["two\\nlines", AWKWARD[0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coordinates": (0, 2)}, "coordinate must be between 0 and 1"),
        ({"coordinates": (1, 1)}, "two different"),
        ({"coordinates": ("speed", 1)}, "'speed' is not a coordinate"),
        ({"at": [1, 2, 3]}, "2 finite numbers"),
        ({"limits": [0, 1]}, "limits must have shape"),
        ({"color": "action", "actuator": 1}, "actuator must be"),
    ],
)
def test_bad_requests_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        plots.plot_cells(metres(), **arguments)


def test_only_annealing_has_a_temperature():
    with pytest.raises(ValueError, match="temperature"):
        plots.plot_annealing(states())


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
