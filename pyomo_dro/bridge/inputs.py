"""Giving Pyomo variables and expressions their places in a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import VarData

from pyomo_dro.arrays import Vector
from pyomo_dro.program import Affine, Program, Term


class Inputs:
    """The first variables of a program. Each stands for a Pyomo variable, a linear expression or a number."""

    def __init__(self) -> None:
        self.slots: list[Any] = []
        self.derived: dict[int, str] = {}
        """For each slot that is not a free variable's own, the argument it came from."""
        self.read_by: dict[int, str] = {}
        """For each slot that a block reads, the argument that does."""
        self.reads: dict[str, set[int]] = defaultdict(set)
        """The slots that each block reads."""
        self.limited: set[int] = set()
        """The derived slots that are at most their expression, rather than equal to it."""
        self.positions: dict[int, tuple[Any, ...]] = {}
        """For each argument that was matched to named columns by position, those names."""
        self.owner = ""
        self._columns: dict[int, int] = {}

    def column(self, variable: VarData) -> int:
        if id(variable) not in self._columns:
            self._columns[id(variable)] = len(self.slots)
            self.slots.append(variable)
        return self._columns[id(variable)]

    def knows(self, variable: VarData) -> bool:
        return id(variable) in self._columns

    def vector(
        self, expressions: Iterable[Any], name: str, *, read: bool = True, beside: Sequence[Affine] = ()
    ) -> Affine:
        """A program variable for each expression, distinct from each other and from those of the vectors `beside`.

        `name` is the argument's, for messages.
        """
        name, columns = f"{self.owner}: {name}", dict[int, None]()
        taken = {column for vector in beside for term in vector.terms for column in term.columns.tolist()}
        for expression in expressions:
            column = self.column(expression) if isinstance(expression, VarData) and not expression.fixed else None
            if column is None or column in columns or column in taken:
                column = len(self.slots)
                self.slots.append(expression)
                self.derived[column] = name
            columns[column] = None
        if read:
            self.read_by.update(dict.fromkeys(columns, name))
        self.reads[self.owner].update(columns)
        return Affine(len(columns), [Term(np.fromiter(columns, np.intp, len(columns)))])

    def at_most(self, expression: Any, name: str) -> Affine:
        """A new variable that may not exceed `expression`."""
        column = len(self.slots)
        self.slots.append(expression)
        self.derived[column] = f"{self.owner}: {name}"
        self.limited.add(column)
        return Affine(1, [Term(np.array([column]))])

    def values(self) -> Vector:
        values = [pyo.value(slot, exception=False) for slot in self.slots]
        for slot, value in zip(self.slots, values, strict=True):
            if value is None:
                raise ValueError(f"{slot} has no value: solve the model, or set it.")
            if not np.isfinite(value):
                raise ValueError(f"{slot} is {value}.")
        return np.array(values, dtype=float)

    def program(self) -> Program:
        """A program of just these variables, with no bounds."""
        program = Program()
        program.variables(len(self.slots))
        return program
