"""Rewrites that leave only cones, and the matrices of the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.program.affine import Affine, AffineLike, stack
from pyomo_dro.program.constraints import (
    Constraint,
    Equal,
    Exponential,
    LossRows,
    NonNegative,
    SecondOrder,
    SumOfExponentials,
)
from pyomo_dro.program.program import Program


def squares_at_most(vector: Affine, bound: AffineLike, scale: float = 1.0) -> SecondOrder:
    """``sum(vector[k*d : (k+1)*d]**2) <= bound[k]``. It is best conditioned where `bound` is near `scale`.

    The dual value of `bound` is that of the cone's head plus that of its last entry.
    """
    bound = Affine.of(bound)
    order = np.column_stack([np.arange(vector.size).reshape(bound.size, -1), vector.size + np.arange(bound.size)])
    return SecondOrder(bound + scale, stack([2 * scale**0.5 * vector, bound - scale])[order.ravel()])


def rewrite(program: Program, unwanted: Callable[[Constraint], bool]) -> Program:
    """State the unwanted `LossRows` and `SumOfExponentials` by simpler families.

    Variables are only appended and other families are kept, so a solution maps back unchanged.
    """
    result = program.copy()
    while replaced := [family for family in result.constraints if unwanted(family)]:
        result.constraints = [family for family in result.constraints if not unwanted(family)]
        for family in replaced:
            known = len(result.constraints)
            if isinstance(family, LossRows):
                family.loss.epigraph(result, *family.parts)
            else:
                shares = [result.variables(family.size, start=0.25, local=True) for _ in family.parts]
                for exponent, share in zip(family.parts, shares, strict=True):
                    result.add(Exponential(exponent, 1.0, share))
                result.add(NonNegative(1 - sum(shares[1:], shares[0])))
            added = result.constraints[known:]
            for part in added:
                if part.size == family.size:
                    part.weight = family.weight / len(added)
    return result


def only_cones(program: Program) -> Program:
    return rewrite(program, lambda family: isinstance(family, LossRows | SumOfExponentials))


@dataclass
class ConicForm:
    """``matrix @ x + constant`` lies in a product of cones. Each cone's entries are adjacent, a head first."""

    matrix: sp.csr_array
    constant: Vector
    families: list[Constraint]
    rows: list[slice]

    @staticmethod
    def of(families: list[Constraint], variable_count: int) -> ConicForm:
        matrices, constants, rows, first = [sp.csr_array((0, variable_count))], [np.empty(0)], [], 0
        for family in families:
            order = _cone_by_cone(family)
            matrices.append(sp.vstack([part.to_sparse(variable_count) for part in family.parts], format="csr")[order])
            constants.append(np.concatenate([part.constants() for part in family.parts])[order])
            rows.append(slice(first, first + len(order)))
            first += len(order)
        return ConicForm(sp.vstack(matrices, format="csr"), np.concatenate(constants), families, rows)

    def upper_limits(self) -> Vector:
        """For linear families, ``-constant <= matrix @ x <= upper limits``."""
        equal = np.zeros(len(self.constant), bool)
        for family, rows in zip(self.families, self.rows, strict=True):
            equal[rows] = isinstance(family, Equal)
        return np.where(equal, -self.constant, np.inf)

    def split(self, duals: Vector) -> dict[Constraint, Vector]:
        """Each family's dual values, in the order of its parts."""
        return {
            family: duals[rows][np.argsort(_cone_by_cone(family))]
            for family, rows in zip(self.families, self.rows, strict=True)
        }


def _cone_by_cone(family: Constraint) -> Indices:
    ends = np.cumsum([part.size for part in family.parts])
    positions = np.split(np.arange(ends[-1]), ends[:-1])
    return np.hstack([part.reshape(family.size, -1) for part in positions]).ravel()
