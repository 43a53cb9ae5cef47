"""Dispatch with wind: a schedule, reserves, and an affine policy that shares out the forecast errors.

Generator g delivers ``output[g] - sum_f response[g, f] * error[f]``. A joint chance constraint keeps every response
within the reserves bought, and the flow from the north within the line's limit.
"""

import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro

# capacity in MW, price of energy, price of reserve, whether it is in the north
GENERATORS = {"coal": (200, 20, 9, True), "gas": (150, 35, 4, False), "peaker": (80, 60, 2, False)}
FORECAST = {0: 60.0, 1: 40.0}  # wind farm 0 is in the north, and all demand in the south
DEMAND, LINE, TAIL = 380, 230, 0.05


def errors(rng, count):
    return np.clip(rng.multivariate_normal([0, 0], [[100, 30], [30, 49]], count), -40, 40)


def dispatch(history, radius):
    m, north = pyo.ConcreteModel(), [g for g, data in GENERATORS.items() if data[3]]
    m.G, m.F = pyo.Set(initialize=list(GENERATORS)), pyo.Set(initialize=list(FORECAST))
    m.output, m.up, m.down = (pyo.Var(m.G, domain=pyo.NonNegativeReals) for _ in range(3))
    m.response = pyo.Var(m.G, m.F, bounds=(0, 1))
    m.balance = pyo.Constraint(expr=sum(m.output.values()) + sum(FORECAST.values()) == DEMAND)
    m.covered = pyo.Constraint(m.F, rule=lambda m, f: sum(m.response[g, f] for g in m.G) == 1)
    m.ceiling = pyo.Constraint(m.G, rule=lambda m, g: m.output[g] + m.up[g] <= GENERATORS[g][0])
    m.floor = pyo.Constraint(m.G, rule=lambda m, g: m.output[g] >= m.down[g])

    rows = [({f: -m.response[g, f] for f in m.F}, -m.up[g]) for g in m.G]
    rows += [({f: m.response[g, f] for f in m.F}, -m.down[g]) for g in m.G]
    flow = {f: int(f == 0) - sum(m.response[g, f] for g in north) for f in m.F}
    rows.append((flow, sum(m.output[g] for g in north) + FORECAST[0] - LINE))
    m.secure = dro.ChanceConstraintBlock(
        slopes=[slope for slope, _ in rows],
        offsets=[offset for _, offset in rows],
        tail=TAIL,
        center=dro.Sample(history),
        radius=radius,
        metric=dro.Metric(norm=1),
        support=dro.Polyhedron(lower=-40, upper=40),
    )
    m.cost = pyo.Objective(
        expr=sum(data[1] * m.output[g] + data[2] * (m.up[g] + m.down[g]) for g, data in GENERATORS.items())
    )
    pyo.assert_optimal_termination(pyo.SolverFactory("dro").solve(m))
    slopes = np.array([[pyo.value(slope[f]) for f in m.F] for slope, _ in rows])
    return pyo.value(m.cost), slopes, np.array([pyo.value(offset) for _, offset in rows])


def main():
    rng = np.random.default_rng(1)
    history, fresh = errors(rng, 25), errors(rng, 100_000)
    print(f"{'radius':>6} {'cost':>8}  failures on fresh errors (allowed: {TAIL:.0%})")
    for radius in (0, 0.1, 0.3, 1):
        cost, slopes, offsets = dispatch(history, radius)
        print(f"{radius:>6} {cost:>8.0f}  {((fresh @ slopes.T + offsets).max(axis=1) > 1e-4).mean():.1%}")


if __name__ == "__main__":
    main()
