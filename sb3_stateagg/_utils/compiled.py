"""
How hot loops are compiled.

Numba notices edits only in a kernel's own file, so kernels that call each other share a file. Kernels fill arrays
that the caller allocates and return at most a number: handing an array back runs Python code, where Ctrl-C would
surface as a ``SystemError``.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

from sb3_stateagg._utils.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(allocates: bool = False, reorder: bool = False) -> Callable[[F], F]:
    """
    Compile on first use, and keep the machine code for later processes.

    :param allocates: the kernel creates arrays. If not, reference counting is off, which makes a TD step 5x faster.
    :param reorder: let sums be reordered so that they vectorise. Infinities and NaNs keep their meaning.
    """
    options: dict[str, Any] = {
        "error_model": "numpy",
        "_nrt": allocates,
        "fastmath": {"reassoc", "contract"} if reorder else False,
    }

    def compile_(function: F) -> F:
        compiled: Any = njit(**options)(function)
        with suppress(RuntimeError):  # neither the install folder nor the user's cache folder is writable
            compiled._cache = KernelCache(function, options)
        return cast(F, compiled)

    return compile_


def inlined(function: F) -> F:
    """A piece of the kernels that call it, compiled with their options."""
    return cast(F, njit(inline="always")(function))
