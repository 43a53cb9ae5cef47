"""Helpers for code that runs on NumPy arrays and PyTorch tensors alike."""

import math
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

from pyomo_dro.maths import numbers

Array: TypeAlias = Any  # a NumPy array or a PyTorch tensor


def finite_positive(number: Any, name: str) -> float:
    """Return the number's value now, or raise an error that names it."""
    value = numbers.current(number, name)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be finite and positive, not {value}")
    return value


def as_floats(values: Any, name: str) -> Array:
    """Return finite floats of at least single precision: a tensor for a tensor, otherwise a NumPy array."""
    if not is_array_api_obj(values) or isinstance(values, np.ndarray):
        values = np.asarray(values)
    xp = array_namespace(values)
    if xp.isdtype(values.dtype, "complex floating"):
        raise TypeError(f"{name} must be real, not {values.dtype}")
    if not xp.isdtype(values.dtype, "real floating"):
        values = xp.astype(values, xp.float64)
    elif xp.finfo(values.dtype).bits < 32:
        values = xp.astype(values, xp.float32)
    if not xp.all(xp.isfinite(values)):
        raise ValueError(f"{name} must be finite, but some are NaN or infinite")
    return values


def row_sums(values: Array) -> Array:
    return array_namespace(values).sum(values, axis=-1, keepdims=True)


def positive_part(values: Array) -> Array:
    return array_namespace(values).where(values > 0, values, 0.0)
