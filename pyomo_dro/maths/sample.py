"""Weighted empirical distributions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Matrix, Vector, stack_rows, to_dense
from pyomo_dro.maths import tables
from pyomo_dro.maths.categories import Categories
from pyomo_dro.maths.frames import split_frame
from pyomo_dro.maths.labels import Classes


class Sample:
    """An immutable weighted distribution on finitely many points.

    Parameters
    ----------
    X
        Numeric features, shape (N, n): an array, a SciPy sparse matrix, or a pandas or polars frame.
        None if all features are categorical.
    y
        Labels or regression targets, shape (N,).
    weights
        Not negative, shape (N,). They are scaled to sum to 1.
    categories
        Categorical features, shape (N, m): an array, a frame or a dict of columns. A missing value is the level None.
    positive
        The label of the positive class. It is needed unless labels are -1/+1, 0/1 or booleans.

    Attributes
    ----------
    X
        A read-only float array (CSR if sparse), with the columns in the order given.
    columns, category_columns
        The column names; 0, 1, ... for a plain array.
    y, weights
        The labels as spelled, and the probabilities.
    """

    X: Matrix
    y: NDArray[Any] | None
    weights: Vector
    coded: Categories | None
    columns: tables.Names
    named: bool
    positive: Any
    target: Hashable = "y"
    _row_labels: Any = None

    def __init__(
        self, X: Any, y: Any = None, *, weights: Any = None, categories: Any = None, positive: Any = None
    ) -> None:
        coded = None if categories is None else Categories.read(categories)
        coded = coded if coded is not None and coded.columns else None
        no_numbers = X is None or (tables.is_frame(X) and len(X.columns) == 0)
        if no_numbers and coded is None and (X is None or len(X) == 0):
            raise ValueError("A Sample needs numeric columns in X, or categories.")
        matrix, names = tables.read_numbers(np.empty((len(coded.codes), 0)) if no_numbers and coded else X)
        count = matrix.shape[0]
        if count == 0:
            raise ValueError("X has no rows.")
        if coded is not None and len(coded.codes) != count:
            raise ValueError(f"categories has {len(coded.codes)} rows, but X has {count}.")
        for name in set(names or ()).intersection(coded.columns if coded else ()):
            if isinstance(name, str):
                raise ValueError(f"The column {name!r} is in both X and categories.")
        parts = {"X": X, "y": y, "weights": weights, "categories": categories}
        parts |= {f"categories[{name!r}]": v for name, v in categories.items()} if isinstance(categories, dict) else {}
        row_labels = tables.shared_index(parts)
        self._set(
            X=matrix,
            y=None if y is None else tables.read_column(y, "y", count),
            weights=tables.read_weights(weights, count),
            coded=coded,
            columns=tuple(range(matrix.shape[1])) if names is None else names,
            named=names is not None,
            _row_labels=row_labels,
            positive=positive,
            target=getattr(y, "name", None) or "y",
        )
        if positive is not None:
            self._set(classes=self.classes)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        target: Hashable | None = None,
        *,
        categorical: Iterable[Hashable] | None = None,
        weights: Any = None,
        positive: Any = None,
    ) -> Sample:
        """A sample of a whole pandas or polars frame, with the labels in the column `target`.

        The columns listed in `categorical` are categories and the rest numbers. Without that list, every column
        whose dtype is not numeric is categorical, booleans included. `weights` may name a column.
        """
        parts = split_frame(frame, target, categorical, weights)
        row_labels = tables.shared_index({"frame": frame, "weights": weights})
        sample = cls(**parts, positive=positive)
        sample._set(_row_labels=row_labels)
        return sample

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """All columns, the labels and the weights as a frame of the library named, "pandas" or "polars"."""
        import narwhals as nw

        named = list(zip(self.columns, to_dense(self.X).T, strict=True))
        if self.categories is not None:
            named += zip(self.category_columns, self.categories.T.tolist(), strict=True)
        named += [] if self.y is None else [(self.target, self.y.tolist())]
        columns: dict[Any, Any] = {}
        for name, values in [*named, ("weight", self.weights)]:
            name = name if library == "pandas" else str(name)
            while name in columns:
                name = f"{name}_"
            columns[name] = values
        return nw.from_dict(columns, backend=library).to_native()

    @property
    def categories(self) -> NDArray[np.object_] | None:
        """The levels as spelled, shape (N, m)."""
        return None if self.coded is None else self.coded.values()

    @property
    def category_columns(self) -> tables.Names:
        return () if self.coded is None else self.coded.columns

    @property
    def levels(self) -> list[tuple[Hashable, Hashable]]:
        """Each ``(column, level)`` that occurs, sorted within its column: the index for `level_coef`."""
        return [] if self.coded is None else self.coded.levels()

    def _set(self, **fields: Any) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Sample is immutable: make a new one, and pass it to the block's set_center().")

    def __deepcopy__(self, memo: dict[int, Any]) -> Sample:
        return self

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        categorical = f", {len(self.category_columns)} categorical" if self.coded else ""
        return f"Sample({len(self)} rows, {len(self.columns)} numeric columns{categorical})"

    def __getitem__(self, rows: Any) -> Sample:
        """The rows chosen by a slice, a mask or positions, with their weights scaled to sum to 1."""
        if self._row_labels is not None and not isinstance(rows, slice) and np.asarray(rows).dtype == bool:
            tables.shared_index({"X": self._row_labels.to_series(), "mask": rows})
        chosen = np.atleast_1d(np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)])
        if not len(chosen):
            raise ValueError("The selection has no rows.")
        return self.moved(chosen, self.weights[chosen])

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self._labels(), self.positive)

    @property
    def signs(self) -> Vector:
        """The labels as -1 and +1."""
        return self.classes.signs(self._labels())

    def _labels(self) -> NDArray[Any]:
        if self.y is None:
            raise ValueError("This loss needs labels: pass y to the Sample.")
        return self.y

    def moved(
        self,
        origins: Indices,
        weights: Vector,
        *,
        X: Matrix = None,
        y: Vector | None = None,
        signs: Vector | None = None,
        coded: Categories | None = None,
    ) -> Sample:
        """A distribution with this one's column and class names. Its row k is row ``origins[k]``, unless given."""
        labels = self.y[origins] if y is None and self.y is not None else y
        result = copy(self)
        result._set(
            X=self.X[origins] if X is None else X,
            y=labels if signs is None else self.classes.spell(signs, self._labels()),
            weights=tables.read_weights(weights, len(origins)),
            _row_labels=None if self._row_labels is None else self._row_labels[origins],
            coded=coded or (self.coded and self.coded[origins]),
        )
        return result

    def ordered_like(self, other: Sample) -> Sample:
        """This sample with its numeric columns in the order of `other`, if they have the same names."""
        if not (self.named and other.named) or self.columns == other.columns or set(self.columns) != set(other.columns):
            return self
        position = {column: number for number, column in enumerate(self.columns)}
        result = copy(self)
        result._set(X=self.X[:, [position[column] for column in other.columns]], columns=other.columns)
        return result

    def split(self, row: int, mass: float, shift: Vector) -> Sample:
        """This distribution with `mass` of one row moved by `shift`."""
        origins, weights = np.append(np.arange(len(self)), row), np.append(self.weights, mass)
        weights[row] -= mass
        return self.moved(origins, weights, X=stack_rows([self.X, to_dense(self.X[[row]]) + shift]))[weights > 0]
