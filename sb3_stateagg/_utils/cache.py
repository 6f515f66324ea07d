"""
Numba's cache of machine code, made safe: whatever is wrong with its files, the kernel is compiled afresh.

This extends classes that Numba does not publish. ``tests/test_compiled.py`` shows whether a release still fits.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class _Files(IndexDataCacheFile):
    """
    An index, and a numbered file of code for each signature.

    Numba writes the index first and reuses the numbers, so a disk that fills up in between leaves a new index that
    points at old code. Each file therefore says what it was compiled from.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._label(key), data))

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == self._label(key) else None

    def _label(self, key: Any) -> tuple:
        return self._version, self._source_stamp, key

    def _load_index(self) -> dict:
        try:
            return super()._load_index()
        except Exception:  # unpickling a damaged file can raise anything; the next save replaces it
            return {}


class KernelCache(FunctionCache):
    """:param options: those of the compiler, which Numba's own cache does not notice"""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), options
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged file of code
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk, or a folder that is gone
            super().save_overload(sig, data)
