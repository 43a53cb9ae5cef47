"""The same cases with every scenario written out: in CVXPY to optimise, and in NumPy to recompute a given point."""

import itertools
import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.special import logsumexp

from tests.support import CVXPY_LOSSES, LOSSES, dual

PHI = CVXPY_LOSSES | {
    "absolute": cp.abs,
    "epsilon": lambda r: cp.pos(cp.abs(r) - 0.1),
    "pinball": lambda r: cp.maximum(0.8 * r, -0.2 * r),
    "huber": lambda r: cp.huber(r) / 2,
}


class Literal:
    def __init__(self, case):
        self.case, self.X = case, case.X.astype(float)
        self.w, self.b, self.g = cp.Variable(self.X.shape[1]), cp.Variable(), cp.Variable(6)
        self.slope = cp.norm(self.w, dual(case.norm))
        self.attack = case.attack * cp.norm(self.w, dual(case.attack_norm))
        self.penalty = {"lasso": 0.01 * cp.norm1(self.w), "ridge": 0.01 * cp.sum_squares(self.w)}.get(
            case.side, cp.Constant(0)
        )
        self.sides = {
            "signs": [self.w >= 0],
            "box": [cp.abs(self.w) <= 1],
            "budget": [cp.sum(self.w) == 1],
            "simplex": [cp.sum(self.w) == 1, self.w >= 0],
            "sphere": [cp.sum_squares(self.w) <= 2],
        }.get(case.side, [])
        self.p = case.weights / case.weights.sum()
        self.closed_form = self._closed_form()
        if self.closed_form is None:
            self._scenarios()

    def _closed_form(self):
        case, scores = self.case, self.X @ self.w
        if case.kind == "regression":
            size, residuals = cp.Variable(), case.y - scores - self.b
            self.sizes = [(size, self.attack)]
            losses = cp.maximum(PHI[case.loss](residuals + size), PHI[case.loss](residuals - size))
            rate = case.radius * (0.8 if case.loss == "pinball" else 1)
            return self.p @ losses + rate * cp.maximum(self.slope, 1 / case.label_cost)
        self.sizes = []
        if case.kind == "max-affine":
            return self.b + 5 * self.p @ cp.pos(-scores - self.b) + 5 * case.radius * self.slope
        if case.kind == "draws":
            self.arguments = [-cp.multiply(case.y, (self.X + draw) @ self.w + self.b) for draw in case.draws]
            losses = cp.vstack([PHI[case.loss](argument) for argument in self.arguments])
            return case.strength * (self.p @ cp.log_sum_exp(losses / case.strength, axis=0) - math.log(5))
        return None

    def _scenarios(self):
        """For the 1-norm on two balls, a worst scenario takes each coordinate from one of the pair."""
        case, X, count = self.case, self.X, len(self.X)
        if case.kind == "two balls":
            self.radii, cut = np.array(case.radii), count // 3
            self.p = np.concatenate([part / part.sum() for part in np.split(case.weights, [cut])])
            corners = list(itertools.product([False, True], repeat=X.shape[1]))
            rows = [
                ((i, j), np.where(c, X[j], X[i]), None) for i in range(cut) for j in range(cut, count) for c in corners
            ]
        else:
            self.radii, changes = np.array([case.radius]), [None] if case.codes is None else list(np.ndindex(3, 3))
            rows = [((i,), X[i], levels) for i in range(count) for levels in changes]
        table = []
        for (ends, x, levels), label in itertools.product(rows, (-1, 1)):
            costs = [
                np.abs(x - X[i]).sum()
                + (case.label_cost if label != case.y[i] else 0)
                + (0 if levels is None else 0.5 * (levels != case.codes[i]).sum())
                for i in ends
            ]
            if max(costs) < math.inf and self.p[list(ends)].all() and (self.radii.any() or not any(costs)):
                table.append(
                    (ends, x, label, costs, np.zeros(6) if levels is None else np.eye(3)[list(levels)].ravel())
                )
        ends, features, labels, self.costs, indicators = map(np.array, zip(*table, strict=True))
        self.owners = sp.csr_array(
            (np.ones(ends.size), ends.ravel(), ends.shape[1] * np.arange(len(ends) + 1)), (len(ends), count)
        )
        self.arguments = self.attack - cp.multiply(labels, features @ self.w + self.b + indicators @ self.g)

    def problem(self):
        constraints = self.sides + [needed <= size for size, needed in self.sizes]
        if self.closed_form is not None:
            return cp.Problem(cp.Minimize(self.closed_form + self.penalty), constraints)
        prices, potentials = cp.Variable(len(self.radii), nonneg=True), cp.Variable(len(self.p))
        constraints.append(PHI[self.case.loss](self.arguments) <= self.owners @ potentials + self.costs @ prices)
        constraints += [self.slope <= cp.sum(prices)] if self.radii.any() else []
        return cp.Problem(cp.Minimize(self.radii @ prices + self.p @ potentials + self.penalty), constraints)

    def true_value(self):
        """The objective at the variables' values, from nature's side; infinite if a side constraint fails."""
        case = self.case
        if any(np.max(side.violation()) > 1e-6 * max(1, 0.01 * np.abs(self.w.value).max()) for side in self.sides):
            return math.inf
        for size, needed in self.sizes:
            size.value = needed.value
        if case.kind == "draws":
            losses = LOSSES[case.loss](np.array([argument.value for argument in self.arguments]))
            return self.penalty.value + case.strength * self.p @ logsumexp(losses / case.strength, axis=0, b=0.2)
        if self.closed_form is not None:
            return self.penalty.value + self.closed_form.value
        # Masses on the scenarios, in units of 1/scale, and a last variable for the budget that goes to endless travel.
        travel = self.slope.value if self.radii.any() else 0.0
        losses, scale = np.append(LOSSES[case.loss](self.arguments.value), travel), 1e3
        found = linprog(
            -losses,
            A_ub=np.column_stack([self.costs.T, np.ones(len(self.radii))]),
            b_ub=scale * self.radii * (1 + 1e-15),
            A_eq=sp.hstack([self.owners.T, sp.csr_array((len(self.p), 1))]),
            b_eq=scale * self.p,
            options={"dual_feasibility_tolerance": 1e-10, "time_limit": 20},
        )
        return self.penalty.value - found.fun / scale if found.status == 0 else math.nan
