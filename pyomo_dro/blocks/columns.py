"""Matching a block's per-column arguments with the columns of the data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

from pyomo.core import Component, Var

from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.levels import Levels
from pyomo_dro.maths.categories import level_of
from pyomo_dro.maths.metric import is_mapping
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine


def entries(vector: Any, name: str) -> list[Any]:
    """The members of an indexed component, a mapping or a sequence. A single variable is a vector of one."""
    if vector is None:
        return []
    if isinstance(vector, Component) and not vector.is_constructed():
        raise ValueError(f"{name} must be added to the model before the block that uses it.")
    if isinstance(vector, Var) and vector.is_indexed():
        return [vector[key] for key in _keys(vector)]
    members = [vector[key] for key in _keys(vector)] if is_mapping(vector) else vector
    members = list(members) if isinstance(members, list | tuple) else [members]
    for member in members:
        if is_mapping(member) or not (hasattr(member, "is_numeric_type") or hasattr(member, "__float__")):
            raise TypeError(f"{name} must hold variables, linear expressions or numbers, not {member!r}.")
    return members


def _keys(vector: Any) -> list[Hashable]:
    index = vector.index_set() if hasattr(vector, "index_set") else None
    return list(index if index is not None and index.isfinite() and not vector.is_reference() else vector.keys())


class Columns:
    """Which entry of `coef` belongs to each column of a sample: by name where both have names, else by position."""

    def __init__(self, coef: Any, sample: Sample, name: str = "coef", inputs: Inputs | None = None) -> None:
        """With `inputs`, all blocks of a model must agree on what a position means."""
        members, self.columns = entries(coef, name), sample.columns
        self.keys = _keys(coef) if is_mapping(coef) else None
        self.ordered = not hasattr(coef, "index_set") or not is_mapping(coef) or coef.index_set().isordered()
        self.order = list(range(len(members)))
        if self.keys is not None and sample.named and set(self.keys) == set(self.columns):
            position = {key: number for number, key in enumerate(self.keys)}
            self.order = [position[column] for column in self.columns]
        elif self.keys is not None and sample.named and not self._is_positional(self.keys):
            missing = [column for column in self.columns if column not in set(self.keys)]
            extra = [key for key in self.keys if key not in set(self.columns)]
            faults = [f"{name} has no entry for the columns {missing[:5]}"] * bool(missing)
            faults += [f"the data has no columns for {name}'s entries {extra[:5]}"] * bool(extra)
            raise ValueError(" and ".join(faults) + ".")
        elif len(members) != len(self.columns):
            raise ValueError(f"{name} has {len(members)} entries, but the data has {len(self.columns)} columns.")
        elif not self.ordered and len(members) > 1:
            raise ValueError(
                f"{name} has an unordered index, so it cannot be matched to columns by position. "
                "Index it by a list or a range, as in pyo.Var(list(names))."
            )
        elif inputs is not None and sample.named:
            first = inputs.positions.setdefault(id(coef), self.columns)
            if first != self.columns and set(first) == set(self.columns):
                raise ValueError(
                    f"{name} is matched by position, but two samples have their columns in different orders. "
                    "Give them the same order, or index it by the column names."
                )
        self.coef = [members[number] for number in self.order]

    def _is_positional(self, keys: list[Hashable]) -> bool:
        """Whether one side merely counts its entries, so that there are no names to disagree on."""
        counted = self.columns == tuple(range(len(self.columns)))
        numbered = all(isinstance(key, Integral) for key in keys)
        return counted or (numbered and not any(isinstance(column, Integral) for column in self.columns))

    def in_data_order(self, given: Any, name: str) -> Any:
        """A per-column argument for `by_column`. A sequence follows `coef`, and a mapping may use its keys."""
        if is_mapping(given):
            by_key = self.keys is not None and set(given.keys()) == set(self.keys) != set(self.columns)
            return tuple(given[self.keys[number]] for number in self.order) if by_key and self.keys else given
        if not isinstance(given, tuple) or len(given) != len(self.order):
            return given
        if not self.ordered and len(given) > 1:
            raise ValueError(f"{name} is a sequence, but the index of coef is unordered. Give it by column name.")
        return given if self.order == sorted(self.order) else tuple(given[number] for number in self.order)


def read_levels(inputs: Inputs, level_coef: Any, sample: Sample, beside: Sequence[Affine]) -> Levels | None:
    """The level coefficients, in the order of the sample's categorical columns."""
    if level_coef is not None and not is_mapping(level_coef):
        raise TypeError("level_coef must be indexed by (column, level): pyo.Var(sample.levels).")
    keys = [] if level_coef is None else _keys(level_coef)
    if sample.coded is None and not keys:
        return None
    if sample.coded is None:
        raise ValueError("The loss has level_coef, but the Sample has no categories.")
    if level_coef is None:
        raise ValueError("The Sample has categories, so the loss needs level_coef=pyo.Var(sample.levels).")
    grouped: dict[Hashable, dict[Hashable, Any]] = {column: {} for column in sample.category_columns}
    for key, member in zip(keys, entries(level_coef, "level_coef"), strict=True):
        if not isinstance(key, tuple) or len(key) != 2:
            raise ValueError(f"level_coef must be indexed by (column, level), but has the index {key!r}.")
        grouped.setdefault(key[0], {})[level_of(key[1])] = member
    in_order = [member for members in grouped.values() for member in members.values()]
    coef = inputs.vector(in_order, "level_coef", beside=beside)
    levels = Levels(tuple(grouped), tuple(tuple(members) for members in grouped.values()), coef)
    levels.numbers(sample)  # fails on a column or level that either side lacks
    return levels
