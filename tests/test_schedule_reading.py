"""What a model says, and draws, of its gain schedule."""

import re
from dataclasses import replace

import numpy as np
import pytest
from stable_baselines3.common.logger import configure

from sb3_stateagg import ODAQ, plots
from sb3_stateagg.agent.contest import Contest
from sb3_stateagg.export import to_c
from tests.schedules import RECIPES, assert_follows, fresh, install, naive, scheduled

NAMES = ["level", "flow", "leak"]


def two_sides():
    """Cell 0 leads below a level of 5, and cell 1 above. Cell 2 never does."""
    model, x = fresh("commands")
    table = np.zeros((4, 3, 3))
    table[1, 0], table[0, 0, 2] = [-3, 3, 0], -5
    table[0, 1, :2], table[1, 1, :2] = [-0.5, 0.5], [0.05, -0.1]
    return install(model, table, [5, 0, 0]), x


@pytest.mark.parametrize("name", RECIPES)
def test_answers_describe_the_schedule(name):
    model, x = scheduled(name)
    obs = model.policy.as_observed(x[:20])
    x, table = model.policy.encode(obs)[0], model.cell_table()
    assert model.n_cells == len(table) == 12 and model.partition.n_cells <= 8
    assert model.cell(obs).tolist() == [naive(model, row)[0].argmax() for row in x]
    centres = np.array([[value for key, value in row.items() if key.startswith("centre ")] for row in table])
    assert_follows(model, centres, [row["action"] for row in table])
    for row, centre in zip(table, centres, strict=True):
        own = [value for key, value in row.items() if key.startswith(("command ", "logit "))]
        np.testing.assert_allclose(own, naive(model, centre)[1][row["cell"]], atol=1e-9)

    one = model.policy.as_observed(x[:1])
    why, (weights, own, _) = model.explain(one), naive(model, model.policy.encode(one)[0][0])
    assert (why.action == model.predict(one, deterministic=True)[0][0]).all()
    assert why.cell == why.prototypes[0].cell == weights.argmax() and why.bounds is None
    assert why.visits == table[why.cell]["visits"] and (why.centre == centres[why.cell]).all()
    np.testing.assert_allclose([each.weight for each in why.prototypes], np.sort(weights)[:-4:-1], atol=1e-9)
    np.testing.assert_allclose([each.outputs for each in why.prototypes], own[[each.cell for each in why.prototypes]])
    np.testing.assert_allclose(why.q_values, model.q_values(one)[0])
    assert "gain schedule" in str(why) and "value" not in str(why)
    assert model.summary().startswith("ODAQ: a gain schedule of 12 cells")


@pytest.mark.parametrize("name", RECIPES)
def test_the_rules_run_and_are_the_policy(name):
    model, x = scheduled(name)
    program, actions = compile(model.rules(), "rules", "exec"), []
    for row in x[:40]:
        names = dict(zip(NAMES, row, strict=False)) | {"obs": row}
        if name == "parts":
            names = {"level": row[:2, None], "mode": row[2]}
        exec(program, names)
        actions.append(names["action"])
    assert_follows(model, x[:40], actions, tolerance=1e-3)


def test_the_table_has_each_cells_place_share_and_law():
    model, x = two_sides()
    low, high, idle = model.cell_table()
    for row, own, gain, command in ((low, x[:, 0] < 5, 0.1, 0), (high, x[:, 0] > 5, -0.2, 2)):
        assert [row[f"centre {name}"] for name in NAMES] == pytest.approx(x[own].mean(axis=0))
        assert row["share"] == pytest.approx(own.mean())
        assert [row[f"gain pump per {name}"] for name in NAMES] == pytest.approx([gain, 0, 0])
        assert row["command pump"] == pytest.approx(command + gain * (row["centre level"] - 5))
        assert row["command valve"] == 100.25
    assert idle["visits"] == 0 and abs(idle["centre level"] - 5) < 0.5  # its weight peaks between the others

    summary = model.summary()
    assert re.search(r"Depends on +level \(\d+%\)\nIgnores +flow \(0%\), leak \(0%\)", summary)
    assert re.search(r"Busiest cells [01] \(\d+%\), [01] \(\d+%\)\n", summary) and "36 learned numbers" in summary


def test_gains_are_those_of_the_blend():
    model, x = scheduled("commands")
    codec, steps = model.policy.action_codec, 1e-6 * np.diag(x.std(axis=0))
    for row in x[:10]:
        ahead, behind = (
            np.array([naive(model, each)[2].clip(codec.low, codec.high) for each in row + side * steps]) for side in (1, -1)
        )
        np.testing.assert_allclose(model.explain(row).gains * x.std(axis=0), (ahead - behind).T / 2e-6, atol=1e-4)


@pytest.mark.parametrize("name", ["list", "factors"])
def test_choices_are_explained_by_logits(name):
    model, x = scheduled(name)
    logits = naive(model, x[0])[2]
    mask = np.arange(len(logits)) != logits[: model.policy.task.actions.levels[0]].argmax()
    why = model.explain(x[0], action_masks=mask)
    np.testing.assert_allclose(why.logits, logits, atol=1e-9)
    assert_follows(model, x[:1], why.action, mask[None])
    assert "masked" in str(why) and "logit" in str(why) and why.gains is None
    assert name == "factors" or f"{logits.max():.6g}  {model.policy.action_codec.labels[logits.argmax()]}  (masked)" in str(
        why
    )


def test_the_estimators_answers_and_all_keys_stay():
    model, x = fresh("commands")

    def answers():
        return model.q_values(x).tolist(), model.uncertainty(x).tolist(), model.relevance(), model.status(x).tolist()

    before, table, summary = answers(), model.cell_table(), model.summary()
    install(model, np.ones((4, 3, 2)), x[0])
    assert answers() == before and list(model.cell_table()[0])[: len(table[0])] == list(table[0])
    model.policy.contest.turns.leader = 0
    assert (model.cell_table(), model.summary()) == (table, summary)


def test_a_schedule_without_data_can_be_read():
    model = install(ODAQ("MlpPolicy", "Pendulum-v1"), np.ones((4, 2, 2)), [1, 0, 0])
    assert [(row["centre obs[0]"], row["share"]) for row in model.cell_table()] == [(1, 0)] * 2
    assert "gain schedule" in model.summary() and "no visit" in model.rules() and model.explain([1, 0, 0]).action == 2


def test_each_answer_reads_the_actor_once(monkeypatch, tmp_path):
    """Training in another thread may replace it at any time."""
    model, x = two_sides()
    schedule, reads = model.policy.actor, []
    monkeypatch.setattr(Contest, "actor", property(lambda _: reads.append(1) or replace(schedule)))
    answers = [model.summary, model.rules, model.cell_table, lambda: model.explain(x[0]), lambda: model.cell(x)]
    for n, answer in enumerate([*answers, lambda: plots.plot_cells(model), lambda: to_c(model, tmp_path / "policy.h")], 1):
        answer()
        assert len(reads) == n


@pytest.mark.parametrize("color", ["cell", "action", "visits"])
def test_pictures_show_the_schedule(color):
    model, x = two_sides()
    limits = np.array([[1, -200, 0], [9, 100, 0.01]])
    ax = plots.plot_cells(model, ("level", "flow"), color, limits=limits).axes[0]
    painted = np.asarray(ax.collections[0].get_array())[0]
    levels = np.linspace(1, 9, len(painted))
    expected = {
        "cell": levels > 5,
        "action": [naive(model, [level, 0, 0])[2][0] for level in levels],
        "visits": np.where(levels > 5, (x[:, 0] > 5).mean(), (x[:, 0] < 5).mean()) * model.policy.function.visits.sum(),
    }
    np.testing.assert_allclose(painted, expected[color], atol=1e-5)
    assert ax.get_title() == "gain schedule of 3 cells"


def test_the_callback_draws_the_schedule(monkeypatch, tmp_path):
    pytest.importorskip("tensorboard")
    (model, _), titles = two_sides(), {}
    model.set_logger(logger := configure(str(tmp_path), ["tensorboard"]))
    writer = logger.output_formats[0].writer
    monkeypatch.setattr(writer, "add_figure", lambda name, figure, *_, **__: titles.update({name: figure.axes[0].get_title()}))
    model.learn(1, plots.PartitionPlotCallback(1, colors="action"), reset_num_timesteps=False)
    logger.close()
    assert titles["partition/action"] == "gain schedule of 3 cells"
