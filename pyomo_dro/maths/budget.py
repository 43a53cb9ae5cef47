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


class Plan(NamedTuple):
    """A scenario for each point, and their mean loss and cost."""

    choices: Indices
    loss: float
    cost: float


def spend_budget(losses: Vector, costs: Vector, weights: Vector, budget: float, travel: float) -> Allocation:
    """Minimise ``budget*price + sum_i weights[i] * max_k (losses[i, k] - price*costs[i, k])`` over ``price >= travel``.

    Scenario 0 must cost nothing, and the others something.
    """
    # At a price below a point's best return, it spends at least that scenario's cost. So only the leaders can move.
    leaders, _ = best_returns((losses[:, 1:] - losses[:, :1]) / costs[:, 1:], costs[:, 1:], weights, budget)
    value, cheap, dear = _bracket(losses[leaders], costs[leaders], weights[leaders], budget, travel)
    stayers, choices = weights.copy(), np.zeros(len(weights), np.intp)
    stayers[leaders], choices[leaders], split = 0.0, cheap.choices, dear.choices != cheap.choices
    moved = weights[leaders[split]] * (budget - cheap.cost) / (dear.cost - cheap.cost or 1.0)
    masses, points = np.append(weights, moved), np.append(np.arange(len(weights)), leaders[split])
    masses[leaders[split]] -= moved
    choices, used = np.append(choices, dear.choices[split]), masses > 0
    unspent = max(budget - dear.cost, 0.0)
    return Allocation(value + float(stayers @ losses[:, 0]), points[used], choices[used], masses[used], unspent)


def best_returns(
    returns: Vector, costs: Vector, weights: Vector, budget: float, least: int = 1
) -> tuple[Indices, Indices]:
    """The points with the best return, and their scenarios: enough to overspend `budget`, and at least `least`."""
    choices = returns.argmax(axis=1)
    best = np.arange(len(choices)), choices
    order = np.argsort(-returns[best])
    affordable = int(np.searchsorted(np.cumsum((weights * costs[best])[order]), budget, "right"))
    points = order[: max(affordable + 1, least)]
    return points, choices[points]


def _bracket(losses: Vector, costs: Vector, weights: Vector, budget: float, travel: float) -> tuple[float, Plan, Plan]:
    """The minimum, and two plans that are best at its price: one within the budget, and if any is, one beyond.

    The function is piecewise linear, so intersecting the tangents on either side of the minimum reaches it exactly.
    """
    rows = np.arange(len(weights))

    def plan(choices: Indices) -> Plan:
        return Plan(choices, float(weights @ losses[rows, choices]), float(weights @ costs[rows, choices]))

    dear, cheap = plan((losses - travel * costs).argmax(axis=1)), plan(np.zeros(len(rows), np.intp))
    if dear.cost <= budget:
        return dear.loss + travel * (budget - dear.cost), dear, dear
    while True:
        price = (dear.loss - cheap.loss) / (dear.cost - cheap.cost)
        best = plan((losses - price * costs).argmax(axis=1))
        value, tangent = (each.loss + price * (budget - each.cost) for each in (best, cheap))
        if not cheap.cost < best.cost < dear.cost or value <= tangent + 1e-14 * abs(value):
            return value, cheap, dear
        dear, cheap = (best, cheap) if best.cost > budget else (dear, best)
