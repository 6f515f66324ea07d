"""What a model says about its regulator."""

import numpy as np
import pytest

from benchmarks.loops import running
from sb3_stateagg import plots
from tests.regulators import closed_loop, fresh, install, pid_gains, regulated


def test_pid_laws_read_back_as_their_gains():
    model, half_ranges = fresh("double"), np.array([2, 50])
    pi = np.array([[[0.5, -3], [0, 12]], [[0.02, 0.25], [0, 1.5]], np.zeros((2, 2))])
    pid = np.array([[[0.25, 0], [-0.125, 8]], [[0.01, 0], [0.005, 0.75]], [[1.5, 0], [0, 20]]])
    gains = np.stack([pid_gains(model.policy.loops, *each / half_ranges) for each in (pi, pid)], axis=2)
    gates = np.zeros((5, 2))
    gates[3, 1], gates[0, 1] = 1e3, -1e3  # the second cell leads where the room is above 323
    lines = install(model, gains, gates).rules().splitlines()
    assert lines[0] == "A regulator with memory, of 2 cells. It holds level at 321.1, temp at goal."
    assert [lines[row].split()[0] for row in (3, 7)] == ["0", "1"]
    assert float(lines[3].split("room ")[1].split(",")[0]) < 323 < float(lines[7].split("room ")[1].split(",")[0])
    rows = [line[lines[2].index("loop") :].split()[:6] for line in lines[3:11]]
    assert [row[:2] for row in rows[:4]] == [[loop, command] for loop in ("level", "temp") for command in ("pump", "heater")]
    np.testing.assert_allclose(
        np.array([row[2:5] for row in rows], float), np.vstack([pi.reshape(3, 4).T, pid.reshape(3, 4).T])
    )
    assert {row[5] for row in rows} == {"0%"}


def test_the_law_behind_that_test_is_a_textbook_pid():
    model, one = fresh("single"), np.ones((1, 1)) / 50
    install(model, pid_gains(model.policy.loops, 4 * one, 0.5 * one, 2 * one)[:, :, None], np.zeros((3, 1)))
    act, errors = running(model), np.r_[0, np.random.default_rng(0).integers(-4, 5, 20) / 4]
    commands = [act(np.float32([322 - error, 322]))[0] for error in errors]
    np.testing.assert_allclose(commands, 35 + 4 * errors + 0.5 * errors.cumsum() + 2 * np.diff(errors, prepend=0), atol=1e-4)


def test_a_law_that_is_no_pid_shows_its_misfit():
    model = fresh("single")
    gains = np.zeros((12, 1, 1))
    gains[0], gains[7] = 0.001, -1.1  # its command rings
    assert int(install(model, gains, np.zeros((3, 1))).rules().splitlines()[3].split()[7].strip("<>%")) > 20


def test_the_summary_names_the_loops():
    text = regulated("double").summary()
    assert text.startswith("ODAQ: a regulator with memory, of 8 cells")
    assert "Holds         level at 321.1\n              temp at goal\n" in text
    assert "Ignores" not in text  # at a first step, the laws do not read the room


def test_explanations_are_of_a_first_step_and_leave_the_memory_alone():
    model, obs = regulated("single"), np.float32([321.5, 322])
    x, expected = closed_loop(model, running(model), np.full(4, 322.0))
    for row, command in zip(x, expected, strict=True):
        np.testing.assert_array_equal(model.predict(row, deterministic=True)[0], command)
        explanation, table = model.explain(obs), model.cell_table()
        model.summary(), model.rules()
    assert "an episode's first step" in str(explanation)
    np.testing.assert_array_equal(explanation.action, running(model)(obs))
    for row in table:
        assert row["action"] == pytest.approx(running(model)(np.array([row["centre temp"], row["centre target"]])), abs=1e-2)
        assert row["gain heater per target"] == pytest.approx(50 * model.policy.actor.gains[0, 0, row["cell"]])


@pytest.mark.parametrize("color", ["action", "value", "visits", "uncertainty", "cell"])
def test_plots_say_that_they_show_a_first_step(color, monkeypatch):
    monkeypatch.setattr("sb3_stateagg.plots.cells.RESOLUTION", 30)
    title = plots.plot_cells(regulated("double"), color=color).axes[0].get_title()
    assert title == "regulator of 8 cells, at an episode's first step"
