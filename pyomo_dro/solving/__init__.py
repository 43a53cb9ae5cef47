"""The one loop that turns a back end's answers into a certified solution."""

from pyomo_dro.solving.driver import solve, tight_value
from pyomo_dro.solving.options import Options
from pyomo_dro.solving.problem import Problem, Risk
from pyomo_dro.solving.report import Report, Round, Solution

__all__ = ["Options", "Problem", "Report", "Risk", "Round", "Solution", "solve", "tight_value"]
