"""The Newton system: pivots eliminated, atoms carried through their matrices, and the rest factorised densely."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pyomo_dro.arrays import Indices, Vector, is_sparse
from pyomo_dro.backends.structured.compiled import Positions, Signs, Table, kernel
from pyomo_dro.backends.structured.elimination import Elimination
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.products import Product, chunks, half_of_squares
from pyomo_dro.backends.structured.threads import single_blas

REGULARISATION = 1e-14
"""Relative to each diagonal entry, so that it does not depend on a column's units."""
LOST_PIVOT, SAFER = 2e-15, 1e-12
"""Along a flat direction, rounding now and then cancels the regularisation. That system is built again with more."""
UNTHREADED = range(96, 2500)
"""NumPy and SciPy each have a pool of BLAS threads that spin when idle. Waking both in turn costs up to eightfold."""


class NewtonSystem:
    """``J' W J`` as a matrix over the unknowns. Its vectors are over the nodes, and so hold the atoms too."""

    def __init__(self, layout: Layout) -> None:
        nodes = self.nodes = layout.nodes
        self.signs, self.products = nodes.signs[nodes.sparse :], nodes.products
        # A pivot's atoms become one dense row, which a sparse matrix makes worth while only for many.
        has_sparse = any(is_sparse(product.matrix) for product in self.products)
        many_atoms = 2 if not has_sparse else 9 if len(self.signs) <= 2000 else nodes.size
        self.columns = Elimination(layout.jacobian, nodes.signs[: nodes.pivots], nodes.sparse, nodes.size, many_atoms)
        self.long = np.flatnonzero(self.columns.long)
        self.in_long, self.width = [], len(self.signs)
        """The products that long pivots meet, and how many dense nodes BLAS takes. It leaves those that few meet."""
        if len(self.long):
            met = self.columns.index[: self.columns.starts[nodes.pivots]]
            self.in_long = self._met_by(met)
            width = max((product.span.stop for product in self.in_long), default=0)
            beyond = np.count_nonzero(
                met[np.repeat(self.columns.long, np.diff(self.columns.starts[: nodes.pivots + 1]))]
                >= nodes.sparse + width
            )
            if width and 4 * beyond < len(self.long) * (self.width - width):
                self.width = width
        spans = (self.columns.starts[[product.atoms.start, product.atoms.stop]] for product in self.products)
        self.partners = [self._met_by(self.columns.index[first:end]) for first, end in spans]
        self.half, self.units = np.empty((len(self.signs), len(self.signs))), np.empty(len(self.signs))

    def _met_by(self, nodes: Any) -> list[Product]:
        atoms = nodes[nodes < self.nodes.sparse]
        return [p for p in self.products if len(atoms) and ((atoms >= p.atoms.start) & (atoms < p.atoms.stop)).any()]

    def factorise(self, weights: Vector) -> None:
        self._factorise(weights, REGULARISATION)
        if len(self.half) and np.abs(self.factors.diagonal()).min() < LOST_PIVOT:
            self._factorise(weights, SAFER)

    def _factorise(self, weights: Vector, regularisation: float) -> None:
        columns, half, size = self.columns, self.half, len(self.half)
        half.fill(0.0)
        columns.assemble(weights, half)
        for product, partners in zip(self.products, self.partners, strict=True):
            product.add_squares(columns, half, self.nodes.map)
            if partners:
                span = slice(min(each.span.start for each in partners), max(each.span.stop for each in partners))
                for rows in chunks(product.matrix.shape[0], span.stop):
                    coupled = _carried(columns, product.nodes(rows), partners, span.stop)
                    half[product.places, span] += product.transposed_times(rows, coupled[:, span])
        for rows in chunks(len(self.long), self.width):
            coupled = _carried(columns, self.long[rows], self.in_long, self.width)
            _add_dense_entries(*(*columns.columns, columns.diagonal, self.long[rows], coupled, half))
            half[: self.width, : self.width] += half_of_squares(coupled, columns.diagonal[self.long[rows]])
        if size:
            _equilibrate(half, self.signs, self.units, regularisation)
            with single_blas() if size in UNTHREADED else nullcontext():
                self.factors, self.pivots, _ = lapack.dgetrf(half.T, overwrite_a=True)

    def solve(self, right: Vector) -> Vector:
        """Turn a right-hand side into the solution, in place."""
        self.columns.forward(right)
        dense = self.nodes.carry_back(right)
        if len(dense):
            np.multiply(lapack.dgetrs(self.factors, self.pivots, dense * self.units)[0], self.units, out=dense)
        self.nodes.fill_atoms(right)
        self.columns.backward(right)
        return right


def _carried(columns: Elimination, nodes: Indices, products: list[Product], width: int) -> Vector:
    """For each node, its couplings to the products' atoms as a row over the first dense nodes."""
    coupled = np.zeros((len(nodes), width))
    for product in products:
        product.add_rows(columns, nodes, coupled)
    return coupled


@kernel
def _add_dense_entries(
    starts: Positions, index: Positions, values: Vector, diagonal: Vector, pivots: Indices, coupled: Table, half: Table
) -> None:
    """Complete the pivots' rows of `coupled`, and make the updates of `half` for their entries beyond those rows."""
    sparse, width = len(diagonal), coupled.shape[1]
    for row in range(len(pivots)):
        end = starts[pivots[row] + 1]
        for entry in range(starts[pivots[row]], end):
            place, factor = index[entry] - sparse, diagonal[pivots[row]] * values[entry]
            if 0 <= place < width:
                coupled[row, place] += values[entry]
            elif place >= width:  # the entries are sorted, so the row is complete
                for column in range(width):
                    half[np.uint32(place), column] += factor * coupled[row, column]
                half[place, place] += 0.5 * factor * values[entry]
                for later in range(entry + 1, end):
                    half[place, index[later] - sparse] += factor * values[later]


@kernel
def _equilibrate(half: Table, signs: Signs, units: Vector, regularisation: float) -> None:
    """Turn `half` into the whole matrix, scaled by `units` on both sides to a diagonal of ones, and regularised."""
    size = len(units)
    for row in range(size):
        units[row] = 1 / math.sqrt(2 * abs(half[row, row])) if half[row, row] else 0.0
    for row in range(size):
        if not half[row, row]:  # plain equalities, and variables found only in them, scale by their entries
            largest = 0.0
            for column in range(size):
                unit = units[column] if half[column, column] else 1.0
                largest = max(largest, abs(half[row, column] + half[column, row]) * unit)
            units[row] = 1 / largest if largest else 1.0
    for first in range(0, size, 32):  # in strips, for the cache
        for column in range(min(first + 32, size)):
            for row in range(max(first, column), min(first + 32, size)):
                entry = (half[row, column] + half[column, row]) * units[row] * units[column]
                half[row, column] = half[column, row] = entry
    for row in range(size):
        half[row, row] += regularisation * signs[row]
