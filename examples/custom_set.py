"""A new ambiguity set with its own separation: all reweightings that raise no row's probability above `cap` times."""

import numpy as np
import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import pyomo_dro as dro
from pyomo_dro.program import LossRows


class Reweighting(dro.RowGenerator):
    """min level + cap * mean(excess), with loss_i <= level + excess_i. Only the worst rows are ever built."""

    def __init__(self, arguments, cap):
        self.loss, self.arguments, self.mass = dro.LogLoss(), arguments, cap / arguments.size

    def first_rows(self, program):
        self.level = program.variables(start=1.0, lower=0)
        self.excess = program.variables(self.arguments.size, start=1.0, lower=0, local=True)
        return self.level + self.mass * self.excess.sum()

    def tight_value(self, values):
        worst_first = np.sort(self.loss.value(self.arguments(values)))[::-1]
        return np.clip(1 - self.mass * np.arange(len(worst_first)), 0, self.mass) @ worst_first

    def separate(self, values, tolerance):
        violations = self.rows(np.arange(self.arguments.size)).violation(values)
        worst = np.argsort(-violations)[: int(2 / self.mass)]
        return dro.Separation(self.tight_value(values), [self.rows(worst[violations[worst] > tolerance])])

    def rows(self, chosen):
        return LossRows(self.loss, self.arguments[chosen], self.level + self.excess[chosen], weight=self.mass)


class ReweightingBlockData(dro.AmbiguityBlockData):
    def build(self, *, loss, center, cap):
        super().build()

    def generator(self, inputs):
        center = self.arguments["center"]
        model, _ = self.arguments["loss"].linear_model(inputs, center, dro.Metric())
        return Reweighting(model.scores(center) * -center.signs, self.arguments["cap"])


ReweightingBlock = dro.declare_block(ReweightingBlockData)

if __name__ == "__main__":
    X, y = load_breast_cancer(return_X_y=True)
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(10), bounds=(-3, 3)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b)
    m.risk = ReweightingBlock(loss=m.loss, center=dro.Sample(scale(X[:, :10]), y), cap=4)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    pyo.assert_optimal_termination(pyo.SolverFactory("dro").solve(m, tee=True))
    print(f"Mean loss of the worst quarter of the rows: {m.risk.evaluate():.6f}")
