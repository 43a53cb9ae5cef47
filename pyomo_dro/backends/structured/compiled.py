"""Loops compiled by Numba. They allocate nothing and use no array expressions, which keeps compiling short."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Positions = NDArray[np.uint32]
"""Unsigned, so that indexing needs no test for a negative number."""


def kernel(function: Function) -> Function:
    compiled = numba.njit(error_model="numpy", fastmath={"contract"}, nogil=True)(function)
    with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
        compiled.enable_caching()
    return cast(Function, compiled)
