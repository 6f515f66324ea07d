"""The examples, and the code in the README and the docs."""

import json
import re
import runpy

import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from matplotlib.figure import Figure
from PIL import Image

from sb3_stateagg import ODAQ, Partition, mdp
from tests.helpers import BALANCED, ROOT, score, snapshot
from tests.tasks import assert_swings_up


@pytest.fixture
def names():
    """The globals of the last script that ``run`` ran."""
    return {}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, names):
    def run_example(line):
        name, *arguments = line.split()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *arguments])
        names.update(runpy.run_path(str(ROOT / "examples" / name), run_name="__main__"))
        return capsys.readouterr().out

    return run_example


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved, by file name."""
    saved, save = {}, Figure.savefig

    def savefig(figure, path, **kwargs):
        saved[str(path)] = figure
        save(figure, path, **kwargs)

    monkeypatch.setattr(Figure, "savefig", savefig)
    return saved


def drawn(path, share=0.001):
    """Whether this share of the picture is in colour. Empty axes and their labels are grey."""
    return (np.ptp(np.asarray(Image.open(path).convert("RGB")), axis=2) > 40).mean() > share


def numbers(pattern, text):
    """The numbers that stand where ``pattern`` has a ``#``."""
    found = re.search(pattern.replace("#", r"(-?\d+(?:\.\d+)?)"), text)
    assert found, text
    return [float(group) for group in found.groups()]


def test_empty_axes_are_not_a_picture(tmp_path):
    figure = Figure(figsize=(2, 2))
    figure.subplots().set_title("Nothing")
    figure.savefig(tmp_path / "empty.png")
    assert not drawn(tmp_path / "empty.png")


def shorten_training(monkeypatch, most):
    learn = ODAQ.learn
    monkeypatch.setattr(ODAQ, "learn", lambda model, steps, **kwargs: learn(model, min(steps, most), **kwargs))


def test_csv_to_c(run):
    at_low, at_high = numbers(r"high level: \[#\.? +#\.? *\]\nWrote tank.h", run("csv_to_c.py"))
    assert at_low > 0.55 and at_high < 0.45


def test_quickstart(run, names, monkeypatch):
    shorten_training(monkeypatch, 6000)  # the README's test trains the same model in full
    mean, action = numbers(r"Mean return: #\s+Action # in cell", run("quickstart.py"))
    assert mean > BALANCED
    assert action == names["model"].predict([0.0, 0.0, 0.05, 0.3], deterministic=True)[0]


def test_compare_dqn(run):
    ours, theirs = numbers(r"ODAQ: return # .*\nDQN: return # ", run("compare_dqn.py 2500"))
    assert ours > 50 and theirs >= 8  # random actions get 22, and the worst policy 8


def test_wrapper_ppo(run, names):
    """PPO learns nothing in so few steps, so this checks the cells and their way through the file."""
    (cells,) = numbers("on # cells", run("wrapper_ppo.py 1000"))
    trained, loaded = names["model"].get_env().partition, names["env"].partition
    assert loaded is not trained
    assert 30 < cells == trained.n_cells <= trained.seen / 20
    assert np.array_equal(loaded.memberships(trained.centres), trained.memberships(trained.centres))


def test_continuous_actions(run, names, monkeypatch):
    shorten_training(monkeypatch, 3000)
    printed = run("continuous_actions.py")
    assert numbers("Mean return: #", printed)[0] > -400  # random actions get -1200
    assert "torque" in printed and str(names["model"].explain([1.0, 0.05, 0.0])) in printed


def test_action_masks(run):
    masked, unmasked = numbers("With masks: #\nWithout masks: #", run("action_masks.py"))
    assert masked > -20  # the best policy gets about 8, and each episode that loops costs 2
    assert unmasked < masked - 50


def test_export_c(run, tmp_path):
    mean, size = numbers("Mean return # from # bytes", run("export_c.py"))
    header = (tmp_path / "cartpole.h").read_text(encoding="utf-8")
    assert mean > 80  # random actions get 22, and so few cells do not always get 500
    assert 32 * 4 * (4 + 2) < size < 1500
    assert numbers(r"define CARTPOLE_BYTES #", header) == [size]
    assert all(f"int cartpole_{function}(const float *obs)" in header for function in ("act", "status"))


def test_plots(run, names, figures, tmp_path):
    run("plot_partition.py 350")
    assert drawn(tmp_path / "cells.png", 0.3) and drawn(tmp_path / "growth.gif", 0.3)
    assert figures["annealing.png"].axes[0].lines[0].get_ydata()[-1] == names["model"].n_cells > 10
    with Image.open(tmp_path / "growth.gif") as gif:
        assert gif.n_frames == names["model"].partition.n_adaptations == 3
    assert next(tmp_path.glob("logs/tensorboard/*/events*")).read_bytes().count(b"\x89PNG") == 5


def test_the_picture_of_kernels_shows_the_documented_model(run, names, tmp_path):
    run("plot_kernels.py 400")
    assert drawn(tmp_path / "kernels.png", 0.2)
    function, centres = names["model"].policy.estimator.function, names["centres"]
    basis, states = function.basis, np.array(names["episode"], float)

    def squared_distances(points):
        return np.square((points[:, None] - centres) @ basis.metric).sum(axis=2)

    widths = basis.sharpness**-0.5
    factors = widths / np.sqrt(np.sort(squared_distances(centres))[:, 1:5].mean(axis=1))
    assert factors == pytest.approx(2.7, rel=0.05)
    phi = 1 / (1 + squared_distances(states) / widths**2)
    q = function.offset + phi @ (function.weights[0] + function.weights[1:]).T
    assert basis.features(states) == pytest.approx(phi)
    assert names["model"].q_values(states) == pytest.approx(q)


def test_pasa_table(run, figures, tmp_path):
    table = run("pasa_table1.py --states 250 --trials 6 --steps 2e6 --jobs 1 --settings fast --json rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text(encoding="utf-8"))
    assert [(row["states"], row["gamma"]) for row in rows] == [(250, 0), (250, 0.99)]
    # The paper's longer runs cut the error by 40% or more. With a discount, so few trials scatter too widely to show that.
    assert 0 < rows[0]["pasa"] / rows[0]["fixed"] < 0.9
    for row in rows:
        printed = numbers(rf"\| 250 \| {row['gamma']:g} \| # \| # \| #%", table)
        assert printed == [
            float(f"{row['fixed']:.3g}"),
            float(f"{row['pasa']:.3g}"),
            round(100 * (1 - row["pasa"] / row["fixed"])),
        ]
    ends = {line.get_label(): line.get_ydata()[-40:].mean() for line in figures["pasa_fig4.png"].axes[0].lines}
    assert ends == pytest.approx({"fixed": rows[1]["fixed"], "PASA": rows[1]["pasa"]}, rel=0.2)

    # With the paper's own step sizes, so short a run has only begun to learn.
    run("pasa_table1.py --states 250 --trials 2 --steps 1e5 --jobs 1")
    curves = [line.get_ydata() for line in figures["pasa_fig4.png"].axes[0].lines]
    assert [bool(0.5 * curve[0] < curve[-1] < curve[0]) for curve in curves] == [True, True]


def test_pasa_cycles(run, names, tmp_path):
    printed = run("pasa_cycles.py --sides 10 --trials 200 --jobs 1")
    first, lemma, cyclic, needed = numbers(r"C_1 = # \(Lemma 1: #\), C = #, M_0.99 \(eps 0.01\) = #", printed)
    assert lemma == round(np.sqrt(np.pi * 100 / 8), 1)
    # The means for a random map of 100 states, within five standard errors.
    assert (first, cyclic) == pytest.approx((6.6, 12.2), abs=2.2)
    assert first < needed < 40
    assert names["cycles"](np.array([1, 2, 3, 1, 4, 6, 5])) == (3, 6, 3)  # 0 -> (1 2 3), (4), (5 6)
    assert drawn(tmp_path / "pasa_fig2_fig3.png")


def test_oda_cartpole(run, tmp_path):
    table = run("oda_cartpole.py --quick --jobs 1")
    assert all(f"| {method} |" in table for method in ("Grid", "SOM", "ODA, td_table", "ODA, td_gp", "ODA, fitted_gp"))
    assert drawn(tmp_path / "oda_fig1.png") and drawn(tmp_path / "oda_fig2.png")
    assert "width: 0.25" in run("oda_cartpole.py --tune 3 --methods Grid --steps 500 --jobs 1")


def test_oda_cartpole_trains_on_gymnasiums_dynamics():
    envs, single = runpy.run_path(str(ROOT / "examples" / "oda_cartpole.py"))["CartPoles"](1), CartPoleEnv()
    envs.seed(0), envs.reset()
    ends = 0
    for action in np.random.default_rng(0).integers(2, size=(300, 1)):
        single.reset()
        single.state = envs.state[0].copy()
        (expected, reward, terminated, _, _), (obs, rewards, dones, infos) = single.step(action[0]), envs.step(action)
        np.testing.assert_allclose(infos[0].get("terminal_observation", obs[0]), expected, atol=1e-6)
        assert (rewards[0], dones[0]) == (reward, terminated)
        ends += terminated
    assert ends > 5


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python\n" in page.read_text(encoding="utf-8")
]


def check_readme(names, printed, text):
    assert score(ODAQ.load("cartpole")) > BALANCED


def check_actions(names, printed, text):
    (torque,) = numbers(r"^\[#\.?\]", printed)
    assert abs(torque) <= 2
    assert_swings_up(names["model"])
    leaning = [[np.cos(angle), np.sin(angle), 0] for angle in np.linspace(-0.1, 0.1, 41)]
    assert len(np.unique(names["model"].predict(leaning, deterministic=True)[0])) > 5  # on no grid
    assert names["env"].action_masks()[int(printed.split()[-1])]


def check_baselines(names, printed, text):
    assert printed == "16 300 81\n"


def check_explaining(names, printed, text):
    """Figures differ between machines, so of the page's sample outputs only the labels must match."""
    samples = "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))
    labels = re.findall(r"^[A-Z][a-z ]+?(?=  )|^  [a-z]+  +[a-z ]+$|% = .*", samples, re.MULTILINE)
    assert len(labels) > 8
    assert [label for label in labels if " ".join(label.split()) not in " ".join(printed.split())] == []
    assert re.search(r"^Action (left|right) in cell", printed, re.MULTILINE)
    assert "rules from 8 cells. They are the greedy policy." in printed
    assert drawn("policy.png", 0.3) and drawn("cells.png", 0.3)


def check_export(names, printed, text):
    action = names["model"].predict([0, 0, 0.05, 0.3], deterministic=True)[0]
    assert printed.splitlines()[1:] == ["0 1 2", f"[ {action} -1] [0 1]"]  # as the page's comments say
    assert score(names["model"]) > 80  # random actions get 22, and so few cells do not always get 500


def check_extending(names, printed, text):
    frozen, exemplars, values, *rest = printed.splitlines()
    assert (frozen, exemplars) == ("True", "32 cells of Exemplars")
    assert all(1 < value < 100 for value in numbers(r"\[ *#\.? +#", values))  # rewards of 1, and gamma = 0.99
    assert rest == ["1000 steps with Curious(curiosity=0.5)", "Curious(curiosity=0.5)", "16"]


def check_logs(names, printed, text):
    assert score(names["student"], episodes=2) > 100
    assert "3 ['level', 'flow'] Box(10.0, 55.5, (1,), float64)\n[-0.1  -0.05 -0.1 ]\n" in printed
    assert "[0.4 0.9] [False  True] Discrete(2)\n" in printed


def check_odaq(names, printed, text):
    model = names["model"]
    assert 150 < model.n_cells <= 252
    assert score(model, episodes=20) > 30  # random actions get 22, and a table that learned nothing 9


def check_pasa(names, printed, text):
    exact, policy, psi = names["exact"], names["policy"], names["psi"]
    untrained = mdp.mean_squared_error(np.zeros_like(exact), exact, policy, psi)
    assert numbers("# ", printed)[0] < untrained / 2


def check_planner(names, printed, text):
    assert re.fullmatch(r"GainSchedule 32\n|Expansion \d+\n", printed)
    assert score(names["model"], "Pendulum-v1") > -600  # random actions get -1200


def check_setpoints(names, printed, text):
    assert "It holds temp at 55" in printed
    temp, heater = 20.0, [0.0] * 2
    for _ in range(300):
        heater.append(names["model"].predict([temp], deterministic=True)[0][0])
        temp += 0.1 * (20 + 0.6 * heater[-3] - temp)
    assert temp == pytest.approx(55, abs=0.2)


def check_wrappers(names, printed, text):
    assert 30 < numbers("^#\n", printed)[0] == names["cells"].partition.n_cells <= 64
    assert snapshot(Partition.load("cells.npz")) == snapshot(names["partition"])
    points, partition = names["points"], names["partition"]
    assert np.square(points - partition.centres[partition.assign(points)]).mean() < 0.25  # one cell would leave 1


def check_your_task(names, printed, text):
    assert re.search(r"Depends on +((cos|sin|spin) \(\d\d%\),?\s){3}", printed)
    assert score(names["model"], "Pendulum-v1") > -500  # random actions get -1200


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_does_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    """Each page with Python in it needs a ``check_`` function above."""
    check = globals()[f"check_{page.stem.lower().replace('-', '_')}"]
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "docs"}
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), page.name, "exec"), names)
    check(names, capsys.readouterr().out, text)


def test_links_lead_to_files_and_headings():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
