"""A whole Pyomo model as a `Problem`, and a solution as values of its components."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.core.expr import identify_variables, replace_expressions

from pyomo_dro.blocks.base import SUMMARY, GeneratorBlockData, blocks_in_force, read_risks
from pyomo_dro.bridge.core import Core
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.bridge.reader import UserModel
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.solving import Problem, Solution, tight_value
from pyomo_dro.solving.ties import break_ties

UNDERSTOOD = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Suffix)


class CompiledModel:
    def __init__(self, model: Any) -> None:
        self.blocks = _checked_blocks(model)
        self.inputs = Inputs()
        self.user = UserModel(model, self.inputs)
        read = Inputs()
        if len(self.blocks) > 1:  # one block's output may be another's input
            for block in self.blocks:
                block.risk(read)
        fed = {id(v) for k in {*read.read_by, *read.limited} for v in identify_variables(read.slots[k])}
        self.used = [block for block in self.blocks if self._is_used(block) or id(block.output()) in fed]
        risks = read_risks(self.user, self.used)
        self.core = Core(self.user)
        self.problem = Problem(self.core.program, risks, self.core.derived())

    def _is_used(self, block: GeneratorBlockData) -> bool:
        """A block whose own variable appears nowhere constrains nothing. It is evaluated after the solve."""
        output = block.output()
        return not block.owns_output() or self.inputs.knows(output) or output.fixed or output.bounds != (None, None)

    def values(self, solution: Solution) -> list[tuple[Any, float | None]]:
        assert solution.values is not None
        reads = [self.inputs.reads[risk.name] for risk in self.problem.risks]
        point = break_ties(self.problem, solution.values, reads).tolist()
        pairs = [(slot, point[k]) for k, slot in enumerate(self.inputs.slots) if k not in self.inputs.derived]
        found = {id(variable): value for variable, value in pairs}
        used = set(map(id, self.used))
        return pairs + [(block.output(), _evaluated(block, found)) for block in self.blocks if id(block) not in used]

    def duals(self, solution: Solution) -> list[tuple[Any, float]]:
        """The duals of the user's constraints and of the blocks' summary rows."""
        for block in self.blocks:
            if block.expanded_for is not None:
                block.collapse()
        prices = dict(zip(map(id, self.used), solution.prices, strict=True))
        summaries = [(block.rows[SUMMARY], -self.user.sense * prices.get(id(block), 0.0)) for block in self.blocks]
        return [*self.core.duals(solution.duals), *summaries]


def _evaluated(block: GeneratorBlockData, found: dict[int, float]) -> float | None:
    inputs = Inputs()
    generator = block.generator(inputs)
    inputs.slots = [replace_expressions(slot, found) for slot in inputs.slots]
    if any(pyo.value(slot, exception=False) is None for slot in inputs.slots):
        return None
    return tight_value(generator, inputs.values())


def _checked_blocks(model: Any) -> list[GeneratorBlockData]:
    """The blocks in force, if all of the model can be solved."""
    if not isinstance(model, BlockData):
        raise TypeError(
            f"SolverFactory('dro') solves a ConcreteModel or one of its blocks, not {type(model).__name__}."
        )
    if not model.parent_component().is_constructed():
        raise ValueError("The model is abstract: solve model.create_instance() instead.")
    in_force = blocks_in_force(model)
    for block in in_force:
        if block.is_rewritten():
            raise UnsupportedModelError(
                f"A transformation, such as core.scale_model, has changed the rows of {block.name!r} but cannot reach "
                "its arguments. Solve the original model with SolverFactory('dro'), or this one with another solver."
            )
    for block in model.block_data_objects(active=True):
        for component in block.component_objects(active=True, descend_into=False):
            constrains = isinstance(component, ActiveComponent) or not isinstance(component, pyo.Component)
            if constrains and component.ctype not in UNDERSTOOD:
                raise UnsupportedModelError(
                    f"SolverFactory('dro') cannot take {component.name!r}, a {component.ctype.__name__}. "
                    "Transform it into ordinary constraints first."
                )
        for name, value in vars(block).items():
            if type(value).__module__.startswith("pyomo.core.kernel"):
                raise UnsupportedModelError(f"{name!r} is a pyomo.kernel object, which an ordinary model ignores.")
    return in_force
