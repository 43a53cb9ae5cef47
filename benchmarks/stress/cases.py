"""Seeded random models with awkward data, and the same models as blocks."""

import math
from types import SimpleNamespace

import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro
from pyomo_dro import divergences

KINDS = ["ball"] * 9 + ["regression"] * 3 + ["categories"] * 3 + ["two balls"] * 2 + ["max-affine"] * 2 + ["draws"]
QUIRKS = ["scales", "duplicate rows", "duplicate column", "constant", "one class", "rare", "separable", "zero weights"]
NORMS = [1, 2, 2, math.inf, 1.5, 3]
REGRESSION = {
    "absolute": (dro.AdversarialAbsoluteLossBlock, {}),
    "epsilon": (dro.AdversarialEpsilonInsensitiveLossBlock, {"epsilon": 0.1}),
    "pinball": (dro.AdversarialPinballLossBlock, {"quantile": 0.8}),
    "huber": (dro.AdversarialHuberLossBlock, {"threshold": 1.0}),
}


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    case = SimpleNamespace(seed=seed, kind=pick(KINDS), quirks=[quirk for quirk in QUIRKS if rng.random() < 0.17])
    rows, columns = (
        (pick([6, 12, 20]), pick([1, 2, 3])) if case.kind == "two balls" else (pick([5, 30, 150]), pick([1, 4, 15]))
    )
    rows = 1001 if "rare" in case.quirks and case.kind == "ball" else rows
    X = rng.normal(size=(rows, columns))
    case.codes = rng.integers(3, size=(rows, 2)) if case.kind == "categories" else None
    score = X @ rng.normal(size=columns) + (0 if case.codes is None else case.codes[:, 0] - 1.0)
    score += 0 if "separable" in case.quirks else rng.logistic(size=rows)
    case.y = score if case.kind == "regression" else np.where(score > 0, 1, -1)
    if case.kind != "regression" and {"one class", "rare"} & set(case.quirks):
        case.y = np.where((score == score.max()) & ("one class" not in case.quirks), 1, -1)
    if "duplicate rows" in case.quirks:
        X[rows // 2 :] = X[: rows - rows // 2]
    if "duplicate column" in case.quirks:
        X[:, -1] = X[:, 0]
    if "constant" in case.quirks:
        X[:, columns // 2] = pick([0, 1, 7])
    if "scales" in case.quirks:
        X *= 10 ** rng.uniform(-6, 6, columns)
    case.X = pick([X, X, X.astype(np.float32), np.round(3 * X).astype(np.int64)])
    case.weights = np.ones(rows)
    if "zero weights" in case.quirks:
        case.weights[1:-1] = rng.random(rows - 2) * (rng.random(rows - 2) < 0.6)
    case.loss = pick(list(REGRESSION) if case.kind == "regression" else ["log", "log", "hinge", "smooth_hinge"])
    case.radius = pick([0, 10 ** rng.uniform(-6, 6), *10 ** rng.uniform(-4, 0, 4)])
    case.norm, case.label_cost = pick(NORMS), pick([0.2, 1, 10, math.inf])
    case.attack, case.attack_norm = pick([0, 0.01, 0.3]), pick(NORMS)
    case.side = pick(["none", "none", "signs", "box", "budget", "sphere", "lasso", "ridge"])
    if case.kind == "two balls":
        case.norm, case.label_cost, case.share, case.spare = 1, pick([0.2, 1, 10]), rng.random(), pick([0, 0.01, 0.3])
        distance = dro.wasserstein_distance(*centers(case), dro.Metric(1, case.label_cost))
        case.radii = [case.share * distance, (1 - case.share + case.spare) * distance]
    if case.kind == "max-affine":
        case.side, case.attack = "simplex", 0
    if case.kind == "draws":
        case.draws, case.strength, case.attack = 0.3 * rng.normal(size=(5, columns)), 10 ** rng.uniform(-3, 2), 0
    return case


def centers(case):
    y = None if case.kind == "max-affine" else case.y
    whole = dro.Sample(case.X, y, weights=case.weights, categories=case.codes)
    return [whole[: len(whole) // 3], whole[len(whole) // 3 :]] if case.kind == "two balls" else [whole]


def blocks(case):
    m, samples = pyo.ConcreteModel(), centers(case)
    m.w, m.b, m.g = (
        pyo.Var(range(case.X.shape[1])),
        pyo.Var(),
        pyo.Var([] if case.codes is None else list(np.ndindex(2, 3))),
    )
    linear = {"coef": m.w, "intercept": m.b, "attack_radius": case.attack, "attack_norm": case.attack_norm}
    if case.kind == "regression":
        block, settings = REGRESSION[case.loss]
        m.loss = block(**linear, **settings)
    elif case.kind == "max-affine":  # the CVaR at 20% of a portfolio's loss
        m.loss = dro.MaxAffineLossBlock(
            slopes=[[0] * len(m.w), [-5 * w for w in m.w.values()]], offsets=[m.b, -4 * m.b]
        )
    else:
        m.loss = dro.AdversarialLossBlock(function=case.loss, level_coef=m.g, **linear)
    metric = dro.Metric(case.norm, case.label_cost, category_cost=0.5)
    if case.kind == "two balls":
        m.risk = dro.IntersectionBallBlock(loss=m.loss, centers=samples, radii=case.radii, metric=metric)
    elif case.kind == "draws":
        kl = divergences.KL(case.strength)
        m.risk = dro.RegularizedAdversarialBlock(
            loss=m.loss, center=samples[0], divergence=kl, perturbations=case.draws
        )
    else:
        m.risk = dro.WassersteinBallBlock(loss=m.loss, center=samples[0], radius=case.radius, metric=metric)
    m.obj, total, squares = pyo.Objective(expr=m.risk.worst_case), sum(m.w.values()), sum(w**2 for w in m.w.values())
    m.w.setlb({"signs": 0, "simplex": 0, "box": -1}.get(case.side))
    m.w.setub({"box": 1}.get(case.side))
    if case.side in ("budget", "simplex", "sphere"):
        m.side = pyo.Constraint(expr=squares <= 2 if case.side == "sphere" else total == 1)
    if case.side == "lasso":
        m.size = dro.NormBlock(of=m.w, norm=1)
        m.obj.expr += 0.01 * m.size.bound
    if case.side == "ridge":
        m.obj.expr += 0.01 * squares
    return m
