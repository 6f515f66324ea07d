"""
Keep our dense algebra on one thread: on matrices this small, more threads only fight over cores.

threadpoolctl cannot limit Apple's Accelerate. Where NumPy and SciPy are built on it, this changes nothing.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

# The limit is process-wide: two Python threads setting and restoring it in turn would leave it at 1.
_lock = threading.RLock()
_controller = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside the block, and restore the caller's setting after it."""
    with _lock, _controller().limit(limits=1, user_api="blas"):
        yield
