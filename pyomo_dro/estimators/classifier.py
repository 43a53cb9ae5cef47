"""A robust linear classifier."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from pyomo_dro.arrays import Vector
from pyomo_dro.estimators.base import RobustLinearModel, Rows, chosen_radius
from pyomo_dro.estimators.one_versus_rest import Candidate, OneVersusRest
from pyomo_dro.maths.losses import LogLoss, margin_loss
from pyomo_dro.maths.sample import Sample


def _has_log_loss(estimator: Any) -> bool:
    return isinstance(estimator.loss, LogLoss) or (isinstance(estimator.loss, str) and estimator.loss == "log")


class LinearClassifier(ClassifierMixin, RobustLinearModel):  # type: ignore[misc]
    """All of a classifier but the choice of its ambiguity set."""

    def _read(self, X: Any, y: Any, sample_weight: Any, auxiliary: Any = None) -> Rows:
        rows = super()._read(X, y, sample_weight, auxiliary)
        check_classification_targets(rows.y)
        margin_loss(self.loss)
        return rows

    def _solve(self, problem: OneVersusRest, candidate: Candidate) -> None:
        fits = problem.solve(candidate)
        self._load(problem.design, fits)
        self.classes_ = problem.classes
        found: Any = problem.models, [fit.results for fit in fits], np.array([fit.worst_case for fit in fits])
        self.model_, self.results_, self.worst_case_loss_ = (each[0] if len(fits) == 1 else each for each in found)

    def decision_function(self, X: Any) -> Vector:
        """Shape (N,) for two classes, where a positive score means ``classes_[1]``; otherwise (N, classes)."""
        scores = self._scores_of(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        scores = self.decision_function(X)
        return np.asarray(self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)])

    @available_if(_has_log_loss)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Vector:
        """The logarithm of `predict_proba`."""
        scores = self.decision_function(X)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        return np.asarray(log_softmax(log_expit(scores), axis=1))

    @available_if(_has_log_loss)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Vector:
        """Shape (N, classes), for the log loss. Each class's probability against the rest, scaled to sum to 1."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def worst_case_distribution(self, label: Any = None, tolerance: float = 1e-6) -> Sample:
        """The distribution that has `worst_case_loss_` once attacked, with `numeric_columns_` in the user's units.

        With more than two classes, `label` names one, and the result's labels say whether a row is of that class.
        """
        check_is_fitted(self)
        labels = self.classes_.tolist()
        if len(labels) > 2 and label not in labels:
            raise ValueError(f"label must be one of the classes {labels}, not {label!r}.")
        model = self.model_ if len(labels) == 2 else self.model_[labels.index(label)]
        worst = model.risk.worst_case_distribution(tolerance)
        y, positive = (self.classes_[worst.y.astype(int)], labels[1]) if len(labels) == 2 else (worst.y, None)
        categories = dict(zip(worst.category_columns, worst.categories.T, strict=True)) if worst.coded else None
        X = self._design.units.original(worst.X)
        found = Sample(X, y, weights=worst.weights, categories=categories, positive=positive)
        found._set(columns=tuple(self.numeric_columns_), named=hasattr(self, "feature_names_in_"))
        return found


class RobustClassifier(LinearClassifier):
    """The linear classifier with the least worst-case expected loss under attack.

    The attack is in the units of `X`. The radius is in standard deviations of the training columns, unless
    `feature_cost` says otherwise. A fit that the solver does not certify raises `NotCertifiedError`.

    Parameters
    ----------
    loss
        "log", "hinge", "smooth_hinge" or a `MarginLoss`.
    radius
        The mean transport cost that nature may spend on each row. "auto" is ``0.6 * sqrt(p * (1 - p) / N)``, for
        ``N`` rows of which the rarest class has the share ``p``; with an `auxiliary_share` between 0 and 1, its square.
    norm, label_cost, category_cost, category_exponent
        As in `Metric`.
    feature_cost
        The cost of moving a numeric column by one of its own units: a number, a sequence or a mapping by name.
        None is one over each column's standard deviation.
    attack_radius, attack_norm, attack_scale
        An attacker adds ``attack_scale * d`` to the numeric columns, with ``norm(d, attack_norm) <= attack_radius``.
    auxiliary_share
        With auxiliary rows at the distance ``W`` from the real ones, the two balls have the radii
        ``radius + share*W`` and ``radius + (1 - share)*W``. So 0 is the real rows' ball, and 1 the other.
    auxiliary_radius
        If given, the two radii are `radius` and this one instead.
    approximation
        As in `IntersectionBallBlock`.
    penalty, penalty_strength, l1_ratio
        None, "l1" for ``norm(w, 1)``, "l2" for ``norm(w, 2)**2 / 2``, or "elasticnet" for a share `l1_ratio` of the
        first and the rest of the second. ``w`` holds the standardised columns' coefficients, and the levels'.
    fit_intercept
        Whether the score has a constant term.
    categorical_features
        Column names, or positions for an array. None takes a frame's text, category and enum columns.
    constraints
        A function that is given each Pyomo model before it is solved, and adds to it. ``m.coef[column]``,
        ``m.level_coef[column, level]`` and ``m.intercept`` are expressions in the units of `X`.
    solver_options
        The options of ``SolverFactory("dro")``.

    Attributes
    ----------
    coef_, level_coef_, intercept_
        A row for each model: one for two classes, else one per class. Their columns are `numeric_columns_` and
        `levels_`. A level that was not in the training rows counts as its column's mean there.
    radius_
        The radius as a number.
    worst_case_loss_, model_, results_
        The certified worst case without any penalty, the Pyomo model, and the solver's results. With more than
        two classes, one for each.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        radius: Any = "auto",
        norm: float = 2,
        label_cost: float = math.inf,
        feature_cost: Any = None,
        category_cost: Any = 1.0,
        category_exponent: float = 1,
        attack_radius: float = 0.0,
        attack_norm: float = 2,
        attack_scale: Any = None,
        auxiliary_share: float = 0.5,
        auxiliary_radius: float | None = None,
        approximation: str = "exact",
        penalty: str | None = None,
        penalty_strength: float = 0.01,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        categorical_features: Any = None,
        constraints: Any = None,
        solver_options: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, auxiliary: Any = None) -> Self:
        """`auxiliary` is True for the rows of `X` and `y` that are auxiliary: they centre a second ball.

        Being rows of `X`, they go through the same steps of a pipeline as the real ones.
        """
        rows = self._read(X, y, sample_weight, auxiliary).counted()
        problem, real = OneVersusRest(self, rows, self.label_cost), ~rows.auxiliary
        counts = np.bincount(np.searchsorted(problem.classes, rows.y[real]), rows.weights[real])
        self.radius_ = chosen_radius(self.radius, counts.sum(), counts.min() / counts.sum())
        between = rows.auxiliary.any() and self.auxiliary_radius is None and self.auxiliary_share not in (0, 1)
        if between and isinstance(self.radius, str):
            self.radius_ **= 2  # the width of a thin lens is about the square root of its thickness
        self._solve(problem, Candidate(self.radius_, self.auxiliary_share, self.auxiliary_radius))
        return self
