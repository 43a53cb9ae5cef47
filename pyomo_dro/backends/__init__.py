"""The solvers behind ``SolverFactory("dro")``."""

from pyomo_dro.backends.base import Backend, Outcome, Request, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.structured import StructuredBackend

BACKENDS: dict[str, type[Backend]] = {backend.name: backend for backend in (StructuredBackend, ClarabelBackend)}

__all__ = ["BACKENDS", "Backend", "Outcome", "Request", "Status"]
