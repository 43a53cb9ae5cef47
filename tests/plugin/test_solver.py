import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.opt import TerminationCondition

import pyomo_dro as dro
from pyomo_dro.backends import base
from tests.support import certified_value, classifier, close, make_data, solve, values

CENTER = dro.Sample(*make_data(60, 4))
every = pytest.mark.parametrize("backend", ["auto", "structured", "clarabel"])


def constrained(sense=pyo.minimize):
    m = classifier(CENTER, attack_radius=0.05)
    m.side = pyo.Param(range(5), mutable=True, initialize=dict(enumerate([0.3, -0.2, 1e-4, 0.02, 7])))
    m.rows = pyo.ConstraintList()
    m.rows.add(m.w[0] >= m.side[0] + 1)
    m.rows.add(m.w[1] + 2 * m.b == m.side[1])
    m.rows.add(1e-3 * (m.w[0] + m.w[3]) <= m.side[2])
    m.rows.add(m.w[2] ** 2 + m.b**2 <= m.side[3])
    m.rows.add(m.b <= m.side[4])
    m.obj.set_value(m.risk.worst_case * (1 if sense == pyo.minimize else -1))
    m.obj.sense = sense
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return m


@every
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_duals_are_derivatives_by_the_right_hand_side(backend, sense):
    m = constrained(sense)
    certified_value(m, backend)
    duals = [m.dual[row] for row in m.rows.values()]
    for side, reported in zip(m.side.values(), duals, strict=True):
        center, ends = side.value, []
        for factor in (0.99, 1.01):
            side.value = center * factor
            ends.append(certified_value(m, options={"gap": 1e-9}))
        side.value = center
        assert reported == pytest.approx((ends[1] - ends[0]) / (0.02 * center), rel=5e-3, abs=1e-5)


def test_auto_takes_the_structured_back_end():
    results = solve(constrained())
    assert results.dro.backend == "structured"
    assert results.dro.history[-1].upper_bound == close(results.problem.upper_bound)
    assert pickle.loads(pickle.dumps(results)).dro.backend == "structured"
    assert "Termination condition: optimal" in str(results)


def impossible_risk(m):
    m.limit = pyo.Constraint(expr=m.risk.worst_case <= 0.05)


def clashing_rows(m):
    m.limit = pyo.Constraint(expr=m.w[0] + m.w[1] >= 3)
    m.w.setub(1)


def clashing_equalities(m):
    m.limit = pyo.Constraint([1, 2], rule=lambda m, k: m.w[0] + m.w[1] == k)


def crossed_bounds(m):
    m.b.bounds = (1, 0)


def constant_row(m):
    m.b.fix(0)
    m.limit = pyo.Constraint(expr=m.b >= 1)


def infeasible_with_a_ray(m):
    clashing_rows(m)
    m.free = pyo.Var()
    m.obj.expr += m.free


@every
@pytest.mark.parametrize(
    "spoil", [impossible_risk, clashing_rows, clashing_equalities, crossed_bounds, constant_row, infeasible_with_a_ray]
)
def test_infeasible(spoil, backend):
    m = classifier(CENTER)
    spoil(m)
    assert solve(m, backend).solver.termination_condition == TerminationCondition.infeasible
    assert m.w[0].value is None


@every
@pytest.mark.parametrize("gain", [lambda m: m.free, lambda m: 5 * m.w[0], lambda m: 1e-3 * m.positive])
def test_unbounded(gain, backend):
    m = classifier(CENTER)
    m.free, m.positive = pyo.Var(), pyo.Var(domain=pyo.NonNegativeReals)
    m.obj.expr -= gain(m)
    assert solve(m, backend).solver.termination_condition == TerminationCondition.unbounded
    assert m.w[0].value is None


@every
def test_models_without_blocks_or_without_an_objective(backend):
    m = pyo.ConcreteModel()
    m.x = pyo.Var([0, 1], bounds=(0, 4))
    m.row = pyo.Constraint(expr=m.x[0] + 2 * m.x[1] <= 6)
    m.obj = pyo.Objective(expr=m.x[0] + m.x[1], sense=pyo.maximize)
    assert certified_value(m, backend) == close(5)
    m = classifier(CENTER)
    m.obj.deactivate()
    m.limit = pyo.Constraint(expr=m.risk.worst_case <= 0.65)
    assert pyo.check_optimal_termination(solve(m, backend))
    assert m.risk.evaluate() <= 0.65 + 1e-6


@every
def test_a_time_limit_of_zero(backend):
    results = solve(classifier(CENTER), backend, timelimit=0)
    assert results.solver.termination_condition == TerminationCondition.maxTimeLimit


@pytest.mark.parametrize("iterations", [2, 4, 6])
def test_a_time_limit_keeps_valid_bounds_and_a_true_value(iterations, monkeypatch):
    optimum, m, clock = certified_value(classifier(CENTER)), classifier(CENTER), iter(range(iterations, -99, -1))
    monkeypatch.setattr(base.Request, "seconds_left", property(lambda _: max(next(clock), 0)))
    results = solve(m, "structured", timelimit=100)
    assert results.solver.termination_condition == TerminationCondition.maxTimeLimit
    assert results.problem.lower_bound <= optimum <= results.problem.upper_bound == close(m.risk.evaluate())


@every
def test_tee_shows_progress_and_is_otherwise_silent(backend, capfd):
    solve(classifier(CENTER), backend)
    assert capfd.readouterr().out == ""
    solve(classifier(CENTER), backend, tee=True)
    printed = capfd.readouterr().out
    assert "lower bound" in printed
    assert len(printed.splitlines()) > 6


def test_load_solutions_false_leaves_the_model_until_asked():
    m, loaded = constrained(), constrained()
    results = solve(m, load_solutions=False)
    assert m.b.value is None
    assert len(m.dual) == 0
    m.solutions.load_from(results)
    solve(loaded)
    assert np.array_equal(values(m.w), values(loaded.w))
    assert m.dual[m.rows[1]] == loaded.dual[loaded.rows[1]]


def test_options_last_for_one_call():
    solver, m = pyo.SolverFactory("dro"), classifier(CENTER)
    assert solver.solve(m, options={"backend": "clarabel"}, timelimit=50).dro.backend == "clarabel"
    assert solver.solve(m).dro.backend == "structured"
    solver.options["backend"] = "clarabel"
    assert solver.solve(m).dro.backend == "clarabel"


@pytest.mark.parametrize("options", [{"gapp": 1e-3}, {"backend": "cplex"}, {"gap": 0}, {"max_rounds": 0.5}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pyo.SolverFactory("dro").solve(classifier(CENTER), options=options)


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_the_scale_of_the_objective_does_not_change_the_solution(factor):
    m, plain = classifier(CENTER), classifier(CENTER)
    m.obj.expr *= factor
    certified_value(m, "structured")
    assert m.risk.evaluate() == close(certified_value(plain))


def test_an_interrupted_solve_leaves_the_model_usable(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    m = classifier(CENTER)
    with monkeypatch.context() as patch:
        patch.setattr(base.Request, "seconds_left", property(interrupt))
        with pytest.raises(KeyboardInterrupt):
            solve(m)
    assert m.b.value is None
    assert certified_value(m) == certified_value(classifier(CENTER))


def test_a_warm_start_saves_iterations_and_survives_any_change():
    solver, counts = pyo.SolverFactory("dro"), []
    other = dro.Sample(*make_data(60, 4, seed=5))
    for center, radius in ((CENTER, 0.03), (CENTER, 0.033), (other, 1e-4), (other, 50), (other, 0), (CENTER[:20], 0.1)):
        warm, cold = (classifier(center, radius, attack_radius=0.05) for _ in range(2))
        results = solver.solve(warm, warmstart=True), solve(cold)
        assert pyo.check_optimal_termination(results[0])
        assert warm.obj() == close(cold.obj(), 1e-7)
        counts.append([result.dro.history[0].iterations for result in results])
    assert counts[1][0] < counts[1][1]


def test_bounds_stay_valid_while_a_small_potential_has_to_grow(monkeypatch):
    """Along a path of radii, a point starts to flip its label. Its potential is then far from where it was."""
    center, solver = dro.Sample(*make_data(400, 10)), pyo.SolverFactory("dro")
    for radius in np.geomspace(1e-4, 0.1, 12):
        optimum = certified_value(classifier(center, radius), options={"gap": 1e-9})
        for iterations in (2, 3, 4):
            clock = iter(range(iterations, -99, -1))
            with monkeypatch.context() as patch:
                patch.setattr(base.Request, "seconds_left", property(lambda _, clock=clock: max(next(clock), 0)))
                results = solver.solve(classifier(center, radius), warmstart=True)
            assert results.problem.lower_bound <= optimum + 1e-9
        solver.solve(classifier(center, radius), warmstart=True)
