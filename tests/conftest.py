import os
import runpy
from pathlib import Path

import hypothesis
import pytest
import torch

pytest.register_assert_rewrite("tests.tasks")

os.environ.update(MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
torch.set_num_threads(1)

SEED_SHIFT = int(os.environ.get("SEED_SHIFT") or 0)
if SEED_SHIFT:
    folder = Path(__file__).parent / "seeds"
    runpy.run_path(str(folder / "sitecustomize.py"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))

hypothesis.settings.register_profile("short", deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("short")


def pytest_collection_modifyitems(items):
    for item in items:
        if hypothesis.is_hypothesis_test(item.function):
            hypothesis.seed(SEED_SHIFT)(item.function)
