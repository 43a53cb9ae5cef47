"""Regularised adversarial learning for any differentiable model.

The names here need no PyTorch. The training loss and the attacks are in `pyomo_dro.stochastic.torch`.
"""

from pyomo_dro.maths.balls import ball_quadrature, uniform_ball
from pyomo_dro.stochastic.gradients import Estimate, FixedLevel, Multilevel, RiskGradient, risk_gradient
from pyomo_dro.stochastic.regularizers import certainty_equivalent, gradient_norm, gradient_variance

__all__ = [
    "Estimate",
    "FixedLevel",
    "Multilevel",
    "RiskGradient",
    "ball_quadrature",
    "certainty_equivalent",
    "gradient_norm",
    "gradient_variance",
    "risk_gradient",
    "uniform_ball",
]
