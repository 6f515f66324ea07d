"""What differs between operating systems."""

import ast
import os
import stat

import numpy as np
import pytest

from sb3_stateagg import GridPartition, GridQ
from tests.helpers import ROOT

UNIX_ONLY = {"resource", "fcntl", "pwd", "grp", "termios"}


def unportable(source):
    """The lines at fault. Ruff's rule for encodings misses a path that comes from an expression."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            if UNIX_ONLY & ({node.module} if isinstance(node, ast.ImportFrom) else {alias.name for alias in node.names}):
                yield node.lineno
        elif isinstance(node, ast.Call) and "encoding" not in (words := {word.arg for word in node.keywords}):
            name = getattr(node.func, "attr", "")
            if name in ("read_text", "write_text") or (name in ("run", "Popen", "check_output") and "text" in words):
                yield node.lineno


def test_text_has_an_encoding_and_no_module_is_for_unix_only():
    assert sorted(unportable("import resource\n(a / b).read_text()\nb.read_text(encoding='utf-8')")) == [1, 2]
    paths = [path for folder in ("sb3_stateagg", "tests", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    assert [f"{path.name}:{line}" for path in paths for line in unportable(path.read_text(encoding="utf-8"))] == []


def test_configs_are_ascii_since_the_zoo_reads_them_in_the_locales_encoding():
    assert [path.name for path in (ROOT / "zoo_configs").glob("*.yml") if not path.read_bytes().isascii()] == []


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_saving_over_a_file_keeps_its_mode(tmp_path, mode):
    model, partition = GridQ("MlpPolicy", "FrozenLake-v1"), GridPartition(max_cells=4).fit(np.eye(2))
    for name, save in {"model.zip": model.save, "buffer.pkl": model.save_replay_buffer, "cells.npz": partition.save}.items():
        path = tmp_path / name
        path.touch()
        path.chmod(mode)
        save(path)
        assert path.stat().st_size > 0
        assert stat.S_IMODE(path.stat().st_mode) == mode
