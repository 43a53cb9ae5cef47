"""MOSEK without a licence: it reads its Task back, and measures Clarabel's primal and dual solutions."""

import numpy as np
import pytest

import pyomo_dro as dro
from pyomo_dro.backends import Request, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.mosek import MosekModel
from pyomo_dro.plugin.compiled import CompiledModel
from pyomo_dro.program import Equal, Exponential, NonNegative, Power, Program, SecondOrder, Semidefinite
from pyomo_dro.solving.master import Master
from tests.backends.support import MODELS, ball, why_missing
from tests.support import close, solve

mosek = pytest.importorskip("mosek")
INTERIOR = mosek.soltype.itr
SYMMETRIC = np.array([[2.0, 1, -3], [1, 0, 0.5], [-3, 0.5, 1]])


def every_cone():
    """Each variable is held by one family, so the optimum is known."""
    program = Program()
    x = program.variables(6)
    program.add(Equal(x[0] - 2))
    program.add(NonNegative(x[1] - x[0]))
    program.add(SecondOrder(x[2], x[0] * np.array([3.0, 4.0])))
    program.add(Exponential(x[0], 4.0, x[3]))
    program.add(Power(x[4], 8.0, x[0], 0.25))
    program.add(Semidefinite(x[5] * np.eye(3).ravel() - SYMMETRIC.ravel(), 3))
    program.objective = x.sum() + 1
    return program, [2, 2, 10, 4 * np.exp(0.5), 1 / 32, np.linalg.eigvalsh(SYMMETRIC)[-1]]


def with_clarabels_solution(program):
    model = MosekModel(program)
    found = ClarabelBackend().solve(model.conic, Request(1e-8))
    model.task.putxx(INTERIOR, found.values)
    return model, found


def read_matrix(triplets, rows, task):
    matrix = np.zeros((rows, task.getnumvar()))
    matrix[triplets[0], triplets[1]] = triplets[2]
    return matrix


def largest_violation(task):
    task.putxc(INTERIOR, read_matrix(task.getatrip(), task.getnumcon(), task) @ task.getxx(INTERIOR))
    measures = [(task.getpviolacc, task.getnumacc()), (task.getpviolvar, task.getnumvar())]
    rows = task.getpviolcon(INTERIOR, list(range(task.getnumcon())))
    return max([*rows, *(value for measure, count in measures for value in measure(INTERIOR, list(range(count))))])


@pytest.mark.parametrize("name", MODELS)
def test_mosek_accepts_clarabels_solution_and_no_better_one(name):
    model, found = with_clarabels_solution(Master(CompiledModel(MODELS[name]()).problem).program())
    assert largest_violation(model.task) < 1e-6
    assert model.task.getprimalobj(INTERIOR) == close(found.lower_bound)
    model.task.putxx(INTERIOR, found.values - 0.01 * np.array(model.task.getc()))
    assert largest_violation(model.task) > 1e-4


def test_the_task_reads_back_with_native_cones():
    program, solution = every_cone()
    model, found = with_clarabels_solution(program)
    task, kind = model.task, mosek.domaintype
    domains = [task.getdomaintype(task.getaccdomain(k)) for k in range(task.getnumacc())]
    assert domains == [kind.quadratic_cone, kind.primal_exp_cone, kind.primal_power_cone, kind.svec_psd_cone]
    assert found.values == close(solution)
    assert task.evaluateacc(INTERIOR, 1) == close([solution[3], 4, 2])
    assert largest_violation(task) < 1e-6
    for column in range(6):
        task.putxx(INTERIOR, found.values - 0.01 * np.eye(6)[column])
        assert largest_violation(task) > 1e-3


class Ended:
    """A Task with the statuses that only a licensed solve could set."""

    def __init__(self, task, problem, solution):
        self.task = task
        self.getprosta = lambda which: getattr(mosek.prosta, problem)
        self.getsolsta = lambda which: getattr(mosek.solsta, solution)

    def __getattr__(self, name):
        return getattr(self.task, name)


def test_duals_are_feasible_by_moseks_own_measure_and_map_back():
    program, solution = every_cone()
    model, found = with_clarabels_solution(program)
    task = model.task
    y = np.concatenate([found.duals[family] for family in model.rows.families])
    cones = np.concatenate([found.duals[family] for family in model.cones.families])[model.order]
    unknown, zeros = mosek.stakey.unk, np.zeros(6)
    keys, of_rows = ([unknown] * 2, [unknown] * 6, []), (y, np.maximum(y, 0), np.maximum(-y, 0))
    task.putsolutionnew(INTERIOR, *keys, np.zeros(2), found.values, *of_rows, zeros, zeros, zeros, cones)
    assert max(task.getdviolacc(INTERIOR, list(range(4)))) < 1e-6
    # The documented dual: A'y + F'doty = c.
    stationary = y @ read_matrix(task.getatrip(), 2, task) + cones @ read_matrix(task.getaccftrip(), 15, task)
    assert stationary == close(list(task.getc()))
    model.task = Ended(task, "prim_and_dual_feas", "optimal")
    outcome = model.outcome(mosek.rescode.ok)
    assert (outcome.status, outcome.lower_bound) == (Status.OPTIMAL, close(1 + sum(solution)))
    for family in program.constraints:
        assert outcome.duals[family] == close(found.duals[family])


@pytest.mark.parametrize(
    ("problem", "solution", "ending", "status"),
    [
        ("prim_infeas", "prim_infeas_cer", "ok", Status.INFEASIBLE),
        ("dual_infeas", "dual_infeas_cer", "ok", Status.UNBOUNDED),
        ("unknown", "unknown", "trm_stall", Status.STALLED),
        ("ill_posed", "prim_illposed_cer", "ok", Status.STALLED),
        ("unknown", "unknown", "trm_max_time", Status.TIME_LIMIT),
    ],
)
def test_only_an_optimal_status_gives_a_bound(problem, solution, ending, status):
    model, _ = with_clarabels_solution(every_cone()[0])
    model.task = Ended(model.task, problem, solution)
    outcome = model.outcome(getattr(mosek.rescode, ending))
    assert (outcome.status, outcome.lower_bound, outcome.duals) == (status, -np.inf, {})


def test_integers_reach_the_task_and_their_solution_is_read():
    program = Program()
    program.objective = program.variables(2, lower=1, integer=np.array([False, True])).sum()
    model = MosekModel(program)
    assert model.task.getvartypelist([0, 1]) == [mosek.variabletype.type_cont, mosek.variabletype.type_int]
    model.task.putxx(mosek.soltype.itg, [1.5, 2.0])
    model.task = Ended(model.task, "prim_feas", "prim_feas")
    outcome = model.outcome(mosek.rescode.trm_max_time)
    assert (outcome.status, outcome.values.tolist(), outcome.lower_bound) == (Status.TIME_LIMIT, [1.5, 2.0], -np.inf)


def test_a_missing_licence_is_one_sentence():
    if not why_missing("mosek"):
        pytest.skip("MOSEK has a licence here.")
    with pytest.raises(dro.SolverUnavailableError, match=r"^MOSEK has no valid licence: put one in"):
        solve(ball(), "mosek")
