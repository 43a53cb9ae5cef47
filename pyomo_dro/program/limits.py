"""The size past which a program is not written out for another solver."""

from pyomo_dro.errors import UnsupportedModelError

MOST_COEFFICIENTS = 30_000_000


def check_size(coefficients: float) -> None:
    if coefficients > MOST_COEFFICIENTS:
        raise UnsupportedModelError(
            f"it would have {coefficients:,.0f} coefficients, and the limit is {MOST_COEFFICIENTS:,}; "
            "solve the model with SolverFactory('dro')."
        )
