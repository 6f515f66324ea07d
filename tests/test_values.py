"""Estimators against naive versions of their equations, and the learner's guarantees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_stateagg.agent.learner import Learner
from sb3_stateagg.partitions import Coordinates, make_partition
from sb3_stateagg.values import ESTIMATORS, ActionSet, Memory, Task, Transitions, functions
from sb3_stateagg.values.memory import NO_ACTION, RUN
from sb3_stateagg.values.targets import Targets
from tests import naive
from tests.helpers import each_estimator, each_table, snapshot


def make_learner(partition="oda", estimator="td_table", joint=False, buffer_size=10_000, **kwargs):
    actions = ActionSet.unordered(3, joint)
    cells = make_partition(partition, actions.extend(Coordinates.unbounded(2)), 16, {}, 0)
    return Learner(cells, ESTIMATORS[estimator](**kwargs), Task(actions, 0.9, buffer_size, 100))


def cell_values(estimator):
    return estimator.values if estimator.name == "td_gp" else estimator.function.values


def smoothed(estimator, x, values):
    basis = estimator.function.basis
    return naive.gp_mean(basis.taming(x), basis.points, values, np.diag(basis.metric), estimator.noise)


def random_block(n, seed=0, **columns):
    rng = np.random.default_rng(seed)
    x, over = rng.normal(size=(n + 1, 2)), rng.random(n) < 0.1
    return Transitions.of(
        x[:-1], rng.integers(3, size=n), rng.normal(size=n) + x[:-1, 0], x[1:], terminated=over, follow=1 * ~over, **columns
    )


@pytest.mark.parametrize("rule", ["q_learning", "masked", "sarsa", "weighted"])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("subtract", [None, "cell", "gp"])
def test_online_step_is_the_papers(subtract, joint, rule):
    rng = np.random.default_rng(1)
    estimator, own = ("td_gp", {"subtract": subtract}) if subtract else ("td_table", {})
    learner = make_learner(estimator=estimator, joint=joint, step_decay=2 / 3, weight_by_probability=rule == "weighted", **own)
    learner.update(random_block(400))
    partition, ours, actions = learner.partition.freeze(), learner.estimator, learner.actions
    block = random_block(
        100,
        2,
        next_action=rng.integers(3, size=100) if rule in ("sarsa", "weighted") else np.full(100, NO_ACTION),
        next_mask=np.arange(3) != rng.integers(3, size=(100, 1)) if rule == "masked" else np.zeros((100, 0), bool),
        probability=rng.uniform(0.01, 1, 100),
    )
    values, visits = cell_values(ours).copy(), ours.function.visits.copy()
    for x, u, reward, x_next, over, _, u_next, mask, chance, _ in zip(*block, strict=True):
        points = np.c_[np.tile(x_next, (3, 1)), 1 + np.eye(3)] if joint else x_next[None]
        q = np.ravel(smoothed(ours, points, values) if subtract else values[partition.assign(points)])
        future = q[u_next] if u_next >= 0 else q[mask].max() if mask.size else q.max()
        h = (partition.assign(np.r_[x, actions.embedding[u]]), 0) if joint else (partition.assign(x), u)
        visits[h] += 1
        step = min(0.5 / visits[h] ** (2 / 3) / (chance if rule == "weighted" else 1), 1)
        point = actions.taken(x[None], np.array([u]))
        present = smoothed(ours, point, values)[0, h[1]] if subtract == "gp" else values[h]
        values[h] += step * (reward + 0.9 * future * (not over) - present)
    learner.update(block, 0.5)
    np.testing.assert_allclose(cell_values(ours), values, atol=1e-9)


@pytest.mark.parametrize("joint", [False, True])
def test_a_fitted_table_counts_what_it_remembers_as_cells_change_and_rows_are_forgotten(joint):
    learner = make_learner(estimator="fitted_table", joint=joint, buffer_size=500)
    ours, actions = learner.estimator, learner.actions
    for seed in range(20):
        learner.update(random_block(70, seed))
        ours.refit()
        data, visits = ours.memory.transitions, np.zeros_like(ours.function.visits)
        np.add.at(visits, (learner.partition.assign(actions.taken(data.obs, data.action)), actions.column(data.action)), 1)
        np.testing.assert_array_equal(ours.function.visits, visits)


def test_td_gp_is_eq_11_and_12_and_factorises_once_per_partition(monkeypatch):
    calls, inverse = [], functions.inverse
    monkeypatch.setattr(functions, "inverse", lambda matrix: calls.append(1) or inverse(matrix))
    learner = make_learner(estimator="td_gp")
    learner.update(random_block(1000), 0.3)
    ours, centres, x = learner.estimator, learner.partition.centres, random_block(50, 3).obs
    np.testing.assert_allclose(ours.function.scores(x), smoothed(ours, x, ours.values), atol=1e-9)
    variance = naive.gp_variance(x, centres, np.diag(ours.function.basis.metric), ours.noise)
    np.testing.assert_allclose(ours.function.variance(x), variance, atol=1e-9)
    assert 0 < len(calls) <= learner.partition.n_adaptations + 3  # and at the start, and whenever the offset is set


@given(seed=st.integers(0, 999), trace=st.floats(0, 1), terminated=st.booleans())
def test_lambda_returns_are_the_mean_of_n_step_returns(seed, trace, terminated):
    rng, estimator = np.random.default_rng(seed), make_learner().estimator
    q, action, reward, x = rng.uniform(-1, 1, (8, 3)), rng.integers(3, size=7), rng.normal(size=7), rng.normal(size=(8, 2))
    reward[:2], values = (-9, 9), q.max(axis=1)[1:]  # so that no value is clipped
    values[-1] *= not terminated

    def returns(greedy, stale_trace):
        data = Transitions.of(
            x[:-1], action, reward, x[1:], terminated=(np.arange(7) == 6) & terminated, greedy=np.full(7, greedy)
        )
        targets = Targets(data, data.successors()[0], estimator.task, estimator.function, trace, stale_trace)
        return targets(np.zeros(8), q).returns

    expected = [naive.peng_return(reward[t:], values[t:], 0.9, trace) for t in range(7)]
    np.testing.assert_allclose(returns(1.0, trace), expected, atol=1e-12)
    end = next((t for t in range(1, 7) if action[t] != q[t].argmax()), 7)  # Watkins stops at the first exploratory action
    for greedy, stale_trace in [(1.0, 0.0), (0.0, trace)]:
        assert returns(greedy, stale_trace)[0] == pytest.approx(naive.peng_return(reward[:end], values[:end], 0.9, trace))


@each_estimator
@pytest.mark.parametrize("partition", ["oda", "pasa", "som", "grid"])
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_a_block_equals_its_transitions_one_by_one(partition, estimator, seed):
    whole, single = (make_learner(partition, estimator, buffer_size=300) for _ in range(2))
    block = random_block(600, seed)
    whole.update(block, 0.3)
    for i in range(600):
        single.update(block.rows(slice(i, i + 1)), 0.3)
    assert whole.partition.n_adaptations > 3
    np.testing.assert_array_equal(whole.estimator.function.scores(block.obs), single.estimator.function.scores(block.obs))
    assert whole.estimator.function.offset == single.estimator.function.offset
    assert snapshot(whole.partition) == snapshot(single.partition)


@each_table
@given(seed=st.integers(0, 999))
def test_a_pure_split_changes_no_table_prediction(estimator, seed):
    learner = make_learner("pasa", estimator)
    learner.update(random_block(130, seed), 0.5)
    learner.estimator.memory = Memory(1)  # the split alone, without the learning that follows it
    x = random_block(300, seed + 1).obs
    before, n_before, visits = (
        learner.estimator.function.scores(x),
        learner.partition.n_cells,
        learner.estimator.function.visits.sum(),
    )
    learner.partition.observe(x[:100])
    learner.partition.adapt()
    assert learner.partition.n_cells > n_before
    np.testing.assert_array_equal(learner.estimator.function.scores(x), before)
    assert learner.estimator.function.visits.sum() == pytest.approx(visits)


def test_a_full_memory_keeps_the_newest_and_some_of_every_age_in_runs():
    memory, time = Memory(20_000), np.arange(400_000.0)
    memory.add(Transitions.of(time[:, None], np.zeros(400_000, np.int64), time, time[:, None] + 1))
    kept = memory.transitions.reward
    assert 15_000 <= len(kept) <= 20_000
    assert (kept[-5000:] == time[-5000:]).all()
    assert np.histogram(kept, 10, (0, 400_000))[0].min() > 250
    successor, loose = memory.transitions.successors()
    linked = successor < len(kept)
    assert (kept[successor[linked]] == kept[linked] + 1).all()
    assert list(loose) == [*np.flatnonzero(np.diff(kept) > 1), len(kept) - 1]
    assert linked.mean() > 0.99


@pytest.mark.parametrize("usually_ends", [False, True])
def test_a_full_memory_spares_the_endings_that_have_become_rare(usually_ends):
    """One run in 16 ends otherwise than the rest, and forgetting by age alone would leave that share."""
    memory, time = Memory(20_000), np.arange(400_000)
    rare = time // RUN % 16 == 3
    x, ends = time[:, None].astype(float), (time % RUN == 7) & (rare != usually_ends)
    memory.add(Transitions.of(x, 0 * time, 1.0 * rare, x + 1, terminated=ends))
    assert memory.transitions.reward.mean() > 3 / 16
