"""The Pyomo model behind an estimator, and its certified solution."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from pyomo_dro.arrays import Matrix, Vector, to_dense
from pyomo_dro.blocks.norm import NormBlock
from pyomo_dro.estimators.features import Features
from pyomo_dro.estimators.units import Units
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import by_column


class NotCertifiedError(RuntimeError):
    """The solver's bounds did not certify a fit."""


class Fit(NamedTuple):
    """One linear model, in the user's units."""

    coef: Vector
    level_coef: Vector
    intercept: float
    worst_case: float
    results: Any


@dataclass
class Design:
    """What an estimator's settings and training rows say about its columns, in standardised units."""

    columns: list[Hashable]
    units: Units
    feature_cost: Vector
    attack_scale: Vector
    levels: list[tuple[Hashable, Hashable]]
    shares: Vector
    """Each level's probability."""

    @staticmethod
    def of(estimator: Any, features: Features, weights: Vector, auxiliary: Any) -> Design:
        """Auxiliary rows add levels, and set the units only of columns that are constant without them."""
        columns, real = estimator.numeric_columns_, np.flatnonzero(~auxiliary)
        units = Units.of(features.numbers[real], weights[real], estimator.fit_intercept)
        if auxiliary.any() and columns:
            constant = _is_constant(features.numbers[real])
            units.spread[constant] = Units.of(features.numbers, weights, False).spread[constant]
        cost, scale = np.ones(len(columns)), 1.0 if estimator.attack_scale is None else estimator.attack_scale
        if estimator.feature_cost is not None:
            cost = units.spread * by_column(estimator.feature_cost, columns, "feature_cost", numbers.positive)
        elif not estimator.fit_intercept:  # a column of ones is the user's own intercept, and nature cannot move it
            cost[_is_constant(features.numbers) & (to_dense(features.numbers[:1])[0] != 0)] = math.inf
        scale = by_column(scale, columns, "attack_scale", numbers.nonnegative) / units.spread
        levels = [] if features.coded is None else features.coded.levels()
        shares = weights[real] @ features.indicators(levels)[real] / weights[real].sum() if levels else np.zeros(0)
        return Design(columns, units, cost, scale, levels, shares)


def _is_constant(X: Matrix) -> Any:
    return abs(X[1:] - X[:-1]).sum(axis=0) == 0


def linear_model(design: Design, fit_intercept: bool, origin: float = 0.0, unit: float = 1.0) -> Any:
    """The variables, and `coef`, `level_coef` and `intercept` in the user's units.

    The variables give the standardised score ``(score - origin) / unit`` of a standardised row.
    """
    m = pyo.ConcreteModel("robust linear model")
    m.w, m.g, m.b = pyo.Var(range(len(design.columns))), pyo.Var(design.levels), pyo.Var()
    if not fit_intercept:
        m.b.fix(0)
    factors = (unit / design.units.spread).tolist()
    coef = [factor * w for factor, w in zip(factors, m.w.values(), strict=True)]
    m.coef = pyo.Expression(design.columns, initialize=dict(zip(design.columns, coef, strict=True)))
    m.level_coef = pyo.Expression(design.levels, initialize={level: unit * m.g[level] for level in design.levels})
    shift = pyo.quicksum(mean * term for mean, term in zip(design.units.origin.tolist(), coef, strict=True))
    m.intercept = pyo.Expression(expr=origin + unit * m.b - shift)
    return m


def complete(m: Any, estimator: Any) -> None:
    """Add the objective to a model that has `risk`, and then whatever the user adds."""
    lasso_shares = {"l1": 1.0, "l2": 0.0, "elasticnet": estimator.l1_ratio}
    total, coefficients = m.risk.worst_case, [*m.w.values(), *m.g.values()]
    if estimator.penalty is not None:
        if estimator.penalty not in lasso_shares:
            raise ValueError(f"penalty must be None or one of {list(lasso_shares)}, not {estimator.penalty!r}.")
        strength = numbers.nonnegative(estimator.penalty_strength, "penalty_strength")
        share = fraction(lasso_shares[estimator.penalty], "l1_ratio")
        if strength * share:
            m.lasso = NormBlock(of=coefficients, norm=1)
            total = total + strength * share * m.lasso.bound
        if strength * (1 - share):
            m.ridge = NormBlock(of=coefficients, norm=2)
            total = total + strength * (1 - share) / 2 * m.ridge.bound**2
    m.objective = pyo.Objective(expr=total)
    if estimator.constraints is not None:
        if not callable(estimator.constraints):
            raise TypeError("constraints must be a function that takes the Pyomo model and adds to it.")
        returned = estimator.constraints(m)
        if returned is not None and returned is not m:
            raise TypeError("constraints must add to the model, as in m.limit = pyo.Constraint(...), and return None.")


def certified_fit(
    m: Any, design: Design, options: Any, origin: float = 0.0, unit: float = 1.0, solver: Any = None
) -> Fit:
    """`origin` and `unit` are those given to `linear_model`. A `solver` that solved `m` before starts warm."""
    results = (solver or pyo.SolverFactory("dro")).solve(m, options=options, warmstart=True)
    if not pyo.check_optimal_termination(results):
        bounds = results.problem.lower_bound, results.problem.upper_bound
        known = f" The optimum lies between {bounds[0]:.9g} and {bounds[1]:.9g}." * all(map(math.isfinite, bounds))
        raise NotCertifiedError(f"The fit is not certified. {results.solver.termination_message}{known}")
    coef = unit * np.array([w.value for w in m.w.values()], float) / design.units.spread
    level_coef = unit * np.array([g.value for g in m.g.values()], float)
    intercept = float(origin + unit * m.b.value - coef @ design.units.origin)
    return Fit(coef, level_coef, intercept, float(m.risk.worst_case.value), results)


def fraction(number: Any, name: str) -> float:
    value = numbers.current(number, name)
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, but is {value}.")
    return value
