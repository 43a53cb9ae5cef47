"""A family of linear equalities, whose multipliers are unknowns of the Newton system."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyomo_dro.arrays import Indices, Vector, to_dense
from pyomo_dro.backends.structured.forms import ONE, Read, Source, Values
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.program import Constraint


class Equalities:
    def __init__(self, layout: Layout, family: Constraint, unknowns: Indices) -> None:
        self.family, self.size = family, family.size
        self.unknowns = Source(unknowns)
        self.dual = np.zeros(self.size)
        self.reads = layout.reads(family.parts[0], tie=False)
        self.products: list[tuple[Read, Read, Any]] = []
        own = Read(self.unknowns, None, ONE)
        for read in self.reads:
            source = read.source
            if source.group is None or source.matrix is None:
                self.products.append((read, own, np.full(self.size, read.scale)))
                continue
            group, matrix = Read(layout.groups[source.group], None, ONE), layout.over_group(read, self.size)
            if self.size == 1:
                self.products.append((group, own, to_dense(matrix).ravel()))
            else:
                self.products.append((group, Read(Source(unknowns, matrix), None, ONE), np.ones(matrix.shape[0])))

    def residual(self, values: Values) -> Vector:
        return values.apply(self.reads, self.size, self.family.parts[0].constant)

    def add_hessian(self, system: NewtonSystem) -> None:
        for product in self.products:
            system.add(*product)
