"""Reading the slopes and offsets of max-affine terms."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import MonomialTermExpression
from pyomo.repn import generate_standard_repn

from pyomo_dro.arrays import Vector
from pyomo_dro.blocks.columns import Columns, entries
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.pieces import Pieces, placed
from pyomo_dro.maths.metric import is_mapping
from pyomo_dro.maths.polyhedron import paired
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine


class Piece(NamedTuple):
    """`label` says where it was given, for messages."""

    label: str
    slope: Any
    offset: Any


def keyed_pieces(slopes: Any, offsets: Any) -> list[tuple[Hashable, Any, Any]]:
    """Each piece's key, slope and offset, after the checks that need no data."""
    if is_mapping(slopes) and hasattr(slopes, "dim") and slopes.dim() == 2:
        table: dict[Hashable, dict[Hashable, Any]] = {}
        for (piece, column), member in zip(slopes.index_set(), entries(slopes, "slopes"), strict=True):
            table.setdefault(piece, {})[column] = member
        slopes = table
    if not isinstance(slopes, tuple | dict) or not slopes:
        raise TypeError("slopes must have one row for each piece, and at least one piece.")
    found = paired(slopes, offsets, ("slopes", "offsets"))
    for key, slope, offset in found:
        entries(slope, f"slopes[{key!r}]")
        entries([offset], "offsets")
    return found


def read_pieces(inputs: Inputs, terms: Sequence[Sequence[Piece]], sample: Sample) -> Pieces:
    """Terms must have separate columns."""
    position = {column: number for number, column in enumerate(sample.columns)}
    flat = [(term, piece) for term, pieces in enumerate(terms) for piece in pieces]
    piece_of, column_of, members, owners = [], [], [], dict[int, int]()
    for number, (term, piece) in enumerate(flat):
        for column, member in sorted(_by_position(inputs, piece, sample, position).items()):
            if isinstance(member, Real) and member == 0:
                continue
            if owners.setdefault(column, term) != term:
                raise UnsupportedModelError(
                    f"{terms[owners[column]][0].label} and {piece.label} are in different terms that both use the "
                    f"column {sample.columns[column]!r}, so the worst case does not split by term. "
                    "Write each combination of their pieces in one MaxAffineLossBlock."
                )
            piece_of.append(number)
            column_of.append(column)
            members.append(member)
    slopes, known = _vector(inputs, members, "slopes")
    constants = [piece.offset for _, piece in flat]
    offsets, _ = _vector(inputs, constants, "offsets")
    places = np.array(piece_of, np.intp), np.array(column_of, np.intp)
    term_of = np.array([term for term, _ in flat], np.intp)
    return Pieces(
        slopes, known, *places, len(position), offsets, term_of, np.zeros(len(flat)), _sizes(members), _sizes(constants)
    )


def _by_position(inputs: Inputs, piece: Piece, sample: Sample, position: dict[Hashable, int]) -> dict[int, Any]:
    """A slope's entries by column number. Columns that a slope given by name leaves out have the slope 0."""
    slope = piece.slope
    if isinstance(slope, Real) and slope == 0:
        return {}
    if is_mapping(slope) and not isinstance(slope, dict) and sample.named and set(slope.index_set()) < position.keys():
        slope = dict(zip(slope.index_set(), entries(slope, piece.label), strict=True))
    if not isinstance(slope, dict):
        return dict(enumerate(Columns(slope, sample, piece.label, inputs).coef))
    for name in slope:
        if name not in position:
            hint = "" if sample.named else " The data has no names, so its columns are 0, 1, ..."
            raise ValueError(f"{piece.label} has the unknown column {name!r}.{hint}")
    return {position[name]: member for name, member in slope.items()}


def _sizes(members: list[Any]) -> Vector:
    """How large each member can be if its variables are of size 1."""
    forms = (generate_standard_repn(member, quadratic=False) for member in members)
    return np.array([abs(form.constant) + sum(map(abs, form.linear_coefs)) for form in forms], float)


def _vector(inputs: Inputs, members: list[Any], name: str) -> tuple[Affine, Vector]:
    """The members as an expression in which numbers and Params are constants, and their values or NaN."""
    varies = np.array([getattr(member, "is_potentially_variable", bool)() for member in members], bool)
    known = np.array([np.nan if free else pyo.value(m) for m, free in zip(members, varies, strict=True)], float)
    if not np.isfinite(known[~varies]).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    multiples = [_as_multiple(members[number]) for number in np.flatnonzero(varies)]
    bases = {id(base): base for _, base in multiples}
    variables, position = inputs.vector(bases.values(), name), {key: number for number, key in enumerate(bases)}
    if len(bases) < len(multiples):
        variables = variables[np.array([position[id(base)] for _, base in multiples], np.intp)]
    if any(factor != 1 for factor, _ in multiples):
        variables = variables * np.array([factor for factor, _ in multiples])
    return placed(variables, np.flatnonzero(varies), len(members)) + np.where(varies, 0.0, known), known


def _as_multiple(member: Any) -> tuple[float, Any]:
    """A slope such as ``-x`` reads `x` itself, which saves a variable and an equality. A Param must stay live."""
    if isinstance(member, MonomialTermExpression) and isinstance(member.arg(0), Real) and math.isfinite(member.arg(0)):
        return float(member.arg(0)), member.arg(1)
    return 1.0, member
