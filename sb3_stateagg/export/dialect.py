"""
The C types of a header, and the definitions that all its parts use.

In every template, ``$`` stands for the header's name and ``$$`` for that name in capitals.
"""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_stateagg.agent.observations import limits
from sb3_stateagg.export.frozen import Outputs

DTYPES: dict[str, type] = {"float": np.float32, "double": np.float64, "int": np.int32}
AVR_ARRAY_BYTES = 32_767  # the largest object that its compilers allow
AVR_BYTES = 63 * 1024  # more would push other code's constants, such as Arduino's pin tables, out of their pointers' reach


@dataclass(frozen=True)
class Types:
    """The C types of an observation's coordinates, of the arithmetic, and of an action's coordinates."""

    obs: str
    real: str
    action: str

    @classmethod
    def of(cls, parts: list[spaces.Space], action_space: spaces.Space, precision: str | None) -> "Types":
        """For the parts of an observation space."""
        if precision not in (None, "float", "double"):
            raise ValueError(f"precision must be 'float', 'double' or None, got {precision!r}")
        obs = "double" if precision != "float" and any(map(_needs_double, parts)) else "float"
        action = "double" if precision != "float" and _needs_double(action_space) else "float"
        return cls(obs, precision or obs, action if isinstance(action_space, spaces.Box) else "int")


def _needs_double(space: spaces.Space) -> bool:
    if np.issubdtype(space.dtype, np.floating):
        return np.dtype(space.dtype).itemsize > 4
    return bool(np.abs(np.array(limits(space), float)).max() > 2**24)


def literal(value: float, c_type: str) -> str:
    """One number, with all its digits."""
    return str(DTYPES[c_type](value)) + "f" * (c_type == "float")


def libm(function: str, c_type: str) -> str:
    """The name of a function of ``math.h`` for this type."""
    return function + "f" * (c_type == "float")


def prelude(types: Types, outputs: Outputs, largest_array: int) -> str:
    """
    Includes, checks of the target, access to constants, and the tests for finite numbers.

    :param largest_array: its size in bytes
    """
    checks = ""
    if "double" in (types.obs, types.real, types.action):
        checks += """
#if DBL_MANT_DIG < 53
#error "This policy needs a 64-bit double. If float is exact enough, export it with precision='float'."
#endif
"""
    if types.action == "int":
        largest = max(-outputs.no_action, int(outputs.high.max()))
        if largest >= 2**31:
            raise ValueError(f"The actions of {outputs.space} do not fit in a C int.")
        checks += f'\n#if INT_MAX < {largest}\n#error "The actions do not fit in an int."\n#endif\n' * (largest >= 2**15)
    reals = sorted({types.obs, types.real, types.action} - {"int"})
    return f"""\
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
{checks}
/* An AVR would copy ordinary constants to its RAM. Its pointers reach only the first 64 kB of flash. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#if $$_BYTES > {AVR_BYTES} || {largest_array} > {AVR_ARRAY_BYTES}
#error "This policy is too large for an AVR: at most {AVR_ARRAY_BYTES} bytes an array, {AVR_BYTES} in all. Use fewer cells."
#endif
#ifdef __AVR_HAVE_ELPM__
#define $$_READ(type, array, at) \\
    pgm_read_##type##_far(pgm_get_far_address(array) + (size_t)((const char *)&array at - (const char *)array))
#else
#define $$_READ(type, array, at) pgm_read_##type(&array at)
#endif
#define $$_FLASH PROGMEM
#define $$_REAL(array, at) $$_READ(float, array, at)
#define $$_WHOLE(array, at) \\
    (sizeof array at == 1 ? $$_READ(byte, array, at) \\
     : sizeof array at == 2 ? $$_READ(word, array, at) : $$_READ(dword, array, at))
#else
#define $$_FLASH
#define $$_REAL(array, at) (array at)
#define $$_WHOLE(array, at) (array at)
#endif

/* -ffast-math assumes that there is no NaN, and removes any test for one that it recognises. It cannot see through this. */
static inline void $_copy_bytes(volatile void *to, const volatile void *from, size_t n) {{
    for (size_t k = 0; k < n; k++) ((volatile unsigned char *)to)[k] = ((const volatile unsigned char *)from)[k];
}}

{"".join(map(_bit_functions, reals))}"""


def _bit_functions(c_type: str) -> str:
    bits, exponent, nan = (
        ("uint32_t", "0x7f800000UL", "0x7fc00000UL")
        if c_type == "float"
        else ("uint64_t", "0x7ff0000000000000ULL", "0x7ff8000000000000ULL")
    )
    return f"""\
static inline int $_finite_{c_type}s(const {c_type} *values, int n) {{
    for (int j = 0; j < n; j++) {{
        {bits} bits;
        $_copy_bytes(&bits, values + j, sizeof bits);
        if ((bits & {exponent}) == {exponent}) return 0;
    }}
    return 1;
}}

static inline void $_spoil_{c_type}({c_type} *value) {{
    const {bits} bits = {nan};
    $_copy_bytes(value, &bits, sizeof bits);
}}

"""
