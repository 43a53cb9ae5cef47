"""A mean-CVaR portfolio from few observations, and how it fares on fresh ones as the radius grows.

The market is the one of Mohajerin Esfahani and Kuhn (2018): riskier assets return more, and share one factor.
"""

import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro

ASSETS, TAIL, AVERSION = 10, 0.2, 10.0


def returns(rng, count):
    rank = np.arange(1, ASSETS + 1)
    return np.maximum(rng.normal(0, 0.02, (count, 1)) + rng.normal(0.03 * rank, 0.025 * rank, (count, ASSETS)), -1)


def main():
    rng = np.random.default_rng(0)
    m = pyo.ConcreteModel()
    m.share = pyo.Var(range(ASSETS), domain=pyo.NonNegativeReals)
    m.invested = pyo.Constraint(expr=sum(m.share.values()) == 1)
    m.loss = dro.MaxAffineLossBlock(slopes=[[-share for share in m.share.values()]], offsets=[0])
    m.cost = dro.CVaRLossBlock(loss=m.loss, tail=TAIL, weight=AVERSION, mean_weight=1)
    m.radius = pyo.Param(initialize=0, mutable=True)
    shared = {"loss": m.cost, "metric": dro.Metric(norm=1), "support": dro.Polyhedron(lower=-1)}
    m.risk = dro.WassersteinBallBlock(center=dro.Sample(returns(rng, 30)), radius=m.radius, **shared)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    # A ball of radius 0 that no constraint uses only measures.
    m.fresh = dro.WassersteinBallBlock(center=dro.Sample(returns(rng, 20_000)), radius=0, **shared)

    print(f"{'radius':>8} {'promised':>9} {'fresh data':>11}  shares")
    for radius in (0, 0.003, 0.01, 0.03, 0.3):
        m.radius = radius
        pyo.assert_optimal_termination(pyo.SolverFactory("dro").solve(m))
        shares = " ".join(f"{share.value:.2f}" for share in m.share.values())
        print(f"{radius:>8} {m.risk.worst_case.value:>9.3f} {m.fresh.worst_case.value:>11.3f}  {shares}")


if __name__ == "__main__":
    main()
