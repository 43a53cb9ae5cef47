"""The methods under comparison, and how validation chooses their parameters."""

import math
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pyomo.environ as pyo
from scipy.spatial.distance import cdist

import pyomo_dro as dro
from pyomo_dro.scoring import Attack, class_losses, misclassified

METRIC = dro.Metric(norm=2, label_cost=2.0)
FOLDS = 5
RADII = (0.004, 0.015, 0.06, 0.25)
SHARES = (0.25, 0.6, 0.9)
OVERLAP = {"static": 0.0, "exact": 0.05}
"""By how much the radii of an intersection exceed the distance between the centres, as a part of the first."""
GAP, ROUGH_GAP = 1e-3, 1e-2
MOST_ROUNDS = 40
BOUND = 100.0
"""On the coefficients at radius 0, where separable rows would have no minimiser."""


class Setting(NamedTuple):
    """One ball around a mixture with `share` on the real rows, or an intersection if it has an `approximation`.

    The first radius of an intersection is `radius` plus `reach` times the distance between the centres.
    """

    attack: float
    radius: float = 0.0
    share: float = 1.0
    approximation: str | None = None
    reach: float = 0.0


class Fit(NamedTuple):
    coef: np.ndarray
    intercept: float
    status: str
    lower: float
    upper: float


def fit(setting, real, synthetic, gap=GAP):
    m = pyo.ConcreteModel()
    bounds = None if setting.radius or setting.reach else (-BOUND, BOUND)
    m.w, m.b = pyo.Var(list(real.columns), bounds=bounds), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=setting.attack, attack_norm=2)
    if setting.approximation is None:
        center = {1: real, 0: synthetic}.get(setting.share) or dro.mixture(real, synthetic, setting.share)
        m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=setting.radius, metric=METRIC)
    else:
        distance = dro.wasserstein_distance(real, synthetic, METRIC)
        first = setting.radius + setting.reach * distance
        radii = [first, max(distance - first, 0) + OVERLAP[setting.approximation] * first]
        m.risk = dro.IntersectionBallBlock(
            loss=m.loss, centers=[real, synthetic], radii=radii, metric=METRIC, approximation=setting.approximation
        )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    results = pyo.SolverFactory("dro").solve(m, options={"gap": gap, "max_rounds": MOST_ROUNDS})
    status = str(results.solver.termination_condition)
    coef = np.array([pyo.value(entry) for entry in m.w.values()])
    return Fit(coef, pyo.value(m.b), status, results.problem.lower_bound, results.problem.upper_bound)


def under_attack(model, rows, attack):
    """Whether each row can be misclassified, and its worst log loss."""
    scores = rows.X @ model.coef + model.intercept
    judged = (scores[:, None], model.coef[None], (-1, 1), rows.y, Attack(attack, 2, np.ones(len(model.coef))))
    return misclassified(*judged), class_losses(*judged, "log")


def static_slack(model, ball, real, synthetic):
    """If positive, the static bound equals the worst case on `ball` near `model`, for every second radius.

    The static adversary pays the second ball only ``slope * length`` for a pair of rows, so on a cheapest plan it
    saves the mean of ``(1 - slope) * length``. The first ball's worst case adds at most the first radius to its bill,
    and the second radius is at least the distance less the first. Rows whose label flips may save nothing.
    """
    lengths = cdist(real.X, synthetic.X).min(axis=1)
    _, losses = under_attack(model, real, ball.attack)
    savings = np.sort(np.exp(-losses) * lengths)[::-1]  # the log loss's slope is 1 - exp(-loss)
    flipped = math.ceil(len(real) * ball.radius / METRIC.label_cost)
    return savings[flipped:].sum() / len(real) - 2 * ball.radius


class Trial:
    """One draw of real and synthetic rows with labels of -1 and +1. Its fits are kept in a file in `cache`.

    In validation, an intersection sees only the first `thinned` synthetic rows.
    """

    def __init__(self, real, synthetic, cache, thinned):
        self.real, self.synthetic, self.thinned = real, synthetic, synthetic[:thinned]
        folds = np.argsort(np.argsort(real.y, kind="stable")) % FOLDS
        self.folds = [(real[folds != fold], real[folds == fold]) for fold in range(FOLDS)]
        fixed = (METRIC.norm, METRIC.label_cost, FOLDS, OVERLAP, MOST_ROUNDS)
        self.path = Path(cache, joblib.hash([real.X, real.y, synthetic.X, synthetic.y, fixed]) + ".pkl")
        self.kept = joblib.load(self.path) if self.path.exists() else {}
        self.used = {}

    def fitted(self, setting, fold=None):
        rough = fold is not None and setting.approximation is not None
        synthetic, gap = (self.thinned, ROUGH_GAP) if rough else (self.synthetic, GAP)
        key = (tuple(setting), fold, len(synthetic), gap, BOUND)
        if key not in self.kept:
            self.kept[key] = tuple(fit(setting, self.real if fold is None else self.folds[fold][0], synthetic, gap))
        self.used[setting, fold] = Fit(*self.kept[key])
        return self.used[setting, fold]

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        joblib.dump(self.kept, self.path.with_suffix(".part"))
        self.path.with_suffix(".part").replace(self.path)

    def best(self, settings):
        """The setting with the fewest attacked errors over the folds, and then with the least attacked loss."""
        winner, record = None, (np.inf, np.inf)
        for setting in settings:
            errors = loss = 0
            for fold, (_, held_out) in enumerate(self.folds):
                wrong, losses = under_attack(self.fitted(setting, fold), held_out, setting.attack)
                errors, loss = errors + wrong.sum(), loss + losses.sum()
                if (errors, loss) >= record:  # the other folds can only add to both
                    break
            else:
                winner, record = setting, (errors, loss)
        return winner

    def ignores_second_ball(self, ball):
        """Whether the solution on `ball` also solves the static model with that first radius, whatever the second.

        The static value grows with the second radius, up to the ball's. So the least second radius settles it.
        """
        alone = self.fitted(ball)
        if static_slack(alone, ball, self.real, self.synthetic) > 0:
            return True
        return self.fitted(ball._replace(approximation="static")).lower >= alone.upper - 2 * GAP

    def choices(self, attack, reaches):
        """The setting of each method."""
        mixed = self.best(Setting(attack, share=share) for share in SHARES)
        ball = self.best(Setting(attack, radius) for radius in RADII)
        static, exact = ([Setting(attack, approximation=kind, reach=reach) for reach in reaches] for kind in OVERLAP)
        if not self.ignores_second_ball(ball):
            static.append(ball._replace(approximation="static"))
        return {
            "Naive": Setting(0.0),
            "Adv": Setting(attack),
            "Adv+Syn": mixed,
            "Adv+DRO": ball,
            "Adv+DRO+Syn": self.best([ball, *static]),
            "Exact": self.best([ball, *exact]),
            "Mixture ball": self.best(mixed._replace(radius=radius) for radius in RADII),
            "Synthetic only": Setting(attack, share=0.0),
        }
