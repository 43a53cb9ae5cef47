"""The solvers behind ``SolverFactory("dro")``."""

from pyomo_dro.backends.base import Backend, LicenceLimitError, Outcome, Request, SolverUnavailableError, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.gurobi import GurobiBackend
from pyomo_dro.backends.highs import HighsBackend
from pyomo_dro.backends.mosek import MosekBackend
from pyomo_dro.backends.structured import StructuredBackend

BACKENDS: dict[str, type[Backend]] = {
    backend.name: backend for backend in (StructuredBackend, ClarabelBackend, HighsBackend, GurobiBackend, MosekBackend)
}

__all__ = ["BACKENDS", "Backend", "LicenceLimitError", "Outcome", "Request", "SolverUnavailableError", "Status"]
