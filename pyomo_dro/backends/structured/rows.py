"""The scalar rows ``value + slack = 0``, with ``slack * dual`` on the central path."""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.compiled import Table, kernel

OVERSHOOT = 0.1
"""The part of a step's gain in the gap that rows may spend by crossing zero."""
LEAST_SHARE = 0.2
"""After a step, each row has at least this part of its share of the gap."""
SHORTER = 0.85

VALUE, SLACK, DUAL, SHARE, SLACK_STEP, DUAL_STEP, SCRATCH = range(7)
"""The lines of `state`, which has a column for each scalar row and then for each entry of a cone.

The kernels of `cones` compile these numbers in. After changing them, clear Numba's cache.
"""


def starting_dual(weight: Vector | float, slack: Vector) -> Vector:
    """The family's own estimate, except that a row far from binding must not dominate the gap."""
    return np.asarray(np.minimum(weight, 4 * np.maximum(weight, 1 / len(slack)) / slack))


@kernel
def measure(state: Table, scalars: int) -> tuple[float, float, float]:
    """The gap, the residuals weighted by their duals, and the rows' part of the Lagrangian."""
    gap = infeasibility = in_cones = penalty = 0.0
    for row in range(state.shape[1]):
        product, weighted = state[SLACK, row] * state[DUAL, row], state[VALUE, row] * state[DUAL, row]
        gap, penalty = gap + product, penalty + weighted
        if row < scalars:
            infeasibility += abs(product + weighted)
        else:
            in_cones += product + weighted
    return gap, infeasibility + abs(in_cones), penalty


@kernel
def weigh(state: Table, gradient: Table, curvature: Table, weights: Table) -> None:
    """Each row's block of the Newton matrix: its dual times its Hessian, and the part that eliminates its slack."""
    for row in range(len(weights)):
        dual, first = state[DUAL, row], gradient[0, row]
        ratio = dual / state[SLACK, row]
        weights[row, 0], weights[row, 1] = ratio, ratio * first
        weights[row, 2] = ratio * first * first + dual * curvature[0, row]
        if len(gradient) > 1:
            second = gradient[1, row]
            weights[row, 3] = ratio * second
            weights[row, 4] = ratio * first * second + dual * curvature[1, row]
            weights[row, 5] = ratio * second * second + dual * curvature[2, row]


@kernel
def damp(state: Table, arguments: Vector, damping: float, weights: Table) -> None:
    """Where a loss is flat, Newton's step knows nothing of its bend. A barrier on the slope would say this."""
    for row in range(len(arguments)):
        weights[row, 2] += damping * state[DUAL, row] * state[SLACK, row] / (1 + arguments[row] * arguments[row])


@kernel
def begin_step(state: Table, scalars: int, target: float, trust: float) -> None:
    """The step that leaves the variables where they are. The old one is the predictor, if it has any `trust`."""
    for row in range(scalars):
        slack, dual = state[SLACK, row], state[DUAL, row]
        residual = state[VALUE, row] + slack
        aim = target * state[SHARE, row] - trust * state[SLACK_STEP, row] * state[DUAL_STEP, row] if trust else 0.0
        state[SLACK_STEP, row], state[DUAL_STEP, row] = -residual, (dual * residual + aim) / slack - dual


@kernel
def extend_step(state: Table, scalars: int, strict: int) -> tuple[float, float]:
    """Add what the slopes in `SCRATCH` do. Return the fastest relative fall of any row, and of those from `strict`."""
    fastest = fastest_strict = 0.0
    for row in range(scalars):
        slope, inverse = state[SCRATCH, row], 1 / state[SLACK, row]
        state[SLACK_STEP, row] -= slope
        state[DUAL_STEP, row] += state[DUAL, row] * inverse * slope
        rate = state[SCRATCH, row] = -min(state[SLACK_STEP, row] * inverse, state[DUAL_STEP, row] / state[DUAL, row])
        fastest = max(fastest, rate)
        if row >= strict:
            fastest_strict = max(fastest_strict, rate)
    return fastest, fastest_strict


@kernel
def gap_after(state: Table, length: float) -> float:
    gap = 0.0
    for row in range(state.shape[1]):
        slack = state[SLACK, row] + length * state[SLACK_STEP, row]
        gap += slack * (state[DUAL, row] + length * state[DUAL_STEP, row])
    return gap


@kernel
def longest_crossing(state: Table, scalars: int, longest: float, safe: float, gap: float, costs: Vector) -> float:
    """A length at which only light rows cross zero. `SCRATCH` has the rows' rates, and `costs` is all zeros."""
    for row in range(scalars):
        length, rate, cuts = longest, state[SCRATCH, row], 0
        while length * rate > 1 and cuts < len(costs):
            costs[cuts] += state[SLACK, row] * state[DUAL, row] * (length * rate - 1)
            length, cuts = length * SHORTER, cuts + 1
    for cost in costs:
        if longest <= safe:
            break
        if cost <= OVERSHOOT * longest * max(1 - longest, 0.1) * gap:
            return longest
        longest *= SHORTER
    return safe


@kernel
def linear_change(state: Table) -> float:
    """The derivative of ``dual . value`` along the step, at the present duals."""
    total = 0.0
    for row in range(state.shape[1]):
        total -= state[DUAL, row] * (state[SLACK_STEP, row] + state[VALUE, row] + state[SLACK, row])
    return total


@kernel
def take_step(state: Table, scalars: int, strict: int, length: float) -> None:
    """Adopt the new slacks and duals, lifting the scalar rows that crossed zero or came too close to it."""
    gap = shares = 0.0
    for row in range(state.shape[1]):
        for line in (SLACK, DUAL):  # the old values go where the step was
            old = state[line, row]
            new = old + length * state[line + SLACK_STEP - SLACK, row]
            state[line, row] = 0.1 * old if new <= 0 and row < scalars else new
            state[line + SLACK_STEP - SLACK, row] = old
        if row < scalars:
            gap, shares = gap + state[SLACK, row] * state[DUAL, row], shares + state[SHARE, row]
    for row in range(scalars):
        slack, dual, least = state[SLACK, row], state[DUAL, row], LEAST_SHARE * gap / shares * state[SHARE, row]
        if slack * dual < least:
            if row < strict and slack * state[DUAL_STEP, row] < dual * state[SLACK_STEP, row]:
                state[SLACK, row] = least / dual
            else:
                state[DUAL, row] = least / slack
