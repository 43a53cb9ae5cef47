"""Families as scalar rows ``sign * linear + f(arguments) <= 0``, where ``f`` is smooth and convex."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Constraint, Exponential, LossRows, NonNegative, Power

Function = Callable[..., Sequence[Vector]]
"""It gives the value, the gradient by argument, and the Hessian's triangle."""


class RowSet(NamedTuple):
    family: Constraint
    sign: float
    linear: Affine
    arguments: Sequence[Affine] = ()
    function: Function | None = None


def row_sets(families: Sequence[Constraint], start: Vector) -> tuple[list[RowSet], list[RowSet]]:
    """The rows, with the losses first; and those that keep a function defined, and so must hold from the start."""
    losses, others, domains = [], [], []
    for family in families:
        positive: Sequence[Affine] = ()
        match family:
            case NonNegative():
                others.append(RowSet(family, -1.0, family.parts[0]))
            case LossRows():
                losses.append(RowSet(family, -1.0, family.parts[1], family.parts[:1], family.loss.expansion))
            case Exponential():
                positive = family.parts[1:]
                others.append(RowSet(family, 1.0, family.parts[0], positive, _relative_entropy))
            case Power():
                positive, function = family.parts[:2], partial(_negated_mean, family.exponent)
                others += [RowSet(family, sign, family.parts[2], positive, function) for sign in (1.0, -1.0)]
        for part in positive:
            if part(start).min() <= 0:
                raise UnsupportedModelError(
                    "The structured back end needs a start inside each exponential and power cone's domain. "
                    "Use options={'backend': 'clarabel'}."
                )
            if part.terms:
                domains.append(RowSet(family, -1.0, part))
    return losses + others, domains


def _relative_entropy(y: Vector, z: Vector) -> Sequence[Vector]:
    ratio = y / z
    log = np.log(ratio)
    return y * log, log + 1, -ratio, 1 / y, -1 / z, ratio / z


def _negated_mean(exponent: float, x: Vector, y: Vector) -> Sequence[Vector]:
    mean = x**exponent * y ** (1 - exponent)
    bend = exponent * (1 - exponent) * mean
    return -mean, -exponent * mean / x, (exponent - 1) * mean / y, bend / (x * x), -bend / (x * y), bend / (y * y)
