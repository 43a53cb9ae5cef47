"""scikit-learn estimators on top of the blocks."""

from pyomo_dro.estimators.classifier import RobustClassifier
from pyomo_dro.estimators.problem import NotCertifiedError
from pyomo_dro.estimators.regressor import RobustRegressor
from pyomo_dro.estimators.search import RobustClassifierCV, auxiliary_folds

__all__ = ["NotCertifiedError", "RobustClassifier", "RobustClassifierCV", "RobustRegressor", "auxiliary_folds"]
