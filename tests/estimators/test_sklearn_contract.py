import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from pyomo_dro.estimators import RobustClassifier, RobustClassifierCV, RobustRegressor

SMALL_SEARCH = RobustClassifierCV(radii=[0.01], label_costs=[float("inf")], cv=2, progress=False)
ESTIMATORS = [RobustClassifier(), RobustRegressor(), SMALL_SEARCH]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
