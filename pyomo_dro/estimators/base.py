"""What all the estimators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.estimators.features import Features, read_features
from pyomo_dro.estimators.problem import Design, Fit
from pyomo_dro.maths import numbers, tables
from pyomo_dro.maths.tables import shared_index


@dataclass(frozen=True)
class Rows:
    """The arguments of `fit`, checked. A weight is the number of observations that its row stands for."""

    features: Features
    y: NDArray[Any]
    weights: Vector
    auxiliary: NDArray[np.bool_]

    def counted(self, rows: Indices | None = None) -> Rows:
        """Those of `rows` that have weight: any other is as good as absent."""
        rows = np.arange(len(self.y))[slice(None) if rows is None else rows]
        rows = rows[self.weights[rows] > 0]
        return Rows(self.features[rows], self.y[rows], self.weights[rows], self.auxiliary[rows])


def read_mask(auxiliary: Any, count: int) -> NDArray[np.bool_]:
    if auxiliary is None:
        return np.zeros(count, bool)
    mask = np.asarray(None if isinstance(auxiliary, tuple) and len(auxiliary) != count else auxiliary)
    if mask.shape != (count,) or not set(mask.tolist()) <= {False, True}:
        raise ValueError(
            f"auxiliary must hold True or False for each of the {count} rows. "
            "Append the auxiliary rows to X and y, and mark them with True."
        )
    return mask.astype(bool)


class RobustLinearModel(BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store each argument of ``__init__`` under its name, as scikit-learn asks."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _read(self, X: Any, y: Any, sample_weight: Any, auxiliary: Any = None) -> Rows:
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # a fit that fails must not leave the last one's answers
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        shared_index({"X": X, "y": y, "sample_weight": sample_weight, "auxiliary": auxiliary})
        features = read_features(self, X, fitting=True)
        y = tables.read_column(column_or_1d(y, warn=True), "y", len(features))
        y = check_array(np.array(y.tolist()) if _holds_numbers(y) else y, ensure_2d=False, dtype=None, input_name="y")
        if sample_weight is not None and np.ndim(np.asarray(sample_weight)) == 0:
            sample_weight = np.full(len(y), sample_weight)
        weights, mask = tables.read_weights(sample_weight, len(y)), read_mask(auxiliary, len(y))
        if not weights[~mask].any():
            raise ValueError("Every row is auxiliary or has the weight zero, so there is no real data.")
        if sample_weight is not None:  # weights that are shares of 1 do not make a sample small
            given = np.asarray(sample_weight, float).ravel()
            return Rows(features, y, given if given.sum() >= np.count_nonzero(given) else _mean_one(weights), mask)
        return Rows(features, y, np.ones(len(y)), mask)

    def _load(self, design: Design, fits: Sequence[Fit]) -> None:
        self.coef_: Any = np.array([fit.coef for fit in fits])
        self.intercept_: Any = np.array([fit.intercept for fit in fits])
        self.level_coef_: Any = np.array([fit.level_coef for fit in fits])
        self.levels_, self._design = design.levels, design

    def _scores(self, features: Features) -> Vector:
        scores = features.numbers @ self.coef_.T + self.intercept_
        if self.levels_:
            scores += features.indicators(self.levels_, self._design.shares) @ self.level_coef_.T
        return np.asarray(scores)

    def _scores_of(self, X: Any) -> Vector:
        check_is_fitted(self)
        return self._scores(read_features(self, X, fitting=False))


def chosen_radius(radius: Any, count: float, share: float = 0.5) -> float:
    """ "auto" is 0.6 standard errors of a proportion `share` among `count` observations.

    The loss's gradient at a constant model has one such error per column, and the model stays constant only if the
    radius exceeds that gradient's norm. So a rare class or a large sample gets a small radius.
    """
    if isinstance(radius, str) and radius == "auto":
        return 0.6 * math.sqrt(share * (1 - share) / count)
    return numbers.nonnegative(radius, "radius")


def _mean_one(weights: Vector) -> Vector:
    return weights * np.count_nonzero(weights)


def _holds_numbers(y: NDArray[Any]) -> bool:
    return y.dtype == object and all(isinstance(value, int | float | np.number | np.bool_) for value in y)
