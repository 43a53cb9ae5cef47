"""The curved conjugates as rows of a program, in forms that keep their digits at any strength."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.program import Affine, AffineLike, Exponential, LossRows, Program
from pyomo_dro.program.conic import squares_at_most


def exponential_rows(program: Program, excess: Affine, strength: AffineLike, weight: Vector) -> Affine:
    """``strength * (exp(excess / strength) - 1)``. The strength may be a variable."""
    bound = program.variables(excess.size, start=np.maximum(excess(program.start), 0) + 1, local=True)
    program.add(Exponential(excess, strength, bound + strength, weight=weight))
    return bound


@dataclass(frozen=True)
class Square:
    """``t**2 / (2 * strength)``."""

    strength: float
    pieces = None

    def value(self, t: Vector) -> Vector:
        return t**2 / (2 * self.strength)

    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]:
        return self.value(t), t / self.strength, np.full(len(t), 1 / self.strength)

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        program.add(squares_at_most(argument * (2 * self.strength) ** -0.5, bound, min(self.strength, 1.0)))


def quadratic_rows(program: Program, excess: Affine, strength: float, weight: Vector) -> Affine:
    """``excess + excess**2 / (2 * strength)``: the chi-squared conjugate moved by `strength`, where it rises."""
    square = Square(strength)
    bound = program.variables(excess.size, start=square.value(excess(program.start)) + 1, local=True)
    program.add(LossRows(square, excess, bound, weight=weight))
    return excess + bound
