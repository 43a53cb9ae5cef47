"""A primal-dual point, and Mehrotra's predictor-corrector step from it.

The central path is weighted: each row keeps the `share` of the gap that it starts with. A row that carries a
probability of 1/N thus counts 1/N as much as a norm's cone, and the iterations hardly grow with N.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.cones import Cones
from pyomo_dro.backends.structured.equalities import Equalities
from pyomo_dro.backends.structured.forms import Sums, Values
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.backends.structured.rows import Rows, starting_dual
from pyomo_dro.program import Constraint, Equal, NonNegative, SecondOrder

TO_BOUNDARY = 0.99
OVERSHOOT = 0.1
"""The part of a step's gain in the gap that rows may spend by crossing zero."""
LEAST_SHARE = 0.2
"""After a step, each row has at least this part of its share of the gap."""


class Step(NamedTuple):
    values: Values
    parts: list[list[Vector]]
    slack: Vector
    dual: Vector
    cones: list[tuple[Vector, Vector]]


class Saved(NamedTuple):
    """An iterate without its program. Its duals are those of the scaled objective."""

    shape: list[int]
    x: Vector
    rows: tuple[Vector, Vector, Vector]
    cones: list[tuple[Vector, Vector, Vector]]
    equalities: list[Vector]


class Iterate:
    """`x` holds the program's variables, then a zero for each multiplier. The objective is divided by `scale`."""

    def __init__(self, layout: Layout) -> None:
        families = layout.families
        self.rows = [rows for family in families for rows in Rows.of(layout, family)]
        self.cones = [Cones(layout, family) for family in families if isinstance(family, SecondOrder)]
        self.squares = layout.reads(layout.program.squares)
        program = self.program = layout.program
        size = program.size
        self.equalities = []
        for family in [family for family in families if isinstance(family, Equal)] + layout.ties:
            self.equalities.append(Equalities(layout, family, np.arange(size, size + family.size)))
            size += family.size
        self.x = np.zeros(size + sum(cones.count for cones in self.cones))
        self.x[: program.size] = program.start
        values = Values(self.x)
        for cones in self.cones:
            cones.start(values, np.arange(size, size + cones.count))
            size += cones.count
        self.system, self.units = NewtonSystem(layout, size), layout.units()

        sums = Sums()
        sums.add(layout.reads(program.objective, tie=False), np.ones(1))
        self.cost = sums.flush(np.zeros(size), sums)
        self.scale = float(np.abs(self.cost).max(initial=0.0)) or 1.0
        self.cost /= self.scale

        ends = np.cumsum([rows.size for rows in self.rows], dtype=int).tolist()
        self.spans = [slice(end - rows.size, end) for rows, end in zip(self.rows, ends, strict=True)]
        count = max(ends, default=0)
        self.slack, self.dual, self.value, self.inside = *np.empty((3, count)), np.zeros(count, bool)
        for rows, span in zip(self.rows, self.spans, strict=True):
            rows.start(values)
            room = -rows.at.value
            self.value[span], self.inside[span] = rows.at.value, rows.inside
            self.slack[span] = room if rows.inside else np.where(room > 0, room, 1 - room)
            self.dual[span] = starting_dual(rows.family.weight, self.slack[span])
        self.share = self.slack * self.dual
        self._measure()
        self.extent = 1 + self.violation()
        """How far the start is from the constraints, and so a first idea of the solution's size."""

    def saved(self) -> Saved:
        shape = [len(self.x), *(rows.size for rows in self.rows), *(each.size for each in self.equalities)]
        shape += [len(self.rows), *(size for cones in self.cones for size in cones.slack.shape)]
        cones = [(cones.slack, cones.dual, cones.share) for cones in self.cones]
        return Saved(shape, self.x, (self.slack, self.dual, self.share), cones, [each.dual for each in self.equalities])

    def resume(self, saved: Saved) -> bool:
        """Move to a point of a program of the same shape, if that is possible."""
        if saved.shape != self.saved().shape or self.inside.any():
            return False
        self.x, (self.slack, self.dual, self.share), values = saved.x, saved.rows, Values(saved.x)
        for rows, span in zip(self.rows, self.spans, strict=True):
            rows.start(values)
            self.value[span] = rows.at.value
        for cones, state in zip(self.cones, saved.cones, strict=True):
            cones.parts, (cones.slack, cones.dual, cones.share) = cones.parts_at(values), state
        for equalities, dual in zip(self.equalities, saved.equalities, strict=True):
            equalities.dual = dual
        self._measure()
        return True

    @cached_property
    def row_share(self) -> float:
        return float(self.share.sum())

    @cached_property
    def total_share(self) -> float:
        return self.row_share + sum(float(cones.share.sum()) for cones in self.cones) or 1.0

    def _measure(self) -> None:
        """The residuals, the gap, and `penalty`: the Lagrangian less the objective."""
        values, squares = Values(self.x), self.program.squares
        self.residual = self.value + self.slack
        self.misses = [equalities.residual(values) for equalities in self.equalities]
        self.roots = values.apply(self.squares, squares.size, squares.constant)
        self.objective = float(self.cost @ self.x + self.roots @ self.roots / self.scale)
        self.gap = float(self.slack @ self.dual)
        self.infeasibility = float(np.abs(self.residual) @ self.dual)
        self.penalty = float(self.value @ self.dual)
        for equalities, miss in zip(self.equalities, self.misses, strict=True):
            self.infeasibility += float(np.abs(miss) @ np.abs(equalities.dual))
            self.penalty += float(miss @ equalities.dual)
        for cones in self.cones:
            gap, penalty = float(np.vdot(cones.slack, cones.dual)), -float(np.vdot(cones.parts, cones.dual))
            self.gap += gap
            self.infeasibility += abs(gap + penalty)
            self.penalty += penalty

    def violation(self) -> float:
        """The worst violation of any row; relative once the variables are too large for an absolute one."""
        worst = [self.value.max(initial=0.0), *(np.abs(miss).max() for miss in self.misses)]
        worst += [np.abs(cones.slack - cones.parts).max() for cones in self.cones]
        return float(max(worst)) / max(1.0, 1e-6 * float(np.abs(self.x).max(initial=0.0)))

    def reach(self, direction: Vector) -> Vector:
        """How far each variable may yet move. One that the last Newton `direction` makes grow may go far."""
        size, reach = self.program.size, np.abs(self.x) + np.abs(direction)
        growing = (direction * self.x > 0.05 * self.x**2)[:size]
        reach[:size] += self.units + growing * self.program.reach(self.x[:size])
        return reach

    def gradient(self) -> Vector:
        """Of the Lagrangian: the dual residual."""
        sums = self._pulls(self.dual, [cones.dual for cones in self.cones])
        return -sums.flush(-self.cost, sums)

    def duals(self) -> dict[Constraint, Vector]:
        duals = {equalities.family: -self.scale * equalities.dual for equalities in self.equalities}
        for rows, span in zip(self.rows, self.spans, strict=True):
            if isinstance(rows.family, NonNegative):
                duals[rows.family] = self.scale * self.dual[span]
        for cones in self.cones:
            duals[cones.family] = self.scale * np.concatenate([cones.dual[:, 0], cones.dual[:, 1:].ravel()])
        return duals

    def advance(self, least_gap: float, refine: bool) -> Vector:
        """Take one step that aims no lower than `least_gap`, and return its direction in `x`."""
        self._factorise()
        predicted = self._direction()
        reach = self._longest(predicted, 1.0)
        gap = float((self.slack + reach * predicted.slack) @ (self.dual + reach * predicted.dual))
        for cones, (slack, dual) in zip(self.cones, predicted.cones, strict=True):
            gap += float(np.vdot(cones.slack + reach * slack, cones.dual + reach * dual))
        # The gap must not close ahead of the infeasibility, or the iterates stick to the boundary.
        aim = min(self.gap, max(gap * (gap / (self.gap or 1.0)) ** 2, 0.2 * self.infeasibility, least_gap))
        step = self._direction(aim / self.total_share, predicted, reach, refine)
        del predicted
        direction = self._move(step, self._longest(step, TO_BOUNDARY))
        self._measure()
        return direction

    def _pulls(self, row_duals: Vector, cone_duals: list[Vector]) -> Sums:
        """Minus the Lagrangian's gradient with the given multipliers, without the linear objective."""
        sums, negated = Sums(), -row_duals
        for rows, span in zip(self.rows, self.spans, strict=True):
            rows.add_gradient(sums, negated[span])
        for cones, dual in zip(self.cones, cone_duals, strict=True):
            cones.add_transposed(sums, dual)
        for equalities in self.equalities:
            sums.add(equalities.reads, -equalities.dual)
        if self.squares:
            sums.add(self.squares, -2 / self.scale * self.roots)
        return sums

    def _factorise(self) -> None:
        self.system.clear()
        self.ratio = self.dual / self.slack
        for rows, span in zip(self.rows, self.spans, strict=True):
            rows.add_hessian(self.system, self.dual[span], self.ratio[span], 0.05 * min(1.0, self.gap))
        for cones in self.cones:
            cones.add_hessian(self.system)
        for equalities in self.equalities:
            equalities.add_hessian(self.system)
        self.system.add_square(self.squares, np.full(len(self.roots), 2 / self.scale))
        self.system.factorise()

    def _direction(
        self, target: float = 0.0, predicted: Step | None = None, trust: float = 1.0, refine: bool = False
    ) -> Step:
        """Newton's step towards ``slack * dual = target * share``. A short predictor earns less `trust`."""
        pull = self.ratio * self.residual
        if predicted is not None:
            pull += (target * self.share - trust * predicted.slack * predicted.dual) / self.slack
        cone_pulls = [
            cones.pull(target, None if predicted is None else predicted.cones[number], trust)
            for number, cones in enumerate(self.cones)
        ]
        right = -self.cost
        for equalities, miss in zip(self.equalities, self.misses, strict=True):
            right[equalities.unknowns.selector] = -miss
        step = self._step(self.system.solve(self._pulls(pull, cone_pulls), right), pull, cone_pulls)
        if refine:
            step = self._step(Values(step.values.x + self._correction(step)), pull, cone_pulls)
        return step if predicted else step._replace(parts=[])

    def _step(self, values: Values, pull: Vector, cone_pulls: list[Vector]) -> Step:
        """The slacks' and duals' part of a step, given that of the variables."""
        parts = [rows.changes(values) for rows in self.rows]
        slope = np.empty(len(pull))
        for rows, span, changes in zip(self.rows, self.spans, parts, strict=True):
            slope[span] = rows.slope(changes)
        cone_steps = []
        for cones, cone_pull in zip(self.cones, cone_pulls, strict=True):
            change = cones.apply(values)
            cone_steps.append((change - cones.residual, cone_pull - cones.stiffness(change) - cones.dual))
        dual = self.ratio * slope
        dual += pull
        dual -= self.dual
        slope += self.residual
        return Step(values, parts, np.negative(slope, out=slope), dual, cone_steps)

    def _correction(self, step: Step) -> Vector:
        """Iterative refinement: solve again for what rounding left of the Newton equations."""
        cone_duals = [cones.dual + dual for cones, (_, dual) in zip(self.cones, step.cones, strict=True)]
        sums, right = self._pulls(self.dual + step.dual, cone_duals), -self.cost
        for rows, span, changes in zip(self.rows, self.spans, step.parts, strict=True):
            rows.add_curvature(sums, -self.dual[span], changes)
        for equalities, miss in zip(self.equalities, self.misses, strict=True):
            sums.add(equalities.reads, -step.values[equalities.unknowns])
            right[equalities.unknowns.selector] = -miss - step.values.apply(equalities.reads, equalities.size)
        sums.add(self.squares, -2 / self.scale * step.values.apply(self.squares, len(self.roots)))
        return self.system.solve(sums, right).x

    def _longest(self, step: Step, fraction: float) -> float:
        """The step length. Short of the boundary, a few light rows may cross zero rather than block the rest."""
        rates = np.minimum(step.slack / self.slack, step.dual / self.dual)
        strict = [cones.shrink_rate(*steps) for cones, steps in zip(self.cones, step.cones, strict=True)]
        strict += [-rates[span].min() for rows, span in zip(self.rows, self.spans, strict=True) if rows.inside]
        length = fraction / max([fraction, *strict])
        safe = min(length, fraction / max(fraction, -float(rates.min(initial=0.0))))
        if fraction < 1 and length > safe:
            crossing = np.flatnonzero(rates < -1 / length)
            rates, mass = rates[crossing], self.slack[crossing] * self.dual[crossing]
            while length > safe:
                if mass @ np.maximum(-length * rates - 1, 0) <= OVERSHOOT * length * max(1 - length, 0.1) * self.gap:
                    return float(length)
                length *= 0.85
        return float(safe)

    def _move(self, step: Step, length: float) -> Vector:
        """Take the step, shortened until the curvature of the rows undoes no more than the gap it closes."""
        linear = float(self.dual @ self.value), float(self.dual @ (step.slack + self.residual))
        for _ in range(30):
            trials = [rows.trial(changes, length) for rows, changes in zip(self.rows, step.parts, strict=True)]
            for (_, at), span in zip(trials, self.spans, strict=True):
                self.value[span] = at.value
            bending = float(self.dual @ self.value) - linear[0] + length * linear[1]
            if bending <= length * (self.gap + self.infeasibility) + 1e-13 * (1 + abs(self.objective)):
                break
            length /= 2
        for rows, (parts, at) in zip(self.rows, trials, strict=True):
            rows.parts, rows.at = parts, at
        self._recentre(self.slack + length * step.slack, self.dual + length * step.dual)
        for cones, (slack, dual) in zip(self.cones, step.cones, strict=True):
            cones.parts = cones.parts + length * (slack + cones.residual)
            cones.slack, cones.dual = cones.slack + length * slack, cones.dual + length * dual
        for equalities in self.equalities:
            equalities.dual = equalities.dual + length * step.values[equalities.unknowns]
        direction = step.values.x.copy()
        direction[self.program.size :] = 0
        self.x = self.x + length * direction
        return direction

    def _recentre(self, slack: Vector, dual: Vector) -> None:
        """Adopt the new slacks and duals, lifting the rows that crossed zero or came too close to it."""
        for new, old in ((slack, self.slack), (dual, self.dual)):
            crossed = (new <= 0).nonzero()[0]
            new[crossed] = 0.1 * old[crossed]
        products = slack * dual
        least = LEAST_SHARE * products.sum() / (self.row_share or 1.0) * self.share
        low = (products < least).nonzero()[0]
        lift = least[low] / products[low]
        slack_fell = (slack[low] * self.dual[low] < dual[low] * self.slack[low]) & ~self.inside[low]
        slack[low] *= np.where(slack_fell, lift, 1.0)
        dual[low] *= np.where(slack_fell, 1.0, lift)
        self.slack, self.dual = slack, dual
