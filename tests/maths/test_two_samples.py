import gc
import math
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

import pyomo_dro as dro
from pyomo_dro.maths.centers import Centers
from pyomo_dro.maths.transport import best_plan
from tests.intersection_support import two_samples
from tests.support import close, transport_cost


@pytest.mark.parametrize("seed", range(8))
def test_the_distance_matches_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    first, second = two_samples((9, 14), 3, seed, levels=3 * (seed % 2))
    second = second.moved(np.arange(14), rng.random(14) * (np.arange(14) != 5))
    costs = {
        "norm": [1, 2, 3, math.inf][seed // 2],
        "label_cost": 0.7,
        "feature_cost": rng.uniform(0.5, 2, 3),
        "category_cost": rng.uniform(0.5, 2, 2) if seed % 2 else 1.0,
        "category_exponent": 1 + seed // 4,
    }
    assert dro.wasserstein_distance(first, second, dro.Metric(**costs)) == close(transport_cost(first, second, **costs))
    assert dro.wasserstein_distance(first, first, dro.Metric(**costs)) == 0


def test_bounds_on_gains_are_sharpened_where_they_matter():
    rng = np.random.default_rng(0)
    gains, weights = rng.normal(size=(80, 80)), np.full(80, 1 / 80)
    ceilings = gains + 0.3 * rng.random(gains.shape)
    plan = best_plan((weights, weights), ceilings, 81 * np.arange(80), 1e-9, lambda pairs, _: gains.ravel()[pairs])
    best = gains[linear_sum_assignment(gains, maximize=True)].mean()
    assert [plan.bound, plan.masses @ gains.ravel()[plan.pairs]] == close([best, best], 1e-8)
    assert (ceilings > gains).mean() > 0.5


def test_an_infinite_cost_needs_equal_marginals():
    first, second = two_samples((9, 14), seed=1)
    metric = dro.Metric(label_cost=math.inf)
    assert dro.wasserstein_distance(first, second, metric) == math.inf
    matched = dro.match_classes(second, like=first)
    assert dro.wasserstein_distance(first, matched, metric) == close(transport_cost(first, matched, 2, math.inf))
    with pytest.raises(ValueError, match="no row of the class -1"):
        dro.match_classes(second[second.y > 0], like=first)


def test_the_marginal_that_differs_is_named():
    first = dro.Sample(pd.DataFrame({"age": [0, 1], "rent": [0, 1]}))
    for other, name in (([0, 2], "distribution of the column 'rent'"), ([1, 0], "joint distribution")):
        second = dro.Sample(pd.DataFrame({"age": [0, 1], "rent": other}))
        with pytest.raises(ValueError, match=name):
            Centers.of(first, second, dro.Metric(feature_cost=math.inf).resolved(first.columns)).inner_ball((9, 9))


def test_spelling_does_not_change_the_distance():
    first, second = two_samples(levels=3)
    expected = dro.wasserstein_distance(first, second)

    def framed(sample, order, labels, **options):
        X = pd.DataFrame(sample.X, columns=["a", "b"]).iloc[:, order]
        categories = pd.DataFrame(sample.categories.astype(str), columns=["c", "d"]).iloc[:, order]
        return dro.Sample(X, np.where(sample.y > 0, *labels), categories=categories, **options)

    for own, other in (
        (framed(first, [0, 1], ("yes", "no")), framed(second, [1, 0], ("yes", "no"))),
        (framed(first, [0, 1], (1, 0)), framed(second, [1, 0], (1, -1))),
        (framed(first, [0, 1], (True, False)), framed(second, [0, 1], ("y", "n"), positive="y")),
        (dro.Sample(sp.csr_array(first.X), first.y, categories=first.categories), second),
    ):
        assert dro.wasserstein_distance(own, other) == close(expected)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (dro.Sample(pd.DataFrame({"b": [0, 1]}), ["no", "yes"]), "lacks the column 'a'"),
        (dro.Sample(np.zeros((2, 2)), ["no", "yes"]), "1 and 2 numeric columns"),
        (dro.Sample(np.zeros((2, 1))), "the other has none"),
        (dro.Sample(np.zeros((2, 1)), ["no", "yes"], positive="no"), "disagree on the positive class"),
        (dro.Sample(np.zeros((2, 1)), ["No", "Yes"]), "which is the positive class"),
        (dro.Sample(np.zeros((2, 1)), ["no", "yes"], categories={"c": "xy"}), "lacks the categorical column 'c'"),
    ],
)
def test_samples_that_do_not_match_are_refused(second, message):
    with pytest.raises(ValueError, match=message):
        dro.wasserstein_distance(dro.Sample(pd.DataFrame({"a": [0, 1]}), ["no", "yes"], positive="yes"), second)


def test_mixture():
    first = dro.Sample([[0.0]], ["no"], categories={"c": ["x"]}, positive="yes")
    second = dro.Sample([[1.0], [2.0], [3.0]], ["yes"] * 3, categories={"c": ["w", "x", None]})
    mixed = dro.mixture(first, second)
    assert mixed.weights == close([0.25] * 4)
    assert mixed.signs.tolist() == [-1, 1, 1, 1]
    assert mixed.categories.ravel().tolist() == ["x", "w", "x", None]
    assert dro.mixture(first, second, share=0.7).weights == close([0.7, 0.1, 0.1, 0.1])
    with pytest.raises(ValueError, match="from 0 to 1"):
        dro.mixture(first, second, 1.5)


def test_too_many_pairs_are_refused():
    with pytest.raises(dro.UnsupportedModelError, match="limit is 100,000,000"):
        dro.wasserstein_distance(dro.Sample(np.zeros((20_000, 1))), dro.Sample(np.zeros((20_000, 1))))


def test_the_plan_is_kept_as_long_as_the_samples():
    first, second = two_samples()
    kept = weakref.ref(Centers.of(first, second, dro.Metric().resolved(first.columns)))
    assert Centers.of(first, second, dro.Metric().resolved(first.columns)) is kept()
    assert Centers.of(first, second, dro.Metric(1).resolved(first.columns)) is not kept()
    del second
    gc.collect()
    assert kept() is None
