"""Whole cases of 50 products for one warehouse, against one Wasserstein ball over all their demands."""

import argparse

import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro

CASE = 12


def main(count):
    rng, products = np.random.default_rng(0), range(count)
    typical = rng.uniform(30, 120, count)
    season = rng.lognormal(0, 0.15, (40, 1))
    demand = dro.Sample(np.minimum(rng.poisson(typical * season), 2 * typical))
    holding, shortage = rng.uniform(0.5, 1.5, count), rng.uniform(2, 6, count)

    m = pyo.ConcreteModel()
    m.cases = pyo.Var(products, domain=pyo.NonNegativeIntegers)
    m.space = pyo.Constraint(expr=sum(m.cases.values()) <= round(1.1 * typical.sum() / CASE))
    m.cost = dro.MaxAffineLossBlock(
        products,
        slopes=lambda m, p: [{p: -holding[p]}, {p: shortage[p]}],
        offsets=lambda m, p: [holding[p] * CASE * m.cases[p], -shortage[p] * CASE * m.cases[p]],
    )
    m.total = dro.SumLossBlock(terms=m.cost)
    m.risk = dro.WassersteinBallBlock(
        loss=m.total,
        center=demand,
        radius=5 * count,
        metric=dro.Metric(norm=1),
        support=dro.Polyhedron(lower=0, upper=2 * typical),
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    results = pyo.SolverFactory("dro").solve(m)
    pyo.assert_optimal_termination(results)

    worst = m.risk.worst_case_distribution()
    print(f"worst-case cost between {results.problem.lower_bound:.2f} and {results.problem.upper_bound:.2f}")
    print(f"{'product':>7} {'order':>6} {'mean demand':>12} {'in the worst case':>18}")
    for p in np.argsort(-shortage)[:6].tolist():
        means = (sample.weights @ sample.X[:, p] for sample in (demand, worst))
        print("{:>7} {:>6.0f} {:>12.1f} {:>18.1f}".format(p, CASE * m.cases[p].value, *means))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="8 products")
    main(8 if parser.parse_args().short else 50)
