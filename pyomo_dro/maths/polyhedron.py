"""Support sets."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Vector, to_dense
from pyomo_dro.maths import numbers, tables
from pyomo_dro.maths.metric import by_column, is_mapping, snapshot
from pyomo_dro.maths.sample import Sample

ROUNDING = 1e-9
"""How far a data point may lie outside the support, relative to the size of the terms."""


def table_rows(table: Any) -> Any:
    """A private copy of a matrix, a frame or a collection of rows, as a tuple or a dict of rows."""
    if tables.is_frame(table):
        columns = {name: series.to_list() for name, series in tables.frame_columns(table, "The frame").items()}
        rows = tuple(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return dict(zip(table.index, rows, strict=True)) if hasattr(table, "iloc") and table.index.is_unique else rows
    rows = snapshot(table.toarray() if sp.issparse(table) else np.asarray(table) if hasattr(table, "A1") else table)
    if isinstance(rows, dict):
        return {key: snapshot(row) for key, row in rows.items()}
    return tuple(map(snapshot, rows)) if isinstance(rows, tuple) else rows


def paired(rows: Any, constants: Any, names: tuple[str, str]) -> list[tuple[Hashable, Any, Any]]:
    """Each row's key, the row, and its constant: by key where both sides have the same keys, else by position."""
    keys = list(rows.keys()) if is_mapping(rows) else list(range(len(rows)))
    if is_mapping(constants) and set(constants.keys()) == set(keys):
        return [(key, rows[key], constants[key]) for key in keys]
    if is_mapping(constants):
        is_ordered = not hasattr(constants, "index_set") or constants.index_set().isordered()
        if keys != list(range(len(keys))) or not is_ordered:
            raise ValueError(f"{names[0]} has the keys {keys[:5]}, but {names[1]} has {list(constants.keys())[:5]}.")
        constants = tuple(constants[key] for key in constants.keys())  # noqa: SIM118 (a Series iterates its values)
    constants = constants if isinstance(constants, tuple) else (constants,)
    if len(constants) != len(keys):
        raise ValueError(f"{names[0]} has {len(keys)} rows, but {names[1]} has {len(constants)} entries.")
    return [(key, rows[key], constant) for key, constant in zip(keys, constants, strict=True)]


@dataclass(frozen=True, repr=False)
class Polyhedron:
    """The set of points with ``lower <= x <= upper`` and ``A @ x <= b``.

    Parameters
    ----------
    lower, upper
        One number, a sequence in column order, or a mapping by column name. A column that is left out, or whose
        entry is None or infinite, has no bound.
    A, b
        `A` is a matrix or a frame of shape (m, n), or a sequence of mappings by column name; `b` has m entries.

    Any number may be a mutable Pyomo Param.
    """

    lower: Any = None
    upper: Any = None
    A: Any = None
    b: Any = None

    def __post_init__(self) -> None:
        if (self.A is None) != (self.b is None):
            raise ValueError("A Polyhedron takes A and b together.")
        for name in ("lower", "upper", "A", "b"):
            object.__setattr__(self, name, (table_rows if name == "A" else snapshot)(getattr(self, name)))
        if self.A is not None:
            rows = self.A.values() if isinstance(self.A, dict) else self.A if isinstance(self.A, tuple) else [None]
            if not all(isinstance(row, tuple) or is_mapping(row) for row in rows):
                raise ValueError("A must be a matrix, a frame, or a sequence of rows.")
            paired(self.A, self.b, ("A", "b"))

    def __repr__(self) -> str:
        return f"Polyhedron({', '.join(f'{name}=...' for name, given in vars(self).items() if given is not None)})"

    def resolved(self, samples: Sequence[Sample]) -> Region:
        """The set as plain numbers, for samples with the same columns. It must hold all their points."""
        columns = samples[0].columns
        lower = _filled(self.lower, columns, "lower", -math.inf)
        upper = _filled(self.upper, columns, "upper", math.inf)
        for column in np.flatnonzero((lower > upper) | (lower == math.inf) | (upper == -math.inf)):
            raise ValueError(
                f"The support is empty: column {columns[column]!r} is between {lower[column]} and {upper[column]}."
            )
        rows = [] if self.A is None else paired(self.A, self.b, ("A", "b"))
        A = np.array([_filled(row, columns, f"A[{key!r}]", 0.0) for key, row, _ in rows]).reshape(-1, len(columns))
        b = np.array([numbers.current(limit, f"b[{key!r}]") for key, _, limit in rows])
        if not np.isfinite(A).all() or (b == -math.inf).any():
            raise ValueError("A must be finite, and b finite or math.inf.")
        region = Region(lower, upper, A, b)
        for number, sample in enumerate(samples):
            _check_inside(region, sample, "the data" if len(samples) == 1 else f"centers[{number}]")
        return region.simplified()


def _filled(given: Any, columns: Sequence[Hashable], name: str, default: float) -> Vector:
    if is_mapping(given):
        given = dict.fromkeys(columns) | {key: given[key] for key in given.keys()}  # noqa: SIM118
    return by_column(given, columns, name, lambda entry, at: default if entry is None else numbers.current(entry, at))


def _check_inside(region: Region, sample: Sample, owner: str) -> None:
    X, columns = to_dense(sample.X), sample.columns
    for side, limit, excess in (("lower", region.lower, region.lower - X), ("upper", region.upper, X - region.upper)):
        for row, column in np.argwhere(excess > ROUNDING * np.abs(X).max(axis=0))[:1]:
            raise ValueError(
                f"Row {row} of {owner} is outside the support: column {columns[column]!r} is {X[row, column]}, "
                f"and its {side} bound is {limit[column]}."
            )
    products = X @ region.A.T
    for row, face in np.argwhere(products - region.b > ROUNDING * (np.abs(X) @ np.abs(region.A).T))[:1]:
        involved = [columns[column] for column in np.flatnonzero(region.A[face])]
        raise ValueError(
            f"Row {row} of {owner} is outside the support: row {face} of A, on the columns {involved[:5]}, "
            f"gives {products[row, face]}, and b is {region.b[face]}."
        )


@dataclass(frozen=True)
class Region:
    """A `Polyhedron` for particular columns."""

    lower: Vector
    upper: Vector
    A: Vector
    b: Vector

    @property
    def is_box(self) -> bool:
        return not len(self.b)

    @property
    def is_everything(self) -> bool:
        return self.is_box and bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    def simplified(self) -> Region:
        """The same set, with the rows of one column as bounds, and without the rows that the bounds imply."""
        lower, upper, counts = self.lower.copy(), self.upper.copy(), np.count_nonzero(self.A, axis=1)
        for face in np.flatnonzero(counts == 1):
            column = np.abs(self.A[face]).argmax()
            limit = self.b[face] / self.A[face, column]
            if self.A[face, column] > 0:
                upper[column] = min(upper[column], limit)
            else:
                lower[column] = max(lower[column], limit)
        highest = (self.A * np.where(self.A > 0, upper, np.where(self.A < 0, lower, 0.0))).sum(axis=1)
        kept = (counts > 1) & (highest > self.b)
        return Region(lower, upper, self.A[kept], self.b[kept])

    def room(self, X: Vector, sign: float, costs: Vector) -> Vector:
        """The cost from each point to the upper bounds (`sign` 1) or the lower; 0 in columns that never change."""
        distances = np.maximum(self.upper - X if sign > 0 else X - self.lower, 0)
        return np.asarray(np.multiply(distances, costs, out=np.zeros_like(X), where=np.isfinite(costs)))

    def faces(self) -> tuple[sp.csr_array, Vector]:
        """All of the set as ``matrix @ x <= limits``."""
        identity = sp.eye_array(len(self.lower), format="csr")
        matrix = sp.vstack([identity, -identity, sp.csr_array(self.A)], format="csr")
        limits = np.concatenate([self.upper, -self.lower, self.b])
        finite = np.flatnonzero(np.isfinite(limits))
        return matrix[finite], limits[finite]
