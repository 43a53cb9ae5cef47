"""A family of linear equalities, whose multipliers are unknowns of the Newton system."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyomo_dro.arrays import Indices, Vector, is_sparse, to_dense
from pyomo_dro.backends.structured.forms import ONE, Read, Source, Values
from pyomo_dro.backends.structured.layout import LEAST_SAVING, Layout, fastest
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.program import Constraint


class Equalities:
    def __init__(self, layout: Layout, family: Constraint, unknowns: Indices) -> None:
        self.family, self.size = family, family.size
        self.dual = np.zeros(self.size)
        self.reads = layout.reads(family.parts[0], tie=False)
        spread = {
            read.source: layout.over_group(read, self.size)
            for read in self.reads
            if read.source.group is not None and read.source.matrix is not None
        }
        # Sums of disjoint sets of a group's variables keep the multipliers' block diagonal.
        disjoint = bool(spread) and all(is_sparse(m) and (np.diff(m.indptr) == 1).all() for m in spread.values())
        eliminated = disjoint and self.size >= LEAST_SAVING
        self.unknowns = layout.eliminate_too(unknowns) if eliminated else Source(unknowns)
        self.products: list[tuple[Read, Read, Any]] = []
        own = Read(self.unknowns, None, ONE)
        for read in self.reads:
            if read.source.group is None or read.source not in spread:
                self.products.append((read, own, np.full(self.size, read.scale)))
                continue
            group, matrix = Read(layout.groups[read.source.group], None, ONE), spread[read.source]
            if self.size == 1:
                self.products.append((group, own, to_dense(matrix).ravel()))
            elif disjoint:
                self.products.append(
                    (group, Read(self.unknowns, layout.shared(matrix.indices.astype(np.intp)), ONE), matrix.data)
                )
            else:
                self.products.append(
                    (group, Read(Source(unknowns, fastest(matrix)), None, ONE), np.ones(matrix.shape[0]))
                )

    def residual(self, values: Values) -> Vector:
        return values.apply(self.reads, self.size, self.family.parts[0].constant)

    def add_hessian(self, system: NewtonSystem) -> None:
        for product in self.products:
            system.add(*product)
