"""Behaviour cloning, against finite differences and against the laws that made the labels."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax

from sb3_stateagg.partitions.scaling import Taming
from sb3_stateagg.values import ActionSet
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.cloning import SMALL_ERROR, Cloner, _Geometry, _loss
from sb3_stateagg.values.coverage import evenly, rarity


def basis_on(points):
    size = points.shape[1]
    return Basis(Taming.none(size), np.zeros(size), np.eye(size), points, np.ones(len(points)))


def cloned(actions, x, labels, basis):
    cloner = Cloner(basis, actions, x, labels, np.ones(len(x)))
    return cloner, cloner.fit(labels, cloner.nearest(actions.linear_loads(labels)))


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    scores, importance = 2 * rng.normal(size=(20, 5)), rng.random(20)
    labels = np.c_[rng.integers(3, size=20), rng.normal(size=20).clip(-1, 1)]

    def naive(flat):
        own = flat.reshape(20, 5)
        chance = 0.8 * softmax(own[:, :3], axis=1)[np.arange(20), labels[:, 0].astype(int)] + 0.2 / 3
        error = np.where(np.abs(labels[:, 1]) == 1, np.minimum(labels[:, 1] * own[:, 3] - 1, 0), own[:, 3] - labels[:, 1])
        return importance @ (np.hypot(error, SMALL_ERROR) - SMALL_ERROR - np.log(chance))

    gradient = scores.copy()
    assert _loss(gradient, labels, np.array([3, 0]), importance, np.array([0.2, 0.0])) == pytest.approx(naive(scores))
    np.testing.assert_allclose(gradient.ravel(), approx_fprime(scores.ravel(), naive), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_by_centres_widths_and_metric(seed):
    rng = np.random.default_rng(seed)
    z, weights, slopes = rng.normal(size=(30, 3)), rng.normal(size=(2, 5)), rng.normal(size=(30, 2))
    geometry = _Geometry(rng.normal(size=(3, 5)), rng.normal(size=5), np.eye(3) + 0.3 * rng.normal(size=(3, 3)))
    expected = approx_fprime(np.zeros(29), lambda change: (geometry.shifted(change).features(z) @ weights.T * slopes).sum())
    np.testing.assert_allclose(geometry.gradient(z, geometry.features(z), weights, slopes), expected, atol=1e-5)


def test_noise_that_is_clipped_does_not_weaken_a_saturated_command():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6000, 1))
    law, basis = (3 * x).clip(-1, 1), basis_on(np.linspace(-1, 1, 12)[:, None])
    labels = (law + rng.normal(0, 0.5, x.shape)).clip(-1, 1)
    command = basis.combine(x, cloned(ActionSet([0]), x, labels, basis)[1])[:, :1].clip(-1, 1)
    saturated = np.abs(x) > 0.5
    assert np.abs(labels[saturated]).mean() < 0.85 and np.abs(command - law)[saturated].mean() < 0.08


@pytest.mark.parametrize("epsilon", [0.0, 0.4])
def test_random_choices_are_told_from_meant_ones(epsilon):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 2))
    law, basis = np.c_[x, -x.sum(axis=1)].argmax(axis=1), basis_on(x[:16])
    cloner, weights = cloned(ActionSet([3]), x, np.where(rng.random(4000) < epsilon, rng.integers(3, size=4000), law), basis)
    assert cloner.slips[0] == pytest.approx(epsilon, abs=0.05)
    assert (basis.combine(x, weights).argmax(axis=1) == law).mean() > 0.96


def test_shaping_the_kernels_finds_the_one_direction_that_matters():
    x = np.random.default_rng(0).normal(size=(2000, 4))
    labels, basis = np.tanh(2 * (x[:, :1] - x[:, 1:2])), basis_on(x[:6])
    cloner, weights = cloned(ActionSet([0]), x, labels, basis)
    errors = [
        np.abs(each.combine(x, w)[:, :1] - labels).mean()
        for each, w in [(basis, weights), cloner.refine(labels, weights, True)]
    ]
    assert errors[1] < errors[0] / 4
    np.testing.assert_array_equal(cloner.refine(labels, weights, False)[0].points, basis.points)


def test_transients_outweigh_the_set_point():
    x = np.random.default_rng(0).normal(size=(5000, 2)) * np.where(np.arange(5000) % 10, 0.001, 1)[:, None]
    assert rarity(x)[::10].sum() > rarity(x).sum() / 2
    assert (evenly(x, 1000) % 10 == 0).sum() > 450
    np.testing.assert_array_equal(evenly(x, 5000), np.arange(5000))
