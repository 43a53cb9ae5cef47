"""Optimisation problems on arrays: what blocks compile to and back ends solve."""

from pyomo_dro.program.affine import Affine, AffineLike, Term, stack
from pyomo_dro.program.constraints import (
    Constraint,
    Equal,
    Exponential,
    LossRows,
    NonNegative,
    Power,
    SecondOrder,
    Semidefinite,
    SumOfExponentials,
)
from pyomo_dro.program.generator import RowGenerator, Separation
from pyomo_dro.program.program import Program

__all__ = [
    "Affine",
    "AffineLike",
    "Constraint",
    "Equal",
    "Exponential",
    "LossRows",
    "NonNegative",
    "Power",
    "Program",
    "RowGenerator",
    "SecondOrder",
    "Semidefinite",
    "Separation",
    "SumOfExponentials",
    "Term",
    "stack",
]
