"""Choosing the ambiguity set by cross-validation."""

from __future__ import annotations

import math
import warnings
from copy import copy
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.estimators.base import Rows, read_mask
from pyomo_dro.estimators.classifier import LinearClassifier
from pyomo_dro.estimators.one_versus_rest import Candidate, OneVersusRest
from pyomo_dro.estimators.problem import NotCertifiedError, fraction
from pyomo_dro.maths import numbers
from pyomo_dro.scoring import Attack, class_losses, misclassified

Split = tuple[Indices, Indices]


def auxiliary_folds(y: Any, auxiliary: Any, cv: Any = 5, groups: Any = None) -> list[Split]:
    """The splits of `cv` on the real rows, with the auxiliary rows in every training part and in no validation part.

    Pass the result as the `cv` of a `GridSearchCV`. Splits that `cv` lists itself number all the rows.
    """
    y = np.asarray(y)
    mask = read_mask(auxiliary, len(y))
    real, splitter = np.flatnonzero(~mask), check_cv(cv, y[~mask], classifier=True)
    if cv is None or np.isscalar(cv) or hasattr(cv, "split"):
        splits = splitter.split(real, y[real], None if groups is None else np.asarray(groups)[real])
        parts = [(real[train], real[test]) for train, test in splits]
    else:
        parts = [tuple(np.arange(len(y))[part] for part in split) for split in splitter.split()]
    return [(np.append(train[~mask[train]], np.flatnonzero(mask)), test[~mask[test]]) for train, test in parts]


class RobustClassifierCV(LinearClassifier):
    """A `RobustClassifier` whose radius, label cost and second radius are chosen by cross-validation.

    The parameters and attributes not listed here are those of `RobustClassifier`.

    Parameters
    ----------
    radii, label_costs, auxiliary_shares
        Every combination is a candidate. The shares count only with auxiliary rows, and 0, the single ball, is
        always among them.
    cv
        As in scikit-learn; by default 5 stratified folds. Only real rows are validated on.
    scoring
        A scikit-learn scorer or its name. None is the accuracy under the estimator's own attack. Ties go to the
        lower validation loss under that attack.
    n_jobs
        The number of joblib workers. Each task is one fold and one label cost.
    progress
        Whether to show a progress bar.

    Attributes
    ----------
    radius_, label_cost_, auxiliary_share_, best_score_
        The choice, and its mean validation score.
    cv_results_
        A dict of columns with a row for each candidate, named as in `GridSearchCV`. A candidate whose fit was not
        certified on some fold has the score NaN, and gives a `FitFailedWarning`.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        radii: Any = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1),
        label_costs: Any = (2.0, math.inf),
        auxiliary_shares: Any = (0.5, 1.0),
        cv: Any = 5,
        scoring: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
        norm: float = 2,
        feature_cost: Any = None,
        category_cost: Any = 1.0,
        category_exponent: float = 1,
        attack_radius: float = 0.0,
        attack_norm: float = 2,
        attack_scale: Any = None,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, auxiliary: Any = None, groups: Any = None) -> Self:
        """As `RobustClassifier.fit`. The weights also count in validation, and `groups` goes to `cv`."""
        rows = self._read(X, y, sample_weight, auxiliary)
        costs, radii = _grid(self.label_costs, "label_costs", numbers.positive), _grid(self.radii, "radii")
        shares = _grid([0, *np.ravel(self.auxiliary_shares)], "auxiliary_shares", fraction)
        candidates = [Candidate(r, share) for share in (shares if rows.auxiliary.any() else [0.0]) for r in radii]
        splits = auxiliary_folds(rows.y, rows.auxiliary, self.cv, groups)
        splits = [(train, test) for train, test in splits if rows.weights[test].any()]
        if not splits:
            raise ValueError("cv gives no split with a real row to validate on.")
        scored = None if self.scoring is None else (indexable(X)[0], sample_weight is not None)
        tasks = [
            delayed(_validate)(copy(self), rows, split, cost, candidates, scored)
            for cost, split in product(costs, splits)
        ]
        running = Parallel(self.n_jobs, return_as="generator")(tasks)
        outcomes = list(tqdm(running, "Cross-validation", len(tasks), leave=False, disable=not self.progress))
        table = np.array([scores for scores, _ in outcomes]).reshape(len(costs), len(splits), len(candidates), 2)
        scores, losses = table.transpose(3, 1, 0, 2).reshape(2, len(splits), -1)
        grid, means = list(product(costs, candidates)), scores.mean(axis=0)
        _report([message for _, failures in outcomes for message in failures], means)
        order = np.lexsort((losses.mean(axis=0), -means.round(12)))
        cost, best = grid[order[0]]
        self._solve(OneVersusRest(self, rows.counted(), cost), best)
        self.radius_, self.label_cost_, self.auxiliary_share_ = best.radius, cost, best.auxiliary_share
        self.best_score_ = float(means[order[0]])
        self.cv_results_ = {
            "param_radius": np.array([candidate.radius for _, candidate in grid]),
            "param_label_cost": np.array([cost for cost, _ in grid]),
            "param_auxiliary_share": np.array([candidate.auxiliary_share for _, candidate in grid]),
            **{f"split{number}_test_score": row for number, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "mean_test_loss": losses.mean(axis=0),
            "rank_test_score": np.argsort(order) + 1,
        }
        return self


def _validate(
    estimator: RobustClassifierCV, rows: Rows, split: Split, label_cost: float, candidates: list[Candidate], scored: Any
) -> tuple[Vector, list[str]]:
    """Each candidate's score and loss on one fold, and why any has none. `scored` is X and whether it has weights."""
    problem, held = OneVersusRest(estimator, rows.counted(split[0]), label_cost), rows.counted(split[1])
    attack, found, failures = Attack.of(estimator), np.full((len(candidates), 2), np.nan), []
    for number, candidate in enumerate(candidates):
        try:
            estimator._solve(problem, candidate)
        except NotCertifiedError as error:
            failures.append(f"At radius {candidate.radius:g} and label cost {label_cost:g}: {error}")
            continue
        judged = estimator._scores(held.features), estimator.coef_, estimator.classes_, held.y, attack
        by_row = [~misclassified(*judged), class_losses(*judged, estimator.loss)]
        found[number] = np.array(by_row) @ held.weights / held.weights.sum()
        if scored is not None:
            weights = {"sample_weight": rows.weights[split[1]]} if scored[1] else {}
            scorer = check_scoring(estimator, estimator.scoring)
            found[number, 0] = scorer(estimator, _safe_indexing(scored[0], split[1]), rows.y[split[1]], **weights)
    return found, failures


def _grid(given: Any, name: str, check: Any = numbers.nonnegative) -> list[float]:
    if np.ndim(given) != 1 or not len(given):
        raise ValueError(f"{name} must be a sequence of at least one number, not {given!r}.")
    return sorted({check(value, f"Each of {name}") for value in given})


def _report(failures: list[str], means: Vector) -> None:
    """Here, because a warning in a worker would be lost."""
    if np.isnan(means).all():
        if not failures:
            raise ValueError("The scorer gave NaN for every candidate.")
        raise NotCertifiedError(f"No candidate was certified on every fold. {failures[0]}")
    if failures:
        message = f"{np.isnan(means).sum()} of {len(means)} candidates were left out. {failures[0]}"
        warnings.warn(message, FitFailedWarning, stacklevel=3)
