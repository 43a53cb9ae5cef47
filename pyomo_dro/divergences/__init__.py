"""Divergence penalties, and the step from sampled losses to their risk and worst-case weights.

For the losses ``l`` of one data point under K perturbations with base probabilities ``p``::

    risk = max over distributions q of  q . l - sum_k p_k (eta f)(q_k / p_k)
         = min over mu of               mu + sum_k p_k (eta f)*(l_k - mu)

The code uses the array API, so it runs on NumPy arrays, and on PyTorch tensors on their own device.
A strength or a tail may be a mutable Pyomo Param, whose value is read at each use.
"""

from pyomo_dro.divergences.base import Divergence, WorstCase
from pyomo_dro.divergences.built_in import KL, AbsoluteValue, ChiSquared, CVaR, Hinge

__all__ = ["KL", "AbsoluteValue", "CVaR", "ChiSquared", "Divergence", "Hinge", "WorstCase"]
