"""Loops compiled by Numba when their module is first imported, and from then on read from its cache.

They allocate nothing and use no array expressions, which keeps compiling short.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from pyomo_dro.arrays import Vector

Function = TypeVar("Function", bound=Callable[..., Any])
Table: TypeAlias = Vector
FixedVector: TypeAlias = Vector
FixedTable: TypeAlias = Vector
Positions: TypeAlias = NDArray[np.uint32]
"""Unsigned, so that indexing needs no test for a negative number."""
Links: TypeAlias = NDArray[np.int32]
Signs: TypeAlias = NDArray[np.int8]
Flags: TypeAlias = NDArray[np.bool_]

NUMBA_TYPES: dict[str, Any] = {
    "int": types.int64,
    "float": types.float64,
    "Vector": types.float64[::1],
    "Table": types.float64[:, ::1],
    "FixedVector": types.Array(types.float64, 1, "C", readonly=True),
    "FixedTable": types.Array(types.float64, 2, "C", readonly=True),
    "Indices": types.intp[::1],
    "Positions": types.uint32[::1],
    "Links": types.int32[::1],
    "Signs": types.int8[::1],
    "Flags": types.boolean[::1],
}


def kernel(function: Function) -> Function:
    """Compile for the types that the annotations name, and no others."""
    compiled: Any = numba.njit(error_model="numpy", fastmath={"contract"}, nogil=True)(function)
    with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
        compiled.enable_caching()
    compiled.compile(tuple(NUMBA_TYPES[p.annotation] for p in inspect.signature(function).parameters.values()))
    compiled.disable_compile()
    return cast(Function, compiled)
