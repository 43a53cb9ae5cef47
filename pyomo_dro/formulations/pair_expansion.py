"""The decision rules written out in full, with a vector of variables for each pair, label and knot."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.formulations.pair_ends import Ends
from pyomo_dro.formulations.pairs import PairDual
from pyomo_dro.maths.norms import bound_norm, dual_order
from pyomo_dro.maths.rules import Rule
from pyomo_dro.program import Affine, NonNegative, Program
from pyomo_dro.program.limits import check_size


def inner_bounds(
    program: Program, rule: Rule, omegas: Affine, steps: Vector, prices: Sequence[Affine], order: float
) -> list[Affine]:
    """For each knot, at least the value ``min z.d`` of the inner problem of each row ``d`` of `steps`.

    `omegas` has each row's omega, one after the other, and `prices` are ``lam`` and ``lam_hat``.
    """
    count, bounds = len(steps), [Affine(len(steps))]
    if not steps.size:
        return bounds * len(rule.knots)
    if not rule.is_static:
        least = program.variables()
        for price in prices:
            program.add(NonNegative(price - least))
        bounds[0] = least * -np.linalg.norm(steps, order, axis=1)
    for knot in rule.knots[1:].tolist():
        shares = program.variables(steps.size)
        for vector, price in zip((omegas * knot - shares, shares), prices, strict=True):
            bound_norm(program, vector, dual_order(order), price.broadcast(count), 1 / count)
        bounds.append((shares * steps.ravel()).sum(count))
    return bounds


def add_every_pair(program: Program, rule: Rule, ends: Ends, dual: PairDual, attack: Affine) -> None:
    centers, model = ends.centers, ends.model
    width = centers.features[0].shape[1] + (model.levels.coef.size if model.levels else 0)
    check_size(12.0 * np.count_nonzero(centers.detours < np.inf) * (width + 1) * (len(rule.knots) - 1))
    pairs = np.flatnonzero(centers.detours < np.inf)
    positions, signs = ends.items(pairs)
    pairs = pairs[positions]
    (first, second), movable = centers.split(pairs), centers.movable
    steps = centers.points[1][second] - centers.points[0][first]
    omegas = Affine(0)
    if len(movable):
        omegas = model.coef[np.tile(movable, len(pairs))] * np.outer(signs, 1 / ends.costs.features[movable]).ravel()
    bounds = inner_bounds(program, rule, omegas, steps, dual.prices, ends.costs.norm)
    offsets = attack + model.scores(centers.samples[0])[first] * signs
    raised = dual.toll * centers.lengths[first, second]
    heights = []
    for knot, bound in zip(rule.knots.tolist(), bounds, strict=True):
        height = offsets * knot + bound + raised
        for column in ends.changeable.tolist():
            height += _best_switch(program, ends, dual, column, (first, second), knot * signs)
        heights.append(height)
    for family in rule.finite_rows(heights, dual.allowance(pairs, *ends.relabelling(pairs, signs))):
        program.add(family)


def _best_switch(
    program: Program, ends: Ends, dual: PairDual, column: int, rows: tuple[Indices, Indices], slopes: Vector
) -> Affine:
    """At least what the best level of one categorical column adds to each height."""
    levels, cost = ends.model.levels, float(ends.costs.categories[column])
    assert levels is not None
    own, other = (numbers[chosen, column] for numbers, chosen in zip(ends.numbers, rows, strict=True))
    best = program.variables(len(own))
    for level in np.flatnonzero(levels.column_of == column).tolist():
        left = cost * (own != level)
        price = dual.tilt * left + dual.toll * (left + cost * (other != level) - cost * (own != other))
        program.add(NonNegative(best + price - (levels.coef[level] - levels.coef[own]) * slopes))
    return best
