"""Radii that hold the true distribution with a given probability: Theorems 2 and 6 of the intersecting-balls paper."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pyomo_dro.maths import numbers


def finite_sample_radius(
    rows: float, dimension: int, *, c1: float, c2: float, tail_exponent: float, significance: float = 0.05
) -> float:
    """The radius whose ball holds the true distribution with probability at least ``1 - significance``.

    With ``t = log(c1 / significance) / (c2 * rows)``, it is ``t ** (1 / max(dimension, 2))`` if ``t <= 1``, and
    ``t ** (1 / tail_exponent)`` otherwise.

    Parameters
    ----------
    rows, dimension
        The number of independent observations, and of features.
    tail_exponent
        An ``a > 1`` for which ``E exp(norm(xi) ** a)`` is finite.
    c1, c2
        The constants of the concentration inequality. They depend on that expectation, on ``a`` and on the
        dimension. The theorem gives no values, and the guarantee holds only with true ones.
    """
    for name, value in {"rows": rows, "dimension": dimension, "c1": c1, "c2": c2}.items():
        numbers.positive(numbers.nonnegative(value, name), name)
    if numbers.current(tail_exponent, "tail_exponent") <= 1:
        raise ValueError(f"tail_exponent must exceed 1, but is {tail_exponent}.")
    ratio = max(0.0, math.log(c1 / _share(significance, "significance"))) / (c2 * rows)
    return float(ratio ** (1 / (max(dimension, 2) if ratio <= 1 else tail_exponent)))


def finite_sample_radii(
    rows: tuple[float, float],
    dimension: int,
    *,
    shift: float,
    c1: float | tuple[float, float],
    c2: float | tuple[float, float],
    tail_exponent: float | tuple[float, float],
    significance: float = 0.05,
    split: float = 0.5,
) -> tuple[float, float]:
    """Two radii whose balls both hold the true distribution with probability at least ``1 - significance``.

    Each is a `finite_sample_radius`, and the second has `shift` added.

    Parameters
    ----------
    rows
        The numbers of real and of auxiliary observations.
    shift
        The Wasserstein distance between the true distribution and the one that the auxiliary rows come from.
    c1, c2, tail_exponent
        One number for both distributions, or one for each.
    split
        The first ball's share of `significance`.
    """
    total, first = _share(significance, "significance"), _share(split, "split")
    given = {"rows": rows, "c1": c1, "c2": c2, "tail_exponent": tail_exponent}
    pairs = (_pair(value, name) for name, value in given.items())
    real, auxiliary = (
        finite_sample_radius(count, dimension, c1=one, c2=two, tail_exponent=tail, significance=total * share)
        for share, count, one, two, tail in zip((first, 1 - first), *pairs, strict=True)
    )
    return real, numbers.nonnegative(shift, "shift") + auxiliary


def _pair(given: float | tuple[float, float], name: str) -> tuple[float, ...]:
    pair = tuple(given) if isinstance(given, Iterable) else (given, given)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one number or two, but has {len(pair)} entries.")
    return pair


def _share(number: float, name: str) -> float:
    if not 0 < numbers.current(number, name) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but is {number}.")
    return number
