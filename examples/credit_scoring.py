"""A credit score on a table with categories, where applicants may misreport some answers more easily than others.

The applications are simulated.
"""

import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pyomo_dro import AdversarialLogLossBlock, Metric, Sample, WassersteinBallBlock

rng, count = np.random.default_rng(0), 800
applications = pd.DataFrame(
    {
        "income": rng.normal(size=count),
        "age": rng.normal(size=count),
        "housing": rng.choice(np.array(["own", "rent", "family", None]), count),
        "purpose": rng.choice(["car", "education", "business"], count),
        "history": rng.choice(["clean", "late", "default"], count, p=[0.6, 0.3, 0.1]),
    }
)
odds = (
    -1.2 * applications["income"]
    + applications["history"].map({"clean": -1.5, "late": 0.0, "default": 1.5})
    + 0.8 * (applications["purpose"] == "business")
    - 0.8 * (applications["housing"] == "own")
)
applications["outcome"] = np.where(odds + rng.logistic(size=count) > 0, "default", "repaid")

center = Sample.from_frame(applications, "outcome", positive="default")
metric = Metric(
    label_cost=5,
    feature_cost={"income": 1, "age": math.inf},  # age and credit history are verified
    category_cost={"housing": 0.3, "purpose": 0.1, "history": math.inf},
)

m = pyo.ConcreteModel()
m.w, m.b, m.points = pyo.Var(list(center.columns)), pyo.Var(), pyo.Var(center.levels)
m.loss = AdversarialLogLossBlock(
    coef=m.w, intercept=m.b, level_coef=m.points, attack_radius=0.1, attack_scale={"income": 1, "age": 0}
)
m.risk = WassersteinBallBlock(loss=m.loss, center=center, radius=0.02, metric=metric)
m.no_reward_for_silence = pyo.Constraint(expr=m.points["housing", None] >= m.points["housing", "rent"])
m.obj = pyo.Objective(expr=m.risk.worst_case)
results = pyo.SolverFactory("dro").solve(m)

print(f"{results.solver.termination_condition} after {results.dro.rounds} rounds: worst-case loss {m.obj():.4f}\n")
for name, variable in [*m.w.items(), *m.points.items()]:
    print(f"{name!s:<28} {variable.value:>7.3f}")
worst = m.risk.worst_case_distribution().to_frame()
shares = {
    "data": applications["purpose"].value_counts(normalize=True),
    "worst case": worst.groupby("purpose")["weight"].sum(),
}
print(f"\n{pd.DataFrame(shares).round(3)}")
