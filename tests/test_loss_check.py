import math
import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import pyomo_dro as dro
from pyomo_dro.program import NonNegative
from tests.support import certified_value, classifier, close, dual, literal_minimum, make_data

PAGE = {}
exec(re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/custom-loss.md").read_text(), re.S)[0], PAGE)
PseudoHuberHinge = PAGE["PseudoHuberHinge"]


@pytest.mark.parametrize(
    "loss", [dro.LogLoss(), dro.HingeLoss(), dro.SmoothHingeLoss(), PseudoHuberHinge(), PseudoHuberHinge(0.1, 7.0)]
)
def test_sound_losses_pass(loss):
    assert dro.check_margin_loss(loss) is None


def log_loss(**changes):
    """The log loss without its fused `expansion`, and with some methods replaced."""
    return type("Faulty", (dro.LogLoss,), {"expansion": dro.MarginLoss.expansion, **RIGHT, **changes})()


LOG = dro.LogLoss()
RIGHT = {"second_derivative": lambda self, t: LOG.second_derivative(t)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"value": lambda self, t: np.log(1 + np.exp(t))}, "value is not finite"),
        ({"value": lambda self, t: LOG.value(-t)}, "value must not decrease"),
        ({"value": lambda self, t: LOG.value(t) + 0.5 * np.tanh(2 * t)}, "value is not convex"),
        ({"value": lambda self, t: 0.9 * LOG.value(t) + 0.1 * t}, "value must flatten"),
        ({"derivative": lambda self, t: 0.999 * LOG.derivative(t)}, "derivative gives"),
        ({"second_derivative": lambda self, t: 1.01 * LOG.second_derivative(t)}, "second_derivative gives"),
        ({"second_derivative": lambda self, t: 0.0}, "second_derivative must return a new array"),
        ({"expansion": lambda self, t: LOG.expansion(t + 0.01)}, "expansion gives"),
        ({"lipschitz": 0.99}, "lipschitz is 0.99"),
        ({"lipschitz": 2.0, "conjugate": lambda self, s: LOG.conjugate(s / 2)}, "lipschitz is 2"),
        ({"lipschitz": math.inf}, "lipschitz must be positive and finite"),
        ({"conjugate": lambda self, s: -LOG.conjugate(s)}, "conjugate gives"),
        ({"conjugate": lambda self, s: s * np.log(s) + (1 - s) * np.log(1 - s)}, "conjugate is not finite at 0"),
        ({"pieces": ((0.0, 0.0), (1.0, 0.0))}, "pieces gives"),
        ({"epigraph": lambda self, program, t, bound: LOG.epigraph(program, t, bound - 0.001)}, "epigraph gives"),
        ({"epigraph": dro.HingeLoss.epigraph}, "epigraph gives"),
        ({"epigraph": lambda self, program, t, bound: program.add(NonNegative(1e3 - bound))}, "epigraph allows any"),
        ({"epigraph": lambda self, program, t, bound: program.add(NonNegative(t))}, "epigraph allows"),
    ],
)
def test_each_kind_of_mistake_is_named(changes, message):
    dro.check_margin_loss(log_loss())
    with pytest.raises(ValueError, match=f"- {message}"):
        dro.check_margin_loss(log_loss(**changes))


def test_a_hinge_must_list_its_pieces_and_have_the_right_conjugate_between_them():
    with pytest.raises(ValueError, match="- pieces must list"):
        dro.check_margin_loss(type("Faulty", (dro.HingeLoss,), {"pieces": None})())
    with pytest.raises(ValueError, match="- conjugate gives"):
        dro.check_margin_loss(type("Faulty", (dro.HingeLoss,), {"conjugate": lambda self, s: -np.sqrt(s)})())


def test_a_class_is_not_a_loss():
    with pytest.raises(TypeError, match="an instance of"):
        dro.check_margin_loss(dro.LogLoss)


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
@pytest.mark.parametrize(("width", "slope", "norm"), [(1.0, 1.0, 2), (0.3, 2.5, 1), (0.5, 0.4, math.inf)])
def test_the_documented_loss_matches_cvxpy(backend, width, slope, norm):
    X, y = make_data(50, 3)
    w, b, u, price, potentials = cp.Variable(3), cp.Variable(), cp.Variable(), cp.Variable(), cp.Variable(50)

    def phi(t):
        return slope * (1 + t + cp.norm(cp.vstack([1 + t, np.full(50, width)]), axis=0)) / 2

    margins = cp.multiply(y, X @ w + b)
    constraints = [phi(u - margins) <= potentials, phi(u + margins) <= potentials + price]
    constraints += [0.1 * cp.norm(w) <= u, slope * cp.norm(w, dual(norm)) <= price]
    expected = literal_minimum(0.03 * price + cp.mean(potentials), constraints)
    loss = PseudoHuberHinge(width, slope)
    m = classifier(dro.Sample(X, y), metric=dro.Metric(norm=norm), loss=loss, attack_radius=0.1)
    assert certified_value(m, backend) == close(expected)
    assert m.risk.evaluate() == close(expected)
