"""The transport cost."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.maths import numbers


def is_mapping(given: Any) -> bool:
    """Whether `given` has entries by name: a dict, a pandas Series or an indexed component."""
    return bool(given.is_indexed()) if hasattr(given, "is_indexed") else hasattr(given, "keys")


def by_column(given: Any, columns: Sequence[Hashable], name: str, check: Callable[[Any, str], float]) -> Vector:
    """One checked number per column, from a number, a sequence in column order, or a mapping by name."""
    if is_mapping(given):
        keys = set(given.keys())
        missing, unknown = [column for column in columns if column not in keys], keys.difference(columns)
        if missing or unknown:
            fault = f"lacks the column {missing[0]!r}" if missing else f"has the unknown column {unknown.pop()!r}"
            raise ValueError(f"{name} {fault}.")
        entries = [given[column] for column in columns]
    elif isinstance(given, tuple | list | np.ndarray):
        entries = given.tolist() if isinstance(given, np.ndarray) else list(given)
        if len(entries) != len(columns):
            raise ValueError(f"{name} has {len(entries)} entries, but there are {len(columns)} columns.")
    else:
        return np.full(len(columns), check(given, name))
    with suppress(TypeError, ValueError):  # only a fault needs its column's name
        return np.array([check(entry, name) for entry in entries])
    return np.array([check(entry, f"{name}[{column!r}]") for column, entry in zip(columns, entries, strict=True)])


def snapshot(given: Any) -> Any:
    """A private copy of a `by_column` argument. Parameters stay live."""
    if hasattr(given, "is_indexed") or isinstance(given, str) or not isinstance(given, Iterable):
        return given
    return (
        dict(given.items())
        if hasattr(given, "items")
        else tuple(given.tolist() if isinstance(given, np.ndarray) else given)
    )


@dataclass(frozen=True)
class Metric:
    """The cost of moving a unit of probability from ``(x, z, y)`` to ``(x', z', y')``::

        norm(feature_cost * (x - x'), norm) + label_cost * [y != y']
            + (sum_k category_cost[k] * [z_k != z'_k]) ** (1 / category_exponent)

    For regression the label term is ``label_cost * abs(y - y')``. A cost of ``math.inf`` means "never changes".
    Costs per column are one number, a mapping by column name, or a sequence: in the order of a loss block's `coef`
    where there is one, and else of the data. Any number may be a mutable Pyomo Param.
    """

    norm: Any = 2
    label_cost: Any = 1.0
    feature_cost: Any = None
    category_cost: Any = 1.0
    category_exponent: Any = 1

    def __post_init__(self) -> None:
        for name in ("feature_cost", "category_cost"):
            object.__setattr__(self, name, snapshot(getattr(self, name)))
        checks = {"norm": numbers.norm_order, "category_exponent": numbers.norm_order}
        for name, given in vars(self).items():
            entries = given.values() if isinstance(given, dict) else given if isinstance(given, tuple) else [given]
            for entry in entries:
                if not hasattr(entry, "is_indexed") and not (entry is None and name == "feature_cost"):
                    checks.get(name, numbers.positive)(entry, name)

    def resolved(self, columns: Sequence[Hashable], category_columns: Sequence[Hashable] = ()) -> Costs:
        """The costs as plain numbers, in the order of the given columns."""
        feature_cost = 1.0 if self.feature_cost is None else self.feature_cost
        costs = Costs(
            numbers.norm_order(self.norm, "norm"),
            numbers.positive(self.label_cost, "label_cost"),
            by_column(feature_cost, columns, "feature_cost", numbers.positive),
            by_column(self.category_cost, category_columns, "category_cost", numbers.positive),
            numbers.norm_order(self.category_exponent, "category_exponent"),
        )
        if costs.exponent == np.inf:
            raise ValueError("category_exponent must be finite.")
        return costs


@dataclass(frozen=True)
class Costs:
    """A `Metric` for particular columns."""

    norm: float
    label: float
    features: Vector
    categories: Vector
    exponent: float
