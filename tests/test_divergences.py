import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Divergence, Hinge

SCALED = [KL, ChiSquared, AbsoluteValue, Hinge]
STRENGTHS = [1e-6, 1e-3, 0.3, 1e3, 1e6]
ALL = [kind(strength) for kind in SCALED for strength in STRENGTHS] + [CVaR(tail) for tail in (1e-6, 0.25, 0.37, 1)]


class Generic(Divergence):
    """A built-in divergence without its closed form."""

    def __init__(self, inner):
        self.inner = inner

    limit = property(lambda self: self.inner.limit)

    def conjugate(self, t):
        return self.inner.conjugate(t)

    def density(self, t):
        return self.inner.density(t)


class Burg(Divergence):
    """f(x) = x - 1 - log x, times 0.4: the density is infinite at the limit."""

    limit = 0.4

    def conjugate(self, t):
        return -0.4 * array_namespace(t).log1p(-t / 0.4)

    def density(self, t):
        return 1 / (1 - t / 0.4)


def problem(law):
    rng = np.random.default_rng(0)
    losses = rng.normal(size=(6, 8))
    losses[1] = losses[1].round()  # ties
    losses[2] = 0.7
    losses[3, 0] = 5  # the worst draw, of probability 0 under "zeros"
    base = np.ones(8) if law == "uniform" else rng.random(8)
    if law == "zeros":
        base[[0, 5]] = 0
    return losses, base / base.sum()


def primal(divergence, q, p):
    """The penalty and constraints of the literal problem over distributions."""
    on = p > 0
    no_new_mass = [q <= on]
    match divergence:
        case KL():
            return divergence.strength * cp.sum(cp.rel_entr(q[on], p[on])), no_new_mass
        case ChiSquared():
            return divergence.strength / 2 * (cp.square(q[on]) @ (1 / p[on]) - 1), no_new_mass
        case CVaR():
            return cp.Constant(0), [q <= p / divergence.tail]
        case AbsoluteValue():
            return divergence.strength * cp.norm1(q - p), []
        case Hinge():
            return divergence.strength * cp.sum(cp.pos(q - p)), []
    return 0.4 * cp.sum(cp.rel_entr(p[on], q[on])), []


@pytest.mark.parametrize("law", ["uniform", "uneven", "zeros"])
@pytest.mark.parametrize(
    "divergence", [KL(0.3), ChiSquared(0.6), CVaR(0.37), AbsoluteValue(0.4), Hinge(0.9), Burg()], ids=type
)
def test_primal_equals_dual(divergence, law):
    losses, base = problem(law)
    risk, weights = divergence.worst_case(losses, base)
    q, row = cp.Variable(8, nonneg=True), cp.Parameter(8)
    penalty, constraints = primal(divergence, q, base)
    literal = cp.Problem(cp.Maximize(row @ q - penalty), [cp.sum(q) == 1, *constraints])
    for i, row.value in enumerate(losses):
        assert literal.solve(solver="CLARABEL") == pytest.approx(risk[i], abs=1e-6)
        q.value = weights[i]
        assert literal.objective.value == pytest.approx(risk[i], abs=1e-12)
        assert all(constraint.value(1e-12) for constraint in literal.constraints)


@pytest.mark.parametrize("law", ["uniform", "uneven", "zeros"])
@pytest.mark.parametrize("divergence", ALL, ids=repr)
def test_closed_form_equals_the_minimum_over_mu(divergence, law):
    losses, base = problem(law)
    closed, generic = divergence.worst_case(losses, base), Generic(divergence).worst_case(losses, base)
    assert_allclose(generic.risk, closed.risk, atol=1e-9, rtol=0)
    assert_allclose(generic.weights, closed.weights, atol=1e-9, rtol=0)


@pytest.mark.parametrize("divergence", [KL(0.3), ChiSquared(0.6), CVaR(0.37), AbsoluteValue(0.4), Hinge(0.9), Burg()])
def test_weights_are_the_gradient(divergence):
    rng = np.random.default_rng(1)
    losses, step = rng.normal(size=(20, 9)), 1e-6 * rng.normal(size=(20, 9))
    change = divergence.worst_case(losses + step).risk - divergence.worst_case(losses - step).risk
    assert_allclose(change / 2, (divergence.worst_case(losses).weights * step).sum(axis=1), atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", SCALED)
def test_strength_runs_from_the_worst_draw_to_the_mean(kind, dtype):
    losses = np.random.default_rng(2).normal(size=(5, 16)).astype(dtype)
    hard, soft = kind(1e-6).worst_case(losses), kind(1e6).worst_case(losses)
    assert hard.risk.dtype == hard.weights.dtype == dtype
    assert_allclose(hard.risk, losses.max(axis=1), atol=1e-5)
    assert_allclose(hard.weights, np.eye(16)[losses.argmax(axis=1)], atol=1e-6)
    assert_allclose(soft.risk, losses.mean(axis=1), atol=2e-6)
    assert_allclose(soft.weights, 1 / 16, atol=1e-6)


def test_cvar_is_the_mean_of_the_tail():
    assert_allclose(CVaR(0.5).worst_case([[4, 1, 3, 2]]).risk, [3.5])
    assert_allclose(CVaR(0.375).worst_case([[4, 1, 3, 2]]).weights, [[2 / 3, 0, 1 / 3, 0]])


@pytest.mark.parametrize("kind", [KL, ChiSquared])
def test_a_large_strength_keeps_the_variance_term(kind):
    losses = np.random.default_rng(3).normal(size=(5, 16))
    assert_allclose(kind(1e6).worst_case(losses).risk - losses.mean(axis=1), losses.var(axis=1) / 2e6, rtol=1e-5)


@pytest.mark.parametrize("divergence", ALL, ids=repr)
def test_extreme_losses_and_probabilities(divergence):
    rng = np.random.default_rng(4)
    losses = rng.normal(size=(40, 12)) * 10.0 ** rng.integers(-8, 8, size=(40, 1))
    base = 10.0 ** -rng.integers(0, 30, size=12)
    base[:2] = 1, 0
    scale = np.abs(losses).max(axis=1)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        risk, weights = divergence.worst_case(losses, base)
        single = divergence.worst_case(losses.astype(np.float32), base)
    assert weights.min() >= 0
    assert_allclose(weights.sum(axis=1), 1, atol=1e-12)
    assert_allclose(single.weights.sum(axis=1), 1, atol=1e-5)
    assert np.all(losses @ base / base.sum() - 1e-12 * scale <= risk)
    assert np.all(risk <= losses.max(axis=1) + 1e-12 * scale)
    assert_allclose(single.risk / scale, risk / scale, atol=1e-5)


@pytest.mark.parametrize("divergence", [KL(1), ChiSquared(1), CVaR(0.3), AbsoluteValue(1), Hinge(1), Burg()])
def test_shapes_and_containers(divergence):
    losses = np.arange(24).reshape(2, 3, 4) % 5
    expected = divergence.worst_case(losses.reshape(6, 4).astype(float)).risk
    assert_allclose(divergence.worst_case(losses).risk, expected.reshape(2, 3))
    assert_allclose(divergence.worst_case(losses.astype(np.float16)).risk, expected.reshape(2, 3), rtol=1e-6)
    assert_allclose(divergence.worst_case(pd.DataFrame(losses[0], dtype="Int64"), [2, 2, 2, 2]).risk, expected[:3])
    assert_allclose(divergence.worst_case(losses[0, 0].tolist()).risk, expected[0])
    assert_allclose(divergence.worst_case([[3.0]]).risk, [3.0])
    assert divergence.worst_case(np.empty((0, 4))).weights.shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KL(0), "strength must be finite and positive"),
        (lambda: Hinge(math.inf), "strength must be finite and positive"),
        (lambda: ChiSquared(math.nan), "strength is NaN"),
        (lambda: KL("1"), "strength must be a number"),
        (lambda: CVaR(5), "at most 1"),
        (lambda: KL(1).worst_case([[1, math.nan]]), "losses must be finite"),
        (lambda: KL(1).worst_case([[1j]]), "losses must be real"),
        (lambda: KL(1).worst_case(np.empty((3, 0))), "at least one draw"),
        (lambda: KL(1).worst_case([[1, 2]], [1]), r"shape \(2,\)"),
        (lambda: KL(1).worst_case([[1, 2]], [2, -1]), "non-negative"),
        (lambda: KL(1).worst_case([[1, 2]], [0, 0]), "not all 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("kind", [*SCALED, CVaR])
def test_a_mutable_param_is_read_at_each_use(kind):
    m = pyo.ConcreteModel()
    m.value = pyo.Param(initialize=0.9, mutable=True)
    divergence = kind(m.value)
    m.value = 0.4
    assert divergence.worst_case([0, 1, 3]).risk == kind(0.4).worst_case([0, 1, 3]).risk
    m.value = -1
    with pytest.raises(ValueError, match="finite and positive"):
        divergence.worst_case([0, 1, 3])


def test_a_density_that_never_reaches_one_is_refused():
    class Flat(Generic):
        def density(self, t):
            return np.full_like(t, 0.5)

    with pytest.raises(ValueError, match="density of Flat"):
        Flat(KL(1)).worst_case([[1.0, 2.0]])
