"""p-norms: values, duals, steepest directions and epigraphs."""

import math

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.program import Affine, NonNegative, Power, Program, SecondOrder


def dual_order(order: float) -> float:
    return math.inf if order == 1 else 1.0 if order == math.inf else order / (order - 1)


def norm(vector: Vector, order: float) -> float:
    largest = float(np.abs(vector).max(initial=0.0))  # dividing by it keeps a high order from overflowing
    return largest * float(np.linalg.norm(vector / largest, order)) if largest else 0.0


def steepest_direction(slope: Vector, order: float) -> Vector:
    """A vector of norm 1 that maximises its product with `slope`, which must not be zero."""
    size = np.abs(slope) / np.abs(slope).max()
    size = np.eye(1, len(slope), size.argmax())[0] if order == 1 else size ** (dual_order(order) - 1)
    direction: Vector = np.sign(slope) * size
    return direction / norm(direction, order)


def bound_norm(program: Program, vector: Affine, order: float, bound: Affine, weight: float = 1.0) -> None:
    """Add ``norm(vector[k*d : (k+1)*d], order) <= bound[k]`` for each row k. `weight` estimates its dual value."""
    dimension = vector.size // bound.size
    if dimension == 0:
        program.add(NonNegative(bound, weight=weight))
        return
    if order == 2 and dimension > 1:
        program.add(SecondOrder(bound, vector, weight=weight))
        return
    repeated = bound if bound.size == 1 else bound[np.repeat(np.arange(bound.size), dimension)]
    if order == math.inf or dimension == 1:
        for side in (vector, -vector):
            program.add(NonNegative(repeated - side, weight=weight / (2 * dimension)))
        return
    room = np.broadcast_to(repeated(program.start), vector.size)
    shares = program.variables(vector.size, start=np.where(room > 0, room, 1.0) / (dimension + 1), local=True)
    if order == 1:
        for side in (vector, -vector):
            program.add(NonNegative(shares - side, weight=weight / 2))
    else:
        program.add(Power(shares, repeated, vector, 1 / order, weight=weight / dimension ** (1 - 1 / order)))
    program.add(NonNegative(bound - shares.sum(bound.size), weight=weight))
