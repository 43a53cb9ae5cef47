"""What Pyomo's factories hand out. Importing this registers ``"dro"`` and ``"dro.expand"``."""

from pyomo_dro.plugin.solver import DroSolver
from pyomo_dro.plugin.transformation import Expand

__all__ = ["DroSolver", "Expand"]
