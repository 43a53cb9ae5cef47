"""``TransformationFactory("dro.expand")``."""

from typing import Any

from pyomo.core import Transformation, TransformationFactory

from pyomo_dro.blocks.base import blocks_in_force


@TransformationFactory.register("dro.expand", doc="Write pyomo_dro blocks as ordinary constraints.")
class Expand(Transformation):
    """Expands every active block, or none if one of them fails."""

    def _apply_to(self, model: Any) -> None:
        blocks = blocks_in_force(model)
        collapsed = [block for block in blocks if block.expanded_for is None]
        try:
            for block in blocks:
                block.expand()
        except BaseException:
            for block in collapsed:
                block.collapse()
            raise
