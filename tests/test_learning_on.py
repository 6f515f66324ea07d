"""``learn()`` after a log, a teacher or a larger model, and a log after ``learn()``."""

import threading

import numpy as np
import pytest

from sb3_stateagg import ODAQ, Log, PASASarsa
from tests.helpers import Contextual, accuracy, score, snapshot
from tests.logs import (
    LEVITATOR,
    Line,
    Tank,
    act,
    detuned,
    dithered,
    fitted,
    little_planning,  # noqa: F401
    lqr,
    proportional,
    reloaded,
)

briefly = pytest.mark.usefixtures("little_planning")


@briefly
@pytest.mark.parametrize("start", ["fit", "imitate", "fixed_policy"])
def test_learning_goes_on_near_the_controller_and_through_a_file(start):
    log = Log.record("Levitator-v0", lqr, 1000, seed=0)
    if start == "fit":
        model = fitted(log)
    elif start == "imitate":
        model = ODAQ("MlpPolicy", LEVITATOR, max_cells=16, seed=0).imitate(lqr, 1000)
    else:
        model = PASASarsa("MlpPolicy", LEVITATOR, max_cells=16, fixed_policy=lqr, seed=0).learn(1000)
    loaded, bar = reloaded(model, "Levitator-v0"), 0.9 * score(lqr, LEVITATOR)
    np.testing.assert_array_equal(act(loaded, log.observations), act(model, log.observations))
    assert score(loaded.learn(1500), LEVITATOR) > bar
    assert np.median([episode["r"] for episode in loaded.ep_info_buffer][:3]) > bar  # while exploring too


@pytest.mark.parametrize(
    ("logged", "run"),
    [(Tank((48, 52), (50, 50)), Tank((48, 52), (50, 50))), (Tank((45, 55), (50, 50)), Tank((45, 55), (60, 60)))],
    ids=["near its target", "at another target"],
)
def test_the_policy_of_a_tank_does_not_get_worse(logged, run):
    model = fitted(Log.record(logged, proportional, 800, seed=0), run)
    first = score(model, run)
    for _ in range(4):
        assert score(model.learn(400), run) > 1.25 * first


def test_the_policy_of_a_shrunk_model_does_not_get_worse():
    large = ODAQ("MlpPolicy", "MountainCar-v0", max_cells=32, seed=0).imitate(lambda obs: 2 * int(obs[1] > 0), 1000)
    small = large.shrink(16)
    first = score(small, "MountainCar-v0", 10)
    assert first > -180  # a policy that never arrives gets -200
    for _ in range(2):
        assert score(small.learn(1000), "MountainCar-v0", 10) > first - 25


@briefly
def test_another_thread_sees_only_accepted_policies():
    model, x = fitted(Log.record(Line(), detuned, 400, seed=0), Line()), np.array([[-0.2], [0.1]])
    accepted, seen, done = {act(model, x).tobytes()}, set(), threading.Event()

    def watch():
        while not done.wait(0.0005):
            seen.add(act(model, x).tobytes())

    def after_step(*_):
        accepted.add(act(model, x).tobytes())
        return True

    (watcher := threading.Thread(target=watch)).start()
    try:
        after_step(model.learn(800, after_step))
        after_step(model.fit(Log.record(Line(), dithered(detuned, 0.3), 1000, seed=1), progress_bar=False))
    finally:
        done.set()
        watcher.join()
    assert model.policy.contest.demonstrated and seen and seen <= accepted


@briefly
def test_single_steps_in_a_loop_explore_as_one_call_does():
    model = fitted(Log.record(Line(), detuned, 200, seed=0))
    whole, pieces = reloaded(model, Line()).learn(550), reloaded(model, Line())
    for _ in range(550):
        pieces.learn(1, reset_num_timesteps=False)
    assert pieces.exploration_rate == whole.exploration_rate < 0.25
    assert snapshot(pieces) == snapshot(whole)


@briefly
def test_a_short_log_is_only_added_to_a_trained_model():
    model = ODAQ("MlpPolicy", Contextual(), seed=0).learn(1000)
    cells, rate = model.n_cells, model.exploration_rate
    model.fit(Log.record(Contextual(), lambda obs: int(obs[0] < 0), 200, seed=0), progress_bar=False)
    assert len(model.replay_buffer) == 1200 and model.fit_report.departure > 0.8
    assert accuracy(model, Contextual()) > 0.9 and model.n_cells == cells
    model.learn(1000)
    assert model.policy.actor is model.policy.function and model.n_cells > cells  # nothing froze
    assert model.exploration_rate > 0.8 * rate


@briefly
def test_cells_grow_after_a_short_log():
    model = fitted(Log.record(Line(), detuned, 100, seed=0), Line(), max_cells=24)
    assert model.partition.n_cells <= 5 and model.learn(1000).partition.n_cells >= 12


@briefly
def test_a_log_at_its_set_point_is_no_long_tail_later_either():
    model = fitted(log := Log.record("Levitator-v0", lqr, 2000, seed=0), LEVITATOR, max_cells=32)
    adaptations = model.partition.n_adaptations
    assert model.learn(1600).partition.n_adaptations > adaptations
    knees = model.partition.taming.table[3]
    assert ((knees == 0) | (knees > 0.1 * log.observations.std(axis=0))).all()
