"""ODA and the SOM against the equations and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from sb3_stateagg.partitions import ODAPartition
from sb3_stateagg.partitions.divergences import DIVERGENCES, anneal_steps, gibbs, kohonen_steps, linear_map, merge_close
from tests import naive

each_divergence = pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito"])


@each_divergence
@given(seed=st.integers(0, 999), temperature=st.floats(0.05, 5), size=st.sampled_from([3, 9]), cells=st.sampled_from([5, 20]))
def test_online_rule_is_eq_6_and_7(name, seed, temperature, size, cells):
    rng = np.random.default_rng(seed)
    points, mu, rho = rng.uniform(0.5, 3, (40, size)), rng.uniform(0.5, 3, (cells, size)), rng.dirichlet(np.ones(cells) * 3)
    steps, codebook, mass = 1 / np.arange(10.0, 50), mu.T.copy(), rho.copy()
    anneal_steps(points, steps, codebook, mass, temperature, DIVERGENCES[name])
    expected_mu, expected_rho = naive.oda_steps(name, points, steps, mu, rho, temperature)
    np.testing.assert_allclose(codebook.T, expected_mu, rtol=1e-6)
    np.testing.assert_allclose(mass, expected_rho, rtol=1e-6)


@each_divergence
def test_cells_and_associations_follow_the_divergence(name):
    x = np.random.default_rng(0).gamma(3, size=(1000, 2))
    partition = ODAPartition(max_cells=12, divergence=name, standardize=False).fit(x)
    d = np.array([[naive.divergence(name, point, centre) for centre in partition.centres] for point in x])
    assert partition.n_cells == 12
    assert (partition.assign(x) == d.argmin(axis=1)).all()
    assert partition.distortion == pytest.approx(d.min(axis=1).mean())
    shares = np.empty_like(d)
    gibbs(x, partition.codebook, partition.code, 2.0, shares)
    np.testing.assert_allclose(shares, np.exp(-d / 2) / np.exp(-d / 2).sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize("size", [3, 4, 11])
def test_linear_map_is_the_product_and_ignores_the_size_of_the_batch(size):
    rng = np.random.default_rng(0)
    x, matrix, batch, single = rng.normal(size=(20, size)), rng.normal(size=(size, size)), *np.zeros((2, 20, size))
    linear_map(x, matrix, batch)
    for i in range(len(x)):
        linear_map(x[i : i + 1], matrix, single[i : i + 1])
    np.testing.assert_allclose(batch, x @ matrix, atol=1e-12)
    np.testing.assert_array_equal(batch, single)


@pytest.mark.parametrize("given_matrix", [True, False])
def test_mahalanobis(given_matrix):
    x = np.random.default_rng(0).multivariate_normal([5, -3], [[100, 2.7], [2.7, 0.09]], 2000)
    precision = np.array([[0.1, -1], [-1, 30]]) if given_matrix else np.linalg.inv(np.cov(x.T, bias=True))
    partition = ODAPartition(max_cells=10, divergence="mahalanobis", precision=precision if given_matrix else None).fit(x)
    d = cdist(x, partition.centres, "mahalanobis", VI=precision) ** 2
    assert (partition.assign(x) == d.argmin(axis=1)).mean() > 0.999
    assert partition.distortion == pytest.approx(d.min(axis=1).mean(), rel=1e-3)


@pytest.mark.parametrize(("name", "value"), [("kl", -1.0), ("itakura_saito", 0.0)])
def test_data_outside_the_domain(name, value):
    with pytest.raises(ValueError, match=f"{name} divergence needs .* coordinate 1"):
        ODAPartition(divergence=name).fit([[1.0, 2.0], [1.0, value]])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spread", [[3.0], [3.0, 1.0], [0.2, 0.1, 0.5, 0.1]])
def test_first_split_is_at_the_critical_temperature(seed, spread):
    x = np.random.default_rng(seed).uniform(-1, 1, size=(5000, len(spread))) * spread
    critical = 2 * np.linalg.eigvalsh(np.atleast_2d(np.cov(x.T))).max()
    history = ODAPartition(max_cells=2, standardize=False, cooling=0.95, seed=seed).fit(x).history
    assert history[0, 0] > critical
    assert 0.75 * critical < history[history[:, 1] > 1][0, 0] < 1.1 * critical
    assert ODAPartition(standardize=False, min_temperature=1.2 * critical, seed=seed).fit(x).n_cells == 1


@pytest.mark.parametrize("schedule", ["harmonic", "log"])
def test_finds_separate_clusters(schedule):
    rng = np.random.default_rng(0)
    means = np.array([[0, 0], [10, 0], [0, 10], [10, 10], [5, 20]])
    x = means[rng.integers(5, size=3000)] + rng.normal(size=(3000, 2)) * 0.5
    partition = ODAPartition(standardize=False, min_temperature=3, step_schedule=schedule).fit(x)
    assert partition.n_cells == 5
    assert cdist(means, partition.centres).min(axis=1).max() < 0.5


def test_distortion_is_close_to_k_means():
    x = np.random.default_rng(0).normal(size=(5000, 3))
    reference = cdist(x, kmeans2(x, 32, iter=50, minit="++", seed=0)[0], "sqeuclidean").min(axis=1).mean()
    assert ODAPartition(max_cells=32, standardize=False).fit(x).distortion < 1.2 * reference


def test_merging_keeps_mass_and_mean():
    codebook, mass = np.array([[0.0, 5.0, 0.3]]), np.array([0.2, 0.4, 0.4])
    merge_close(codebook.T.copy(), codebook, mass, 0.1, 0)
    np.testing.assert_allclose(mass, [0.6, 0.4, 0])
    np.testing.assert_allclose(codebook[0, :2], [0.2, 5])


def test_the_interval_grows():
    partition, rng, times = ODAPartition(interval=100, interval_growth=0.5), np.random.default_rng(0), []
    partition.observe(rng.normal(size=(100, 1)))
    for _ in range(5):
        partition.adapt()
        partition.observe(rng.normal(size=(partition.until_due, 1)))
        times.append(partition.seen)
    assert times == [200, 300, 450, 675, 1012]


def test_kohonen_rule():
    rng = np.random.default_rng(0)
    points, mu, steps, radii = rng.normal(size=(60, 2)), rng.normal(size=(14, 2)), np.full(60, 0.3), np.linspace(1.5, 0.1, 60)
    codebook = mu.T.copy()
    kohonen_steps(points, steps, radii, codebook, 4, 0)
    np.testing.assert_allclose(codebook.T, naive.kohonen(points, steps, radii, mu, 4))


def test_a_settled_codebook_moves_its_share_of_the_way():
    rng, means = np.random.default_rng(0), np.array([[-10.0], [10.0]])
    partition = ODAPartition(max_cells=2, settle=0.1, initial_centres=means + 2)
    partition.observe(means[rng.integers(2, size=30)] + rng.normal(size=(30, 1)))
    assert (partition.adapt() == 0).all() and (partition.centres == means + 2).all()
    partition.observe(means[rng.integers(2, size=4000)] + rng.normal(size=(4000, 1)))
    assert (partition.adapt() == [0, 1]).all()
    np.testing.assert_allclose(partition.centres - means, 2 * np.exp(-0.1), atol=0.02)


def test_settling_waits_for_a_full_codebook():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    settled, annealed = ODAPartition(max_cells=8, settle=0).fit(x), ODAPartition(max_cells=8).fit(x)
    assert settled.n_cells == 8 and (settled.centres == annealed.centres).all()
    np.testing.assert_allclose(settled.fit(x + 1).centres, annealed.centres)


def test_settling_keeps_centres_that_the_data_cannot_judge():
    given = [[0.0, -1.0], [0.5, 1.0], [100.0, 3.0]]
    x = np.c_[np.random.default_rng(0).normal(size=500), np.zeros(500)]
    centres = ODAPartition(max_cells=3, settle=0.1, initial_centres=given).fit(x).centres
    assert centres[:, 1].tolist() == [-1, 1, 3] and centres[2, 0] > 99 and centres[0, 0] < 0


def test_a_codebook_grows_from_its_initial_centres_and_is_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 2))
    partition = ODAPartition(max_cells=12, settle=0.1, initial_centres=np.eye(2)).fit(x)
    assert partition.n_cells == 12 and partition.history[0, 1] <= 4
    partition.save(tmp_path / "cells")
    assert (ODAPartition.load(tmp_path / "cells").fit(x).centres == partition.fit(x).centres).all()


@pytest.mark.parametrize("centres", [[], [1, 2], [[1, 2, 3]], [[1, 2], [3]], "grid", [[1, np.nan]], np.ones((5, 2))])
def test_bad_initial_centres(centres):
    with pytest.raises(ValueError, match="initial_centres"):
        ODAPartition(max_cells=4, initial_centres=centres).observe(np.eye(2))
