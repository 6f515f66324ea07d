"""The pieces of the default estimator, against closed forms and naive versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_stateagg import ODAQ, ODAPartition
from sb3_stateagg.partitions import Guide
from sb3_stateagg.partitions.scaling import Taming, learn_stretch
from sb3_stateagg.values import ActionSet
from sb3_stateagg.values.actions import NO_MASKS, RATES
from sb3_stateagg.values.basis import MANY_COORDINATES, MANY_ROWS, Basis
from sb3_stateagg.values.design import JITTER, MIN_MODE_POINTS, Design, Modes, Ridge
from tests import naive
from tests.helpers import Contextual

seeds = st.integers(0, 999)
each_structure = pytest.mark.parametrize("levels", [[3], [0], [0, 0], [2, 3]], ids=str)


def random_basis(rng, cells=7):
    taming = Taming(np.array([[-9, -9], [9, 9], [0.3, 0], [0.7, 0]]))
    return Basis(
        taming,
        rng.normal(size=2),
        rng.normal(size=(2, 2)) + 2 * np.eye(2),
        rng.normal(size=(cells, 2)),
        rng.uniform(0.3, 3, cells),
    )


def naive_features(basis, x):
    def place(points):
        return (np.c_[0.3 + 0.7 * np.arcsinh((points[:, 0] - 0.3) / 0.7), points[:, 1]] - basis.shift) @ basis.metric

    return 1 / (1 + ((place(x)[:, None] - place(basis.points)) ** 2).sum(axis=2) * basis.sharpness)


@given(seed=seeds)
def test_kernels_their_gradients_and_their_prior(seed):
    rng = np.random.default_rng(seed)
    basis, x, weights = random_basis(rng), rng.normal(size=(20, 2)), rng.normal(size=(3, 7))
    np.testing.assert_allclose(basis.combine(x, weights), naive_features(basis, x) @ weights.T, atol=1e-10)
    np.testing.assert_allclose(basis.total(basis.place(x), weights[0]), naive_features(basis, x) @ weights[0], atol=1e-4)
    slopes = [(basis.combine(x + step, weights) - basis.combine(x - step, weights)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(basis.gradients(x, weights), np.transpose(slopes), atol=1e-6)
    squares, centres = 1 / basis.sharpness, basis.centres.T
    np.testing.assert_allclose(basis.covariance(0), naive.paciorek(centres, centres, squares, squares), atol=1e-9)
    assert np.linalg.eigvalsh(basis.covariance(0)).min() > -1e-9


def test_a_large_batch_of_wide_states_has_the_values_of_single_ones():
    rng, size = np.random.default_rng(0), MANY_COORDINATES + 1
    taming = Taming(np.repeat([[-2], [2], [0.3], [0.7]], size, axis=1))
    basis = Basis(taming, rng.normal(size=size), rng.normal(size=(size, size)) / size, rng.normal(size=(7, size)), np.ones(7))
    x, weights = rng.normal(size=(MANY_ROWS + 9, size)), rng.normal(size=(3, 7))
    np.testing.assert_allclose(basis.combine(x, weights), [basis.combine(row[None], weights)[0] for row in x], atol=1e-12)


def test_modes_on_part_of_a_large_sample_express_a_function_on_all_of_it():
    rng = np.random.default_rng(0)
    basis, x, weights = random_basis(rng), rng.normal(size=(3 * MIN_MODE_POINTS, 2)), rng.normal(size=(1, 7))
    modes = Modes.sampled(basis, x)
    assert len(modes.x) == MIN_MODE_POINTS + len(basis)
    expressed = modes.express(basis.combine(modes.x, weights))
    np.testing.assert_allclose(basis.combine(x, expressed), basis.combine(x, weights), atol=1e-2)


@each_structure
@given(seed=seeds)
def test_the_ridge_is_the_posterior_mean_of_the_gaussian_process(levels, seed):
    rng, actions = np.random.default_rng(seed), ActionSet(levels)
    basis, x, targets, weights = random_basis(rng), rng.normal(size=(90, 2)), rng.normal(size=90), rng.uniform(0.2, 2, 90)
    action, modes = actions.random(90, rng), Modes(basis, rng.normal(size=(30, 2)))
    design = Design(modes, actions, tabular=False)
    design.clear(90, 90)
    for part in (slice(40), slice(40, None)):
        design.extend(x[part], action[part], weights[part], None)
    base, scores = Ridge(design, 0.1, 2.0).solve(design.totals(np.arange(90), *actions.terms(action), targets)[:, None])
    out = basis.combine(x, np.r_[base, scores].reshape(-1, 7) @ modes.from_modes)

    k = naive_features(basis, x)
    prior = (
        k @ np.linalg.solve(basis.covariance(JITTER), k.T) * (1 / 0.1 + actions.loads(action) @ actions.loads(action).T / 2.0)
    )
    expected = prior @ np.linalg.solve(prior + np.diag(1 / weights), targets)
    np.testing.assert_allclose(out[:, 0] + actions.part(out[:, 1:], action), expected, atol=5e-3)


@each_structure
@given(seed=seeds)
def test_outlook_is_the_mean_of_what_is_sampled(levels, seed):
    rng, actions = np.random.default_rng(seed), ActionSet(levels)
    scores = np.tile(rng.normal(size=actions.width), (20_000, 1))
    choice = actions.sample(scores, NO_MASKS, 0.1, 0.2, 0.5, rng.random((20_000, len(levels) + 1)))
    outlook = actions.outlook(scores, np.zeros(1, int), NO_MASKS, 0.1, 0.2, 0.5)
    error = 0.08 + 0.06 * levels.count(0)  # the mean over a command takes four points
    assert outlook.expected[0] == pytest.approx(actions.part(scores, choice.action).mean(), abs=error)
    assert outlook.best[0] == pytest.approx(actions.part(scores[:1], actions.greedy(scores[:1], NO_MASKS, 0.1))[0])
    if actions.listed:
        chances = 0.2 / 3 + 0.8 * np.exp(scores[0] / 0.5) / np.exp(scores[0] / 0.5).sum()
        np.testing.assert_allclose(choice.probability, chances[choice.action], atol=1e-6)
        np.testing.assert_allclose(np.bincount(choice.action) / 20_000, chances, atol=0.02)


@given(b=st.floats(-3, 3), c=st.floats(-3, -0.01))
def test_a_command_is_the_peak_of_its_parabola(b, c):
    u = np.linspace(-1, 1, 20_001)
    assert ActionSet([0]).greedy(np.array([[b, c]]))[0, 0] == pytest.approx(u[(b * u + c * u**2).argmax()], abs=1e-4)


def test_temperatures_give_the_asked_share_of_a_random_choices_variance():
    scores = np.random.default_rng(0).normal(size=(300, 4)) * 1e-7
    for rate, temperature in zip(RATES[4:-2], ActionSet([4]).temperatures(scores)[4:-2], strict=True):
        p = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
        assert (1 - np.square(p / p.sum(axis=1, keepdims=True)).sum(axis=1)).mean() / 0.75 == pytest.approx(rate, abs=0.04)


@given(seed=seeds)
def test_the_metric_stretches_the_direction_of_the_slopes_however_the_points_are_mixed(seed):
    rng = np.random.default_rng(seed)
    z, ridge = rng.normal(size=(2000, 3)), rng.normal(size=3)
    mixing = np.linalg.qr(rng.normal(size=(3, 3)))[0] * [1, 1.5, 0.7]
    slopes = rng.normal(size=(1, 500, 1)) * np.linalg.solve(mixing, ridge)
    stretched = z @ mixing @ learn_stretch(z @ mixing, [slopes])
    variances, axes = np.linalg.eigh(np.cov(stretched.T))
    assert abs(np.corrcoef(stretched @ axes[:, -1], z @ ridge)[0, 1]) > 0.999
    np.testing.assert_allclose(variances[-1] / variances[:2], 3 / 0.05, rtol=0.1)


def test_cells_gather_where_the_values_need_them():
    env = Contextual(pay=lambda obs, action: action == (obs[0] > 0.6 * obs[1]))
    model = ODAQ("MlpPolicy", env, max_cells=64, seed=0).learn(4000)
    visited, needed = model.replay_buffer.transitions.obs, model.policy.estimator.guide().sample

    def near(x):
        """The share of the points that lie near the line where the best action changes."""
        return (np.abs(x @ [1, -0.6]) < 0.15).mean()

    assert near(needed) / near(visited) > 2
    guided = ODAPartition(max_cells=64)
    guided.observe(visited)
    guided.adapt(Guide(visited[np.abs(visited @ [1, -0.6]) < 0.15]))
    assert near(guided.centres) > 0.9
