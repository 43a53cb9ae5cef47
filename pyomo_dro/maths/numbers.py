"""Checks on the single numbers that users pass."""

import math
from numbers import Real
from typing import Any

import numpy as np


def current(number: Any, name: str) -> float:
    """The number's value now. A mutable parameter gives it when called."""
    if type(number) is float and number == number:  # the usual case, and there may be one for each column
        return number
    if hasattr(number, "is_fixed") and not number.is_fixed():
        raise TypeError(f"{name} must be a number or a Param, but {number} depends on a variable.")
    value = number() if callable(number) else number
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if math.isnan(value):
        raise ValueError(f"{name} is NaN.")
    return float(value)


def nonnegative(number: Any, name: str) -> float:
    value = current(number, name)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}.")
    return value


def positive(number: Any, name: str) -> float:
    """A positive number, which may be infinite."""
    value = current(number, name)
    if value <= 0:
        raise ValueError(f"{name} must be positive, but is {value}.")
    return value


def norm_order(number: Any, name: str) -> float:
    value = math.inf if isinstance(number, str) and number == "inf" else current(number, name)
    if value < 1:
        raise ValueError(f"{name} must be at least 1, or math.inf, but is {value}.")
    return value
