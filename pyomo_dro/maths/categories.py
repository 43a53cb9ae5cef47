"""Categorical columns as integer codes."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices
from pyomo_dro.maths import tables


@dataclass(frozen=True)
class Categories:
    """Row i has the level ``choices[k][codes[i, k]]`` in the column ``columns[k]``."""

    columns: tables.Names
    choices: tuple[tuple[Hashable, ...], ...]
    codes: Indices

    @staticmethod
    def read(table: Any) -> Categories:
        """From a frame, a mapping of columns, one named series, or an array."""
        if tables.is_frame(table):
            columns: dict[Hashable, Any] = tables.frame_columns(table, "categories")
        elif isinstance(table, dict):
            columns = {name: values if hasattr(values, "__len__") else list(values) for name, values in table.items()}
        elif getattr(table, "name", None) not in (None, ""):
            columns = {table.name: table}
        else:
            array = np.array(table, dtype=object)
            if array.ndim not in (1, 2):
                raise ValueError(f"categories must have the shape (rows, columns), but has the shape {array.shape}.")
            columns = dict(enumerate(array.reshape(len(array), -1).T.tolist()))
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError("The columns of categories differ in length.")
        encoded = [_encode(name, values) for name, values in columns.items()]
        codes = np.array([codes for _, codes in encoded], dtype=np.intp).T
        return Categories(tuple(columns), tuple(choices for choices, _ in encoded), np.ascontiguousarray(codes))

    def __getitem__(self, rows: Indices) -> Categories:
        return replace(self, codes=self.codes[rows])

    def levels(self) -> list[tuple[Hashable, Hashable]]:
        """The ``(column, level)`` pairs that occur."""
        used = [np.flatnonzero(np.bincount(codes)).tolist() for codes in self.codes.T]
        return [(column, self.choices[k][code]) for k, column in enumerate(self.columns) for code in used[k]]

    def values(self) -> NDArray[np.object_]:
        table = np.empty(self.codes.shape, dtype=object)
        for k, choices in enumerate(self.choices):
            table[:, k] = np.array(choices, dtype=object)[self.codes[:, k]]
        return table

    def recoded(self, columns: tables.Names, choices: tuple[tuple[Hashable, ...], ...], owner: str) -> Categories:
        """The same rows in the coding of `owner`, which must have the same columns and every level that occurs."""
        if (columns, choices) == (self.columns, self.choices):
            return replace(self, columns=columns, choices=choices)
        for column in set(columns).symmetric_difference(self.columns):
            lacking = "the data" if column in columns else owner
            raise ValueError(f"{lacking} lacks the categorical column {column!r}.")
        codes = np.empty_like(self.codes)
        for k, column in enumerate(columns):
            own, position = self.columns.index(column), {level: code for code, level in enumerate(choices[k])}
            codes[:, k] = np.array([position.get(level, -1) for level in self.choices[own]])[self.codes[:, own]]
            if codes[:, k].min() < 0:
                level = self.choices[own][self.codes[codes[:, k].argmin(), own]]
                raise ValueError(f"{owner} lacks the level {level!r} of the column {column!r}.")
        return Categories(columns, choices, codes)


def level_of(value: Any) -> Any:
    """One spelling for each level, whichever dtype held it: None if missing, and whole numbers as int."""
    if tables.is_missing(value):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _values(column: Any) -> tuple[list[Any], Indices | slice]:
    """Values, and which of them each row has. pandas finds the distinct ones far sooner than it spells out all."""
    native = column.to_native() if hasattr(column, "to_native") else column
    if hasattr(native, "iloc") and native.dtype.kind in "OU" and native.dtype != object:
        with suppress(NotImplementedError):  # lists, which get their own message
            rows, distinct = native.array.factorize(use_na_sentinel=False)
            return list(distinct), rows
    return column.to_list() if hasattr(column, "to_list") else list(column), slice(None)


def _encode(name: Hashable, column: Any) -> tuple[tuple[Hashable, ...], Indices]:
    values, rows = _values(column)
    if isinstance(name, tuple) or any(issubclass(kind, tuple | list | dict) for kind in set(map(type, values))):
        raise TypeError(
            f"The categorical column {name!r} must have a plain name and plain levels, not tuples or lists."
        )
    spelled = {value: level_of(value) for value in set(values)}
    choices = sorted(set(spelled.values()), key=_sort_key)
    position = {level: code for code, level in enumerate(choices)}
    codes = {value: position[level] for value, level in spelled.items()}
    return tuple(choices), np.array([codes[value] for value in values], np.intp)[rows]


def _sort_key(level: Any) -> tuple[int, Any]:
    return (0, level) if isinstance(level, Real) else (2, "") if level is None else (1, str(level))
