"""Estimators against naive versions of their equations, and the learner's guarantees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_stateagg.agent.learner import Learner
from sb3_stateagg.partitions import Coordinates, make_partition
from sb3_stateagg.values import ESTIMATORS, ActionSet, Memory, Task, Transitions, gp
from sb3_stateagg.values.ridge import SharedRidge
from sb3_stateagg.values.targets import lambda_returns
from tests import naive
from tests.helpers import each_estimator, each_table, snapshot


def make_learner(partition="oda", estimator="td_table", joint=False, buffer_size=10_000, **kwargs):
    actions = ActionSet.unordered(3, joint)
    cells = make_partition(partition, actions.extend(Coordinates.unbounded(2)), 16, {}, 0)
    return Learner(cells, ESTIMATORS[estimator](**kwargs), Task(actions, 0.9, buffer_size, 100))


def random_block(n, seed=0, **columns):
    rng = np.random.default_rng(seed)
    x, over = rng.normal(size=(n + 1, 2)), rng.random(n) < 0.1
    return Transitions.of(
        x[:-1], rng.integers(3, size=n), rng.normal(size=n) + x[:-1, 0], x[1:], terminated=over, follow=1 * ~over, **columns
    )


@pytest.mark.parametrize("rule", ["q_learning", "masked", "sarsa", "weighted"])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("estimator", ["td_table", "td_gp"])
def test_online_step_is_the_papers(estimator, joint, rule):
    rng = np.random.default_rng(1)
    learner = make_learner(estimator=estimator, joint=joint, step_decay=2 / 3, weight_by_probability=rule == "weighted")
    learner.update(random_block(400))
    partition, ours, actions = learner.partition.freeze(), learner.estimator, learner.actions
    block = random_block(
        100,
        2,
        next_action=rng.integers(3, size=100) if rule in ("sarsa", "weighted") else np.full(100, -1),
        next_mask=np.arange(3) != rng.integers(3, size=(100, 1)) if rule == "masked" else np.zeros((100, 0), bool),
        probability=rng.uniform(0.01, 1, 100),
    )
    values, visits = ours.values.copy(), ours.visits.copy()
    for x, u, reward, x_next, over, _, u_next, mask, chance in zip(*block, strict=True):
        points = np.c_[np.tile(x_next, (3, 1)), 1 + np.eye(3)] if joint else x_next[None]
        if estimator == "td_gp":
            q = naive.gp_mean(points, partition.centres, values, ours.basis.scale, ours.noise).ravel()
        else:
            q = values[partition.assign(points)].ravel()
        future = q[u_next] if u_next >= 0 else q[mask].max() if mask.size else q.max()
        h = (partition.assign(np.r_[x, actions.embedding[u]]), 0) if joint else (partition.assign(x), u)
        visits[h] += 1
        step = min(0.5 / visits[h] ** (2 / 3) / (chance if rule == "weighted" else 1), 1)
        values[h] += step * (reward + 0.9 * future * (not over) - values[h])
    learner.update(block, 0.5)
    np.testing.assert_allclose(ours.values, values, atol=1e-9)


def test_td_gp_is_eq_11_and_12_and_factorises_once_per_partition(monkeypatch):
    calls, inverse = [], gp.inverse
    monkeypatch.setattr(gp, "inverse", lambda matrix: calls.append(1) or inverse(matrix))
    learner = make_learner(estimator="td_gp")
    learner.update(random_block(1000), 0.3)
    ours, centres, x = learner.estimator, learner.partition.centres, random_block(50, 3).obs * 3
    np.testing.assert_allclose(
        ours.q_values(x), naive.gp_mean(x, centres, ours.values, ours.basis.scale, ours.noise), atol=1e-9
    )
    np.testing.assert_allclose(ours.uncertainty(x), naive.gp_variance(x, centres, ours.basis.scale, ours.noise), atol=1e-9)
    assert len(calls) == learner.partition.n_adaptations + 1


@given(seed=st.integers(0, 999), actions=st.integers(1, 4), parts=st.integers(1, 3))
def test_ridge_equals_the_kronecker_system(seed, actions, parts):
    rng = np.random.default_rng(seed)
    centres, shared, totals = rng.normal(size=(6, 2)), rng.normal(size=(actions, parts)), rng.normal(size=(actions, 6))
    kernel = naive.kernel(centres, centres, 1.0) + 1e-3 * np.eye(6)
    grams = [f.T @ f for f in (naive.kernel(rng.normal(size=(rng.integers(20), 2)), centres, 1.0) for _ in range(actions))]
    system = 0.1 * np.kron(np.linalg.inv(shared @ shared.T + 0.01 * np.eye(actions)), kernel)
    for a, gram in enumerate(grams):
        system[6 * a : 6 * a + 6, 6 * a : 6 * a + 6] += gram
    ridge = SharedRidge([np.tril(g) for g in grams], np.tril(kernel), np.tril(np.linalg.inv(kernel)), shared, 0.01, 0.1)
    np.testing.assert_allclose(ridge.solve(totals).ravel(), np.linalg.solve(system, totals.ravel()), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("joint", [False, True])
def test_fitted_gp_solves_its_least_squares(joint):
    learner = make_learner(estimator="fitted_gp", joint=joint, averaging=0)
    block = random_block(1500)._replace(terminated=np.ones(1500, bool))  # so that the targets are the rewards
    learner.update(block)
    ours, centres = learner.estimator, learner.partition.centres
    ours.refit()
    features = naive.kernel(learner.actions.taken(block.obs, block.action), centres, ours.basis.scale)
    columns = learner.actions.n_columns
    design = (np.eye(columns)[block.action % columns][:, :, None] * features[:, None]).reshape(1500, -1)
    action_kernel = 1 + ours.action_variance * np.eye(columns)
    penalty = ours.noise * np.kron(np.linalg.inv(action_kernel), naive.kernel(centres, centres, ours.basis.scale))
    fit = ours.offset + design @ np.linalg.solve(design.T @ design + penalty, design.T @ (block.reward - ours.offset))
    np.testing.assert_allclose(ours.q_values(block.obs)[np.arange(1500), block.action], fit, atol=1e-3)


@given(seed=st.integers(0, 999), trace=st.floats(0, 1), terminated=st.booleans())
def test_lambda_returns_are_the_mean_of_n_step_returns(seed, trace, terminated):
    rng = np.random.default_rng(seed)
    q, action, reward, returns = rng.normal(size=(8, 3)), rng.integers(3, size=7), rng.normal(size=7), np.empty(7)
    successor, values = np.arange(1, 8), q.max(axis=1)[1:]
    if terminated:
        successor[-1], values[-1] = -1, 0
    columns = q, successor, action, reward, np.full(7, -1), np.zeros((7, 0), bool)
    lambda_returns(*columns, np.ones(7), 0.9, 0.0, trace, trace, -np.inf, np.inf, returns)
    np.testing.assert_allclose(returns, [naive.peng_return(reward[t:], values[t:], 0.9, trace) for t in range(7)], atol=1e-12)

    end = next((t for t in range(1, 7) if action[t] != q[t].argmax()), 7)  # Watkins stops at the first exploratory action
    for probability, stale_trace in [(1.0, 0.0), (0.1, trace)]:
        lambda_returns(*columns, np.full(7, probability), 0.9, 0.0, trace, stale_trace, -np.inf, np.inf, returns)
        assert returns[0] == pytest.approx(naive.peng_return(reward[:end], values[:end], 0.9, trace))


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
    np.testing.assert_array_equal(whole.estimator.values, single.estimator.values)
    np.testing.assert_array_equal(whole.estimator.q_values(block.obs), single.estimator.q_values(block.obs))
    assert snapshot(whole.partition) == snapshot(single.partition)


@each_table
@given(seed=st.integers(0, 999))
def test_a_pure_split_changes_no_table_prediction(estimator, seed):
    learner = make_learner("pasa", estimator)
    learner.update(random_block(130, seed), 0.5)
    learner.estimator.refit = lambda: None  # the split alone, without the learning that follows it
    x = random_block(300, seed + 1).obs
    before, n_before, visits = learner.estimator.q_values(x), learner.partition.n_cells, learner.estimator.visits.sum()
    learner.partition.observe(x[:100])
    learner.partition.adapt()
    assert learner.partition.n_cells > n_before
    np.testing.assert_array_equal(learner.estimator.q_values(x), before)
    assert learner.estimator.visits.sum() == pytest.approx(visits)


def test_a_full_memory_keeps_the_newest_and_some_of_every_age_in_runs():
    memory, time = Memory(20_000), np.arange(400_000.0)
    memory.add(Transitions.of(time[:, None], np.zeros(400_000, np.int64), time, time[:, None] + 1))
    kept = memory.transitions.reward
    assert 15_000 <= len(kept) <= 20_000
    assert (kept[-5000:] == time[-5000:]).all()
    assert np.histogram(kept, 10, (0, 400_000))[0].min() > 250
    successor, loose = memory.successors()
    linked = successor < len(kept)
    assert (kept[successor[linked]] == kept[linked] + 1).all()
    assert list(loose) == [*np.flatnonzero(np.diff(kept) > 1), len(kept) - 1]
    assert linked.mean() > 0.99
