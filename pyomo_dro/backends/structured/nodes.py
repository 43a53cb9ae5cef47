"""The order of the Newton system's nodes: pivots to eliminate, then atoms, then the dense rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Matrix, Vector
from pyomo_dro.backends.structured.products import Product
from pyomo_dro.backends.structured.threads import Map


class Atoms(NamedTuple):
    """The unknowns that stand for ``matrix @ x[columns]``. A column more than the matrix has is added to each."""

    unknowns: Indices
    matrix: Matrix
    columns: Indices


class Nodes:
    """`of` has each unknown's node. The first `variables` unknowns are variables, and the others multipliers."""

    def __init__(self, size: int, variables: int, pivots: Sequence[Indices], matrices: Sequence[Atoms]) -> None:
        # A coupling of two atoms is kept with the earlier one, and is cheaper to carry through the shorter matrix.
        matrices = sorted(matrices, key=lambda atoms: len(atoms.unknowns))
        runs, free = [*pivots, *(atoms.unknowns for atoms in matrices)], np.ones(size, bool)
        self.size, self.pivots, self.sparse = size, sum(map(len, pivots)), sum(map(len, runs))
        for run in runs:
            free[run] = False
        for atoms in reversed(matrices):  # a matrix's columns side by side allow slices
            runs.append(atoms.columns[free[atoms.columns]])
            free[runs[-1]] = False
        order = np.concatenate([*runs, np.flatnonzero(free)])
        self.of, self.signs = np.empty(size, np.intp), np.where(order < variables, np.int8(1), np.int8(-1))
        self.of[order] = np.arange(size)
        self.products, first = [], self.pivots
        for unknowns, matrix, columns in matrices:
            span = slice(first, first := first + len(unknowns))
            self.products.append(Product(matrix, span, self.of[columns] - self.sparse, size - self.sparse))
        self.map: Map = map
        """It runs the independent parts of a job, on threads where that pays."""
        pairs = zip(self.products, matrices, strict=True)
        self.of_multipliers = [product for product, atoms in pairs if atoms.columns[0] >= variables]

    def fill_atoms(self, x: Vector) -> None:
        dense = x[self.sparse :]
        for product in self.products:
            product.fill(x, dense, self.map)

    def carry_back(self, gradient: Vector, products: Sequence[Product] | None = None) -> Vector:
        """Move a gradient's entries from the atoms to their columns, and return its dense part."""
        dense = gradient[self.sparse :]
        for product in self.products if products is None else products:
            product.carry_back(gradient, dense, self.map)
        return dense
