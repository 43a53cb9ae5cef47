"""The regularised adversarial loss for PyTorch, and the attacks it is compared with. Needs ``pyomo-dro[torch]``."""

from pyomo_dro.stochastic.torch.attacks import fast_gradient, iterated_fast_gradient, penalized_wasserstein
from pyomo_dro.stochastic.torch.loss import RegularizedAdversarialLoss
from pyomo_dro.stochastic.torch.pointwise import input_gradients

__all__ = [
    "RegularizedAdversarialLoss",
    "fast_gradient",
    "input_gradients",
    "iterated_fast_gradient",
    "penalized_wasserstein",
]
