"""Between whole data frames and the parts of a sample."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from pyomo_dro.maths.tables import Selection, frame_columns, is_frame


def split_frame(
    frame: Any, target: Hashable | None, categorical: Iterable[Hashable] | None, weights: Any
) -> dict[str, Any]:
    """The arguments of a `Sample`. Without `categorical`, text, categories, enums and booleans are categorical."""
    if not is_frame(frame):
        raise TypeError(f"from_frame takes a pandas or polars data frame, not {type(frame).__name__}.")
    columns = frame_columns(frame, "The frame")
    weight_column = weights if isinstance(weights, str | int) else None
    listed = None if categorical is None else [categorical] if isinstance(categorical, str) else list(categorical)
    for name in [target, weight_column, *(listed or [])]:
        if name is not None and name not in columns:
            raise ValueError(f"The frame has no column {name!r}.")
    features = [name for name in columns if name not in (target, weight_column)]
    if listed is None:
        dtypes = {name: columns[name].dtype for name in features}
        listed = [name for name in features if not dtypes[name].is_numeric()]
        for name in listed:
            if dtypes[name].is_temporal():
                raise TypeError(f"The column {name!r} holds times. Convert it to numbers, or list it in `categorical`.")
    return {
        "X": Selection({name: columns[name] for name in features if name not in listed}) or None,
        "y": None if target is None else columns[target].to_native(),
        "categories": {name: columns[name] for name in features if name in listed} or None,
        "weights": weights if weight_column is None else columns[weight_column].to_native(),
    }
