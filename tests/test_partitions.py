"""The contract that every partition keeps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_stateagg.partitions import PARTITIONS, Coordinates, GridPartition, ODAPartition, Partition, PASAPartition
from tests.helpers import snapshot

each_partition = pytest.mark.parametrize("name", PARTITIONS)
seeds = st.integers(0, 2**16)


def start(name, seed, max_cells=27):
    """An empty partition, and a function that draws lumpy points for it, in odd units."""
    rng, partition = np.random.default_rng(seed), PARTITIONS[name](max_cells=max_cells, seed=seed)
    if name == "pasa":
        return partition.setup(
            Coordinates.of_states(10**6, 5)
        ), lambda n: 5.0 + rng.choice(rng.integers(10**6, size=40), (n, 1))
    size = rng.integers(1, 4)
    units = 10.0 ** rng.integers(-6, 7, size)
    return partition.setup(
        Coordinates.unbounded(size)
    ), lambda n: units * (rng.normal(size=size) + rng.exponential(size=(n, size)))


@each_partition
@given(seed=seeds)
def test_each_point_has_one_cell_and_assigning_changes_nothing(name, seed):
    partition, draw = start(name, seed)
    partition.fit(draw(500))
    before, x = snapshot(partition), draw(200)
    cells = partition.assign(x)
    assert cells.min() >= 0 and cells.max() < partition.n_cells <= 27
    assert [partition.assign(point) for point in x[:10]] == list(cells[:10])
    np.testing.assert_allclose(partition.memberships(x).sum(axis=1), 1)
    assert snapshot(partition) == before
    if partition.bounds():
        lower, upper = partition.bounds()
        inside = ((x[:, None] >= lower) & (x[:, None] < upper)).all(axis=2)
        assert (inside == (cells[:, None] == np.arange(partition.n_cells))).all()


@each_partition
@given(seed=seeds, cut=st.integers(1, 5999))
def test_observing_changes_no_cell_however_the_points_are_cut(name, seed, cut):
    (whole, draw), (pieces, _) = start(name, seed), start(name, seed)
    x = draw(6000)
    cells = whole.assign(x)
    whole.observe(x)
    assert (whole.assign(x) == cells).all()
    pieces.observe(x[:cut])
    pieces.observe(x[cut:])
    whole.adapt(), pieces.adapt()
    assert snapshot(whole) == snapshot(pieces)


@each_partition
@given(seed=seeds)
def test_adapt_names_an_old_parent_for_every_cell(name, seed):
    partition, draw = start(name, seed)
    for size in (100, 300, 1500):
        n_before = partition.n_cells
        partition.observe(draw(size))
        parents = partition.adapt()
        assert partition.n_cells >= n_before
        assert parents is None or (len(parents) == partition.n_cells and 0 <= parents.min() <= parents.max() < n_before)


@pytest.mark.parametrize("name", ["oda", "pasa", "pasa_boxes", "som", "grid"])
def test_cells_keep_their_numbers_while_the_points_stay_alike(name):
    partition, draw = start(name, 3)
    x = draw(4000)
    partition.fit(x).fit(x).fit(x)
    cells = partition.assign(x)
    assert (partition.fit(x).assign(x) == cells).mean() > 0.6


@pytest.mark.parametrize("name", ["oda", "pasa_boxes"])
def test_a_full_partition_follows_the_points(name):
    rng, partition = np.random.default_rng(0), PARTITIONS[name](max_cells=32)
    partition.fit(rng.normal(size=(2000, 2)))
    for _ in range(10):
        partition.observe(rng.normal(12, 1, size=(2000, 2)))
        partition.adapt()
    assert (partition.centres.min(axis=1) > 8).sum() >= 10


@each_partition
def test_save_and_load(name, tmp_path):
    partition, draw = start(name, 1)
    partition.fit(draw(1000)).save(tmp_path / "cells")
    loaded, x = Partition.load(tmp_path / "cells"), draw(1000)
    assert type(loaded) is type(partition)
    assert (loaded.assign(x) == partition.assign(x)).all()
    assert snapshot(loaded.fit(x)) == snapshot(partition.fit(x))

    (tmp_path / "cut.npz").write_bytes((tmp_path / "cells.npz").read_bytes()[:900])
    with pytest.raises(ValueError, match="not a whole saved partition"):
        Partition.load(tmp_path / "cut.npz")


@each_partition
def test_frozen_state_is_byte_identical(name):
    partition, draw = start(name, 2)
    before = snapshot(partition.fit(draw(500)).freeze())
    far = np.full((500, len(partition.coordinates)), 1e3)
    partition.observe(far), partition.assign(far), partition.memberships(far)
    assert partition.adapt() is None
    with pytest.warns(UserWarning, match="frozen"):
        partition.fit(far)
    assert snapshot(partition) == before


@pytest.mark.parametrize("name", ["oda", "pasa_boxes", "som", "grid"])
@pytest.mark.parametrize("distinct", [1, 3])
def test_repeated_points(name, distinct):
    x = np.repeat(np.arange(distinct * 2.0).reshape(-1, 2), 300, axis=0)
    partition = PARTITIONS[name](max_cells=16).fit(x).fit(x)
    assert len(set(partition.assign(x))) == distinct
    assert np.isfinite(partition.centres).all()


def test_bad_points_are_named():
    with pytest.raises(ValueError, match="no data"):
        ODAPartition().assign([[1.0]])
    partition = ODAPartition(max_cells=4).fit(np.eye(3))
    with pytest.raises(ValueError, match="row 1, coordinate 2"):
        partition.observe([[0, 0, 0], [0, 0, np.inf]])
    with pytest.raises(ValueError, match="3 coordinates"):
        partition.assign([[1, 2]])
    with pytest.raises(ValueError, match="PASABoxPartition"):
        PASAPartition().fit(np.eye(3))


def test_grid_matches_numpy():
    x = np.random.default_rng(0).uniform(-2, 4, (1000, 2))
    grid = GridPartition(bins=[3, 5], low=[-1, 0], high=2).fit(x)
    expected = 5 * np.digitize(x[:, 0], [0, 1]) + np.digitize(x[:, 1], [0.4, 0.8, 1.2, 1.6])
    assert (grid.assign(x) == expected).all()
