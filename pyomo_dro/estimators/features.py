"""Reading an estimator's input into numeric and categorical columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array, validate_data

from pyomo_dro.arrays import Indices, Matrix
from pyomo_dro.maths import tables
from pyomo_dro.maths.categories import Categories

Levels = Sequence[tuple[Hashable, Hashable]]


@dataclass(frozen=True)
class Features:
    """`numbers` has the shape (N, n), in the user's units."""

    numbers: Matrix
    coded: Categories | None

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    def __getitem__(self, rows: Indices) -> Features:
        return Features(self.numbers[rows], self.coded and self.coded[rows])

    def indicators(self, levels: Levels, shares: Any = None) -> Matrix:
        """Shape (N, len(levels)), sparse. A level that is not listed gets the `shares` of its column's levels."""
        total = sp.csr_array((len(self), len(levels)))
        if self.coded is None:
            return total
        for column, choices, codes in zip(self.coded.columns, self.coded.choices, self.coded.codes.T, strict=True):
            known = {level: place for place, (owner, level) in enumerate(levels) if owner == column}
            places = np.array([known.get(level, -1) for level in choices])[codes]
            _check_spelling(column, known, [choices[code] for code in np.unique(codes[places < 0])])
            seen, new, own = np.flatnonzero(places >= 0), np.flatnonzero(places < 0), list(known.values())
            total += sp.csr_array((np.ones(len(seen)), (seen, places[seen])), total.shape)
            if len(new):
                entries = np.repeat(new, len(own)), np.tile(own, len(new))
                total += sp.csr_array((shares[entries[1]], entries), total.shape)
        return total


def read_features(estimator: Any, X: Any, fitting: bool) -> Features:
    """When `fitting`, this records the columns on the estimator; otherwise it checks them."""
    is_frame = tables.is_frame(X)
    listed = estimator.categorical_features if fitting else estimator.categorical_columns_
    listed = None if listed is None else [listed] if isinstance(listed, str) else list(listed)
    if is_frame:
        columns = tables.frame_columns(X, "X")
    else:
        kinds = {"dtype": object, "ensure_all_finite": False} if listed else {"accept_sparse": "csr"}
        X = check_array(X, estimator=estimator, input_name="X", **kinds)
    validate_data(estimator, X, reset=fitting, skip_check_array=True)
    names = list(columns) if is_frame else list(range(X.shape[1]))
    if fitting:
        if not names or not X.shape[0]:
            raise ValueError(f"X needs at least one row and one column, but has the shape {X.shape}.")
        if listed is None:
            listed = [name for name in names if is_frame and _is_categorical(columns[name])]
        for name in listed:
            if isinstance(name, bool | np.bool_) or name not in names:
                raise ValueError(f"categorical_features lists {name!r}, which is not a column of X.")
        estimator.columns_ = names
        estimator.categorical_columns_ = [name for name in names if name in listed]
        estimator.numeric_columns_ = [name for name in names if name not in listed]
    elif is_frame and names != estimator.columns_ and set(names) == set(estimator.columns_):
        raise ValueError("The columns of X must be in the same order as they were in fit.")
    place = {name: number for number, name in enumerate(estimator.columns_)}
    numeric = [place[name] for name in estimator.numeric_columns_]
    if is_frame:
        categories = {name: columns[names[place[name]]] for name in estimator.categorical_columns_}
        numbers = tables.Selection({names[k]: columns[names[k]] for k in numeric}) or np.empty((len(X), 0))
    else:
        categories = {name: X[:, place[name]].tolist() for name in estimator.categorical_columns_}
        numbers = X[:, numeric] if categories else X
    try:
        matrix = tables.read_numbers(numbers)[0]
    except TypeError as error:
        raise TypeError(str(error).replace("`categories`", "`categorical_features`")) from None
    return Features(matrix, Categories.read(categories) if categories else None)


def _is_categorical(series: Any) -> bool:
    if series.dtype.is_temporal():
        raise TypeError(f"The column {series.name!r} holds times. Convert it, or list it in `categorical_features`.")
    if series.dtype in (nw.Object, nw.String):  # pandas may hold numbers as objects
        kinds = {type(value) for value in series.to_list() if not tables.is_missing(value)}
        are_numbers = {issubclass(kind, Number | np.bool_) for kind in kinds}
        if len(are_numbers) == 2:
            raise TypeError(
                f"The column {series.name!r} mixes numbers and text. Convert it, or list it in `categorical_features`."
            )
        return True not in are_numbers
    return not series.dtype.is_numeric() and series.dtype != nw.Boolean


def _check_spelling(column: Hashable, known: Any, new: list[Hashable]) -> None:
    spelled = {str(level): level for level in known if level is not None}
    for level in new:
        if level is not None and str(level) in spelled:
            raise ValueError(
                f"The column {column!r} has the level {level!r}, which was {spelled[str(level)]!r} in fit. "
                "Give the column the same dtype."
            )
