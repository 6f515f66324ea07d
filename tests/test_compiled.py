"""Kernels run, on current code, whatever has happened to Numba's cache."""

import errno
import importlib.util
import sys

import numpy as np
import pytest
from numba.core import caching, config, errors

from sb3_stateagg._utils.compiled import kernel


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Import a kernel's file as a new process would. Returns its answer, and whether the code came from the cache."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "release.py"

    def run(constant=1, **options):
        source = f"CONSTANT = {constant}\n\ndef add(x):\n    return x + CONSTANT\n"
        if not path.exists() or path.read_text(encoding="utf-8") != source:
            path.write_text(source, encoding="utf-8")
        spec = importlib.util.spec_from_file_location("release", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "release", module)
        spec.loader.exec_module(module)
        add = kernel(**options)(module.add)
        return add(1), bool(add.stats.cache_hits)

    return run


def fill_disk(patch, files):
    write = caching.IndexDataCacheFile._open_for_write

    def open_for_write(self, path):
        if files in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, path)

    patch.setattr(caching.IndexDataCacheFile, "_open_for_write", open_for_write)


@pytest.mark.parametrize("files", [".nbi", ".nbc"])
def test_a_full_disk_neither_stops_a_new_release_nor_revives_the_old_one(start, files):
    assert start(constant=1) == (2, False)
    with pytest.MonkeyPatch.context() as patch:
        fill_disk(patch, files)
        assert start(constant=10) == (11, False)
    assert [start(constant=10), start(constant=10)] == [(11, False), (11, True)]


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_file_that_is_empty_or_cut_short_is_replaced(start, tmp_path, files, kept):
    start()
    (path,) = tmp_path.rglob(files)
    path.write_bytes(path.read_bytes()[:kept])
    assert [start(), start()] == [(2, False), (2, True)]


@pytest.mark.parametrize("option", ["reorder", "allocates"])
def test_new_options_alone_compile_afresh(start, option):
    assert [start(), start(), start(**{option: True}), start(**{option: True})] == [(2, False), (2, True)] * 2


def test_numba_still_honours_its_private_switch_for_reference_counts():
    def total(n):
        return np.ones(n).sum()

    assert kernel(allocates=True)(total)(3) == 3
    with pytest.raises(errors.NumbaError):  # without reference counts, nothing can be allocated
        kernel()(total)(3)
