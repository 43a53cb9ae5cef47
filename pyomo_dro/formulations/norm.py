"""A bound on a norm, stated like a worst case so that it is checked and tightened like one."""

from pyomo_dro.arrays import Vector
from pyomo_dro.maths.norms import bound_norm, norm
from pyomo_dro.program import Affine, Program, RowGenerator, Separation


class NormBound(RowGenerator):
    lazy = False
    floor = 0.0

    def __init__(self, vector: Affine, order: float) -> None:
        self.vector, self.order = vector, order

    def first_rows(self, program: Program) -> Affine:
        bound = program.variables(start=1 + 2 * norm(self.vector(program.start), self.order))
        bound_norm(program, self.vector, self.order, bound, weight=0.1)
        return bound

    def separate(self, values: Vector, tolerance: float) -> Separation:
        return Separation(self.tight_value(values))

    def tight_value(self, values: Vector) -> float:
        return norm(self.vector(values), self.order)
