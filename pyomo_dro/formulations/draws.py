"""A margin loss under finitely many perturbations of each point."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.divergences import KL, Divergence, WorstCase
from pyomo_dro.divergences.built_in import STRONG
from pyomo_dro.divergences.rows import exponential_rows
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.formulations.perturbed import Budget, PerturbedRisk
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, LossRows, NonNegative, Program, Separation
from pyomo_dro.program.limits import check_size


class DrawRows:
    """The dual, with a threshold ``mu`` for each point and an excess ``v`` for each of its draws::

    min  sum_i p_i (mu_i + sum_k base_k * conjugate(v_ik))    s.t.  phi(argument_ik) <= mu_i + v_ik
    """

    def __init__(self, risk: PerturbedRisk, program: Program, arguments: Affine, base: Vector) -> None:
        self.risk, self.program = risk, program
        weights, count = risk.center.weights, len(base)
        self.masses = np.outer(weights, base).ravel()
        self.guess = np.outer(weights, np.maximum(base, 1e-3 / count)).ravel()
        self.paid = risk.price_rows(program)
        highest = risk.loss.value(arguments(program.start)).reshape(-1, count).max(axis=1)
        self.excess = program.variables(arguments.size, start=0.0, local=True)
        self.thresholds = program.variables(len(weights), start=highest + 1, local=True)
        bound = self.thresholds[np.repeat(np.arange(len(weights)), count)] + self.excess
        program.add(LossRows(risk.loss, arguments, bound, weight=self.guess))

    def cones(self) -> Affine | None:
        """Add the conjugate's own rows and return their bound, if it has any."""
        if isinstance(self.risk.penalty, Budget):
            return exponential_rows(self.program, self.excess, self.risk.price, self.guess)
        return self.risk.penalty.conjugate_rows(self.program, self.excess, self.guess)

    def total(self, conjugates: Affine | None) -> Affine:
        if conjugates is None:
            raise UnsupportedModelError(
                f"{type(self.risk.penalty).__name__} defines no conjugate_rows; use SolverFactory('dro')."
            )
        return self.paid + self.risk.center.weights @ self.thresholds + self.masses @ conjugates


class SampledRisk(PerturbedRisk):
    """Equally likely `perturbations` of shape (K, n), shared by all points, or (N, K, n).

    Where the conjugate has no rows, or none that a solver can resolve, its tangents are generated instead.
    """

    def __init__(
        self, loss: MarginLoss, model: LinearModel, center: Sample, penalty: Divergence | Budget, perturbations: Vector
    ) -> None:
        self.count, self.shared = perturbations.shape[-2], perturbations.ndim == 2
        if isinstance(penalty, Budget):  # no distribution on the draws diverges by more than log(count)
            penalty = Budget(min(penalty.amount, math.log(self.count) + 1))
            self.lazy = penalty.amount < STRONG**-2
        else:
            probe = Program()
            has_rows = penalty.conjugate_rows(probe, probe.variables(), np.ones(1)) is not None
            self.lazy = not (has_rows and penalty.has_accurate_rows)
        super().__init__(loss, model, center, penalty)
        self.perturbations = perturbations
        kept = perturbations if self.shared or self.center is center else perturbations[center.weights > 0]
        self.shifts = kept.reshape(-1, kept.shape[-1])
        self.base = np.full(self.count, 1 / self.count)

    def first_rows(self, program: Program) -> Affine:
        rows = self.rows = self._draw_rows(program)
        if not self.lazy:
            return rows.total(rows.cones())
        divergence = KL(self.price.item(program.start)) if isinstance(self.penalty, Budget) else self.penalty
        # Measured from where the density passes 1, the excess stays of the size of the losses.
        self.origin = -float(divergence.threshold(np.zeros((1, 1)), np.ones(1))[1].item())
        self.conjugates = program.variables(rows.excess.size, start=1.0, local=True)
        for spread in 10.0 ** np.arange(10):  # it takes slopes on both sides of 1 to hold the thresholds in place
            slopes, offsets = self._tangents(divergence, np.array([[0.0, 0.0], [0.0, spread]]))
            if np.ptp(slopes) > 1e-7:
                break
        for slope, offset in zip(slopes[1:], offsets[1:], strict=True):
            program.add(self._tangent_rows(np.arange(rows.excess.size), slope, offset))
        return rows.total(self.conjugates)

    def all_rows(self, program: Program) -> Affine:
        check_size(len(self.signs) * self.count * self.shifts.shape[1])
        rows = self._draw_rows(program)
        return rows.total(rows.cones())

    def _draw_rows(self, program: Program) -> DrawRows:
        points, draws = np.divmod(np.arange(len(self.signs) * self.count), self.count)
        changes = self.model.coef.premultiplied(self.shifts)
        changes = (changes[draws] if self.shared else changes) * self.signs[points]
        return DrawRows(self, program, self.model.attack(program) - self.margins[points] - changes, self.base)

    def separate(self, values: Vector, tolerance: float) -> Separation:
        losses = self._losses(values)
        value, divergence, _ = self._worst_case(losses)
        if not self.lazy:
            return Separation(value)
        slopes, offsets = self._tangents(divergence, losses)
        price = self.price.item(values) if isinstance(self.penalty, Budget) else 1.0
        violations = slopes * self.rows.excess(values) + price * offsets - self.conjugates(values)
        rows = np.flatnonzero(violations > min(tolerance, 1e-7))  # strong penalties bend very little
        return Separation(value, [self._tangent_rows(rows, slopes[rows], offsets[rows])] if len(rows) else [])

    def _tangents(self, divergence: Divergence, losses: Vector) -> tuple[Vector, Vector]:
        """The conjugate's tangent for each loss at its worst case. A budget's offsets are per unit of its price."""
        gaps, count = losses - losses.max(axis=1, keepdims=True), losses.shape[1]
        slopes = count * divergence.worst_case(gaps).weights
        touch = gaps - divergence.threshold(gaps, np.full(count, 1 / count))[1]
        offsets = divergence.conjugate(touch) - self.origin - slopes * (touch - self.origin)
        if isinstance(self.penalty, Budget) and isinstance(divergence, KL):
            offsets = np.minimum(offsets / divergence.strength, 0.0)
        return slopes.ravel(), offsets.ravel()

    def _tangent_rows(self, rows: Indices, slopes: Vector, offsets: Vector) -> Constraint:
        price = self.price if isinstance(self.penalty, Budget) else Affine.of(1.0)
        room = self.conjugates[rows] - self.rows.excess[rows] * slopes - price * offsets
        return NonNegative(room, weight=self.rows.guess[rows] / 3)

    def _gains(self, values: Vector) -> Vector:
        return np.asarray(-self.signs[:, None] * (self.shifts @ self.model.coef(values)).reshape(-1, self.count))

    def largest_gains(self, values: Vector) -> Vector:
        return np.asarray(self._gains(values).max(axis=1))

    def _losses(self, values: Vector) -> Vector:
        return self.loss.value(self.arguments_at(values)[:, None] + self._gains(values))

    def _worst_case(self, losses: Vector) -> tuple[float, Divergence, WorstCase]:
        def penalties(divergence: KL) -> Vector:
            gaps = losses - losses.max(axis=1, keepdims=True)
            risk, weights = divergence.worst_case(gaps)
            return np.asarray(np.vecdot(weights, gaps) - risk)

        divergence, paid = self.divergence_at(penalties, max(np.ptp(losses, axis=1).max(), 1e-15), 1e11)
        worst = divergence.worst_case(losses)
        return paid + float(self.center.weights @ worst.risk), divergence, worst

    def tight_value(self, values: Vector) -> float:
        return self._worst_case(self._losses(values))[0]

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        weights, size = self._worst_case(self._losses(values))[2].weights, len(self.signs)
        points = np.repeat(np.arange(size), self.count)
        return self.moved(points, weights.ravel(), lambda: np.tile(self.shifts, (size if self.shared else 1, 1)))
