"""The suite's own switch, ``SEED_SHIFT``."""

import json

from tests.helpers import ROOT, python

#: A test as anyone would write it, which reports what it drew.
PROBE = """
import json, random
import gymnasium as gym, numpy as np, torch
from hypothesis import given, strategies
from sb3_stateagg import GridQ
from tests.helpers import Contextual, python

def draws():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    found = {"random": random.random(), "numpy": np.random.rand(), "torch": torch.rand(1).item()}
    env = Contextual()
    assert GridQ("MlpPolicy", env, seed=0).learn(50).seed == 0
    return found | {
        "generator": np.random.default_rng(0).random(),
        "env": gym.make("CartPole-v1").reset(seed=0)[0].tolist(),
        "space": gym.spaces.Box(0, 1, seed=0).sample().tolist(),
        "model": np.array(env.actions).tolist(),
    }

examples = []

@given(strategies.integers())
def test_hypothesis(number):
    examples.append(number)

def test_draws():
    found = draws()
    assert draws() == found
    child = python("-c", "import numpy; print(numpy.random.default_rng(0).random())")
    assert float(child) == found["generator"]
    print("DRAWS", json.dumps(found | {"hypothesis": examples}))
"""


def test_the_shift_changes_every_stream_and_keeps_equal_seeds_equal(tmp_path):
    (tmp_path / "test_probe.py").write_text(PROBE, encoding="utf-8")

    def draws(shift):
        variables = {"SEED_SHIFT": shift, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        printed = python("-m", "pytest", "-qs", "-p", "tests.conftest", cwd=tmp_path, env=variables)
        return json.loads(printed.split("DRAWS")[1].splitlines()[0])

    plain, shifted = draws("0"), draws("1")
    assert plain["generator"] == 0.6369616873214543  # NumPy's own first draw from seed 0
    assert [name for name in plain if plain[name] == shifted[name]] == []
