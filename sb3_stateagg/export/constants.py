"""Arrays as C constants."""

import textwrap
from collections.abc import Callable

import numpy as np

from sb3_stateagg.export.dialect import DTYPES

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class Constants:
    """
    The ``static const`` arrays of a header, and their size. ``$`` stands for the header's name.

    :param real: the C type of the header's arithmetic
    """

    def __init__(self, real: str = "double") -> None:
        self.real = real
        self.source = ""
        self.n_bytes = 0
        self.largest = 0  # the bytes of one array

    def add(self, name: str, values: np.ndarray, dtype: type | None = None) -> None:
        """
        Declare ``$_name`` as an ordinary array, which an AVR keeps in RAM.

        Whole numbers without a ``dtype`` get the smallest type that holds them.
        """
        self._declare(name, values, dtype or _smallest(values), "")

    def reals(self, name: str, values: np.ndarray, c_type: str | None = None) -> None:
        """Declare ``$_name`` in flash, to be read as ``$$_REAL($_name, [i])``."""
        self._declare(name, values, DTYPES[c_type or self.real], " $$_FLASH")

    def rows(self, name: str, values: np.ndarray, comment: str) -> None:
        """As :meth:`reals`, for a person to read: under ``comment``, each row on a line with its number."""
        self.source += f"/* {comment} */\n"
        self._declare(name, values, DTYPES[self.real], " $$_FLASH", _numbered)

    def wholes(self, name: str, values: np.ndarray) -> None:
        """Declare ``$_name``, which has no negative numbers, in flash, to be read as ``$$_WHOLE($_name, [i])``."""
        self._declare(name, values, _smallest(values), " $$_FLASH")

    def rounded_up(self, thresholds: np.ndarray) -> np.ndarray:
        """Finite reals that every other real reaches exactly when it reaches ``thresholds``."""
        dtype = DTYPES[self.real]
        largest = np.finfo(dtype).max
        nearest: np.ndarray = thresholds.clip(-largest, largest).astype(dtype)
        return np.where(nearest < thresholds, np.nextafter(nearest, largest), nearest)

    def _declare(
        self,
        name: str,
        values: np.ndarray,
        dtype: type | np.dtype,
        storage: str,
        layout: Callable[[np.ndarray], str] | None = None,
    ) -> None:
        with np.errstate(over="ignore"):
            array: np.ndarray = values.astype(dtype)
        if not np.isfinite(array).all():
            raise ValueError(f"Cannot export: the {name} do not fit in a C {_C_TYPES[array.dtype.name]}.")
        shape = "".join(f"[{length}]" for length in array.shape)
        body = (layout or _filled)(array)
        self.source += f"static const {_C_TYPES[array.dtype.name]} $_{name}{shape}{storage} =\n{body};\n"
        self.n_bytes += array.nbytes
        self.largest = max(self.largest, array.nbytes)


def _smallest(values: np.ndarray) -> np.dtype:
    low, high = int(values.min()), int(values.max())
    return np.min_scalar_type(high if low >= 0 else min(low, -high - 1))


def _filled(array: np.ndarray) -> str:
    return textwrap.fill(_literal(array), 110, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)


def _numbered(array: np.ndarray) -> str:
    rows = (f"    /* {k:2} */ " + _literal(row).replace("}, {", "},\n              {") for k, row in enumerate(array))
    return "{\n" + ",\n".join(rows) + "\n}"


def _literal(array: np.ndarray) -> str:
    if array.ndim > 1:
        return "{" + ", ".join(map(_literal, array)) + "}"
    suffix = "f" if array.dtype == np.float32 else ""
    return "{" + ", ".join([text + suffix for text in array.astype(str).tolist()]) + "}"
