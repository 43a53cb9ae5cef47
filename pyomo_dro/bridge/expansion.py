"""A program as ordinary Pyomo constraints, for other solvers and writers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from pyomo_dro.program import (
    Affine,
    Constraint,
    Equal,
    Exponential,
    LossRows,
    NonNegative,
    Power,
    Program,
    SecondOrder,
    SumOfExponentials,
)
from pyomo_dro.program.conic import rewrite
from pyomo_dro.program.limits import check_size


class Expansion:
    """`slots` stand for the program's first variables. The others are added to the indexed Var `auxiliary`."""

    def __init__(self, program: Program, slots: list[Any], auxiliary: Any) -> None:
        self.program = rewrite(program, lambda family: isinstance(family, LossRows))
        check_size(sum(part.coefficient_count() for family in self.program.constraints for part in family.parts))
        self.auxiliary, self.slots, self._count = auxiliary, list(slots), 0
        for column in range(len(slots), self.program.size):
            bounds = self.program.lower[column], self.program.upper[column]
            self.slots.append(self._variable(self.program.start[column], *bounds))

    def rows(self) -> Iterator[Any]:
        for family in self.program.constraints:
            yield from self._family(family)

    def _family(self, family: Constraint) -> Iterator[Any]:
        parts = [self._expressions(part) for part in family.parts]
        match family:
            case Equal():
                yield from ((expression, 0.0) for expression in parts[0])
            case NonNegative():
                yield from ((0.0, expression, None) for expression in parts[0])
            case SumOfExponentials():
                yield from (sum(map(pyo.exp, exponents)) <= 1 for exponents in zip(*parts, strict=True))
            case SecondOrder():
                # Solvers recognise a cone only as a sum of squares of variables under the square of another.
                yield from self._as_variables(parts[0], family.parts[0], 0.0)
                yield from self._as_variables(parts[1], family.parts[1], -np.inf)
                for number, head in enumerate(parts[0]):
                    tail = parts[1][number * family.dimension : (number + 1) * family.dimension]
                    yield sum(entry**2 for entry in tail) <= head**2
            case Exponential():
                if family.parts[1].terms:
                    yield from self._as_variables(parts[1], family.parts[1], 0.0)
                yield from (y * pyo.exp(x / y) <= z for x, y, z in zip(*parts, strict=True))
            case Power():
                for position in (0, 1):
                    yield from self._as_variables(parts[position], family.parts[position], 0.0)
                for x, y, z in zip(*parts, strict=True):
                    mean = x**family.exponent * y ** (1 - family.exponent)
                    yield from (z <= mean, -z <= mean)

    def _expressions(self, part: Affine) -> list[Any]:
        matrix, slots = part.to_sparse(self.program.size), self.slots
        columns, data, ends = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
        expressions = []
        for row, constant in enumerate(part.constants().tolist()):
            terms = [(data[k], slots[columns[k]]) for k in range(ends[row], ends[row + 1])]
            plain = [MonomialTermExpression(term) for term in terms if isinstance(term[1], VarData)]
            if len(plain) == len(terms) == 1 and terms[0][0] == 1 and constant == 0:
                expressions.append(terms[0][1])
            else:
                others = (value * slot for value, slot in terms if not isinstance(slot, VarData))
                expressions.append(sum(others, LinearExpression([constant, *plain])))
        return expressions

    def _as_variables(self, expressions: list[Any], part: Affine, lower: float) -> Iterator[Any]:
        """Replace each expression by a variable that is at least `lower`, and yield the equalities that tie them."""
        for position, start in enumerate(part(self.program.start)):
            expression = expressions[position]
            if not isinstance(expression, VarData) or lower > -np.inf:
                expressions[position] = self._variable(max(start, lower + 1e-3), lower, np.inf)
                yield expressions[position] == expression

    def _variable(self, start: float, lower: float, upper: float) -> VarData:
        variable = self.auxiliary[self._count]
        self._count += 1
        variable.bounds = (float(lower) if lower > -np.inf else None, float(upper) if upper < np.inf else None)
        variable.set_value(float(start), skip_validation=True)
        return variable
