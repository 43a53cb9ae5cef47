import math

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pyomo_dro.estimators import NotCertifiedError, RobustClassifier, RobustClassifierCV, auxiliary_folds
from pyomo_dro.maths.centers import Centers
from pyomo_dro.scoring import attack_scorer
from tests.estimator_support import loans, raw_data

X, y = raw_data()
SMALL = RobustClassifierCV(radii=[0.003, 0.1], label_costs=[1.0, math.inf], cv=2, attack_radius=0.02, progress=False)


@pytest.mark.parametrize(("scoring", "data"), [(None, loans()), ("neg_log_loss", (X, y))])
def test_scores_are_those_of_a_grid_search(scoring, data):
    fine = {"solver_options": {"gap": 1e-10}}  # warm and cold starts agree only as far as they are solved
    ours = clone(SMALL).set_params(scoring=scoring, **fine).fit(*data)
    grid = {"radius": SMALL.radii, "label_cost": SMALL.label_costs}
    theirs = GridSearchCV(RobustClassifier(attack_radius=0.02, **fine), grid, scoring=scoring or attack_scorer(), cv=2)
    theirs.fit(*data)
    for name in ("param_radius", "param_label_cost", "split1_test_score", "mean_test_score", "std_test_score"):
        assert ours.cv_results_[name] == pytest.approx(np.array(theirs.cv_results_[name], float), abs=1e-6)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    refit = RobustClassifier(radius=ours.radius_, label_cost=ours.label_cost_, attack_radius=0.02, **fine).fit(*data)
    assert ours.coef_ == pytest.approx(refit.coef_)


def test_auxiliary_search_holds_the_single_ball_and_finds_each_distance_once(monkeypatch):
    transports, solve = [], Centers._transport
    monkeypatch.setattr(Centers, "_transport", lambda self: transports.append(solve(self)))
    search = clone(SMALL).set_params(label_costs=[2.0], auxiliary_shares=[0.5], scoring="neg_log_loss")
    table = search.fit(X[:34], y[:34], auxiliary=np.arange(34) >= 20).cv_results_
    assert len(transports) == 2 + (search.auxiliary_share_ > 0)
    assert table["param_auxiliary_share"].tolist() == [0, 0, 0.5, 0.5]
    assert np.isfinite(table["mean_test_score"]).all()
    assert table["mean_test_score"][:2] == pytest.approx(search.fit(X[:20], y[:20]).cv_results_["mean_test_score"])


def test_auxiliary_rows_are_never_validated_on():
    mask = np.arange(80) % 4 == 0
    listed = [(np.arange(40), np.arange(40, 80))]
    for cv, groups in [(3, None), (GroupKFold(2), np.arange(80) // 10), (listed, None)]:
        for train, test in auxiliary_folds(y, mask, cv, groups):
            assert sorted([*train, *test]) == list(range(80))
            assert not mask[test].any()


def test_grid_search_over_a_pipeline_with_auxiliary_rows():
    mask = np.arange(30) >= 20
    steps, grid = make_pipeline(StandardScaler(), RobustClassifier()), {"robustclassifier__auxiliary_share": [0.5]}
    search = GridSearchCV(steps, grid, cv=auxiliary_folds(y[:30], mask, 2), scoring=attack_scorer("neg_loss"))
    search.fit(X[:30], y[:30], robustclassifier__auxiliary=mask)
    assert search.best_estimator_[-1].model_.distance > 0
    assert search.best_score_ < 0


def test_uncertified_candidates_are_reported():
    search, separable = clone(SMALL).set_params(radii=[0, 0.01], label_costs=[math.inf], attack_radius=0), X[:, 0] > 1
    with pytest.warns(FitFailedWarning, match="1 of 2 candidates.*separable"):
        assert search.fit(X, separable).radius_ == 0.01
    assert np.isnan(search.cv_results_["mean_test_score"][0])
    with pytest.raises(NotCertifiedError, match="No candidate"):
        search.set_params(radii=[0]).fit(X, separable)


def test_progress_bar(capsys):
    clone(SMALL).fit(X, y)
    assert not capsys.readouterr().err
    clone(SMALL).set_params(progress=True).fit(X, y)
    assert "0/4" in capsys.readouterr().err


def test_on_a_local_dask_cluster():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        remote = clone(SMALL).set_params(n_jobs=-1).fit(X, y)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert remote.cv_results_["mean_test_loss"] == pytest.approx(clone(SMALL).fit(X, y).cv_results_["mean_test_loss"])
