import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from pyomo_dro.formulations import pair_ends
from tests.intersection_support import ATTACK, literal_rule, radii_for, two_ball_classifier, two_samples, value_on_highs
from tests.support import certified_value, classifier, close, expected_loss, solve, transport_cost, values

NORMS = [1, 2, math.inf]


def optimum(centers, radii, metric=None, loss="log", **options):
    return certified_value(two_ball_classifier(centers, radii, metric, loss, **options))


def one_ball(center, radius, metric=None):
    return certified_value(classifier(center, radius, metric, attack_radius=ATTACK))


def attack_of(m):
    return ATTACK * np.linalg.norm(values(m.w))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("rule", ["static", "affine"])
def test_rules_match_their_literal_models(norm, rule):
    centers, metric = two_samples(seed=3), dro.Metric(norm, 2.0)
    radii = radii_for(centers, metric)
    assert optimum(centers, radii, metric, approximation=rule) == close(
        literal_rule(centers, radii, norm, 2.0, rule=rule)
    )


@pytest.mark.parametrize("norm", NORMS)
def test_approximations_are_ordered(norm):
    centers, metric = two_samples((8, 14), 3, seed=1), dro.Metric(norm, 2.0)
    radii = radii_for(centers, metric)
    rules = [("exact", 1), ("affine", 8), ("affine", 2), ("affine", 1), ("static", 1)]
    found = [optimum(centers, radii, metric, approximation=name, segments=count) for name, count in rules]
    found.append(min(one_ball(center, radius, metric) for center, radius in zip(centers, radii, strict=True)))
    assert (np.diff(found) > -2e-6).all()
    assert found[1] - found[0] < 0.1 * (found[3] - found[0])
    assert found[0] < found[-1] - 1e-3


@pytest.mark.parametrize("rule", ["static", "affine", "exact"])
def test_a_growing_second_ball_leaves_the_first(rule):
    """Lemma 2 of the paper."""
    centers = two_samples(seed=3)
    distance = dro.wasserstein_distance(*centers)
    for extra in (0.05 - 1e-7, 0.05, 100):
        assert optimum(centers, [0.05, distance + extra], approximation=rule) == close(one_ball(centers[0], 0.05))


def test_the_mixture_lies_in_both_balls():
    """Lemma 3 of the paper."""
    centers = two_samples(seed=2)
    radii = radii_for(centers, dro.Metric(), share=0.3, overlap=0)
    mixed = dro.mixture(*centers, share=radii[1] / sum(radii))
    for center, radius in zip(centers, radii, strict=True):
        assert transport_cost(center, mixed) <= radius + 1e-9
    assert one_ball(mixed, 0) <= optimum(centers, radii) + 2e-6


@pytest.mark.parametrize("seed", range(12))
def test_the_worst_case_distribution_proves_the_value(seed):
    rng = np.random.default_rng(seed)
    loss, overlap = ["log", "hinge", "smooth_hinge"][seed // 4], [0, 1e-8, 0.01, 0.2][seed % 4]
    costs = {"norm": NORMS[seed % 3], "label_cost": 1.5, "feature_cost": rng.uniform(0.5, 2, 2)}
    centers = two_samples((6, 9), seed=seed, levels=3 * (seed % 5 < 2))
    centers[1] = dro.mixture(centers[1], centers[0][:2])  # shared points
    radii = radii_for(centers, dro.Metric(**costs), overlap=overlap)
    m = two_ball_classifier(centers, radii, dro.Metric(**costs), loss)
    assert certified_value(m) == close(m.risk.evaluate())
    for variable in m.w.values():
        variable.value += rng.normal()
    worst = m.risk.worst_case_distribution()
    assert expected_loss(m, worst, loss, attack_of(m)) == close(m.risk.evaluate())
    for center, radius in zip(centers, radii, strict=True):
        assert transport_cost(center, worst, **costs) <= radius + 1e-7


@pytest.mark.parametrize("norm", NORMS)
def test_hinge_with_categories_matches_enumeration(norm):
    centers, metric = two_samples((4, 5), seed=5, levels=3), dro.Metric(norm, 2.0)
    radii = radii_for(centers, metric)
    expected = literal_rule(centers, radii, norm, 2.0, "hinge", "affine")
    assert optimum(centers, radii, metric, "hinge") == close(expected)
    if norm != 2:
        m = two_ball_classifier(centers, radii, metric, "hinge")
        m.loss.arguments["attack_radius"] = 0.0
        assert certified_value(m.clone()) == close(value_on_highs(m))


@pytest.mark.parametrize(("rule", "segments"), [("static", 1), ("affine", 1), ("affine", 3)])
def test_expanded_rules_have_the_same_value(rule, segments):
    centers, metric = two_samples((3, 4), seed=3), dro.Metric(1, 2.0)
    m = two_ball_classifier(centers, radii_for(centers, metric), metric, "hinge", approximation=rule, segments=segments)
    m.loss.arguments["attack_radius"] = 0.0
    assert certified_value(m.clone()) == close(value_on_highs(m))


def test_infinite_costs_match_the_literal_model():
    first, second = two_samples((6, 6), seed=4)
    centers = [dro.Sample(np.column_stack([s.X, [0, 1] * 3]), first.y) for s in (first, second)]
    metric = dro.Metric(2, math.inf, feature_cost=[1, 2, math.inf])
    radii = radii_for(centers, metric, overlap=0.1)
    expected = literal_rule(centers, radii, 2, math.inf, "hinge", "affine", [1, 2, math.inf])
    assert optimum(centers, radii, metric, "hinge") == close(expected)


class Steep(dro.LogLoss):
    """Three times the log loss."""

    lipschitz = 3.0

    def value(self, t):
        return 3 * dro.LogLoss().value(t)

    def derivative(self, t):
        return 3 * dro.LogLoss().derivative(t)

    def expansion(self, t):
        return tuple(3 * part for part in dro.LogLoss().expansion(t))

    def conjugate(self, slope):
        return 3 * dro.LogLoss().conjugate(slope / 3)

    def epigraph(self, program, argument, bound):
        dro.LogLoss().epigraph(program, argument, bound * (1 / 3))


@pytest.mark.parametrize(("rule", "segments"), [("exact", 1), ("static", 1), ("affine", 3)])
def test_a_loss_of_any_steepness(rule, segments):
    centers, options = two_samples(seed=3), {"approximation": rule, "segments": segments}
    radii = radii_for(centers, dro.Metric())
    assert optimum(centers, radii, loss=Steep(), **options) == close(3 * optimum(centers, radii, **options), 5e-6)


@pytest.mark.parametrize("rule", ["static", "affine", "exact"])
def test_a_slack_worst_case_is_still_tight(rule):
    centers = two_samples(seed=3)
    m = two_ball_classifier(centers, radii_for(centers, dro.Metric()), approximation=rule)
    for variable, value in zip([*m.w.values(), m.b], [0.7, -0.4, 0.1], strict=True):
        variable.fix(value)
    expected = certified_value(m)
    m.x = pyo.Var(bounds=(0, 1))
    m.limit, m.obj.expr = pyo.Constraint(expr=m.risk.worst_case <= 50), m.x
    certified_value(m)
    assert m.risk.worst_case.value == close(expected)
    assert m.risk.evaluate() <= expected + 2e-6


def test_a_zero_radius_is_the_mean_on_that_centre():
    centers = two_samples((5, 80), seed=3)  # enough rows not to be separable
    distance = dro.wasserstein_distance(*centers)
    assert optimum(centers, [distance, 0]) == close(one_ball(centers[1], 0))


def test_frames_are_matched_by_name():
    first, second = two_samples(seed=3)
    second = second[second.y > 0]
    radii = radii_for([first, second], dro.Metric())
    frames = [pd.DataFrame(sample.X, columns=["a", "b"]) for sample in (first, second)]
    named = [
        dro.Sample(frames[0], np.where(first.y > 0, "yes", "no"), positive="yes"),
        dro.Sample(frames[1][["b", "a"]], ["yes"] * len(second)),
    ]
    m = two_ball_classifier(named, radii)
    assert certified_value(m) == close(optimum([first, second], radii))
    assert set(m.risk.worst_case_distribution().y) == {"yes", "no"}


def test_new_radii_and_centres_are_seen():
    centers, other = two_samples(seed=3), two_samples(seed=4)
    m = two_ball_classifier(centers, [0.2, 5.0])
    m.radius = pyo.Param(initialize=5.0, mutable=True)
    m.risk.set_centers(centers, [0.2, m.radius])
    m.radius = dro.wasserstein_distance(*centers) - 0.19
    assert certified_value(m) == close(optimum(centers, [0.2, m.radius.value]))
    with pytest.raises(ValueError, match="do not intersect"):
        m.risk.set_center(dro.Sample(other[1].X + 50, other[1].y), 1)
    assert m.risk.arguments["centers"] == tuple(centers)


def test_limits_give_an_honest_status():
    centers = two_samples((8, 14), 3, seed=1)
    m = two_ball_classifier(centers, radii_for(centers, dro.Metric()))
    results = solve(m, options={"max_rounds": 1})
    assert not pyo.check_optimal_termination(results)
    assert results.problem.lower_bound < certified_value(m) < results.problem.upper_bound


def test_an_empty_intersection_gives_the_distance():
    centers = two_samples()
    with pytest.raises(ValueError, match=f"do not intersect.*{transport_cost(*centers):.12g}"[:-6]):
        two_ball_classifier(centers, [0.01, 0.01])
    with pytest.raises(ValueError, match=r"distribution of the classes.*match_classes"):
        two_ball_classifier(centers, [9, 9], dro.Metric(label_cost=math.inf))


@pytest.mark.parametrize(
    ("levels", "options", "message"),
    [
        (0, {"metric": dro.Metric(3)}, "norm must be 1, 2 or math.inf"),
        (0, {"approximation": "best"}, "'exact', 'affine' or 'static'"),
        (0, {"segments": 4}, "segments is for"),
        (0, {"approximation": "affine", "segments": 0}, "whole number"),
        (0, {"radii": [1.0]}, "two entries"),
        (0, {"radii": [-1.0, 9.0]}, "not negative"),
        (0, {"support": dro.Polyhedron(lower=-9)}, "a support"),
        (2, {"approximation": "static"}, "approximation='exact'"),
        (2, {"metric": dro.Metric(category_exponent=2)}, "category_exponent=1"),
    ],
)
def test_bad_arguments_are_named(levels, options, message):
    with pytest.raises(ValueError, match=message):
        two_ball_classifier(two_samples(levels=levels), **{"radii": [5, 5], **options})


def test_another_solver_is_told_the_two_ways_out():
    with pytest.raises(dro.UnsupportedModelError, match=r"SolverFactory\('dro'\).*approximation='affine'"):
        value_on_highs(two_ball_classifier(two_samples(), [5, 5]))


@pytest.mark.parametrize("seed", range(6))
def test_blends_are_the_scenarios_written_out(seed, monkeypatch):
    """They stand for wide scenarios in the 2-norm."""
    monkeypatch.setattr(pair_ends, "WIDE", 1)
    loss, rule = [("hinge", "exact"), ("log", "affine"), ("log", "exact")][seed % 3]
    costs = {"norm": 2, "label_cost": 1.5, "feature_cost": [0.5, math.inf, 2.0, 1.0]}
    centers = two_samples((4, 5), 4, seed, levels=2 * (seed == 0))
    fixed = [np.column_stack([c.X[:, 0], np.full(len(c), 0.3), c.X[:, 2:]]) for c in centers]
    centers = [c.moved(np.arange(len(c)), c.weights, X=X) for c, X in zip(centers, fixed, strict=True)]
    radii = radii_for(centers, dro.Metric(**costs))
    m = two_ball_classifier(centers, radii, dro.Metric(**costs), loss, approximation=rule)
    value = certified_value(m)
    if (loss, rule) != ("log", "exact"):
        assert value == close(literal_rule(centers, radii, 2, 1.5, loss, "affine", costs["feature_cost"]))
    if rule == "exact":
        worst = m.risk.worst_case_distribution()
        assert expected_loss(m, worst, loss, attack_of(m)) == close(value)
        for center, radius in zip(centers, radii, strict=True):
            assert transport_cost(center, worst, **costs) <= radius + 1e-7


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_many_more_columns_than_rows(form):
    """In the 2-norm, only the span of the rows matters."""
    centers = two_samples((6, 9), 400, seed=2)
    span = np.linalg.qr(np.vstack([center.X for center in centers]).T)[0]
    metric = dro.Metric(label_cost=100.0)
    radii = radii_for(centers, metric)
    narrow = optimum([dro.Sample(center.X @ span, center.y) for center in centers], radii, metric)
    wide = two_ball_classifier([dro.Sample(form(center.X), center.y) for center in centers], radii, metric)
    assert certified_value(wide, "structured") == close(narrow)
    assert narrow < 0.6
