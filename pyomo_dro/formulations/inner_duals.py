"""The duals of the DC constraint's inner problem, built and solved. The loop uses their closed forms instead.

The inner problem is ``min z.step`` over ``dual norm(slope - z) <= weights[0]`` and ``dual norm(z) <= weights[1]``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Request, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.maths import numbers
from pyomo_dro.maths.norms import bound_norm, dual_order
from pyomo_dro.maths.norms import norm as norm_of
from pyomo_dro.program import Program, Semidefinite


class InnerDual(NamedTuple):
    """The inner problem's value, and the dual's variables. If the value is infinite, they are None."""

    value: float
    multipliers: Vector | None


def inner_lp_dual(slope: Any, step: Any, weights: Sequence[float], norm: float) -> InnerDual:
    """For the norms 1 and ``math.inf``, the linear program::

        max over v of  slope.v - weights[0]*norm(v) - weights[1]*norm(step - v)

    `multipliers` is a maximiser ``v``: nature's move, of the shape (n,).
    """
    order = numbers.norm_order(norm, "norm")
    if order not in (1, math.inf):
        raise ValueError(f"The dual is a linear program for the norms 1 and math.inf, not {order:g}.")
    slope, step, prices = _checked(slope, step, weights)
    if norm_of(slope, dual_order(order)) > prices.sum() * (1 + 1e-12):
        return InnerDual(math.inf, None)
    program = Program()
    shift, lengths = program.variables(len(step)), program.variables(2)
    bound_norm(program, shift, order, lengths[0])
    bound_norm(program, step - shift, order, lengths[1])
    program.objective = prices @ lengths - slope @ shift
    values = _solve(program)
    return InnerDual(-program.value(values), shift(values))


def inner_sdp_dual(slope: Any, step: Any, weights: Sequence[float]) -> InnerDual:
    """For the norm 2, with ``g = slope``, ``d = step`` and ``a, b = weights``, the semidefinite program::

        max t  over  mu, nu >= 0  with  [ (mu + nu) I     d/2 - mu*g                     ]
                                        [ (d/2 - mu*g)'   mu*(g.g - a**2) - nu*b**2 - t  ]  >= 0

    `multipliers` is ``(mu, nu)``. Where the inner problem has just one feasible point, the maximum is not attained:
    the value is then that point's, and the multipliers are infinite.
    """
    slope, step, prices = _checked(slope, step, weights)
    size, (first, second) = norm_of(slope, 2), prices.tolist()
    if size > (first + second) * (1 + 1e-12):
        return InnerDual(math.inf, None)
    if size >= (first + second) * (1 - 1e-12) or first * second == 0:
        return InnerDual(float(slope @ step) * second / (first + second or 1.0), np.full(2, math.inf))
    order, program = len(step) + 1, Program()
    entries = np.zeros((3, order, order))
    entries[:2] = np.eye(order)
    entries[0, -1, :-1] = -slope
    entries[:, -1, -1] = size**2 - first**2, -(second**2), -1.0
    constant = np.zeros((order, order))
    constant[-1, :-1] = step / 2
    unknowns = program.variables(3, lower=np.array([0.0, 0.0, -np.inf]))
    program.add(Semidefinite(unknowns.premultiplied(entries.reshape(3, -1).T) + constant.ravel(), order))
    program.objective = -unknowns[2]
    values = _solve(program)
    return InnerDual(float(values[2]), np.maximum(values[:2], 0))


def _checked(slope: Any, step: Any, weights: Sequence[float]) -> tuple[Vector, Vector, Vector]:
    slope, step = np.asarray(slope, dtype=float), np.asarray(step, dtype=float)
    if slope.ndim != 1 or slope.shape != step.shape or not slope.size:
        raise ValueError(f"slope and step must be vectors of one length, not of shapes {slope.shape} and {step.shape}.")
    if not np.isfinite([slope, step]).all():
        raise ValueError("slope and step must not hold NaN or infinity.")
    if len(weights) != 2:
        raise ValueError(f"weights must be two numbers, not {len(weights)}.")
    return slope, step, np.array([numbers.nonnegative(weight, "each weight") for weight in weights])


def _solve(program: Program) -> Vector:
    for gap in (1e-9, 1e-7):
        outcome = ClarabelBackend().solve(program, Request(gap))
        if outcome.status == Status.OPTIMAL and outcome.values is not None:
            return outcome.values
    raise ArithmeticError(f"The dual of the inner problem was not solved: {outcome.status}.")
