"""A margin loss under noise that looks the same in every direction, integrated rather than sampled."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.divergences import KL, Divergence
from pyomo_dro.divergences.quadrature import Atoms, integrate, on_rule
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.draws import DrawRows
from pyomo_dro.formulations.linear_model import LinearModel, WeightedNorm
from pyomo_dro.formulations.perturbed import Budget, PerturbedRisk
from pyomo_dro.maths.laws import Law
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, LossRows, NonNegative, Program, Separation
from pyomo_dro.program.limits import check_size

ACCURACY = 1e-9
"""Of the integrals behind a reported value."""
LEAST_SIZE = 1e-10
"""A budget has no best strength at the size 0, where the risk has a kink."""


class Planes(NamedTuple):
    """For each point: the risk, its error, its slopes in the argument and in the size, and the penalty paid."""

    risk: Vector
    error: Vector
    by_argument: Vector
    by_size: Vector
    penalty: Vector


class IsotropicRisk(PerturbedRisk):
    """Perturbations ``scale * d``, where each coordinate of ``d``, in any rotation, has the `law` of ``T``.

    A point's loss is then ``phi(argument + size * T)`` with ``size = norm(scale * coef)``, so its risk is a convex
    function of two numbers. The rows are tangent planes of that function: their count does not depend on how many
    nodes the integral needs. With `nodes`, the law is replaced by its Gauss rule of that size.
    """

    def __init__(
        self,
        loss: MarginLoss,
        model: LinearModel,
        center: Sample,
        penalty: Divergence | Budget,
        law: Law,
        scale: Vector,
        nodes: int | None,
    ) -> None:
        super().__init__(loss, model, center, penalty)
        self.law, self.norm = law, WeightedNorm(scale, 2)
        self.rule = None if nodes is None else law.gauss_rule(nodes)
        if self.rule is not None and isinstance(penalty, Divergence) and math.isfinite(penalty.limit):
            self.rule = np.append(self.rule[0], law.end), np.append(self.rule[1], 0.0)

    def _base_rows(self, program: Program) -> None:
        self.arguments = self.model.attack(program) - self.margins
        self.size = program.variables(start=self.norm(self.model.coef(program.start)) + 1)
        self.norm.bound(program, self.model.coef, self.size, 0.2)

    def first_rows(self, program: Program) -> Affine:
        self._base_rows(program)
        paid, weights = self.price_rows(program), self.center.weights
        start = self.loss.value(self.arguments(program.start) + self.size.item(program.start)) + 1
        self.risks = program.variables(len(weights), start=start, local=True)
        # By Jensen's inequality no risk is below the unperturbed loss.
        program.add(LossRows(self.loss, self.arguments, self.risks - self.at_rest, weight=weights / 2))
        divergence = KL(self.price.item(program.start)) if isinstance(self.penalty, Budget) else self.penalty
        program.add(self._rows(self._planes(divergence, np.zeros(1), 1.0, 1e-6), divergence, 0.0, 1.0))
        return paid + weights @ self.risks

    def all_rows(self, program: Program) -> Affine:
        if self.rule is None:
            raise UnsupportedModelError(
                "an integral has no finite form. Give the block a fixed rule, such as nodes=32, "
                "or solve the model with SolverFactory('dro')."
            )
        nodes, probabilities = self.rule
        check_size(len(self.signs) * len(nodes) * len(self.center.columns))
        self._base_rows(program)
        points = np.repeat(np.arange(len(self.signs)), len(nodes))
        arguments = self.arguments[points] + self.size * np.tile(nodes, len(self.signs))
        rows = DrawRows(self, program, arguments, probabilities)
        return rows.total(rows.cones())

    def separate(self, values: Vector, tolerance: float) -> Separation:
        arguments, size = self.arguments_at(values), self._size(values)
        value, divergence, planes = self._worst_case(arguments, size, tolerance / 4)
        every = self._rows(planes, divergence, arguments, size)
        points = np.flatnonzero(every.violation(values) > tolerance / 2)
        return Separation(value, [NonNegative(every.parts[0][points], weight=self.center.weights[points] / 4)])

    def _rows(self, planes: Planes, divergence: Divergence, arguments: Vector | float, size: float) -> Constraint:
        """Tangent planes that touch at `arguments` and `size`, each lowered by the error of its integral.

        That error grows in proportion to the size, so it also lowers the slope. Otherwise a plane from a tiny size,
        where any mesh is accurate enough, would cut off true points further out.
        """
        plane = (self.arguments - arguments) * planes.by_argument + (self.size - size) * planes.by_size
        plane -= (self.size * (1 / size) + 1) * planes.error
        if isinstance(self.penalty, Budget) and isinstance(divergence, KL):
            plane -= (self.price - divergence.strength) * (planes.penalty / divergence.strength)
        return NonNegative(self.risks - plane - planes.risk, weight=self.center.weights / 2)

    def _size(self, values: Vector) -> float:
        return max(self.norm(self.model.coef(values)), LEAST_SIZE)

    def _atoms(self, divergence: Divergence, arguments: Vector, size: float, tolerance: float) -> Iterator[Atoms]:
        if self.rule is not None:
            return on_rule(self.loss, divergence, self.rule, arguments, size)
        return integrate(self.loss, divergence, self.law, arguments, size, tolerance)

    def _planes(self, divergence: Divergence, arguments: Vector, size: float, tolerance: float) -> Planes:
        table = np.empty((len(Planes._fields), len(arguments)))
        for points, risk, error, positions, losses, weights in self._atoms(divergence, arguments, size, tolerance):
            slopes = weights * self.loss.derivative(arguments[points, None] + size * positions)
            slope = slopes.sum(axis=1)
            rounding = 4 * np.spacing(np.abs(risk) + slope * np.abs(arguments[points]))
            penalty = np.vecdot(weights, losses - risk[:, None]) + rounding
            table[:, points] = risk, error + rounding, slope, np.vecdot(slopes, positions), penalty
        return Planes._make(table)

    def _worst_case(self, arguments: Vector, size: float, tolerance: float) -> tuple[float, Divergence, Planes]:
        budget = self.penalty.amount if isinstance(self.penalty, Budget) else 0.0
        divergence, paid = self.divergence_at(
            lambda trial: self._planes(trial, arguments, size, tolerance).penalty,
            self.loss.lipschitz * size,
            1e4 * (1 + math.sqrt(budget)) if self.rule is None else 1e11 * (1 + budget),
        )
        planes = self._planes(divergence, arguments, size, tolerance)
        return paid + float(self.center.weights @ (planes.risk + planes.error)), divergence, planes

    def tight_value(self, values: Vector) -> float:
        return self._worst_case(self.arguments_at(values), self._size(values), ACCURACY)[0]

    def largest_gains(self, values: Vector) -> float:
        return self._size(values) * (self.law.end if self.rule is None else float(self.rule[0][-1]))

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        arguments, size, found = self.arguments_at(values), self._size(values), []
        divergence = self._worst_case(arguments, size, tolerance / 10)[1]
        for atoms in self._atoms(divergence, arguments, size, tolerance / 10):
            rows, columns = np.nonzero(atoms.weights > 1e-18)
            found.append((atoms.points[rows], atoms.positions[rows, columns], atoms.weights[rows, columns]))
        points, positions, weights = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(points, kind="stable")
        direction = self.norm.scale**2 * self.model.coef(values) / size
        steps = (-self.signs[points] * positions)[order]
        return self.moved(points[order], weights[order], lambda: np.outer(steps, direction))
