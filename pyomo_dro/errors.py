"""The errors that name a fault in a user's model."""


class NotConvexError(ValueError):
    """The model is not convex, so no answer could be certified."""


class UnsupportedModelError(ValueError):
    """The model is well formed, but this block, back end or solver cannot take it."""
