import numpy as np
import pytest
from scipy.special import logsumexp

import pyomo_dro as dro
from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Hinge
from pyomo_dro.divergences.quadrature import integrate
from pyomo_dro.maths.laws import BallLaw, NormalLaw

LOSSES = [dro.LogLoss(), dro.HingeLoss(), dro.SmoothHingeLoss()]


def risk(loss, divergence, law, argument, size):
    (atoms,) = integrate(loss, divergence, law, np.array([argument]), size, 1e-8)
    return atoms.risk[0]


@pytest.mark.parametrize("seed", range(40))
def test_the_ball_against_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    dimension, strength, size = rng.choice([1, 3, 20, 5000]), 10 ** rng.uniform(-6, 0), 10 ** rng.uniform(-2, 1)
    kind, loss = [KL, ChiSquared, CVaR, AbsoluteValue, Hinge][seed % 5], LOSSES[seed % 3]
    argument = -1 - size * (1 - 10 ** rng.uniform(-4, 0.5))  # often a kink close to the ball's edge
    angles = np.linspace(-np.pi / 2, np.pi / 2, 100_001)[1:]
    logs, losses = dimension * np.log(np.cos(angles)), loss.value(argument + size * np.sin(angles))
    logs -= logsumexp(logs)
    if kind is KL:
        expected = strength * logsumexp(logs + losses / strength)
    else:
        expected = kind(strength).worst_case(losses, np.exp(logs)).risk
    found = risk(loss, kind(strength), BallLaw(dimension), argument, size)
    assert found == pytest.approx(expected, rel=5e-8, abs=5e-8)


@pytest.mark.parametrize("strength", [1e-4, 1e-2])
@pytest.mark.parametrize("share", [0.49, 0.4999, 0.51])
def test_a_second_mode_far_in_the_normal_tail_is_found(strength, share):
    margin = share / strength
    expected = strength * np.logaddexp(0, (0.5 / strength - margin) / strength)
    assert risk(dro.HingeLoss(), KL(strength), NormalLaw(), -1 - margin, 1.0) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("law", "second", "fourth"), [(BallLaw(1), 1 / 3, 1 / 5), (BallLaw(10), 1 / 12, 3 / 168), (NormalLaw(), 1, 3)]
)
def test_gauss_rules_have_the_moments(law, second, fourth):
    nodes, probabilities = law.gauss_rule(3)
    assert probabilities @ nodes[:, None] ** np.arange(5) == pytest.approx([1, 0, second, 0, fourth])


def test_the_whole_tail_ignores_draws_without_probability():
    found = CVaR(1).worst_case(np.arange(11.0)[None], np.array([0, *[0.1] * 10]))
    assert found.risk == pytest.approx([5.5])
    assert found.weights[0] == pytest.approx([0, *[0.1] * 10])


@pytest.mark.parametrize("tolerance", [1.0, 1e-4])
def test_the_error_estimate_covers_a_kink_wherever_it_lies(tolerance):
    kinks = np.linspace(-0.999, 0.999, 500)
    for atoms in integrate(dro.HingeLoss(), CVaR(1), BallLaw(1), -1 - kinks, 1.0, tolerance):
        assert (np.abs(atoms.risk - (1 - kinks[atoms.points]) ** 2 / 4) <= atoms.error).all()
