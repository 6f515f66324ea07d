"""Arrays as C constants."""

import textwrap

import numpy as np

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class Constants:
    """The ``static const`` arrays of a header, and their size. ``$`` stands for the header's name."""

    def __init__(self) -> None:
        self.source = ""
        self.n_bytes = 0

    def add(self, name: str, values: np.ndarray, dtype: type | None = None) -> None:
        """Declare ``$_name``. Whole numbers without a ``dtype`` get the smallest type that holds them."""
        with np.errstate(over="ignore"):
            array = values.astype(dtype or _smallest(values))
        if not np.isfinite(array).all():
            raise ValueError(f"Cannot export: the {name} do not fit in a C {_C_TYPES[array.dtype.name]}.")
        shape = "".join(f"[{length}]" for length in array.shape)
        body = textwrap.fill(_literal(array), 110, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
        self.source += f"static const {_C_TYPES[array.dtype.name]} $_{name}{shape} =\n{body};\n"
        self.n_bytes += array.nbytes


def _smallest(values: np.ndarray) -> np.dtype:
    low, high = int(values.min()), int(values.max())
    return np.min_scalar_type(high if low >= 0 else min(low, -high - 1))


def _literal(array: np.ndarray) -> str:
    if array.ndim > 1:
        return "{" + ", ".join(map(_literal, array)) + "}"
    suffix = "f" if array.dtype == np.float32 else ""
    return "{" + ", ".join([text + suffix for text in array.astype(str).tolist()]) + "}"
