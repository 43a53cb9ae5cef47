"""Nature's problem on two balls for a fixed model: mix plans so that both budgets hold.

The mixture is a linear program with three rows. Its dual values are the prices at which to look for the next plan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.maths.inner import Prices

MOST_PLANS = 500


class Column(NamedTuple):
    """A plan's expected loss, cost and detour, and whatever describes it."""

    loss: float
    cost: float
    detour: float
    plan: Any


class Mixture(NamedTuple):
    bound: float
    """At least the worst case, and within the tolerance of it."""
    plans: list[tuple[float, Any]]
    """Each plan with its probability."""
    travel: float
    """The budget, of both balls, that is left for travel."""


def best_mixture(
    best_at: Callable[[Prices, float], tuple[float, Column]],
    ends: Sequence[Column],
    budgets: tuple[float, float],
    steepness: float,
    tolerance: float,
) -> Mixture:
    """``best_at(prices, accuracy)`` gives a bound on the worst case, and the best plan at those prices.

    `ends` are the two centres, `budgets` the first radius and the overlap, and a unit of travel earns `steepness`.
    """
    # The first columns are travel, and the unspent budget of either ball.
    entries = [[0.0, 1.0, 2.0], [0.0, 1.0, 1.0], [0.0, 0.0, 1.0], *([1.0, end.cost, end.detour] for end in ends)]
    gains, plans = [steepness, 0.0, 0.0, *(end.loss for end in ends)], [None] * 3 + [end.plan for end in ends]
    basis, limits, bound = [0, 3, 4], np.array([1.0, *budgets]), np.inf
    for _ in range(MOST_PLANS):
        amounts, duals = _simplex(np.array(entries).T, np.array(gains), limits, basis)
        value = float(np.array(gains)[basis] @ amounts)
        allowed = max(tolerance, 1e-9 * max(1.0, abs(value)))
        if bound - value <= allowed:
            used = [(float(amount), plans[k]) for amount, k in zip(amounts, basis, strict=True) if k > 2 and amount > 0]
            return Mixture(bound, used, float(amounts[basis.index(0)]) if 0 in basis else 0.0)
        found, column = best_at(Prices(*duals[1:].tolist()), max(allowed / 8, min(1e-3, (bound - value) / 100)))
        bound = min(bound, found)
        entries.append([1.0, column.cost, column.detour])
        gains.append(column.loss)
        plans.append(column.plan)
    raise ArithmeticError(f"The worst case lies in [{value}, {bound}]; the search for it stalled.")


def _simplex(matrix: Vector, gains: Vector, limits: Vector, basis: list[int]) -> tuple[Vector, Vector]:
    """Pivot a feasible `basis`, in place, to the best one. A solver's tolerances are too coarse where balls touch."""
    for _ in range(10 * len(gains)):
        inverse = np.linalg.inv(matrix[:, basis])
        amounts, duals = np.maximum(inverse @ limits, 0), gains[basis] @ inverse
        profits = gains - duals @ matrix - 1e-13 * (np.abs(gains) + np.abs(duals) @ np.abs(matrix))
        profits[basis] = 0
        entering = int(profits.argmax())
        change = inverse @ matrix[:, entering]
        shrinking = np.flatnonzero(change > 1e-12 * (np.abs(inverse) @ np.abs(matrix[:, entering])))
        if profits[entering] <= 0 or not len(shrinking):
            break
        basis[shrinking[(amounts[shrinking] / change[shrinking]).argmin()]] = entering
    return amounts, duals
