"""Reading the user's own constraints and objective."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.repn import generate_standard_repn

from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.bridge.private import OnDemand
from pyomo_dro.errors import NotConvexError, UnsupportedModelError


@dataclass
class Row:
    """``lower <= linear . x + x' quadratic x + nonlinear <= upper``; for an objective, ``-upper`` is the constant."""

    component: Any
    lower: float
    upper: float
    linear: dict[int, float]
    quadratic: list[tuple[int, int, float]]
    nonlinear: list[int]

    @property
    def name(self) -> str:
        return self.component if isinstance(self.component, str) else repr(self.component.name)

    @property
    def curved_columns(self) -> list[int]:
        return self.nonlinear + [column for first, second, _ in self.quadratic for column in (first, second)]


class UserModel:
    """The active objective, as a minimisation, and the active constraints that are not a block's own."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        self.inputs = inputs
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) > 1:
            raise UnsupportedModelError(f"Only one objective may be active, but {[o.name for o in objectives]} are.")
        self.sense = -1.0 if objectives and objectives[0].sense == pyo.maximize else 1.0
        self.objective = self._read("", 0.0, None, 0.0)
        if objectives:
            self.objective = self._read(objectives[0], objectives[0].expr, None, 0.0, self.sense)
        self.rows = []
        components = [c for c in model.component_objects(pyo.Constraint, active=True) if not isinstance(c, OnDemand)]
        for constraint in {id(row): row for c in components for row in c.values() if row.active}.values():
            lower, body, upper = constraint.to_bounded_expression()
            self.rows.append(self._read(constraint, body, lower, upper))

    def define_inputs(self) -> None:
        """Add the row that ties each derived slot to its expression."""
        for column, name in self.inputs.derived.items():
            row = self._read(name, self.inputs.slots[column], 0.0, None if column in self.inputs.limited else 0.0)
            if row.curved_columns:
                raise NotConvexError(f"{name} must be linear in the variables, but has {self.inputs.slots[column]}.")
            row.linear[column] = -1.0
            self.rows.append(row)

    def matrix(self, rows: list[Row]) -> sp.csr_array:
        ends = np.cumsum([0] + [len(row.linear) for row in rows])
        columns = np.array([column for row in rows for column in row.linear], dtype=np.intp)
        data = np.array([value for row in rows for value in row.linear.values()], dtype=float)
        return sp.csr_array((data, columns, ends), (len(rows), len(self.inputs.slots)))

    @cached_property
    def bounds(self) -> tuple[Any, Any]:
        """Of the slots, which must all be there by now."""
        pairs = [(None, None) if k in self.inputs.derived else slot.bounds for k, slot in enumerate(self.inputs.slots)]
        lower = np.array([-math.inf if low is None else low for low, _ in pairs], dtype=float)
        upper = np.array([math.inf if high is None else high for _, high in pairs], dtype=float)
        for column in np.flatnonzero(np.isnan(lower) | np.isnan(upper)):
            raise ValueError(f"A bound of {self.inputs.slots[column].name!r} is NaN.")
        return lower, upper

    def _read(self, component: Any, body: Any, lower: Any, upper: Any, sign: float = 1.0) -> Row:
        form, column = generate_standard_repn(body, quadratic=True), self.inputs.column
        constant = sign * form.constant
        row = Row(
            component,
            -math.inf if lower is None else pyo.value(lower) - constant,
            math.inf if upper is None else pyo.value(upper) - constant,
            {column(v): sign * value for v, value in zip(form.linear_vars, form.linear_coefs, strict=True) if value},
            [
                (column(first), column(second), sign * value)
                for (first, second), value in zip(form.quadratic_vars, form.quadratic_coefs, strict=True)
                if value
            ],
            [column(variable) for variable in form.nonlinear_vars],
        )
        total = constant + sum(row.linear.values()) + sum(value for _, _, value in row.quadratic)
        if not math.isfinite(total) or math.isnan(row.lower) or math.isnan(row.upper):
            raise ValueError(f"{row.name} holds NaN or an infinite coefficient.")
        return row
