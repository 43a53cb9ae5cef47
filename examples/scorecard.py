"""A sparse scorecard: the robust logistic model that uses at most k features, proven best.

The data is scikit-learn's copy of the Wisconsin diagnostic breast cancer set (Wolberg, Street and Mangasarian).
"""

import argparse

import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer

import pyomo_dro as dro

LARGEST = 10
"""No coefficient of a standardised feature may exceed this."""


def scorecard(sample, most_features):
    m = pyo.ConcreteModel()
    m.features = pyo.Set(initialize=list(sample.columns))
    m.w = pyo.Var(m.features)
    m.b = pyo.Var()
    m.used = pyo.Var(m.features, domain=pyo.Binary)
    m.upper = pyo.Constraint(m.features, rule=lambda m, name: m.w[name] <= LARGEST * m.used[name])
    m.lower = pyo.Constraint(m.features, rule=lambda m, name: m.w[name] >= -LARGEST * m.used[name])
    m.few = pyo.Constraint(expr=sum(m.used.values()) <= most_features)
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=0.05)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=sample, radius=0.01)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=3, help="the most that the scorecard may use")
    parser.add_argument("--short", action="store_true", help="choose among the first 6 features, not the first 10")
    options = parser.parse_args()
    data = load_breast_cancer()
    X, malignant = data.data[:, : 6 if options.short else 10], data.target == 0
    m = scorecard(dro.Sample((X - X.mean(axis=0)) / X.std(axis=0), malignant), options.features)
    results = pyo.SolverFactory("dro").solve(m)
    pyo.assert_optimal_termination(results)
    print("Log-odds of a malignant tumour, per standard deviation")
    for column in m.features:
        if m.used[column].value:
            print(f"  {data.feature_names[column]:<24}{m.w[column].value:+.2f}")
    print(f"  {'intercept':<24}{m.b.value:+.2f}")
    print(
        f"Worst-case log loss {results.problem.upper_bound:.6f}; no choice is below {results.problem.lower_bound:.6f}"
    )


if __name__ == "__main__":
    main()
