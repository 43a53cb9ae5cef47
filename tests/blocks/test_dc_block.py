import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.special import entr

import pyomo_dro as dro
from tests.intersection_support import value_on_highs
from tests.support import LOSSES, certified_value, close, dual, literal_minimum, values

NORMS = [1, 2, math.inf]
OMEGA, ANCHORS = np.array([0.6, -0.3, 0.2]), np.array([[0.5, -1.0, 0.3], [1.5, 0.4, -0.8]])


def least_bound(**arguments):
    m = pyo.ConcreteModel()
    m.t = pyo.Var()
    m.dc = dro.DCNormConstraintBlock(**{"loss": "log", "omega": OMEGA, "anchors": ANCHORS, "bound": m.t, **arguments})
    m.obj = pyo.Objective(expr=m.t)
    return m


def design(norm, loss="log", **options):
    """Omega and the weights are variables, and the bound is a number."""
    m = pyo.ConcreteModel()
    m.w, m.weights = pyo.Var(range(3)), pyo.Var(range(2), bounds=(None, 2))
    m.dc = dro.DCNormConstraintBlock(
        loss=loss, omega=m.w, anchors=ANCHORS, weights=m.weights, bound=-0.2, offset=m.w[0] / 2, norm=norm, **options
    )
    m.obj = pyo.Objective(expr=0.4 * m.weights[0] + 0.3 * m.weights[1] - sum(OMEGA[k] * m.w[k] for k in m.w))
    return m


@pytest.mark.parametrize("norm", NORMS)
def test_variable_coefficients_match_a_fine_grid_of_slopes(norm):
    w, weights, slopes = cp.Variable(3), cp.Variable(2), np.sin(np.linspace(0, np.pi / 2, 300)) ** 2
    z = cp.Variable((len(slopes), 3))
    heights = slopes * (ANCHORS[0] @ w + w[0] / 2) + z @ (ANCHORS[1] - ANCHORS[0])
    constraints = [
        heights + entr(slopes) + entr(1 - slopes) <= -0.2,
        cp.norm(cp.outer(slopes, w) - z, dual(norm), axis=1) <= weights[0],
        cp.norm(z, dual(norm), axis=1) <= weights[1],
        weights <= 2,
    ]
    relaxed = literal_minimum(np.array([0.4, 0.3]) @ weights - OMEGA @ w, constraints)
    m = design(norm)
    exact = certified_value(m)
    assert relaxed - 2e-6 <= exact <= relaxed + 1e-4
    assert m.dc.evaluate() <= -0.2 + 1e-6
    coarse, fine = (certified_value(design(norm, approximation="affine", segments=count)) for count in (1, 16))
    assert exact - 2e-6 <= fine <= min(coarse + 2e-6, exact + 5e-3)


@pytest.mark.parametrize("norm", [1, math.inf])
def test_the_exact_hinge_expands(norm):
    assert value_on_highs(design(norm, "hinge")) == close(certified_value(design(norm, "hinge")))
    with pytest.raises(dro.UnsupportedModelError, match="approximation='affine'"):
        value_on_highs(design(norm))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("norm", NORMS)
def test_the_value_is_the_best_on_a_grid_of_points(loss, norm):
    omega, anchors, weights = OMEGA[:2], np.array([[0.5, -1.0], [1.5, 0.4]]), [0.7, 0.5]
    x = np.stack(np.meshgrid(*[np.linspace(-4, 4, 401)] * 2), axis=-1)
    prices = sum(w * np.linalg.norm(x - a, norm, axis=-1) for w, a in zip(weights, anchors, strict=True))
    best = (LOSSES[loss](x @ omega - 1) - prices).max()
    m = least_bound(loss=loss, omega=omega, anchors=anchors, weights=weights, offset=-1, norm=norm)
    assert best - 2e-6 <= certified_value(m) <= best + 1e-2
    assert m.dc.evaluate() == close(m.t.value)


@pytest.mark.parametrize("rule", ["exact", "affine", "static"])
@pytest.mark.parametrize("offset", [0, 3])
def test_weights_that_just_suffice(rule, offset):
    omega, anchors = np.array([0.6, 0.8]), np.array([[0.0, 0.0], [2.0, 1.0]])
    m = least_bound(loss="hinge", omega=omega, anchors=anchors, weights=[0.75, 0.25], offset=offset, approximation=rule)
    assert certified_value(m) == close(1 + offset + 0.25 * omega @ anchors[1])
    m = least_bound(omega=omega, anchors=anchors, weights=[0.75, 0.25], offset=offset, approximation=rule)
    assert certified_value(m) >= offset + 0.5 - 2e-6


def test_one_anchor():
    m = least_bound(anchors=ANCHORS[:1], weights=[1.0], offset=0.3, norm=3)
    assert certified_value(m) == close(LOSSES["log"](OMEGA @ ANCHORS[0] + 0.3))
    m = pyo.ConcreteModel()
    m.w = pyo.Var(range(2))
    m.dc = dro.DCNormConstraintBlock(loss="log", omega=m.w, anchors=[[0, 0]], weights=[2], bound=1)
    m.obj = pyo.Objective(expr=-3 * m.w[0] - 4 * m.w[1])
    assert certified_value(m) == close(-10)
    assert values(m.w) == close([1.2, 1.6], 1e-3)


def test_anchors_are_matched_by_name():
    expected = certified_value(least_bound(weights=[1, 0.5]))
    frame = pd.DataFrame(ANCHORS, columns=list("abc"))[list("cab")]
    for anchors in (frame, frame.to_dict("records")):
        m = least_bound(omega=dict(zip("abc", OMEGA, strict=True)), anchors=anchors, weights=[1, 0.5])
        assert certified_value(m) == close(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [0.1, 0.1]}, "supremum is infinite"),
        ({"weights": [3, -1]}, "not negative"),
        ({"weights": [3]}, "a weight for each"),
        ({"anchors": np.zeros((3, 3)), "weights": [1, 1, 1]}, "one or two anchors"),
        ({"anchors": [1.0, 2.0, 3.0]}, "one or two points"),
        ({"anchors": [[0, 0, math.nan], [0, 0, 0]]}, "NaN"),
        ({"omega": [1, 0]}, "omega has 2 entries"),
        ({"norm": 3}, "1, 2 or math.inf"),
        ({"loss": "square"}, "A margin loss is one of"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        least_bound(**{"weights": [1, 1], **arguments})
