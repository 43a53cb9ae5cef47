import math

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from tests.backends.support import ball, intersection
from tests.support import certified_value, close

TEXT = ["a b", "a_b", "x\nEnd", "x + y <= 1", "größe", "=1+1", "a]\\ comment", "t" * 300, "t" * 301]


def linear_model():
    m = ball("hinge", 1)
    m.inflow, m.end, m.e1 = (pyo.Var(bounds=(1, 2)) for _ in range(3))
    m.n = pyo.Var(TEXT, domain=pyo.Integers, bounds=(-2, None))
    m.caps = pyo.Constraint(TEXT, rule=lambda m, key: m.n[key] <= TEXT.index(key) + 0.5)
    m.obj.expr, m.obj.sense = 3 + sum(m.n.values()) - m.risk.worst_case - m.inflow - m.end - m.e1, pyo.maximize
    return m


class Liar:
    """Reports a point that breaks the model as optimal."""

    def available(self, exception_flag):
        return True

    def solve(self, model, **arguments):
        model.b.setub(None)
        results = pyo.SolverFactory("highs").solve(model, **arguments)
        model.b.setub(-3)
        return results


def test_a_comparison_survives_failures_and_leaves_the_model_alone():
    m = ball("hinge", 1)
    table = dro.compare_solvers(m, ["structured", "clarabel", "highs"], ["no such solver", "highs"], timelimit=60)
    assert m.b.value is None and m.risk.expanded_for is None
    assert [run.status for run in table] == ["optimal"] * 3 + ["unavailable", "optimal"]
    expected = certified_value(m)
    for run in table[:3] + table[4:]:
        assert run.value == close(expected)
        assert run.violation < 1e-6 and run.gap < 1e-6 and run.build_seconds > 0 and run.solve_seconds > 0
    assert str(table).splitlines()[1].split()[:2] == ["dro/structured", "optimal"]
    for library in ("pandas", "polars"):
        assert list(table.to_frame(library)["solver"])[2:] == ["dro/highs", "no such solver", "highs"]


def test_the_violation_is_measured_and_not_reported():
    m = ball("hinge", 1)
    certified_value(m)
    assert dro.compare_solvers(m, [], {"liar": Liar()})[0].violation == close(m.b.value + 3, 1e-4)


def test_failures_and_infeasibility_have_no_value():
    m = ball()
    m.impossible = pyo.Constraint(expr=m.risk.worst_case <= -1)
    table = dro.compare_solvers(m, "clarabel", "highs")
    assert [(run.status, math.isnan(run.value)) for run in table] == [("infeasible", True), ("error", True)]
    with pytest.raises(ValueError, match="backend is one of"):
        dro.compare_solvers(m, ["ipopt"])


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_a_linear_file_has_the_same_optimum_whatever_the_names(suffix, tmp_path):
    m, path = linear_model(), tmp_path / f"model.{suffix}"
    names = dro.export(m, path)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    assert highs.getObjectiveValue() == close(certified_value(m))
    found = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    assert {v.index(): found[name] for name, v in names.items() if v.parent_component() is m.n} == {
        key: close(k) for k, key in enumerate(TEXT)
    }
    assert names["w(0)"] is m.w[0]
    other = pytest.importorskip("gurobipy").read(str(path))
    other.optimize()
    assert other.ObjVal == close(pyo.value(m.obj), 1e-4)


@pytest.mark.parametrize("suffix", ["cbf", "ptf"])
def test_a_conic_file_reads_back(suffix, tmp_path):
    mosek = pytest.importorskip("mosek")
    m, path = ball(rows=24), tmp_path / f"model.{suffix}"
    m.n = pyo.Var(TEXT, domain=pyo.Binary)
    m.obj.expr = 3 - m.risk.worst_case + sum((2 + k) * m.n[key] for k, key in enumerate(TEXT))
    m.obj.sense = pyo.maximize
    names = dro.export(m, path)
    task = mosek.Task()
    task.readdata(str(path))
    kinds = [task.getdomaintype(task.getaccdomain(k)) for k in range(task.getnumacc())]
    assert kinds.count(mosek.domaintype.primal_exp_cone) == 4 * 24
    assert (task.getobjsense(), task.getcfix(), task.getnumintvar()) == (mosek.objsense.maximize, 3, len(TEXT))
    columns = [key if suffix == "cbf" else task.getvarnameindex(key)[1] for key in names]
    costs = {v.name: cost for v, cost in zip(names.values(), np.array(task.getc())[columns], strict=True)}
    assert [costs[m.n[key].name] for key in TEXT] == list(range(2, 2 + len(TEXT)))


def test_a_model_is_written_whole_or_not_at_all(tmp_path):
    with pytest.raises(dro.UnsupportedModelError, match="not linear"):
        dro.export(ball(), tmp_path / "model.lp")
    with pytest.raises(dro.UnsupportedModelError, match="'risk' cannot be written"):
        dro.export(intersection(), tmp_path / "model.cbf")
    with pytest.raises(ValueError, match="must end in"):
        dro.export(ball(), tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())
