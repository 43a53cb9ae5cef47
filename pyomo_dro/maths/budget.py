"""Nature's problem when each point has finitely many scenarios: a fractional knapsack with one choice per point."""

from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector


class Allocation(NamedTuple):
    """`masses[k]` of the point `points[k]` goes to its scenario `choices[k]`. The `unspent` budget goes to travel."""

    value: float
    points: Indices
    choices: Indices
    masses: Vector
    unspent: float


def spend_budget(losses: Vector, costs: Vector, weights: Vector, budget: float, travel: float) -> Allocation:
    """Minimise ``budget*price + sum_i weights[i] * max_k (losses[i, k] - price*costs[i, k])`` over ``price >= travel``.

    Scenario 0 must cost nothing. The function is piecewise linear, so intersecting the tangents on either side of
    the minimum reaches it exactly.
    """
    rows = np.arange(len(weights))

    def plan(choices: Indices) -> tuple[Indices, float, float]:
        return choices, float(weights @ losses[rows, choices]), float(weights @ costs[rows, choices])

    dear, cheap = plan((losses - travel * costs).argmax(axis=1)), plan(np.zeros(len(rows), np.intp))
    if dear[2] <= budget:
        return Allocation(dear[1] + travel * (budget - dear[2]), rows, dear[0], weights, budget - dear[2])
    while True:
        price = (dear[1] - cheap[1]) / (dear[2] - cheap[2])
        choices, undecided = cheap[0].copy(), np.flatnonzero(dear[0] != cheap[0])  # the others are best in between too
        choices[undecided] = (losses[undecided] - price * costs[undecided]).argmax(axis=1)
        best = plan(choices)
        value = best[1] + price * (budget - best[2])
        if not cheap[2] < best[2] < dear[2] or value <= cheap[1] + price * (budget - cheap[2]) + 1e-14 * abs(value):
            break
        dear, cheap = (best, cheap) if best[2] > budget else (dear, best)
    split = dear[0] != cheap[0]
    share = (budget - cheap[2]) / (dear[2] - cheap[2])
    masses = np.concatenate([weights * np.where(split, 1 - share, 1.0), share * weights[split]])
    points, choices = np.concatenate([rows, rows[split]]), np.concatenate([cheap[0], dear[0][split]])
    return Allocation(value, points[masses > 0], choices[masses > 0], masses[masses > 0], 0.0)
