"""The direction of imports, and what starting up costs."""

import ast
import re

import pytest
from setuptools.config.pyprojecttoml import load_file

import sb3_stateagg
from tests.helpers import ROOT, python

PACKAGE = ROOT / "sb3_stateagg"
#: From the bottom up. A part may import itself and the rows above it here, but not its neighbours in a row.
CORE = [
    ["_utils", "settings"],
    ["partitions"],
    ["values"],
    ["actors"],
    ["planning", "agent.novelty"],
    ["agent.exploration", "agent.learner", "agent.turns"],
    ["agent.contest", "agent.migration"],
    ["agent.buffers"],
]
LAYERS = [
    *CORE,
    ["agent.controllers", "agent.masks"],
    ["agent", "agent.observations", "data", "mdp"],
    ["agent.actions", "agent.normalization", "envs"],
    ["agent.arguments"],
    ["policies"],
    ["agent.rollout", "agent.teachers", "reading", "export"],
    ["agent.fitting", "plots"],
    ["agent.imitation"],
    ["agent.offline"],
    ["base"],
    ["algorithms"],
    ["zoo", "commands"],
    ["cli"],
    ["__main__", "__init__"],
]
RANK = {part: rank for rank, row in enumerate(LAYERS) for part in row}
FRAMEWORKS = {"stable_baselines3", "gymnasium", "torch"}  # which the core does without


def part_of(module):
    names = module.split(".")[1:]
    return ".".join(names[:2]).removesuffix(".__init__") if names[0] == "agent" else names[0]


def imports(module, source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = [*(module.split(".")[: -node.level] if node.level else []), *filter(None, [node.module])]
            yield from (".".join([*origin, alias.name]) for alias in node.names)


def forbidden(module, source):
    own = part_of(module)
    for name in imports(module, source):
        top = name.partition(".")[0]
        if top == "sb3_stateagg" and name != "sb3_stateagg.__version__":
            other = "__init__" if name == top else part_of(name)  # a public name, too, comes from the package's root
            if other != own and RANK.get(other, RANK["__init__"]) >= RANK[own]:
                yield name
        elif top in FRAMEWORKS and RANK[own] < len(CORE):
            yield name


def test_imports_run_one_way():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    assert set(map(part_of, modules)) == set(RANK)
    faults = [
        (module, name) for module, path in modules.items() for name in forbidden(module, path.read_text(encoding="utf-8"))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("partitions.oda", "from sb3_stateagg.values import Table"),
        ("partitions.oda", "from ..values import Table"),
        ("values.base", "import torch.nn"),
        ("policies", "from sb3_stateagg.agent import rollout"),
        ("export.header", "import sb3_stateagg.reading.rules"),
        ("envs.masks", "from sb3_stateagg import ODAQ"),
    ],
)
def test_an_import_the_wrong_way_is_found(module, line):
    assert len(list(forbidden(f"sb3_stateagg.{module}", line))) == 1


def loaded_after(script):
    """The top-level packages that a new process has imported after ``script``."""
    return set(python("-c", f"{script}\nimport sys\nprint(*sys.modules)", cwd=ROOT).splitlines()[-1].split())


def test_partitions_work_without_torch():
    loaded = loaded_after("from sb3_stateagg import ODAPartition\nODAPartition(max_cells=2).fit([[0], [1]]).assign([0])")
    assert loaded & {"torch", "stable_baselines3", "numba"} == {"numba"}


def test_the_commands_help_imports_nothing_slow():
    script = "import contextlib, sys\nfrom sb3_stateagg.cli import main\nsys.argv = ['', '--help']\n"
    loaded = loaded_after(script + "with contextlib.suppress(SystemExit): main()")
    assert loaded & {"argparse", "torch", "numba", "scipy", "pandas", "rl_zoo3"} == {"argparse"}


def test_a_later_process_imports_no_extras_and_compiles_nothing():
    sb3_stateagg.ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn(400)
    script = """
import sb3_stateagg
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    sb3_stateagg.ODAQ("MlpPolicy", "CartPole-v1", seed=0).learn(400)
assert not compiles.buffer, [each.data["dispatcher"] for _, each in compiles.buffer]
"""
    assert loaded_after(script) & {"torch", "matplotlib", "rl_zoo3"} == {"torch"}


def test_every_export_is_documented():
    """As a whole name, in code: ``Log`` in "Logging", or ``export`` in a sentence, does not count."""
    manual = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    code = " ".join(text for _, text in re.findall(r"(```|`)(.+?)\1", manual, re.DOTALL))
    assert set(sb3_stateagg.__all__) - set(re.findall(r"\w+", code)) == set()


def test_the_wheel_lists_every_subpackage():
    listed = load_file(ROOT / "pyproject.toml")["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("*.py")}
    assert set(listed) == found | {"sb3_stateagg.zoo_configs"}
