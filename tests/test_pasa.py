"""PASA against Algorithm 1."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_stateagg.partitions import Coordinates, PASABoxPartition, PASAPartition
from tests import naive


@given(seed=st.integers(0, 999), n_states=st.integers(13, 60), base=st.integers(1, 6), cells=st.integers(7, 12))
def test_agrees_with_algorithm_1(seed, n_states, base, cells):
    rng = np.random.default_rng(seed)
    settings = {"step_size": 0.05, "threshold": 0.01, "recount": False}
    partition = PASAPartition(max_cells=cells, base_cells=base, **settings).setup(Coordinates.of_states(n_states))
    paper = naive.Pasa(n_states, base, partition.splits, 0.05, 0.01)
    for state in rng.choice(n_states, 60, p=rng.dirichlet(np.full(n_states, 0.1))):
        partition.observe([state])
        partition.adapt()
        paper.visit(state)
        paper.resplit()
        np.testing.assert_allclose(partition.frequency, paper.u_bar, atol=1e-12)
        assert list(partition.splits) == paper.rho
        ours = partition.assign(np.arange(n_states))
        assert sorted(np.flatnonzero(ours == k).tolist() for k in range(cells)) == sorted(paper.cells)


@given(seed=st.integers(0, 999))
def test_unchanged_intervals_keep_their_slots_and_new_ones_overlap_their_parents(seed):
    rng = np.random.default_rng(seed)
    partition = PASAPartition(max_cells=40, step_size=0.01).setup(Coordinates.of_states(1000))
    for _ in range(4):
        before = np.hstack(partition.bounds())
        partition.observe(rng.choice(rng.integers(1000, size=8), 300))
        parents = partition.adapt()
        parents = np.arange(40) if parents is None else parents
        after = np.hstack(partition.bounds())
        assert (np.minimum(after[:, 1], before[parents, 1]) > np.maximum(after[:, 0], before[parents, 0])).all()
        old, new = (before[:, None] == after).all(axis=2).nonzero()
        assert (old == new).all() and (parents[new] == old).all()


@pytest.mark.parametrize("recount", [True, False])
def test_frequent_states_become_singletons(recount):
    rng, busy = np.random.default_rng(0), np.array([3, 4, 500, 777])
    partition = PASAPartition(max_cells=60, step_size=1e-3, threshold=0.05, recount=recount).setup(Coordinates.of_states(1024))
    for _ in range(2 if recount else 60):
        partition.observe(np.where(rng.random(2000) < 0.7, rng.choice(busy, 2000), rng.integers(1024, size=2000)))
        partition.adapt()
    lower, upper = partition.bounds()
    # Even cells would hold 17 states. In its two rounds, recount spares a cell that has one visited state.
    assert (upper - lower)[partition.assign(busy)].max() <= (8 if recount else 1)


def test_memory_follows_cells_not_states():
    states = 2**39 + np.arange(50)
    partition = PASAPartition(max_cells=256).setup(Coordinates.of_states(2**40)).fit(np.tile(states, 20))
    assert len(set(partition.assign(states))) == 50
    assert sum(array.nbytes for array in partition.state_dict().values()) < 100_000


def test_boxes_are_small_where_visits_are_frequent():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(0, 0.01, (3000, 2)), rng.normal(0, 10, (1000, 2))])
    partition = PASABoxPartition(max_cells=128).fit(x)
    assert np.bincount(partition.assign(x)).max() < 4 * len(x) / 128
    assert (np.abs(partition.centres).max(axis=1) < 0.05).sum() > 64
