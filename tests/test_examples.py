"""The examples, and the code in the README and the docs."""

import json
import re
import runpy

import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from PIL import Image

from tests.helpers import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_example(line):
        name, *arguments = line.split()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def drawn(path):
    return np.asarray(Image.open(path).convert("L")).std() > 10


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("quickstart.py", r"Mean return: 500\s+Action 1 in cell"),
        ("compare_dqn.py 3000", r"ODAQ: return [1-5]\d\d .*\nDQN: return \d\d? "),
        ("wrapper_ppo.py 1000", r"Return \d+ on \d\d cells"),
        ("continuous_actions.py", r"Mean return: -(1\d\d|2[0-4]\d)\n(?s:.*)gain of torque"),
        ("csv_to_c.py", r"high level: \[0\.[6-9]\d? +0\.[1-3]\d? *\]\nWrote tank.h"),
        ("action_masks.py", r"With masks: [78]\.\d\nWithout masks: -?\d"),
        ("export_c.py", r"Mean return 500 from 1\d{3} bytes"),
    ],
)
def test_short_examples(run, line, pattern):
    assert re.search(pattern, run(line))


def test_plots(run, tmp_path):
    run("plot_partition.py 350")
    assert all(drawn(tmp_path / name) for name in ("cells.png", "annealing.png", "growth.gif"))


def test_pasa_table(run, tmp_path):
    run("pasa_table1.py --states 250 --trials 3 --steps 2e6 --jobs 1 --settings fast --json rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text(encoding="utf-8"))
    assert [(row["states"], row["gamma"]) for row in rows] == [(250, 0), (250, 0.99)]
    assert all(0 < row["pasa"] < row["fixed"] for row in rows)
    assert drawn(tmp_path / "pasa_fig4.png")
    assert "| 250 | 0.99 |" in run("pasa_table1.py --states 250 --trials 2 --steps 1e5 --jobs 1")


def test_pasa_cycles(run, tmp_path):
    measured, lemma = re.search(
        r"C_1 = ([\d.]+) \(Lemma 1: ([\d.]+)", run("pasa_cycles.py --sides 10 --trials 200 --jobs 1")
    ).groups()
    assert float(measured) == pytest.approx(float(lemma), abs=1.2)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": "docs"})
    assert capsys.readouterr().out.strip()
