"""Every loss, set and norm through each interface: ``python -m benchmarks.sweep [--inputs ...] [--models ...]``.

A cell has the seconds for the norms 1, 2 and inf, end to end. "refused" is a stated limit or a combination that does
not exist. A star marks a solve that ended without a certificate, as after 20 s or an estimator's 50 rounds.
"""

import argparse
import gc
import math
import time
from functools import partial

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

import pyomo_dro as dro
from benchmarks.common import ATTACK, RADIUS
from pyomo_dro import divergences
from pyomo_dro.estimators import NotCertifiedError, RobustClassifier, RobustRegressor

INPUTS = {"tiny": (60, 8), "tall": (20_000, 20), "wide": (80, 2000), "sparse": (5000, 500)}
FOR_TWO_BALLS = {"tiny": (60, 8), "tall": (2000, 20), "wide": (80, 200), "sparse": (500, 100)}
NORMS = (1, 2, math.inf)
REAL_ROWS, DRAWS, SECONDS = 30, 8, 20
REGRESSION = {
    "absolute": dro.AdversarialAbsoluteLossBlock,
    "huber": dro.AdversarialHuberLossBlock,
    "pinball": partial(dro.AdversarialPinballLossBlock, quantile=0.8),
    "epsilon_insensitive": partial(dro.AdversarialEpsilonInsensitiveLossBlock, epsilon=0.1),
}
DIVERGENCES = {"KL": divergences.KL(0.1), "chi-squared": divergences.ChiSquared(0.1), "CVaR": divergences.CVaR(0.25)}


def make_input(name, model=""):
    """Features and a numeric target, whose sign is the label."""
    rng, shape = np.random.default_rng(11), (FOR_TWO_BALLS if model.startswith("two") else INPUTS)[name]
    X = rng.normal(size=shape)
    if name == "sparse":
        X = sp.random_array(shape, density=0.02, format="csr", rng=rng, data_sampler=rng.standard_normal)
    scores = X @ rng.normal(size=shape[1])
    return X, 2 * scores / scores.std() + rng.logistic(size=shape[0])


def linear(X):
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(X.shape[1])), pyo.Var()
    return m, {"coef": m.w, "intercept": m.b}


def on_ball(loss, X, target, norm):
    (m, model), y = linear(X), target if loss in REGRESSION else target > 0
    block = REGRESSION.get(loss, partial(dro.AdversarialLossBlock, function=loss))
    m.loss = block(**model, attack_radius=ATTACK, attack_norm=norm)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(X, y), radius=RADIUS, metric=dro.Metric(norm))
    return m


def two_balls(m, X, y, norm, **options):
    """A few real rows beside all the others."""
    parts = slice(REAL_ROWS), slice(REAL_ROWS, None)
    centers, metric = [dro.Sample(X[part], None if y is None else y[part]) for part in parts], dro.Metric(norm)
    radii = RADIUS + np.array([0.05, 0.95]) * dro.wasserstein_distance(*centers, metric)
    m.risk = dro.IntersectionBallBlock(loss=m.loss, centers=centers, radii=radii, metric=metric, **options)
    return m


def on_two_balls(loss, approximation, X, target, norm):
    m, model = linear(X)
    m.loss = dro.AdversarialLossBlock(function=loss, **model, attack_radius=ATTACK, attack_norm=norm)
    return two_balls(m, X, target > 0, norm, approximation=approximation)


def portfolio(balls, X, target, norm):
    m, returns = pyo.ConcreteModel(), 0.05 * X
    m.x = pyo.Var(range(X.shape[1]), domain=pyo.NonNegativeReals)
    m.invested = pyo.Constraint(expr=pyo.quicksum(m.x.values()) == 1)
    m.shortfall = dro.MaxAffineLossBlock(slopes=[[-x for x in m.x.values()]], offsets=[0])
    m.loss = dro.CVaRLossBlock(loss=m.shortfall, tail=0.2, weight=1, mean_weight=1)
    if balls == 2:
        return two_balls(m, returns, None, norm)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(returns), radius=RADIUS, metric=dro.Metric(norm))
    return m


def regularized(name, X, target, norm):
    (m, model), center = linear(X), dro.Sample(X, target > 0)
    m.loss = dro.AdversarialLogLossBlock(**model)
    for w in m.w.values():  # a few draws do not keep a wide model from separating
        w.bounds = (-1, 1)
    if name in DIVERGENCES:
        noise = {"divergence": DIVERGENCES[name], "radius": 0.1, "norm": norm, "draws": DRAWS}
        m.risk = dro.RegularizedAdversarialBlock(loss=m.loss, center=center, **noise)
    elif norm == 2:
        m.risk = dro.SinkhornBallBlock(
            loss=m.loss, center=center, radius=0.02 * X.shape[1], regularization=0.01, draws=DRAWS
        )
    else:
        raise dro.UnsupportedModelError("The Sinkhorn ball has no norm to choose.")
    return m


def classifier(loss, approximation, X, target, norm):
    settings = {"label_cost": 1.0, "norm": norm, "attack_radius": ATTACK, "attack_norm": norm}
    estimator = RobustClassifier(loss, radius=RADIUS, solver_options={"max_rounds": 50}, **settings)
    if approximation is None:
        return estimator.fit(X, target > 0)
    estimator.set_params(approximation=approximation, auxiliary_share=0.05)
    return estimator.fit(X, target > 0, auxiliary=np.arange(len(target)) >= REAL_ROWS)


def regressor(loss, X, target, norm):
    settings = {"label_cost": 1.0, "norm": norm, "attack_radius": ATTACK, "attack_norm": norm, "quantile": 0.8}
    return RobustRegressor(loss, radius=RADIUS, **settings).fit(X, target)


MARGIN = ("log", "hinge", "smooth_hinge")
PAIRS = [("log", "exact"), ("log", "affine"), ("log", "static"), ("hinge", "exact"), ("smooth_hinge", "exact")]
MODELS = {
    **{f"ball, {loss}": (partial(on_ball, loss), partial(classifier, loss, None)) for loss in MARGIN},
    **{f"ball, {loss}": (partial(on_ball, loss), partial(regressor, loss)) for loss in REGRESSION},
    "ball, max-affine": (partial(portfolio, 1), None),
    **{f"two balls, {', '.join(pair)}": (partial(on_two_balls, *pair), partial(classifier, *pair)) for pair in PAIRS},
    "two balls, max-affine": (partial(portfolio, 2), None),
    **{f"draws, {name}": (partial(regularized, name), None) for name in [*DIVERGENCES, "Sinkhorn"]},
}


def finished(build, *arguments):
    m = build(*arguments)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def solved(build, *arguments):
    return pyo.check_optimal_termination(pyo.SolverFactory("dro").solve(finished(build, *arguments), timelimit=SECONDS))


def expanded(build, *arguments):
    pyo.TransformationFactory("dro.expand").apply_to(finished(build, *arguments))
    return True


def cell(route, data):
    times = []
    for norm in NORMS:
        gc.collect()  # else a model pays for freeing the one before
        started = time.perf_counter()
        try:
            mark = "" if route(*data, norm) else "*"
        except NotCertifiedError:
            times.append(f"{time.perf_counter() - started:.2g}*")
        except dro.UnsupportedModelError:
            times.append("refused")
        else:
            times.append(f"{time.perf_counter() - started:.2g}{mark}")
    return " ".join(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS), choices=list(INPUTS))
    parser.add_argument("--models", default="", help="Only the models whose names hold this text.")
    parser.add_argument("--routes", nargs="+", default=["blocks", "estimator", "expansion"])
    options = parser.parse_args()
    for build, estimator in (MODELS["ball, log"], MODELS["two balls, log, static"]):  # imports stay out of the times
        solved(build, *make_input("tiny"), 2), estimator(*make_input("tiny"), 2)
    print("| Input | Model |", " | ".join(options.routes), "|")
    for name in options.inputs:
        for model, (build, estimator) in MODELS.items():
            if options.models in model:
                data = make_input(name, model)
                routes = {
                    "blocks": partial(solved, build),
                    "estimator": estimator,
                    "expansion": partial(expanded, build),
                }
                if model.startswith("two") and name != "tiny":
                    routes["expansion"] = None  # it has rows for every pair, and takes minutes
                cells = [cell(routes[route], data) if routes[route] else "" for route in options.routes]
                print(f"| {name} | {model} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
