"""The exact error and loss of a linear model under attack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from pyomo_dro.arrays import Vector, to_dense
from pyomo_dro.maths import numbers, tables
from pyomo_dro.maths.losses import margin_loss
from pyomo_dro.maths.metric import by_column
from pyomo_dro.maths.norms import dual_order, norm
from pyomo_dro.maths.regression import HuberLoss, KinkedLoss, ResidualLoss


class Attack(NamedTuple):
    """An attacker adds ``scale * d`` to a row, with ``norm(d, order) <= radius``."""

    radius: float
    order: float
    scale: Vector

    @staticmethod
    def of(model: Any, attack_radius: Any = None, attack_norm: Any = None, attack_scale: Any = None) -> Attack:
        """What is not given is the model's own. For a model without one, the norm is 2 and the scale is 1."""
        radius = getattr(model, "attack_radius", None) if attack_radius is None else attack_radius
        order = getattr(model, "attack_norm", 2) if attack_norm is None else attack_norm
        scale = getattr(model, "attack_scale", None) if attack_scale is None else attack_scale
        if radius is None:
            raise ValueError(f"{type(model).__name__} has no attack of its own: pass attack_radius.")
        columns = getattr(model, "numeric_columns_", getattr(model, "feature_names_in_", range(model.n_features_in_)))
        return Attack(
            numbers.nonnegative(radius, "attack_radius"),
            numbers.norm_order(order, "attack_norm"),
            by_column(1.0 if scale is None else scale, list(columns), "attack_scale", numbers.nonnegative),
        )

    def gains(self, coef: Vector) -> Vector:
        """By how much the attack can move the score of each row of `coef`."""
        return np.array([self.radius * norm(self.scale * row, dual_order(self.order)) for row in coef])


def attacked_error(estimator: Any, X: Any, y: Any, *, sample_weight: Any = None, **attack: Any) -> float:
    """The share of rows that an attacker can have misclassified. It is exact for any number of classes.

    Parameters
    ----------
    estimator
        A fitted classifier that predicts the class with the highest linear score, or a search or pipeline that ends
        in one. In a pipeline, the attack is on the input of the last step, as in training.
    **attack
        `attack_radius`, `attack_norm` and `attack_scale`, as in `RobustClassifier`; by default the estimator's own.
    """
    model, X = _last_step(estimator, X)
    if not is_classifier(model):
        raise TypeError(f"{type(model).__name__} is not a classifier, so it has no error rate. Use attacked_loss.")
    return _mean(misclassified(*_judged(model, X, y), Attack.of(model, **attack)), sample_weight)


def attacked_loss(
    estimator: Any, X: Any, y: Any, *, loss: Any = None, sample_weight: Any = None, **attack: Any
) -> float:
    """The mean loss when each row is attacked in the worst way. The other arguments are those of `attacked_error`.

    `loss` is one of `RobustClassifier` or `RobustRegressor`. By default it is a robust estimator's own, and "log" or
    "absolute" for any other. With more than two classes, this is the mean over the one-versus-rest problems, each
    attacked on its own as in training.
    """
    model, X = _last_step(estimator, X)
    threat, own = Attack.of(model, **attack), vars(model) if hasattr(model, "attack_radius") else {}
    loss = own.get("loss", "log" if is_classifier(model) else "absolute") if loss is None else loss
    if is_classifier(model):
        return _mean(class_losses(*_judged(model, X, y), threat, loss), sample_weight)
    predicted, coef = np.ravel(model.predict(X)), np.atleast_2d(to_dense(model.coef_))
    if len(coef) != 1:
        raise ValueError(f"The model has {len(coef)} targets, and attacked_loss takes one.")
    function = residual_loss(loss, own.get("threshold_", 1.0), own.get("epsilon_", 0.1), own.get("quantile", 0.5))
    residuals = tables.read_column(y, "y", len(predicted)).astype(float) - predicted
    return _mean(function.attacked(residuals, threat.gains(coef)[0]), sample_weight)


def attack_scorer(measure: str = "accuracy", **settings: Any) -> Any:
    """A scikit-learn scorer: "accuracy" is ``1 - attacked_error``, and "neg_loss" is ``-attacked_loss``.

    `settings` are the keywords of those functions.
    """
    if measure not in ("accuracy", "neg_loss"):
        raise ValueError(f"measure must be 'accuracy' or 'neg_loss', not {measure!r}.")
    for name in settings.keys() - {"attack_radius", "attack_norm", "attack_scale", *["loss"] * (measure == "neg_loss")}:
        raise TypeError(f"A scorer of {measure} has no setting {name!r}.")
    return _Scorer(measure, settings)


@dataclass
class _Scorer:
    measure: str
    settings: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if self.measure == "accuracy":
            return 1 - attacked_error(estimator, X, y, sample_weight=sample_weight, **self.settings)
        return -attacked_loss(estimator, X, y, sample_weight=sample_weight, **self.settings)


def misclassified(scores: Vector, coef: Vector, classes: Any, y: Any, attack: Attack) -> NDArray[np.bool_]:
    """Whether some rival's score can overtake that of the row's class. `scores` has a column per row of `coef`."""
    if len(coef) == 1:
        scores, coef = np.hstack([np.zeros_like(scores), scores]), np.vstack([np.zeros_like(coef), coef])
    wrong = np.ones(len(y), bool)
    for number, label in enumerate(classes):
        rows = y == label
        leads = scores[rows, number, None] - scores[rows] - attack.gains(coef[number] - coef)
        wrong[rows] = (leads[:, :number] <= 0).any(axis=1) | (leads[:, number:] < 0).any(axis=1)  # the first wins ties
    return wrong


def class_losses(scores: Vector, coef: Vector, classes: Any, y: Any, attack: Attack, loss: Any) -> Vector:
    """Each row's attacked loss, averaged over the one-versus-rest problems."""
    signs = np.where(np.column_stack([y == label for label in classes[-len(coef) :]]), 1.0, -1.0)
    return np.asarray(margin_loss(loss).value(attack.gains(coef) - signs * scores).mean(axis=1))


def residual_loss(name: str, threshold: float, epsilon: float, quantile: float) -> ResidualLoss:
    """The regression loss that `RobustRegressor` knows by this name."""
    if not 0 < numbers.current(quantile, "quantile") < 1:
        raise ValueError(f"quantile must lie strictly between 0 and 1, but is {quantile}.")
    named = {
        "absolute": KinkedLoss(),
        "huber": HuberLoss(numbers.positive(threshold, "threshold")),
        "epsilon_insensitive": KinkedLoss(epsilon=numbers.nonnegative(epsilon, "epsilon")),
        "pinball": KinkedLoss(quantile, 1 - quantile),
    }
    if name not in named:
        raise ValueError(f"A regression loss is one of {list(named)}, not {name!r}.")
    return named[name]


def _last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    check_is_fitted(estimator)
    if not hasattr(estimator, "coef_") or hasattr(estimator, "_base_loss"):  # the latter predicts through a link
        raise TypeError(f"{type(estimator).__name__} is not a linear model, so its attack has no exact answer.")
    if hasattr(estimator, "decision_function_shape") and len(estimator.classes_) > 2:
        raise TypeError(f"{type(estimator).__name__} votes one class against one. Use a one-versus-rest model.")
    return estimator, X


def _judged(model: Any, X: Any, y: Any) -> tuple[Vector, Vector, Any, Any]:
    scores = np.asarray(model.decision_function(X))
    y = tables.read_column(y, "y", len(scores))
    classes, labels = model.classes_.tolist(), set(y.tolist())
    if labels.isdisjoint(classes) or len(labels) == len(classes) == 2:  # otherwise a new label is just a rare class
        for label in labels.difference(classes):
            raise ValueError(f"y has the label {label!r}, which is not one of the model's classes {classes}.")
    return scores.reshape(len(y), -1), np.atleast_2d(to_dense(model.coef_)), model.classes_, y


def _mean(values: Any, sample_weight: Any) -> float:
    weights = None if sample_weight is None else tables.read_weights(sample_weight, len(values))
    return float(np.average(values, weights=weights))
