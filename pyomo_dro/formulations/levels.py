"""The coefficients of categorical levels."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.categories import Categories
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.sample import Sample
from pyomo_dro.maths.tables import Names
from pyomo_dro.program import Affine


@dataclass(frozen=True)
class Levels:
    """The levels that nature may choose. `coef` lists them column by column, and a level's number is its row there."""

    columns: Names
    choices: tuple[tuple[Hashable, ...], ...]
    coef: Affine

    @cached_property
    def starts(self) -> Indices:
        """The number of each column's first level."""
        return np.cumsum([0, *map(len, self.choices[:-1])])

    @cached_property
    def column_of(self) -> Indices:
        return np.repeat(np.arange(len(self.columns)), list(map(len, self.choices)))

    def changeable(self, costs: Costs) -> Indices:
        """The columns that have a finite cost and another level to change to."""
        return np.flatnonzero((costs.categories < np.inf) & (np.bincount(self.column_of) > 1))

    def extremes(self, values: Vector) -> tuple[Indices, Indices]:
        """For each column, the number of its level with the lowest coefficient, and of that with the highest."""
        order = np.lexsort((self.coef(values), self.column_of))
        return order[self.starts], order[self.starts + np.bincount(self.column_of) - 1]

    def numbers(self, sample: Sample) -> Indices:
        """Each row's level numbers, shape (rows, columns)."""
        assert sample.coded is not None
        return sample.coded.recoded(self.columns, self.choices, "level_coef").codes + self.starts

    def categories(self, numbers: Indices) -> Categories:
        return Categories(self.columns, self.choices, numbers - self.starts)


def indicators(numbers: Indices, width: int) -> sp.csr_array:
    """A row of ones at the given positions for each row of `numbers`."""
    rows, count = numbers.shape
    return sp.csr_array((np.ones(numbers.size), numbers.ravel(), count * np.arange(rows + 1)), (rows, width))
