"""Learned state: export it, check it on the way back in, and never leave it half changed."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

FORMAT_VERSION = 3

State = dict[str, np.ndarray]


class Stateful:
    """An object whose learned attributes are arrays and numbers."""

    #: Attribute -> the names of its axes, separated by spaces. Axes of one name must be equally long.
    learned: ClassVar[dict[str, str]] = {}

    def state_dict(self) -> State:
        """Copies of the learned attributes."""
        return {name: np.array(getattr(self, name)) for name in self.learned}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Adopt ``state``, whatever its number of cells, or raise ``ValueError`` and change nothing."""
        sizes = {"two": 2, **self._fixed_sizes()}
        with all_or_nothing(self):
            for name, axes in self.learned.items():
                if name not in state:
                    raise ValueError(f"{name!r} is missing")
                array = np.array(state[name], dtype=np.asarray(getattr(self, name)).dtype, order="C")
                names = axes.split()
                if array.ndim != len(names) or any(
                    sizes.setdefault(a, n) != n for a, n in zip(names, array.shape, strict=True)
                ):
                    raise ValueError(f"{name!r} has shape {array.shape}, which does not match the rest ({sizes})")
                if np.isnan(array).any():
                    raise ValueError(f"{name!r} holds NaN")
                setattr(self, name, array if names else array.item())
            self._restore_from(dict(state))

    def _fixed_sizes(self) -> dict[str, int]:
        """Axes whose length a loaded state may not change."""
        return {}

    def _restore_from(self, state: State) -> None:
        """Adopt whatever ``state_dict`` adds to the learned attributes."""
        self._restore()

    def _restore(self) -> None:
        """Check what shapes cannot show, and rebuild what is derived from the learned attributes."""


def part_of(state: State, name: str) -> State:
    """The entries whose keys start with ``name`` and a dot, without those."""
    return {key.removeprefix(f"{name}."): array for key, array in state.items() if key.startswith(f"{name}.")}


def prefixed(name: str, state: State) -> State:
    """The inverse of :func:`part_of`, with copies of the arrays."""
    return {f"{name}.{key}": np.array(array) for key, array in state.items()}


def snapshot(*objects: Any) -> Callable[[], None]:
    """
    A function that puts back the objects' present attributes.

    The copy is shallow, so until then code must replace arrays and not write into them.
    """
    before = [dict(vars(obj)) for obj in objects]

    def restore() -> None:
        for obj, attributes in zip(objects, before, strict=True):
            obj.__dict__ = attributes

    return restore


@contextmanager
def all_or_nothing(*objects: Any) -> Iterator[None]:
    """Put back a :func:`snapshot` of the objects if the block raises, Ctrl-C included."""
    restore = snapshot(*objects)
    try:
        yield
    except BaseException:
        restore()
        raise


def check_version(version: Any) -> None:
    """Refuse a state that this release cannot read."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"it has format version {version}; this release reads up to {FORMAT_VERSION}: upgrade sb3_stateagg")


@contextmanager
def replacing(path: str | os.PathLike[str], suffix: str = "") -> Iterator[IO[bytes]]:
    """Open a file that replaces ``path`` only once it is completely written. A bare name gets ``suffix``."""
    target = Path(path)
    target = (target if target.suffix else target.with_suffix(suffix)).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
