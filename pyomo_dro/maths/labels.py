"""Two classes, however they are spelled."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Vector


class Classes(NamedTuple):
    """The spelling of the two classes; None for one that the data neither shows nor implies."""

    negative: Any
    positive: Any

    @staticmethod
    def of(labels: NDArray[Any], positive: Any) -> "Classes":
        found = list(dict.fromkeys(labels.tolist())) if labels.dtype == object else np.unique(labels).tolist()
        if len(found) > 2:
            shown = ", ".join(map(repr, found[:5])) + (", ..." if len(found) > 5 else "")
            raise ValueError(f"y has {len(found)} classes ({shown}), but a margin loss takes two.")
        if positive is None:
            if not (set(found) <= {0, 1} or set(found) <= {-1, 1}):
                raise ValueError(f"y has the labels {found}: say which is the positive class, with `positive=`.")
            positive = type(found[0])(1)
        others = [label for label in found if label != positive]
        if len(others) == 2:
            raise ValueError(f"positive={positive!r} is not one of the labels {found}.")
        return Classes(others[0] if others else None, positive)

    def signs(self, labels: NDArray[Any]) -> Vector:
        return np.where(labels == self.positive, 1.0, -1.0)

    def spell(self, signs: Vector, like: NDArray[Any]) -> NDArray[Any]:
        """Labels for `signs`, of the same kind as the labels `like`."""
        negative = self.negative
        if negative is None and self.positive in (-1, 0, 1):
            unsigned = like.dtype.kind in "bu" or isinstance(self.positive, bool)
            negative = type(self.positive)(1 if self.positive != 1 else 0 if unsigned else -1)
        elif negative is None:
            negative = f"not {self.positive}"
        mixed = like.dtype == object or isinstance(negative, str) != isinstance(self.positive, str)
        return np.take(np.array([negative, self.positive], dtype=object if mixed else None), (signs > 0).astype(int))
