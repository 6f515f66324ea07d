"""The planner's parts, against finite differences, torch and closed forms."""

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

from sb3_stateagg.planning import Planner, Record, imagination, tables
from sb3_stateagg.planning.constraints import Constraints, circles, walls
from sb3_stateagg.planning.model import Model
from sb3_stateagg.planning.networks import AVERAGE, WEIGHTS, Adam, Network
from sb3_stateagg.planning.training import Parameters, improve, refit
from sb3_stateagg.planning.units import Experience, Units
from sb3_stateagg.values import ActionSet, Task, Transitions

COMMAND = ActionSet([0])
DRIFT, PUSH, EFFORT, GAMMA = 1.02, 0.1, 0.1, 0.99


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def line(rng, n=1000):
    """Random steps of an unstable linear plant with a quadratic cost."""
    x, u = rng.uniform(-1, 1, (2, n, 1))
    return Transitions.of(x, u, -(x**2 + EFFORT * u**2)[:, 0], DRIFT * x + PUSH * u, follow=np.zeros(n, np.int64))


def no_fences(size):
    return np.repeat([[-np.inf], [np.inf]], size, axis=1)


def experience_of(data, actions, cautious=False):
    weights, ignored = np.ones(len(data.obs)), np.zeros(data.obs.shape[1], bool)
    units = Units.of(data.next_obs, data.action, actions, weights, ignored).with_outcomes(data, weights)
    return Experience.of(data, actions, units, cautious)


def test_a_network_has_torchs_gradients(rng):
    sizes = 3, 8, 8, 2
    network, (x, slopes) = Network(sizes, Network.random(sizes, rng), 5.0), np.split(rng.normal(size=(20, 5)), [3], axis=1)
    outputs, back = network(np.float32(x), learns=True)
    by_x = back(np.float32(slopes))

    layers = [[torch.tensor(np.float64(each), requires_grad=True) for each in layer] for layer in network.layers]
    h = inputs = torch.tensor(x, requires_grad=True)
    for bias, matrix in layers[:-1]:
        h = h @ matrix + bias
        h = h * (1 + h / (h * h + 4).sqrt()) / 2
    expected = 5 * (h @ layers[-1][1] + layers[-1][0])
    (expected * torch.tensor(slopes)).sum().backward()
    np.testing.assert_allclose(outputs, expected.detach(), atol=1e-5)
    np.testing.assert_allclose(by_x, inputs.grad, atol=1e-5)
    np.testing.assert_allclose(
        network.gradient, torch.cat([each.grad.ravel() for layer in layers for each in layer]), atol=1e-4
    )


def test_adam_takes_torchs_steps_and_averages_them(rng):
    start, gradients = rng.normal(size=5), np.float32(rng.normal(size=(30, 5)))
    state, weights, average = Adam.start(start), torch.tensor(start), start
    theirs = torch.optim.Adam([weights], 0.05, (0.7, 0.95))
    for count, gradient in enumerate(gradients, 1):
        Adam(0.1, (0.7, 0.95), 0.2).step(state, gradient, count, pace=0.5)
        weights.grad = torch.tensor(np.float64(gradient))
        theirs.step()
        average = 0.8 * average + 0.2 * weights.numpy()
    np.testing.assert_allclose(state[[WEIGHTS, AVERAGE]], [weights.numpy(), average], atol=1e-4)


@pytest.mark.parametrize(
    "actions", [ActionSet([0, 0]), ActionSet([3]), ActionSet([2, 3])], ids=["commands", "list", "factors"]
)
def test_the_gradient_of_imagined_runs_is_that_of_their_return(rng, monkeypatch, actions):
    """On a plant with an angle and terminations, with the deliberate departures from the true gradient turned off."""
    monkeypatch.setattr(imagination, "OUTLIER", 1e9)
    monkeypatch.setattr(imagination, "SATURATION_COST", 0.0)
    monkeypatch.setattr("sb3_stateagg.planning.model.ENDING_BLUR", 1.0)
    angle, speed = rng.uniform(-3, 3, (2, 2, 300))
    x, action = np.stack([np.cos(angle), np.sin(angle), speed], axis=2), actions.random(300, rng)
    x[1] = np.c_[np.cos(angle[0] + 0.1 * speed[0]), np.sin(angle[0] + 0.1 * speed[0]), 0.9 * speed[0]]
    reward = np.r_[100, -100, np.zeros(298)]  # so wide that no imagined reward is clipped
    data = experience_of(Transitions.of(x[0], action, reward, x[1], terminated=speed[0] > 2.5), actions)
    table = tables.blank(data.steps.z, actions, 4, rng)
    table[:, 1:] = 0.05 * rng.normal(size=table[:, 1:].shape)
    parameters, prior = Parameters.first(table, rng), np.float32(0.1 * rng.normal(size=(data.steps.u.shape[1], 4)))
    model = Model(parameters.motion, parameters.payoff, data, prior)
    critic = Network((3, 8, 1), Network.random((3, 8, 1), rng), 20.0)
    draws = imagination.Draws.of((6, 16), parameters.table(), bool(actions.levels.any()), 0.05, rng)
    z = data.steps.z[np.abs(speed[0]) < 1][:16]

    def run(table):
        return imagination.differentiate(
            np.float32(table), actions, model, critic, z, 0.9, draws._replace(on_states=0 * draws.on_states)
        )

    gradient, step = run(parameters.table()).gradient, 0.01
    for direction in (gradient / np.linalg.norm(gradient), *rng.normal(size=(3, *gradient.shape)) / np.sqrt(gradient.size)):
        above, below = (run(parameters.table() + side * step * direction).returns[0].mean(dtype=float) for side in (1, -1))
        assert (above - below) / (2 * step) == pytest.approx(
            (gradient * direction).sum(), abs=0.02 * float(np.linalg.norm(gradient))
        )


def test_one_run_cannot_own_the_gradient():
    gradient = np.float32(np.r_[np.ones(19), 1e6][:, None] * [3, 4])
    imagination._clip_outliers(gradient, 1.5)
    np.testing.assert_allclose(gradient, np.r_[np.ones(19), 1.5][:, None] * [3, 4], rtol=1e-5)


def test_imagined_states_keep_to_walls_and_circles(rng):
    angle = rng.uniform(-3, 3, 500)
    x = np.c_[np.sin(angle), rng.normal(size=500).clip(max=1), np.cos(angle), rng.integers(2, size=(500, 1)) ^ [0, 1]]
    assert circles(x).tolist() == [[0, 2]]  # and not the one-hot pair
    assert walls(x)[:, :2].tolist() == [[-np.inf, -np.inf], [np.inf, 1]]
    mean, step = rng.normal(size=5), rng.uniform(0.1, 2, 5)
    held = mean + step * Constraints.of(x, 0.5, mean, step).hold(([[3, 9, 4, 2, -1], [0, -99, 0.1, 0, 1]] - mean) / step)
    np.testing.assert_allclose(held, [[0.6, 1, 0.8, 1, 0], [0, x[:, 1].min() - x[:, 1].std() / 2, 1, 0, 1]], atol=1e-6)


def test_a_step_that_a_wall_cut_short_does_not_bend_the_model(rng):
    data = line(rng)
    data = experience_of(data._replace(next_obs=data.next_obs.clip(max=0.5)), COMMAND)
    model = refit(Parameters.first(tables.blank(data.steps.z, COMMAND, 1, rng), rng), data, 100, rng)[1]
    x, u = np.array([[0.2], [0.45], [0.45]]), np.float32([[1], [-1], [1]])
    imagined = model.observed(model.step(data.units.whitened(x), u, np.zeros((3, 1), np.float32))[0])
    np.testing.assert_allclose(imagined, (DRIFT * x + PUSH * u).clip(max=0.5), atol=0.03)


def test_improving_finds_the_riccati_solution_and_changes_nothing(rng):
    data = experience_of(line(rng), COMMAND)
    first = Parameters.first(tables.blank(data.steps.z, COMMAND, 1, rng), rng)
    before = {key: array.copy() for key, array in first.state().items()}
    fitted, model = refit(first, data, 200, rng)
    actor = data.units.schedule(improve(fitted, model, data, GAMMA, 150, rng).table(), COMMAND, no_fences(1))
    assert all(np.array_equal(array, before[key]) for key, array in first.state().items())

    def cost(act):
        x, total = np.linspace(-0.4, 0.4, 9)[:, None], 0.0
        for t in range(200):
            x, total = DRIFT * x + PUSH * act(x), total + GAMMA**t * (x**2 + EFFORT * act(x) ** 2).mean()
        return total

    a, b = np.sqrt(GAMMA) * np.array([DRIFT, PUSH])
    p = solve_discrete_are(a, b, 1, EFFORT).item()
    best, detuned = cost(lambda x: -a * b * p / (EFFORT + b * b * p) * x), cost(lambda x: -0.5 * x)
    assert cost(actor.best) - best < 0.3 * (detuned - best)


def test_a_cautious_model_charges_for_leaving_the_data(rng):
    data = experience_of(line(rng), COMMAND, cautious=True)
    parameters = Parameters.first(tables.blank(data.steps.z, COMMAND, 1, rng), rng)
    z, u = np.float32([[0], [data.steps.next_z.max() + 0.5]]), np.zeros((2, 1), np.float32)
    wary, bold = (Model(parameters.motion, parameters.payoff, data._replace(cautious=each)) for each in (True, False))
    np.testing.assert_allclose(bold.payoff(z, u, z)[0] - wary.payoff(z, u, z)[0], [0, 0.2], atol=1e-5)


@pytest.fixture
def planner(monkeypatch):
    monkeypatch.setattr("sb3_stateagg.planning.planner.ROUNDS", 0.6)
    return Planner(Task(COMMAND, GAMMA, 1000, 1000), 2, 4)


def with_column(data, before, after):
    return data._replace(obs=np.c_[data.obs, before], next_obs=np.c_[data.next_obs, after])


def test_a_coordinate_that_wakes_up_spoils_nothing(rng, planner):
    data, whisper = line(rng), 1e-17 * rng.normal(size=1000)
    for seen, after in ((1000, whisper), (5000, np.r_[whisper[1:], 1])):
        planner.update(Record(with_column(data, whisper, after), no_fences(2), np.zeros(2, bool)), seen, None, rng)
    assert all(np.isfinite(array).all() for key, array in planner.state_dict().items() if "fences" not in key)


def test_a_schedule_drops_a_coordinate_that_proves_to_be_drift(rng, planner):
    data, gains = with_column(line(rng), np.arange(1000.0), np.arange(1000.0) + 1), []
    for seen, ignored in ((1000, [False, False]), (5000, [False, True])):
        planner.update(Record(data, no_fences(2), np.array(ignored)), seen, None, rng)
        gains.append(planner.schedule.table[1:].any(axis=(1, 2)).tolist())
    assert gains[1] == [True, False]


@pytest.mark.parametrize(("gain", "effort"), [(-0.1, 0.15), (0.001, 0.15), (0.1, 1.0)])
def test_only_a_better_schedule_is_taken_and_only_gains_earn_more_work(rng, planner, monkeypatch, gain, effort):
    def evaluate(actor, *args):
        return np.array([0.0 if actor is planner.schedule else gain])

    record = Record(with_column(line(rng), np.zeros(1000), np.zeros(1000)), no_fences(2), np.zeros(2, bool))
    planner.update(record, 500, None, rng)
    monkeypatch.setattr("sb3_stateagg.planning.planner.evaluate", evaluate)
    monkeypatch.setattr("sb3_stateagg.planning.planner.MOST_ROUNDS", 1)
    first = planner.schedule
    for seen in range(1, 8):
        planner.update(record, 100_000 * seen, None, rng)
    assert (planner.schedule is first, planner.effort) == (gain < 0, effort)
