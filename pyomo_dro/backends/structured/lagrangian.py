"""The Lagrangian's terms at a point: the rows' values and derivatives, the objective, and the equalities."""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured import rows
from pyomo_dro.backends.structured.functions import Function
from pyomo_dro.backends.structured.jacobian import evaluate, find_slopes, subtract_gradients, subtract_pairs
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.program import LossRows

CHUNK = 16_384
"""The rows of one call to a function, whose temporary arrays then stay in the cache."""


class Lagrangian:
    """The objective is ``cost . variables + stiffness / 2 * sum(squares**2)``. Other vectors are by node."""

    def __init__(self, layout: Layout, cost: Vector, stiffness: float) -> None:
        self.layout, self.jacobian, self.stiffness, squares = layout, layout.jacobian, stiffness, layout.squares
        arguments = max((len(row_set.arguments) for row_set in layout.row_sets), default=0) or 1
        self.parts = np.empty((1 + arguments, squares.stop))
        self.gradient, self.curvature = (
            np.zeros((arguments, squares.stop)),
            np.zeros((2 * arguments - 1, squares.start)),
        )
        self.weights = np.zeros((len(self.jacobian.starts) - 1, 3 * arguments))
        self.weights[squares, 0], self.weights[squares.stop :, 1] = stiffness, 1.0
        self.losses = sum(each.family.size for each in layout.row_sets if isinstance(each.family, LossRows))
        self.calls = [
            (function, count, slice(first, min(first + CHUNK, end)))
            for function, count, start, end in _runs(layout)
            for first in range(start, end, CHUNK)
        ]
        self.cone_unknowns = layout.nodes.of[layout.cone_unknowns]
        self.multipliers = np.concatenate([np.empty(0, np.intp), *layout.multipliers])
        self.cost = np.zeros(layout.nodes.size)
        self.cost[layout.nodes.of[: len(cost)]] = cost
        self.offsets = np.concatenate([np.empty(0), *(family.parts[0].constants() for family in layout.equalities)])

    def expand_at(self, x: Vector, values: Vector) -> None:
        """Find the rows' `values` and derivatives."""
        parts = self.parts
        parts.fill(0.0)
        for part, places, constant in self.layout.constants:
            parts[part, places] = constant
        evaluate(*self.jacobian, x, parts)
        values[:] = parts[0, : len(values)]
        for function, count, span in self.calls:
            value, *derivatives = function(*parts[1 : 1 + count, span])
            values[span] += value
            for line, derivative in zip((*self.gradient[:count], *self.curvature), derivatives, strict=False):
                line[span] = derivative

    def rest_at(self, x: Vector) -> tuple[float, Vector, Vector]:
        """At the point of `expand_at`: the objective, minus the gradient without the rows, and the equalities."""
        objective, descent, squares = float(self.cost @ x), -self.cost, self.layout.squares
        if squares.stop > squares.start:
            roots = self.parts[0, squares]
            objective += self.stiffness / 2 * float(roots @ roots)
            subtract_gradients(*self.jacobian.from_row(squares.start), self.gradient, self.stiffness * roots, descent)
        if not len(self.multipliers):
            return objective, descent, self.offsets
        subtract_pairs(*self.jacobian.from_row(squares.stop), x, descent)
        self.layout.nodes.carry_back(descent, self.layout.nodes.of_multipliers)
        descent[self.multipliers] -= self.offsets
        return objective, descent, -descent[self.multipliers]

    def pulled(self, descent: Vector, duals: Vector) -> Vector:
        """`descent` less the rows' gradients times their `duals`."""
        total = descent.copy()
        subtract_gradients(*self.jacobian, self.gradient, duals, total)
        return total

    def slopes(self, direction: Vector, out: Vector) -> None:
        find_slopes(*self.jacobian, self.gradient, direction, out)

    def weigh(self, state: Vector, scalars: int, damping: float) -> Vector:
        """The weights of the Newton matrix ``J' W J``, but for those of the cones."""
        rows.weigh(state, self.gradient, self.curvature, self.weights[:scalars])
        if damping > 1e-4:
            rows.damp(state, self.parts[1, : self.losses], damping, self.weights)
        return self.weights


def _runs(layout: Layout) -> list[tuple[Function, int, int, int]]:
    """Each function with its number of arguments and its rows. Neighbours of one function share a call."""
    runs: list[tuple[Function, int, int, int]] = []
    for (*_, arguments, function), span in zip(layout.row_sets, layout.spans, strict=True):
        if function is not None:
            joins = bool(runs) and runs[-1][0] == function and runs[-1][3] == span.start
            runs.append((function, len(arguments), runs.pop()[2] if joins else span.start, span.stop))
    return runs
