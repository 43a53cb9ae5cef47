import math

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from scipy.special import expit, logsumexp, xlogy

import pyomo_dro as dro
from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Divergence, Hinge
from pyomo_dro.program import NonNegative
from pyomo_dro.program.conic import squares_at_most
from tests.support import (
    CVXPY_LOSSES,
    LOSSES,
    certified_value,
    classifier,
    close,
    expected_loss,
    literal_minimum,
    make_data,
    solve,
    values,
)

X, Y = make_data(24, 3)
CENTER = dro.Sample(X, Y)
DRAWS = 0.3 * np.random.default_rng(1).normal(size=(6, 3))
BACKENDS = ["structured", "clarabel"]
SCALED = [KL, ChiSquared, AbsoluteValue, Hinge]


class Hellinger(Divergence):
    limit = 0.5

    def conjugate(self, t):
        return t / (1 - 2 * t)

    def density(self, t):
        return 1 / (1 - 2 * t) ** 2


# Each divergence with its penalty as a function of the density, and its conjugate in CVXPY with its domain.
CASES = {
    "kl": (KL(0.2), lambda x: 0.2 * (xlogy(x, x) - x + 1), lambda t: (0.2 * (cp.exp(t / 0.2) - 1), [])),
    "chi2": (ChiSquared(0.2), lambda x: 0.1 * (x**2 - 1), lambda t: (cp.square(cp.pos(t)) / 0.4 + 0.1, [])),
    "cvar": (CVaR(0.3), lambda x: np.where(x <= 1 / 0.3 + 1e-9, 0, np.inf), lambda t: (cp.pos(t) / 0.3, [])),
    "absolute": (AbsoluteValue(0.1), lambda x: 0.1 * abs(x - 1), lambda t: (cp.maximum(t, -0.1), [t <= 0.1])),
    "hinge": (Hinge(0.1), lambda x: 0.1 * np.maximum(x - 1, 0), lambda t: (cp.pos(t), [t <= 0.1])),
    "own": (Hellinger(), lambda x: 0.5 * (x**0.5 - 1) ** 2, lambda t: (cp.inv_pos(1 - 2 * t) / 2 - 0.5, [])),
}


def model(center=CENTER, loss="log", block=dro.RegularizedAdversarialBlock, attack=None, columns=None, **arguments):
    m = pyo.ConcreteModel()
    m.w, m.b, m.g = pyo.Var(list(columns or center.columns)), pyo.Var(), pyo.Var(center.levels)
    m.loss = dro.AdversarialLossBlock(function=loss, coef=m.w, intercept=m.b, level_coef=m.g, **(attack or {}))
    m.risk = block(loss=m.loss, center=center, **arguments)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def sinkhorn(spare, regularization=0.1, cost="squared_euclidean", **arguments):
    """A ball whose radius is `spare` above the least one."""
    volume = math.sqrt(math.pi * regularization) if cost == "squared_euclidean" else 2 * regularization
    radius = spare - regularization * 3 * math.log(volume)
    return model(block=dro.SinkhornBallBlock, radius=radius, regularization=regularization, cost=cost, **arguments)


def literal_arguments(w, b, draws):
    draws = np.broadcast_to(draws, (len(X), *draws.shape[-2:]))
    scores = cp.reshape((X[:, None] + draws).reshape(-1, 3) @ w + b, draws.shape[:2], order="C")
    return cp.multiply(-Y[:, None], scores)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", CASES)
def test_draws_match_a_literal_model_and_the_primal(name, loss):
    divergence, penalty, conjugate = CASES[name]
    rng = np.random.default_rng(2)
    weights = rng.dirichlet(np.full(len(X), 5))
    draws = 0.3 * rng.normal(size=(len(X), 6, 3)) if loss == "hinge" else DRAWS
    m = model(dro.Sample(X, Y, weights=weights), loss, divergence=divergence, perturbations=draws)
    m.own = pyo.Constraint(expr=m.w[0] + m.w[1] >= 1)
    value = certified_value(m, "structured")
    assert certified_value(m.clone(), "clarabel") == close(value)

    w, b, mu, losses = cp.Variable(3), cp.Variable(), cp.Variable((len(X), 1)), cp.Variable((len(X), 6))
    cost, domain = conjugate(losses - mu)
    rows = [CVXPY_LOSSES[loss](literal_arguments(w, b, draws)) <= losses, w[0] + w[1] >= 1, *domain]
    assert value == close(literal_minimum(weights @ (mu[:, 0] + cp.sum(cost, axis=1) / 6), rows))

    worst = m.risk.worst_case_distribution()
    densities = 6 * worst.weights.reshape(-1, 6) / weights[:, None]
    assert densities.mean(axis=1) == close(1.0)
    assert expected_loss(m, worst, loss) - weights @ penalty(densities).mean(axis=1) == close(value)


def on_a_fine_grid(m, divergence, loss, radius, size=2001):
    """The risk at the model's values by the trapezoid rule, on a mesh that crowds towards the ball's edge."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, size)
    heights = np.cos(angles) ** 3 * (np.abs(angles) < np.pi / 2)
    arguments = -Y * (X @ values(m.w) + m.b.value)
    losses = LOSSES[loss](arguments[:, None] + radius * np.linalg.norm(values(m.w)) * np.sin(angles))
    return divergence.worst_case(losses, heights).risk.mean()


@pytest.mark.parametrize(("loss", "backend"), [("log", "clarabel"), ("hinge", "structured")])
@pytest.mark.parametrize("name", CASES)
def test_quadrature_minimises_the_true_integral(name, loss, backend):
    divergence = CASES[name][0]
    m = model(loss=loss, divergence=divergence, radius=0.4)
    value = certified_value(m, backend)
    assert value == close(on_a_fine_grid(m, divergence, loss, 0.4))
    assert m.risk.evaluate() == close(value)
    assert m.risk.perturbations() is None
    for variable in (m.w[0], m.w[2], m.b):
        for step in (0.02, -0.04):
            variable.value += step
            assert m.risk.evaluate() >= value - 1e-6
        variable.value += 0.02


def test_quadrature_matches_a_literal_model_and_plain_sampling():
    m = model(divergence=KL(0.3), radius=0.5)
    value = certified_value(m)
    nodes, probabilities = np.polynomial.legendre.leggauss(16)
    probabilities *= 0.75 * (1 - nodes**2)  # one coordinate of the ball in three dimensions
    w, b, size = cp.Variable(3), cp.Variable(), cp.Variable()
    losses = cp.logistic(cp.multiply(-Y, X @ w + b)[:, None] + 0.5 * size * nodes[None, :])
    risks = 0.3 * cp.log_sum_exp(losses / 0.3 + np.log(probabilities)[None, :], axis=1)
    assert value == close(literal_minimum(cp.mean(risks), [cp.norm(w) <= size]))
    cube = np.random.default_rng(0).uniform(-0.5, 0.5, (40_000, 3))
    m.sampled = dro.RegularizedAdversarialBlock(
        loss=m.loss, center=CENTER, divergence=KL(0.3), perturbations=cube[np.linalg.norm(cube, axis=1) <= 0.5]
    )
    assert m.sampled.evaluate() == close(value, 2e-3)


def test_the_integrated_distribution_stays_in_the_ball_and_attains_the_value():
    m = model(dro.Sample(X[:1], Y[:1]), divergence=CVaR(0.2), radius=0.4, attack={"attack_scale": [1, 0, 2]})
    m.w.set_values({0: 1.0, 1: -2.0, 2: 0.5})
    m.b.value = 0.1
    worst = m.risk.worst_case_distribution()
    shifts = worst.X - X[0]
    assert not shifts[:, 1].any()
    assert np.linalg.norm(shifts / [1, 1, 2], axis=1).max() <= 0.4 + 1e-12
    assert expected_loss(m, worst) == close(m.risk.evaluate())
    # On a disc, the worst fifth is a segment.
    t = np.linspace(-1, 1, 200_001)
    masses = np.sqrt(1 - t**2) * (np.cumsum(np.sqrt(1 - t**2)) > 0.8 * np.sqrt(1 - t**2).sum())
    losses = LOSSES["log"](-Y[0] * (X[0] @ values(m.w) + 0.1) + 0.4 * math.sqrt(2) * t)
    assert m.risk.evaluate() == close(masses @ losses / masses.sum(), 1e-5)


@pytest.mark.parametrize(("kind", "backend"), list(zip(SCALED, BACKENDS * 2, strict=True)))
def test_a_vanishing_strength_gives_the_adversarial_loss(kind, backend):
    w, b = cp.Variable(3), cp.Variable()
    worst_draw = literal_minimum(cp.mean(cp.logistic(cp.max(literal_arguments(w, b, DRAWS), axis=1))), [])
    assert certified_value(model(divergence=kind(1e-8), perturbations=DRAWS), backend) == close(worst_draw)
    attacked = certified_value(classifier(CENTER, radius=0, attack_radius=0.3))
    tiny = kind(1e-20 if kind is ChiSquared else 1e-8)  # its gap closes only as a root of the strength
    assert certified_value(model(divergence=tiny, radius=0.3), backend) == close(attacked)


@pytest.mark.parametrize(
    ("noise", "backend"),
    [({"perturbations": DRAWS}, "structured"), ({"perturbations": DRAWS}, "clarabel"), ({"radius": 0.3}, "clarabel")],
)
@pytest.mark.parametrize("kind", SCALED)
def test_the_risk_falls_to_the_mean_as_the_strength_grows(kind, noise, backend):
    found = [certified_value(model(divergence=kind(s), **noise), backend) for s in (1e-6, 1e-2, 1e3, 1e6)]
    assert np.diff(found).max() <= 1e-6
    assert found[-1] == close(certified_value(model(divergence=CVaR(1), **noise), backend))


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_seeded_draws_lie_in_the_ball_and_define_the_problem(norm):
    m = model(divergence=KL(0.1), radius=0.3, norm=norm, draws=10, seed=4)
    draws = m.risk.perturbations()
    assert draws.shape == (10, 3)
    assert 0.2 < np.linalg.norm(draws, norm, axis=1).max() <= 0.3
    assert certified_value(m) == close(certified_value(model(divergence=KL(0.1), perturbations=draws)))
    assert not np.allclose(draws, model(divergence=KL(0.1), radius=0.3, norm=norm, draws=10).risk.perturbations())


class SoftLoss(dro.MarginLoss):
    """``t + sqrt(1 + t**2)``, whose slopes run up to 2."""

    lipschitz = 2.0

    def value(self, t):
        return t + np.hypot(1, t)

    def derivative(self, t):
        return 1 + t / np.hypot(1, t)

    def second_derivative(self, t):
        return np.hypot(1, t) ** -3

    def conjugate(self, slope):
        return -np.sqrt(slope * (2 - slope))

    def epigraph(self, program, argument, bound):
        ones = dro.program.Affine.of(np.ones(bound.size))
        order = np.arange(2 * bound.size).reshape(2, -1).T.ravel()
        program.add(dro.program.SecondOrder(bound - argument, dro.program.stack([argument, ones])[order]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_loss(backend, monkeypatch):
    w, b = cp.Variable(3), cp.Variable()
    t = cp.vec(literal_arguments(w, b, DRAWS), order="C")
    losses = cp.reshape(t + cp.norm(cp.vstack([t, np.ones(t.size)]), axis=0), (len(X), 6), order="C")
    expected = literal_minimum(0.2 * cp.mean(cp.log_sum_exp(losses / 0.2, axis=1) - math.log(6)), [])
    assert certified_value(model(loss=SoftLoss(), divergence=KL(0.2), perturbations=DRAWS), backend) == close(expected)
    monkeypatch.setitem(LOSSES, "soft", SoftLoss().value)
    m = model(loss=SoftLoss(), divergence=KL(0.2), radius=0.4)
    assert certified_value(m, backend) == close(on_a_fine_grid(m, KL(0.2), "soft", 0.4))


def test_frames_match_by_name_in_any_order():
    frame, shifts = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(DRAWS, columns=list("abc"))
    shuffled = dro.Sample(frame[list("cab")], np.where(Y > 0, "yes", "no"), positive="yes")
    expected = certified_value(model(divergence=KL(0.2), perturbations=DRAWS))
    for given in (shifts[list("bca")], pl.DataFrame({name: shifts[name].to_numpy() for name in "bca"})):
        assert certified_value(model(shuffled, divergence=KL(0.2), perturbations=given)) == close(expected)
    drawn = {"divergence": KL(0.2), "radius": 0.2, "norm": 1, "draws": 8}
    assert certified_value(model(shuffled, **drawn)) == close(certified_value(model(**drawn)))
    with pytest.raises(ValueError, match="different orders"):
        model(shuffled, columns="abc", divergence=KL(0.2), perturbations=DRAWS)
    with pytest.raises(ValueError, match="lack the column 'c'"):
        model(shuffled, divergence=KL(0.2), perturbations=shifts[["a", "b"]])


def test_sparse_data_zero_weights_and_a_private_copy():
    draws = 0.3 * np.random.default_rng(0).normal(size=(len(X), 4, 3))
    expected = certified_value(model(CENTER[2:], divergence=KL(0.2), perturbations=draws[2:].tolist()))
    m = model(dro.Sample(sp.csr_array(X), Y, weights=np.arange(len(X)) > 1), divergence=KL(0.2), perturbations=draws)
    draws[:] = 0
    assert certified_value(m) == close(expected)
    assert len(m.risk.worst_case_distribution()) == 4 * (len(X) - 2)
    with pytest.raises(ValueError, match="for 24 points"):
        m.risk.set_center(CENTER[:5])


def test_categories_count_in_the_score_and_stay():
    colour = np.resize(["red", "blue"], len(X))
    m = model(dro.Sample(X, Y, categories={"colour": colour}), divergence=CVaR(0.5), radius=0.3)
    coded = dro.Sample(np.column_stack([X, colour == "red"]), Y)
    expected = certified_value(model(coded, divergence=CVaR(0.5), radius=0.3, attack={"attack_scale": [1, 1, 1, 0]}))
    assert certified_value(m) == close(expected)
    assert expected_loss(m, m.risk.worst_case_distribution()) == close(expected)


@pytest.mark.parametrize("noise", [{"perturbations": DRAWS}, {"radius": 0.3}], ids=["draws", "ball"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_risk_limit(noise, backend):
    m = model(divergence=KL(0.2), **noise)
    limit = certified_value(m) + 0.02
    m.size = dro.NormBlock(of=m.w, norm=1)
    m.obj.expr = m.size.bound
    m.limit = pyo.Constraint(expr=m.risk.worst_case <= limit)
    size = certified_value(m, backend)
    assert m.risk.evaluate() == close(limit)
    m.limit.set_value(m.size.bound <= size)
    m.obj.expr = m.risk.worst_case
    assert certified_value(m, backend) == close(limit)


@pytest.mark.parametrize("noise", [{"perturbations": DRAWS / 100}, {"radius": 0.01}], ids=["draws", "ball"])
def test_separable_data_has_no_minimiser(noise):
    results = solve(model(dro.Sample(X + np.outer(Y, [5, 0, 0]), Y), divergence=KL(0.2), **noise), load_solutions=False)
    assert not pyo.check_optimal_termination(results)
    assert "risk" in results.solver.termination_message


@pytest.mark.parametrize("solver", ["dro", "highs"])
def test_params_are_read_at_each_solve(solver):
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(3)), pyo.Var()
    m.strength, m.radius = pyo.Param(initialize=0.1, mutable=True), pyo.Param(initialize=0.1, mutable=True)
    m.loss = dro.AdversarialHingeLossBlock(coef=m.w, intercept=m.b)
    ball = {"norm": math.inf, "draws": 6}
    m.risk = dro.RegularizedAdversarialBlock(
        loss=m.loss, center=CENTER, divergence=Hinge(m.strength), radius=m.radius, **ball
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    for m.strength.value, m.radius.value in [(0.1, 0.1), (0.1, 0.3), (0.5, 0.3)]:
        pyo.SolverFactory(solver).solve(m)
        fresh = model(loss="hinge", divergence=Hinge(m.strength.value), radius=m.radius.value, **ball)
        assert pyo.value(m.obj) == close(certified_value(fresh))
    assert certified_value(m.clone()) == close(pyo.value(m.obj))


@pytest.mark.skipif(not pyo.SolverFactory("ipopt").available(False), reason="Ipopt is not installed")
@pytest.mark.parametrize("noise", [{"perturbations": DRAWS}, {"radius": 0.3, "nodes": 8}], ids=["draws", "rule"])
@pytest.mark.parametrize("name", [*list(CASES)[:5], "sinkhorn"])
def test_ipopt_gets_the_same_problem(name, noise):
    if name == "sinkhorn":
        m = sinkhorn(0.01, **({"nodes": 8} if "nodes" in noise else {"draws": 6}))
    else:
        m = model(divergence=CASES[name][0], **noise)
    expected = certified_value(m.clone())
    assert pyo.check_optimal_termination(pyo.SolverFactory("ipopt").solve(m))
    assert pyo.value(m.obj) == close(expected, 1e-5)


def test_what_has_no_finite_form_is_not_expanded():
    expand = pyo.TransformationFactory("dro.expand").apply_to
    with pytest.raises(dro.UnsupportedModelError, match="nodes=32"):
        expand(model(divergence=KL(0.2), radius=0.3))
    with pytest.raises(dro.UnsupportedModelError, match="Hellinger defines no conjugate_rows"):
        expand(model(divergence=Hellinger(), perturbations=DRAWS))


@pytest.mark.parametrize(("strength", "backend"), [(1e-6, "structured"), (1e-2, "clarabel"), (1e3, "structured")])
@pytest.mark.parametrize("kind", SCALED)
def test_tangents_stand_in_for_missing_rows(kind, strength, backend):
    class Bare(kind):
        conjugate_rows = Divergence.conjugate_rows

    expected = certified_value(model(divergence=kind(strength), perturbations=DRAWS))
    assert certified_value(model(divergence=Bare(strength), perturbations=DRAWS), backend) == close(expected)


def test_a_users_conjugate_rows_take_one_round():
    class Quadratic(Divergence):
        def conjugate(self, t):
            return np.maximum(t, 0) ** 2 + 0.25

        def density(self, t):
            return 2 * np.maximum(t, 0)

        def conjugate_rows(self, program, excess, weight):
            bound = program.variables(excess.size, start=1.0, local=True)
            program.add(NonNegative(excess, weight=weight))
            program.add(squares_at_most(excess, bound))
            return bound + 0.25

    results = solve(model(divergence=Quadratic(), perturbations=DRAWS))
    assert results.dro.rounds == 1
    assert results.problem.upper_bound == close(certified_value(model(divergence=ChiSquared(0.5), perturbations=DRAWS)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"radius": 0.1, "attack": {"attack_radius": 0.1}}, "itself the attack"),
        ({}, "either radius or perturbations"),
        ({"radius": 0.1, "perturbations": DRAWS}, "not both"),
        ({"radius": -1}, "radius must be"),
        ({"radius": 0.1, "norm": 3}, "1, 2 or math.inf"),
        ({"radius": 0.1, "draws": 0}, "draws must be"),
        ({"radius": 0.1, "draws": 10**9}, "limit"),
        ({"radius": 0.1, "norm": 1, "seed": None}, "seed must be"),
        ({"radius": 0.1, "norm": 1, "nodes": 8}, "uses draws"),
        ({"radius": 0.1, "divergence": "kl"}, "must be a Divergence"),
        ({"perturbations": DRAWS[0]}, "shape"),
        ({"perturbations": DRAWS[:, :2]}, "2 columns"),
        ({"perturbations": DRAWS * np.nan}, "perturbations.*NaN"),
        ({"radius": 0.1, "center": dro.Sample(None, Y, categories={"c": Y})}, "only categories"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model(**{"divergence": KL(1), **arguments})


def test_other_losses_are_refused():
    m = pyo.ConcreteModel()
    m.w = pyo.Var(range(3))
    m.regression = dro.AdversarialAbsoluteLossBlock(coef=m.w)
    m.pieces = dro.MaxAffineLossBlock(slopes=[list(m.w.values())], offsets=[0])
    for loss in (m.regression, m.pieces):
        with pytest.raises(dro.UnsupportedModelError, match="does not work with a regularised attack"):
            m.risk = dro.RegularizedAdversarialBlock(loss=loss, center=CENTER, divergence=KL(1), radius=0.1)
        with pytest.raises(dro.UnsupportedModelError, match="does not work with a Sinkhorn ball"):
            m.risk = dro.SinkhornBallBlock(loss=loss, center=CENTER, radius=1, regularization=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("cost", ["squared_euclidean", "manhattan"])
def test_a_sampled_sinkhorn_ball_matches_a_literal_model(cost, backend):
    m = sinkhorn(0.02, cost=cost, draws=8, attack={"attack_radius": 0.05})
    w, b, price, mu = cp.Variable(3), cp.Variable(), cp.Variable(), cp.Variable((len(X), 1))
    losses, masses = cp.Variable((len(X), 8)), cp.Variable((len(X), 8))
    rows = [
        cp.logistic(0.05 * cp.norm(w) + literal_arguments(w, b, m.risk.perturbations())) <= losses,
        cp.ExpCone(losses - mu, 0.1 * price * np.ones(masses.shape), masses),
        cp.sum(masses, axis=1) / 8 <= 0.1 * price,
    ]
    value = certified_value(m, backend)
    assert value == close(literal_minimum(0.02 * price + cp.mean(mu), rows))
    worst = m.risk.worst_case_distribution()
    assert expected_loss(m, worst, attack=0.05 * np.linalg.norm(values(m.w))) == close(value)
    assert 0.1 * xlogy(worst.weights, worst.weights * len(worst)).sum() == close(0.02)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_the_sinkhorn_distance_of_the_worst_case_is_the_radius(loss, backend):
    """From the definition, in one dimension: cost less entropy of a plan on a grid."""
    center, grid = dro.Sample(X[:, :1] + Y[:, None], Y), np.linspace(-8, 8, 8001)
    m = model(center, loss, dro.SinkhornBallBlock, radius=0.1, regularization=0.2)
    value = certified_value(m, backend)
    losses, costs = LOSSES[loss](-Y[:, None] * (grid * m.w[0].value + m.b.value)), (grid - center.X) ** 2
    low, high = 0.05, 100.0
    for _ in range(30):
        price = math.sqrt(low * high)
        logs = (losses / price - costs) / 0.2
        plan = np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
        distance = (plan * costs + 0.2 * xlogy(plan, plan / 0.002)).sum() / len(Y)
        low, high = (price, high) if distance > 0.1 else (low, price)
    assert distance == close(0.1)
    assert value == close((plan * losses).sum() / len(Y))
    assert expected_loss(m, m.risk.worst_case_distribution(), loss) == close(value)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("noise", [{}, {"draws": 8}], ids=["integral", "draws"])
def test_sinkhorn_radii_from_the_least_one_up(noise, backend):
    found = [certified_value(sinkhorn(spare, **noise), backend) for spare in (0, 1e-15, 1e-8, 100)]
    assert found[0] == close(found[1])
    assert found[1] < found[2] < found[3]


def test_the_least_sinkhorn_ball_is_its_kernel():
    m = sinkhorn(0)
    certified_value(m)
    nodes, probabilities = np.polynomial.hermite_e.hermegauss(60)
    arguments = -Y * (X @ values(m.w) + m.b.value)
    spread = math.sqrt(0.05) * np.linalg.norm(values(m.w))
    mean = -np.log(expit(-arguments[:, None] - spread * nodes)).mean(axis=0) @ probabilities / probabilities.sum()
    assert m.risk.evaluate() == close(mean)
    assert sinkhorn(0, cost="manhattan", draws=20_000).risk.perturbations().std() == close(0.1 * math.sqrt(2), 3e-3)


def test_an_empty_sinkhorn_ball_names_the_least_radius():
    with pytest.raises(ValueError, match=r"empty.*0\.17367"):
        sinkhorn(-1e-3)


def test_planes_from_a_vanishing_model_hold_further_out():
    """A master may sit at w = 0 with points on the hinge's kink, where any mesh seems exact."""
    rng = np.random.default_rng(259)
    points, slope = rng.normal(size=(8, 3)), rng.normal(size=3)
    labels = np.where(3 * points @ slope / np.linalg.norm(slope) + rng.logistic(size=8) > 0, 1, -1)
    points[1], labels[:2] = points[0], (1, -1)
    m = sinkhorn(1e-7, 0.048, center=dro.Sample(points, labels), loss="hinge")
    assert certified_value(m, "clarabel") == close(m.risk.evaluate())


def test_an_indexed_block_takes_arguments_by_index():
    m = model(divergence=KL(0.2), perturbations=DRAWS)
    m.both = dro.RegularizedAdversarialBlock(
        ["a", "b"], loss=m.loss, center=CENTER, divergence={"a": KL(0.2), "b": CVaR(1)}, perturbations=DRAWS
    )
    value = certified_value(m)
    assert m.both["a"].worst_case.value == close(value)
    assert m.both["b"].worst_case.value < value - 1e-3
