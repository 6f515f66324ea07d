"""The direction of imports, and what starting up costs."""

import ast

import sb3_stateagg
from tests.helpers import ROOT, python

PACKAGE = ROOT / "sb3_stateagg"
CORE = ["_utils", "settings", "partitions", "values"]
LAYERS = [*CORE, "data", "agent", "policies", "configuration", "saving", "base", "algorithms"]
LAYERS += ["mdp", "envs", "plots", "export", "zoo", "cli", "__main__", "__init__"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, _, rest = name.partition(".")
            if top == "sb3_stateagg" and rest != "__version__":
                assert LAYERS.index(rest.split(".")[0]) <= LAYERS.index(layer), f"{path} imports {name}"
            assert layer not in CORE or top not in ("stable_baselines3", "gymnasium", "torch"), f"{path} imports {name}"


def test_a_later_process_imports_no_extras_and_compiles_nothing():
    sb3_stateagg.ODAQ("MlpPolicy", "CartPole-v1").learn(400)
    script = """
import sys
import sb3_stateagg
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    sb3_stateagg.ODAQ("MlpPolicy", "CartPole-v1").learn(400)
print(len(compiles.buffer), "matplotlib" in sys.modules, "rl_zoo3" in sys.modules)
"""
    assert python("-c", script).strip() == "0 False False"


def test_every_export_is_documented():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in sb3_stateagg.__all__ if name not in manual] == []


def test_the_wheel_lists_every_subpackage():
    listed = (ROOT / "pyproject.toml").read_text()
    assert [
        path.parent.name for path in PACKAGE.glob("*/__init__.py") if f'"sb3_stateagg.{path.parent.name}"' not in listed
    ] == []
