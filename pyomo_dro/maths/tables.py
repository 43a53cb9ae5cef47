"""Reading arrays, sparse matrices and data frames as users hold them."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from pyomo_dro.arrays import Matrix, Vector

Names = tuple[Hashable, ...]


class Selection(dict[Hashable, Any]):
    """At least one of `frame_columns`. Making a frame of them again would take longer than reading them."""


def is_frame(table: Any) -> bool:
    return hasattr(table, "columns") or hasattr(table, "column_names")


def frame_columns(table: Any, name: str) -> dict[Hashable, Any]:
    """The columns of any data frame, as Narwhals series."""
    import narwhals as nw

    if hasattr(table, "iloc"):  # only pandas allows duplicates
        repeated = [column for column, count in Counter(table.columns).items() if count > 1]
        if repeated:
            raise ValueError(f"{name} has the duplicate column name {repeated[0]!r}.")
    return {series.name: series for series in nw.from_native(table, eager_only=True).iter_columns()}


def read_numbers(table: Any) -> tuple[Matrix, Names | None]:
    """A private float copy of `X`, and its column names if it has any."""
    names = None
    if sp.issparse(table):
        if table.dtype.kind == "c":
            raise _not_numbers("X")
        matrix = sp.csr_array(table, dtype=float, copy=True)
        matrix.sum_duplicates()
    elif is_frame(table) or isinstance(table, Selection):
        columns = table if isinstance(table, Selection) else frame_columns(table, "X")
        names, matrix = tuple(columns), np.empty((len(next(iter(columns.values()), table)), len(columns)))
        for position, (name, series) in enumerate(columns.items()):
            if str(series.dtype).startswith(("Categorical", "Enum")):  # even when its levels are numbers
                raise _not_numbers(f"Column {name!r} of X")
            matrix[:, position] = _floats(series.to_numpy(), f"Column {name!r} of X")
    else:
        matrix = _floats(table, "X")
    if matrix.ndim != 2:
        raise ValueError(f"X must have the shape (rows, columns), but has the shape {matrix.shape}.")
    entries = matrix.data if sp.issparse(matrix) else matrix
    if not np.isfinite(entries).all():
        bad = sp.coo_array(matrix if sp.issparse(matrix) else ~np.isfinite(matrix))
        first = np.flatnonzero(~np.isfinite(bad.data))[0] if sp.issparse(matrix) else 0
        row, column = int(bad.row[first]), int(bad.col[first])
        raise ValueError(f"X has NaN or infinity in row {row}, column {names[column] if names else column!r}.")
    entries.flags.writeable = False
    return matrix, names


def read_weights(weights: Any, count: int) -> Vector:
    values = np.ones(count) if weights is None else _floats(read_column(weights, "weights", count), "weights")
    if not np.isfinite(values).all() or values.min() < 0 or values.max() == 0:
        raise ValueError("weights must be finite, not negative and not all zero.")
    values /= values.max()
    values /= values.sum()
    return values


def read_column(column: Any, name: str, count: int) -> NDArray[Any]:
    """A private copy of one value per row, none of them missing."""
    values = np.ma.filled(column.astype(object), None) if np.ma.is_masked(column) else np.array(column)
    if values.dtype.kind == "U" and isinstance(column, list | tuple):  # NumPy would spell 1 and nan as text
        values = np.array(column, dtype=object)
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have one entry for each of the {count} rows, but has the shape {values.shape}.")
    values = values.ravel()
    missing = [is_missing(value) for value in values] if values.dtype == object else values != values
    if np.any(missing):
        raise ValueError(f"{name} has NaN or a missing value in row {np.argmax(missing)}.")
    return values


def shared_index(parts: dict[str, Any]) -> Any:
    """The index of the first pandas object, if any.

    Rows pair up by position, which is ambiguous when two objects list the same rows in different orders.
    """
    indexed = [(name, part.index) for name, part in parts.items() if hasattr(part, "iloc")]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if not index.equals(reference) and len(index) == len(reference) and set(index) == set(reference):
            raise ValueError(
                f"{first} and {name} have the same index in different orders. "
                f"Align them with {name}.loc[{first}.index], or pass {name}.to_numpy() to pair rows by position."
            )
    return indexed[0][1] if indexed else None


def is_missing(value: Any) -> bool:
    # pandas.NA compares as itself, and NaN and NaT as unequal.
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _floats(values: Any, name: str) -> Vector:
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length.") from error
    if array.dtype == object:
        entries = [np.nan if is_missing(value) else value for value in array.ravel()]
        if not any(isinstance(entry, str | bytes) for entry in entries):
            try:
                return np.array(entries, dtype=float).reshape(array.shape)
            except (TypeError, ValueError):
                pass
    elif array.dtype.kind in "biuf":
        return np.array(array, dtype=float, order="C")
    raise _not_numbers(name)


def _not_numbers(name: str) -> TypeError:
    return TypeError(f"{name} must hold real numbers. Convert it, or pass categorical columns as `categories`.")
