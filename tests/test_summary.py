"""The summary, on tasks whose best policy is known."""

import re

import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import ODAQ, GridQ
from tests.helpers import Contextual
from tests.reading import masked, metres, oblique, regulator, states, trained, wide


def section(model, label):
    """The text under one label."""
    found = re.search(rf"^{label} +(.*(?:\n {{14}}[^%].*)*)", model.summary(), re.MULTILINE)
    return " ".join(found[1].split()) if found else ""


def named(model, label):
    return set(re.findall(r"(\S+) \(", section(model, label)))


def test_it_finds_the_one_combination_among_twelve_coordinates():
    model = oblique()
    assert named(model, "Depends on") == {"e", "h"} and "a (constant)" in section(model, "Ignores")
    first, weight, second, share = re.match(r"(\w) - (\S+) \* (\w).*? \(>?(\d+)%", section(model, "Combinations")).groups()
    assert float(weight) == pytest.approx({"eh": 0.01, "he": 100}[first + second], rel=0.4) and int(share) > 70


def test_it_reads_tables_too():
    model = metres(GridQ, estimator="td_table")
    assert (named(model, "Depends on"), section(model, "Ignores")) == ({"obs[0]"}, "obs[1] (0%)")
    assert 42 <= int(re.search(r"\d+(?=%)", section(model, "Depends on"))[0]) <= 58  # two uniform draws differ in side
    env = Contextual(spaces.Box(-1, 1, (3,)), pay=lambda obs, action: (2 * action - 1) * (obs[0] + 0.5 * obs[2]))
    model = trained(env, GridQ, 4000, max_cells=None, partition_kwargs={"bins": [10, 1, 10]})
    weight = re.match(r"obs\[0\] \+ (\S+) \* obs\[2\]", section(model, "Combinations"))[1]
    assert float(weight) == pytest.approx(0.5, abs=0.2) and named(model, "Ignores") == {"obs[1]"}


def test_a_dependence_with_no_trend_is_found():
    env = Contextual(spaces.Box(-1, 1, (3,)), pay=lambda obs, action: float(action == (obs[0] * obs[2] > 0)))
    model = trained(env, GridQ, max_cells=8)
    assert (named(model, "Depends on"), named(model, "Ignores")) == ({"obs[0]", "obs[2]"}, {"obs[1]"})


def test_commands_and_masks():
    assert named(regulator(), "Depends on") == {"x", "y"} and section(regulator(), "Chooses").startswith("push from -")
    shares = dict(re.findall(r"(\d) \((\d+)%", section(masked(), "Chooses")))
    assert 40 < int(shares["1"]) < 60 and 40 < int(shares["2"]) < 60


@pytest.mark.parametrize("algorithm", [GridQ, ODAQ])
def test_it_names_the_states_without_data(algorithm):
    assert re.match(r"4 of 20 cells .* never in state 14 to 17$", section(states(algorithm), "Lacks data"))
    assert section(states(algorithm), "Size") == "20 states, 2 actions, 40 learned numbers"


def test_it_names_a_thin_tail():
    env = Contextual(
        spaces.Box(0, 8, (2,)), draw=lambda env: np.float32([env.np_random.exponential(), env.np_random.random()])
    )
    model = trained(env, GridQ, max_cells=None, partition_kwargs={"bins": [16, 1]})
    assert re.search(r"higher where obs\[0\] > [23]\.\d+ \(", section(model, "Lacks data"))


def test_it_fits_one_screen():
    large = trained(Contextual(spaces.Box(-1, 1, (60,)), spaces.Discrete(30)), steps=400)
    for model in (oblique(), wide(True), wide(False), large):
        text = model.summary()
        assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100
        assert repr(text) == text == model.summary()
