"""A primal-dual point, and Mehrotra's predictor-corrector step from it.

The central path is weighted: each row keeps the `share` of the gap that it starts with. A row that carries a
probability of 1/N thus counts far less than a norm's cone, and the iterations hardly grow with N.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured import rows
from pyomo_dro.backends.structured.cones import Cones
from pyomo_dro.backends.structured.lagrangian import Lagrangian
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.program import Constraint, NonNegative

HEAVIEST = 300
"""A lone row counts as at most this many rows of data. A heavier one bends the path across many of their kinks."""


class Iterate:
    """`x` holds the variables, multipliers and atoms, by node. The objective is divided by `scale`."""

    def __init__(self, layout: Layout, cost: Vector, scale: float) -> None:
        self.layout, self.program, self.scale, self.units = layout, layout.program, scale, layout.units()
        self.system, self.variables = NewtonSystem(layout), layout.nodes.of[: layout.program.size]
        self.lagrangian = Lagrangian(layout, cost / scale, 2 / scale)
        self.state = np.zeros((7, layout.squares.start))
        self.value, self.slack, self.dual, self.share, self.slack_step, self.dual_step, self.scratch = self.state
        self.cones = Cones(layout.cones, layout.cone_spans, self.state)
        self.scalars = layout.spans[-1].stop if layout.spans else 0
        self.strict = self.scalars - sum(domain.family.size for domain in layout.domains)
        """The scalar rows from here on keep a function defined."""

    def place(self, values: Vector, multipliers: Sequence[Vector] = ()) -> None:
        """Set the variables and the first multipliers of each equality. Slacks and duals come next, then `settle`."""
        self.x = np.zeros(self.layout.nodes.size)
        self.x[self.variables] = values
        for own, known in zip(self.layout.multipliers, multipliers, strict=False):
            self.x[own[: len(known)]] = known[: len(own)]
        self.layout.nodes.fill_atoms(self.x)
        self.lagrangian.expand_at(self.x, self.value)

    def start(self) -> None:
        self.place(self.program.start)
        room = -self.value[: self.scalars]
        self.slack[: self.scalars] = np.where(room > 0, room, 1 - room)
        self.state[rows.DUAL :] = 0.0
        for row_set, span in zip(self.layout.row_sets, self.layout.spans, strict=True):
            self.dual[span] = rows.starting_dual(row_set.family.weight, self.slack[span])
        np.multiply(self.slack, self.dual, out=self.share)
        self.cones.start()
        largest = max((family.size for family in self.layout.named_families), default=1)
        for family, span in zip(self.layout.named_families, self.layout.named_spans.values(), strict=True):
            self.share[span] *= min(1.0, HEAVIEST * family.size / largest)
        self.settle()

    def settle(self) -> None:
        self.total_share, self.length = float(self.share.sum()) or 1.0, 0.0
        self._measure()
        self.extent = 1 + self.violation()
        """How far the start is from the constraints, and so a first idea of the solution's size."""

    def _measure(self) -> None:
        """The objective, the gap, the weighted residuals, and `penalty`: the Lagrangian less the objective."""
        self.gap, self.infeasibility, self.penalty = rows.measure(self.state, self.scalars)
        self.row_penalty = self.penalty
        self.objective, self.descent, self.misses = self.lagrangian.rest_at(self.x)
        if len(self.misses):
            weighted = self.misses * self.x[self.lagrangian.multipliers]
            self.infeasibility += float(np.abs(weighted).sum())
            self.penalty += float(weighted.sum())

    def violation(self) -> float:
        """The worst violation of any row; relative once the variables are too large for an absolute one."""
        in_cones = self.value[self.scalars :] + self.slack[self.scalars :]
        worst = max(
            self.value[: self.scalars].max(initial=0.0), np.abs(np.append(self.misses, in_cones)).max(initial=0)
        )
        return float(worst) / max(1.0, 1e-6 * float(np.abs(self.values()).max(initial=0.0)))

    def values(self) -> Vector:
        return self.x[self.variables]

    def reach(self, direction: Vector) -> Vector:
        """How far each variable may yet move. One that the last Newton `direction` makes grow may go far."""
        values, direction = self.values(), direction[self.variables]
        growing = direction * values > 0.05 * values**2
        return np.asarray(np.abs(values) + np.abs(direction) + self.units + growing * self.program.reach(values))

    def gradient(self) -> Vector:
        """Of the Lagrangian, by variable: the dual residual."""
        descent = self.lagrangian.pulled(self.descent, self.dual)
        self.layout.nodes.carry_back(descent)
        return -descent[self.variables]

    def duals(self, x: Vector, dual: Vector) -> dict[Constraint, Vector]:
        """By family, from this iterate's arrays or an earlier one's."""
        layout, scale = self.layout, self.scale
        duals = {f: -scale * x[own] for f, own in zip(layout.equalities, layout.multipliers, strict=True)}
        for row_set, span in zip(layout.row_sets, layout.spans, strict=True):
            if isinstance(row_set.family, NonNegative):
                duals[row_set.family] = scale * dual[span]
        for family, span in self.cones.placed:
            by_cone = dual[span].reshape(family.size, -1)
            duals[family] = scale * np.concatenate([by_cone[:, 0], by_cone[:, 1:].ravel()])
        return duals

    def advance(self, least_gap: float) -> Vector:
        """Take one step that aims no lower than `least_gap`, and return its direction in `x`."""
        weights = self.lagrangian.weigh(self.state, self.scalars, 0.05 * min(1.0, self.gap))
        self.cones.weigh(weights)
        self.system.factorise(weights)
        reach = 1 / max(1.0, *self._direction(0.0, 0.0)[1:])
        gap = rows.gap_after(self.state, reach)
        # After a full step to a feasible point, a short predictor is the fault of a few rows, which may cross.
        is_settled = self.length == 1 and self.infeasibility < 0.02 * self.gap
        aim = min(gap * (gap / (self.gap or 1.0)) ** 2, 0.3 * self.gap if is_settled else math.inf)
        # The gap must not close ahead of the infeasibility, or the iterates stick to the boundary.
        aim = max(least_gap, min(self.gap, max(aim, 0.2 * self.infeasibility)))
        direction, fastest, fastest_strict = self._direction(aim / self.total_share, reach)
        if fastest > 1.3:  # a blocked corrector is a better predictor than the first
            direction, fastest, fastest_strict = self._direction(aim / self.total_share, max(reach, 1 / fastest))
        # Short of the boundary, a few light rows may cross zero rather than block the rest.
        fraction = 0.999 if reach > 0.95 and self.gap < 1e-2 else 0.99  # nearer once Newton's method converges fast
        longest = fraction / max(fraction, fastest_strict)
        length = min(longest, fraction / max(fraction, fastest))
        if length < longest:
            length = rows.longest_crossing(self.state, self.scalars, longest, length, self.gap, np.zeros(100))
        self._move(direction, length)
        self._measure()
        return direction

    def _direction(self, target: float, trust: float) -> tuple[Vector, float, float]:
        """Newton's step towards ``slack * dual = target * share``. A short predictor earns less `trust`.

        It gives the step of `x`, and the fastest relative fall of any row and of any that may not cross zero.
        """
        rows.begin_step(self.state, self.scalars, target, trust)
        self.cones.begin_step(target, trust)
        duals = np.add(self.dual, self.dual_step, out=self.scratch)
        direction = self.system.solve(self.lagrangian.pulled(self.descent, duals))
        self.lagrangian.slopes(direction, self.scratch)
        fastest, fastest_strict = rows.extend_step(self.state, self.scalars, self.strict)
        return direction, fastest, max(fastest_strict, self.cones.extend_step())

    def _move(self, direction: Vector, length: float) -> None:
        """Take the step, shortened until the curvature of the rows undoes no more than the gap it closes."""
        slope, start = rows.linear_change(self.state), self.x
        direction[self.lagrangian.cone_unknowns] = 0.0
        for _ in range(30):
            self.x = start + length * direction
            self.lagrangian.expand_at(self.x, self.value)
            bending = float(self.dual @ self.value) - self.row_penalty - length * slope
            if bending <= length * (self.gap + self.infeasibility) + 1e-13 * (1 + abs(self.objective)):
                break
            length /= 2
        rows.take_step(self.state, self.scalars, self.strict, length)
        self.cones.lift(self.total_share)
        self.length = length
