"""What all blocks with a worst case share: evaluation, and expansion for other solvers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, ClassVar, NamedTuple

import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.var import VarData

from pyomo_dro.arrays import Vector
from pyomo_dro.blocks.declaration import DeclaredBlockData
from pyomo_dro.bridge.expansion import Expansion
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.bridge.pressure import Pressure
from pyomo_dro.bridge.private import OnDemandConstraint, OnDemandVar, Supremum
from pyomo_dro.bridge.reader import UserModel
from pyomo_dro.divergences import Divergence
from pyomo_dro.errors import NotConvexError, UnsupportedModelError
from pyomo_dro.maths.metric import is_mapping
from pyomo_dro.program import NonNegative, RowGenerator
from pyomo_dro.solving import Risk, tight_value

SUMMARY = "summary"


class Held(NamedTuple):
    """A block's components, under names that outlast a transformation that renames them."""

    output: Any
    auxiliary: OnDemandVar
    rows: OnDemandConstraint


class GeneratorBlockData(DeclaredBlockData):
    """A block that says ``output >= worst case``, where a `RowGenerator` defines the worst case.

    Until another solver asks for them, `rows` holds one summary row and `auxiliary` is empty.
    """

    meaning: ClassVar[str] = "worst_case_of"
    is_exact_output: ClassVar[bool] = False
    """Whether the output stands for the worst case itself, so that nothing may push it up."""

    def generator(self, inputs: Inputs) -> RowGenerator:
        """Read the arguments' current values, and state the worst case on arrays."""
        raise NotImplementedError

    def output(self) -> Any:
        raise NotImplementedError

    def add_rows(self) -> None:
        """The last step of `build`. It also checks the arguments, by making a generator."""
        self.generator(Inputs())
        self.expanded_for: list[Any] | None = None
        self.auxiliary = OnDemandVar(pyo.Any, dense=False)
        self.rows = OnDemandConstraint(pyo.Any)
        self.held = Held(self.output(), self.auxiliary, self.rows)
        self.collapse()

    def tight_value(self) -> float:
        """The least value that `output` can have at the variables' current values."""
        with self.named_errors():
            return tight_value(*self.at_current_values())

    def at_current_values(self) -> tuple[Any, Vector]:
        inputs = Inputs()
        return self.generator(inputs), inputs.values()

    def risk(self, inputs: Inputs) -> Risk:
        inputs.owner = self.name
        with self.named_errors():
            generator = self.generator(inputs)
        output = self.held.output
        if self.owns_output() or (isinstance(output, VarData) and not output.fixed and not _is_output(output)):
            return Risk(self.name, inputs.vector([output], "bound", read=False), generator)
        return Risk(self.name, inputs.at_most(output, "bound"), generator)

    def owns_output(self) -> bool:
        return isinstance(self.held.output, VarData) and self.held.output.parent_block() is self

    def is_rewritten(self) -> bool:
        """Whether a transformation has changed the expanded rows, which the arguments then no longer describe."""
        rows = list(self.held.rows.built())
        changed = len(rows) != len(self.written) or any(
            r.expr is not e for r, e in zip(rows, self.written, strict=True)
        )
        return changed or not all(row.active for row in rows)

    def is_in_force(self) -> bool:
        return self.held.rows.active and any(row.active for row in self.held.rows.built())

    def collapse(self) -> None:
        """Drop the expanded rows."""
        output, auxiliary, rows = self.held
        rows.discard()
        auxiliary.discard()
        rows[SUMMARY] = Supremum((output,), self) - output <= 0
        self.expanded_for, self.written = None, [rows[SUMMARY].expr]

    def expand(self) -> None:
        """Build the block as ordinary constraints, unless they are there and up to date."""
        if not self.active or not self.is_in_force():
            return
        with self.named_errors():
            if self is next(
                block for block in self.parent_component().values() if block.active and block.is_in_force()
            ):
                _check_model(self.model())
            state = list(_numbers(self.arguments))
            if state == self.expanded_for:
                return
            if self.is_rewritten():
                raise UnsupportedModelError("a Param changed after a transformation; transform the original again.")
            self.collapse()
            try:
                self._add_expansion()
            except BaseException:
                self.collapse()
                raise
            self.expanded_for = state

    def _add_expansion(self) -> None:
        inputs = Inputs()
        risk, program = self.risk(inputs), inputs.program()
        try:
            program.add(NonNegative(risk.output - risk.generator.all_rows(program)))
            with PauseGC():
                for number, row in enumerate(Expansion(program, inputs.slots, self.held.auxiliary).rows()):
                    self.held.rows[number] = row
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"cannot be written as ordinary constraints: {error}") from None
        del self.held.rows[SUMMARY]
        self.written = [row.expr for row in self.held.rows.built()]


def blocks_in_force(model: Any) -> list[GeneratorBlockData]:
    blocks = model.block_data_objects(active=True)
    return [block for block in blocks if isinstance(block, GeneratorBlockData) and block.is_in_force()]


def _is_output(variable: Any) -> bool:
    block = variable.parent_block()
    return isinstance(block, GeneratorBlockData) and block.held.output is variable


def read_risks(user: UserModel, blocks: list[GeneratorBlockData]) -> list[Risk]:
    """Each block on arrays, with the direction that makes its output exact."""
    risks = [block.risk(user.inputs) for block in blocks]
    user.define_inputs()
    columns = [int(risk.output.terms[0].columns[0]) for risk in risks]
    pressure = Pressure(user, {column: risk.generator.floor for column, risk in zip(columns, risks, strict=True)})
    for block, risk, column in zip(blocks, risks, columns, strict=True):
        try:
            is_free = column not in user.inputs.derived and block.held.output.is_continuous()
            if not (is_free and columns.count(column) == 1) and column not in user.inputs.limited:
                raise NotConvexError(f"The model is not convex: {str(block.held.output)!r} is fixed or not continuous.")
            risk.direction = pressure.direction(column)
        except NotConvexError:
            if block.is_exact_output:
                raise
    return risks


def _check_model(model: Any) -> None:
    blocks = blocks_in_force(model)
    if not any(block.is_rewritten() for block in blocks):  # else it was checked before the transformation
        read_risks(UserModel(model, Inputs()), blocks)


def _numbers(argument: Any) -> Iterator[Any]:
    """The current values of the Params in an argument: expanded rows are stale once one of them changes."""
    if isinstance(argument, DeclaredBlockData):
        yield from _numbers(argument.arguments)
    elif isinstance(argument, tuple | list):
        for entry in argument:
            yield from _numbers(entry)
    elif isinstance(argument, dict) or (hasattr(argument, "is_indexed") and is_mapping(argument)):
        yield from _numbers(list(argument.values()))
    elif hasattr(argument, "is_fixed"):
        yield pyo.value(argument) if argument.is_fixed() else None
    elif is_dataclass(argument) or isinstance(argument, Divergence):
        yield from _numbers(vars(argument))
