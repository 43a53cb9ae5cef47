"""Each way in which the structured back end lays a program out, against Clarabel and a literal Newton matrix."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from benchmarks import sweep
from pyomo_dro import LogLoss
from pyomo_dro.backends import ClarabelBackend, Request, Status, StructuredBackend
from pyomo_dro.backends.base import Restart
from pyomo_dro.backends.structured import elimination, newton, products, threads
from pyomo_dro.backends.structured.iterate import Iterate
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.estimators import RobustClassifier
from pyomo_dro.program import Affine, Equal, Exponential, LossRows, NonNegative, Power, Program, SecondOrder, Term

LOSS = LogLoss()


def table(rng, rows, columns, kind):
    if kind == "dense":
        return rng.normal(size=(rows, columns)) / columns**0.5
    if kind == "whole numbers":
        return np.asfortranarray(rng.integers(-1, 2, size=(rows, columns)))
    per_row = 2 if kind == "short rows" else 6
    places = np.argsort(rng.random((rows, columns)))[:, :per_row].ravel()
    return sp.csr_array((rng.normal(size=len(places)) / 2, places, per_row * np.arange(rows + 1)), (rows, columns))


def fit(rng, rows, columns, kind):
    """A bounded logistic fit, to which each case adds."""
    program = Program()
    w, b = program.variables(columns), program.variables()
    size, losses = program.variables(start=1.0), program.variables(rows, start=3.0, local=True)
    margins = (w.premultiplied(table(rng, rows, columns, kind)) + b) * rng.choice([-1.0, 1.0], rows)
    program.add(LossRows(LOSS, -margins, losses, weight=1 / rows))
    program.add(SecondOrder(size, w, weight=0.02))
    program.objective = losses.sum() * (1 / rows) + 0.02 * size
    program.squares = 0.1 * b
    return program, w, losses, margins


def second_matrix(rng, program, w, losses, kind):
    """Over some of the columns, in another order, and in the same rows as the first."""
    columns = rng.permutation(w.terms[0].columns)[: max(8, w.size // 2)]
    other = Affine(losses.size, [Term(columns, table(rng, losses.size, len(columns), kind))])
    program.add(LossRows(LOSS, other, losses + 0.1, weight=0.1 / losses.size))


def draws(rng, program, w, losses, margins, shared):
    count, points = 12, np.arange(losses.size).repeat(12)
    moves = w.premultiplied(0.3 * table(rng, count if shared else len(points), w.size, "dense"))
    moves = moves[np.tile(np.arange(count), losses.size)] if shared else moves
    program.add(LossRows(LOSS, moves - margins[points], losses[points], weight=1 / len(points)))


def pairs(rng, program, w, losses):
    """Rows that join a local variable to one of many others, as those of two balls do."""
    others, points = program.variables(60, lower=-1, upper=1), np.arange(losses.size).repeat(3)
    scores = w.premultiplied(table(rng, len(points), w.size, "dense"))
    program.add(LossRows(LOSS, scores, losses[points] + others[rng.integers(60, size=len(points))], weight=0.003))
    program.objective += others.sum() * (0.5 / 60)


def sums(rng, program, w, losses):
    """Local variables whose sums, through equalities and through long rows, count in the losses."""
    parts = program.variables(7 * losses.size, start=1.0, lower=0, local=True)
    totals = program.variables(losses.size, start=7.0, local=True)
    program.add(NonNegative(parts - 0.1 * w[rng.integers(w.size, size=parts.size)], weight=0.1 / parts.size))
    program.add(Equal(parts.sum(losses.size) - totals))
    program.add(NonNegative(losses - totals - 0.5, weight=0.1 / losses.size))
    program.add(NonNegative(losses - 2 * parts.sum(losses.size), weight=0.1 / losses.size))


def small_cones(rng, program, w, losses):
    lengths = program.variables(losses.size, start=2.0, local=True)
    program.add(SecondOrder(lengths, w[rng.integers(w.size, size=3 * losses.size)] - 0.3, weight=0.1 / losses.size))
    program.add(NonNegative(losses - lengths, weight=0.1 / losses.size))


def other_cones(rng, program, w, losses):
    grown, mean = program.variables(w.size, start=2.0, local=True), program.variables(w.size, local=True)
    program.add(Exponential(w, 1.0, grown, weight=0.01))
    program.add(Power(grown, 2.0, mean, 0.3, weight=0.01))
    program.objective += 0.01 * (grown.sum() - mean.sum())


def own_rows(rng, program, w, kind):
    program.add(Equal(w.premultiplied(table(rng, 5, w.size, kind)) - 0.05))
    program.add(NonNegative(0.1 - w.premultiplied(table(rng, 7, w.size, kind)), weight=0.01))
    program.add(NonNegative(w[np.arange(1, 20)] - w[np.arange(19)] + 0.2, weight=0.01))


EXTRAS = {
    "nothing": lambda rng, program, w, losses, margins, kind: None,
    "a second matrix": lambda rng, program, w, losses, margins, kind: second_matrix(rng, program, w, losses, kind),
    "shared draws": lambda rng, program, w, losses, margins, kind: draws(rng, program, w, losses, margins, True),
    "own draws": lambda rng, program, w, losses, margins, kind: draws(rng, program, w, losses, margins, False),
    "pairs": lambda rng, program, w, losses, margins, kind: pairs(rng, program, w, losses),
    "sums": lambda rng, program, w, losses, margins, kind: sums(rng, program, w, losses),
    "small cones": lambda rng, program, w, losses, margins, kind: small_cones(rng, program, w, losses),
    "other cones": lambda rng, program, w, losses, margins, kind: other_cones(rng, program, w, losses),
    "own rows": lambda rng, program, w, losses, margins, kind: own_rows(rng, program, w, kind),
}


def make(extra, kind, shape, seed=0):
    rng = np.random.default_rng(seed)
    program, *parts = fit(rng, *shape, kind)
    EXTRAS[extra](rng, program, *parts, kind)
    return program


def assert_solved_as_clarabel(program, outcome):
    expected = program.value(ClarabelBackend().solve(program, Request(1e-8)).values)
    assert outcome.status == Status.OPTIMAL
    assert max(family.violation(outcome.values).max() for family in program.constraints) < 1e-6
    assert program.value(outcome.values) == pytest.approx(expected, abs=1e-6)
    assert expected - 2e-6 <= outcome.lower_bound <= expected + 1e-7


@pytest.mark.parametrize("shape", [(70, 30), (18, 100)], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "short rows", "whole numbers"])
@pytest.mark.parametrize("extra", EXTRAS)
def test_layouts_agree_with_clarabel(extra, kind, shape):
    program = make(extra, kind, shape)
    outcome = StructuredBackend().solve(program, Request(1e-7))
    assert_solved_as_clarabel(program, outcome)


@pytest.mark.parametrize("shape", [(70, 30), (18, 100)], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "short rows"])
@pytest.mark.parametrize("extra", EXTRAS)
def test_newton_systems_agree_with_the_literal_matrix(extra, kind, shape):
    """A wrong matrix may still converge, only slowly."""
    program = make(extra, kind, shape, seed=1)
    layout = Layout(program, set(), choosy=False)
    point, nodes, (starts, keys, coefficients) = (
        Iterate(layout, np.ones(program.size), 1.0),
        layout.nodes,
        layout.jacobian,
    )
    point.start()
    point.advance(0.0)
    weights, by_node = point.lagrangian.weights, 0
    entries = sp.csr_array((coefficients, keys, starts), (len(weights), 4 * nodes.size))
    for place, (p, q) in enumerate([(0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2)][: weights.shape[1]]):
        block = entries[:, p::4].T @ sp.diags_array(weights[:, place]) @ entries[:, q::4]
        by_node = by_node + (block if p == q else block + block.T)
    wanted = np.random.default_rng(0).normal(size=nodes.size)
    nodes.fill_atoms(wanted)
    assert point.system.solve(by_node @ wanted) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("extra", ["nothing", "a second matrix", "shared draws"])
def test_threads_and_chunks_change_only_the_rounding(extra, monkeypatch):
    program = make(extra, "dense", (300, 20))
    plain = StructuredBackend().solve(program, Request(1e-7))
    monkeypatch.setattr(products, "TALL_ENTRIES", 1000)
    monkeypatch.setattr(products, "CHUNK_ENTRIES", 100)
    first, second = (StructuredBackend().solve(program, Request(1e-7)) for _ in range(2))
    assert first.iterations == plain.iterations
    assert first.values == pytest.approx(plain.values, abs=1e-7)
    assert np.array_equal(first.values, second.values)


def test_a_group_that_is_not_local_after_all_stays_dense(monkeypatch):
    rng = np.random.default_rng(0)
    program, _, losses, _ = fit(rng, 400, 5, "dense")
    first, second = rng.integers(losses.size, size=(2, 3000))
    program.add(NonNegative(losses[first] - losses[second] + 0.05, weight=1e-4))
    monkeypatch.setattr(elimination, "MOST_FILL", 0)
    monkeypatch.setattr(elimination, "HARMLESS_FILL", 0)
    overflows, original = [], elimination.FillError.__init__
    monkeypatch.setattr(elimination.FillError, "__init__", lambda *given: overflows.append(original(*given)))
    assert_solved_as_clarabel(program, StructuredBackend().solve(program, Request(1e-7)))
    assert len(overflows) == 1


def test_a_variable_defined_for_the_objective_gets_its_value_and_dual():
    program, *_ = fit(np.random.default_rng(0), 40, 5, "dense")
    total, inner = program.variables(), program.objective
    link = program.add(Equal(2 * total - inner - 3))
    program.objective = 5 * total
    outcome = StructuredBackend().solve(program, Request(1e-7))
    assert_solved_as_clarabel(program, outcome)
    assert outcome.duals[link] == pytest.approx([2.5])


def test_a_back_end_that_is_used_again_sees_each_change_of_the_program():
    program, _, losses, margins = fit(np.random.default_rng(0), 200, 10, "dense")
    backend, restart = StructuredBackend(), Restart(gains_rows=True)
    backend.solve(program, Request(1e-2, restart=restart))
    assert_solved_as_clarabel(program, backend.solve(program, Request(1e-7, restart=restart)))
    program.add(LossRows(LOSS, 1 - margins[:50], losses[:50], weight=1 / 200))
    assert_solved_as_clarabel(program, backend.solve(program, Request(1e-7)))
    program.lower = np.full(program.size, -0.05)
    assert_solved_as_clarabel(program, backend.solve(program, Request(1e-7)))
    program.objective = program.objective + losses[0]
    assert_solved_as_clarabel(program, backend.solve(program, Request(1e-7)))


def test_a_flat_direction_is_harmless_when_rounding_cancels_the_regularisation(monkeypatch):
    monkeypatch.setattr(newton, "REGULARISATION", 0.0)
    rng, program = np.random.default_rng(0), Program()
    levels = np.hstack([np.eye(3)[rng.integers(3, size=300)] for _ in range(8)]) * rng.choice([-1, 1], (300, 1))
    coef, losses = program.variables(24), program.variables(300, start=2.0, local=True)
    program.add(LossRows(LOSS, levels @ coef, losses, weight=1 / 300))
    program.objective = losses.sum() * (1 / 300)
    outcome = StructuredBackend().solve(program, Request(1e-7))
    assert_solved_as_clarabel(program, outcome)
    assert np.abs(outcome.values).max() < 10


def cold_and_warm(shift, order=1):
    """The iterations after five rows are added, which a positive `shift` makes violated."""
    program, _, losses, margins = fit(np.random.default_rng(0), 200, 10, "dense")
    restart, points = Restart(change=1e-4, gains_rows=True), np.arange(5)
    StructuredBackend().solve(program, Request(1e-7, restart=restart))
    program.add(LossRows(LOSS, shift - margins[points], losses[points], weight=1 / 200))
    program.constraints = program.constraints[::order]
    cold, warm = (StructuredBackend().solve(program, Request(1e-7, restart=given)) for given in (None, restart))
    assert_solved_as_clarabel(program, warm)
    return cold.iterations, warm.iterations


def test_a_restart_takes_new_rows_and_notices_other_ones():
    cold, warm = cold_and_warm(shift=-0.5)
    assert warm < cold
    cold, warm = cold_and_warm(shift=0.5, order=-1)
    assert warm == cold
    cold_and_warm(shift=0.5)


def test_importing_the_package_does_not_load_numba():
    subprocess.run([sys.executable, "-c", "import sys, pyomo_dro; assert 'numba' not in sys.modules"], check=True)


def test_a_lagging_dual_residual_is_not_a_stall_while_the_gap_falls():
    X, target = sweep.make_input("tall", "two balls")
    settings = {"radius": 0.01, "label_cost": 1.0, "norm": 1, "attack_radius": 0.05, "attack_norm": 1}
    fit = RobustClassifier("smooth_hinge", auxiliary_share=0.05, solver_options={"backend": "structured"}, **settings)
    fit.fit(X, target > 0, auxiliary=np.arange(len(X)) >= 30)
    assert fit.worst_case_loss_ == pytest.approx(0.498601, abs=2e-6)


def test_overlapping_solves_restore_the_threads_of_blas():
    with threadpool_limits(3, "blas"):
        first, second = threads.single_blas(), threads.single_blas()
        assert (first.__enter__(), second.__enter__()) == (3, 3)
        first.__exit__(None, None, None)
        assert {library["num_threads"] for library in threads._blas().info()} == {1}
        second.__exit__(None, None, None)
        assert {library["num_threads"] for library in threads._blas().info()} == {3}


SMALL_MODEL = """
import pyomo.environ as pyo, pyomo_dro as dro
m = pyo.ConcreteModel()
m.w = pyo.Var([0])
m.loss = dro.AdversarialLogLossBlock(coef=m.w)
m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample([[1.0], [-2.0]], [1, -1]), radius=0.1)
m.obj = pyo.Objective(expr=m.risk.worst_case)
def backend():
    results = pyo.SolverFactory("dro").solve(m, timelimit=60)
    pyo.assert_optimal_termination(results)
    return results.dro.backend
"""
INTERRUPT = """
import _thread, sys, time
class Interrupter:
    def find_spec(self, name, *_):
        if name == "numba.core.types":
            sys.meta_path.remove(self)
            _thread.interrupt_main()
            time.sleep(0.05)
sys.meta_path.insert(0, Interrupter())
try:
    backend()
except KeyboardInterrupt:
    print("interrupted, then", backend())
"""


def output_of(code, **environment):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment, text=True).strip()


def test_ctrl_c_while_numba_loads():
    assert output_of(SMALL_MODEL + INTERRUPT) == "interrupted, then structured"


def test_without_the_compiler_clarabel_takes_over():
    assert output_of(SMALL_MODEL + "print(backend())", NUMBA_DISABLE_JIT="1") == "clarabel"
