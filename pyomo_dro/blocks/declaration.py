"""Turning a class with a `build` method into a Pyomo component."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyomo.environ as pyo
from pyomo.core.base.block import declare_custom_block
from pyomo.core.base.indexed_component_slice import IndexedComponent_slice

from pyomo_dro.bridge.private import DescribedBlockData
from pyomo_dro.maths.metric import is_mapping, snapshot

PYOMO_KEYWORDS = ("doc", "name")


class DeclaredBlockData(DescribedBlockData):
    """A block whose `build` method names its keyword arguments, and which keeps them in `arguments`."""

    vectors: ClassVar[tuple[str, ...]] = ()
    """The arguments that are themselves a sequence or a mapping."""
    arguments: dict[str, Any]

    def build(self, *_: Any, **arguments: Any) -> None:
        """Check the arguments, which are already in `arguments`, and add components."""

    def fill(self, *index: Any, given: list[dict[str, Any]]) -> None:
        index = () if index == (None,) else index
        with self.named_errors():
            resolved = {name: self._resolve(name, value, index) for name, value in given[0].items()}
            self.arguments = {name: snapshot(v) if name in self.vectors else v for name, v in resolved.items()}
            self.build(**self.arguments)

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Put this block's name before the message of an error about its input."""
        try:
            yield
        except (ValueError, TypeError) as error:
            if len(error.args) == 1 and not str(error).startswith(f"{self.name}: "):
                error.args = (f"{self.name}: {error}",)
            raise

    def description(self) -> list[str]:
        kind = type(self.parent_component()).__name__.removeprefix("Scalar").removeprefix("Indexed")
        shown = (f"    {name} = {_brief(value)}" for name, value in self.arguments.items() if value is not None)
        return [kind, *shown]

    def _resolve(self, name: str, value: Any, index: tuple[Any, ...]) -> Any:
        """A rule is called, and a mapping over the block's own index is looked up."""
        is_rule = callable(value) and not isinstance(value, type | IndexedComponent_slice)
        if is_rule and not hasattr(value, "is_component_type"):
            return _without_slices(value(self.parent_block(), *index))
        value = _without_slices(value)
        if not is_mapping(value):
            return value
        key = index[0] if len(index) == 1 else index or None
        if name in self.vectors:
            nested = isinstance(value, dict) and key in value and self._is_whole(name, value[key])
            return value[key] if nested else value
        if key not in value and key not in getattr(value, "index_set", tuple)():
            raise ValueError(f"{name} has no entry for the index {key!r}." if index else f"{name} must not be indexed.")
        return value[key]

    def _is_whole(self, name: str, entry: Any) -> bool:
        """Whether an entry of a mapping is a whole value of this argument, rather than one element of it."""
        return entry is None or is_mapping(entry) or (hasattr(entry, "__len__") and not hasattr(entry, "is_indexed"))


def declare_block(data: type[DeclaredBlockData]) -> Callable[..., Any]:
    """The component class for `data`, whose name is the same without "Data".

    Its keywords are those of ``data.build``. Each may be a constant, a mapping by index, or a rule.
    """
    name = data.__name__.removesuffix("Data")
    declare_custom_block(name, rule="fill")(data)
    component: Any = getattr(sys.modules[data.__module__], name)
    keywords = inspect.signature(data.build)
    keywords = keywords.replace(parameters=list(keywords.parameters.values())[1:])
    initialise, construct = component.__init__, component.construct

    def __init__(self: Any, *indexes: Any, **given: Any) -> None:
        own = {key: given.pop(key) for key in PYOMO_KEYWORDS if key in given}
        try:
            bound = keywords.bind(**given)
        except TypeError as error:
            raise TypeError(f"{name} takes its arguments by keyword: {error}.") from None
        bound.apply_defaults()
        initialise(self, *indexes, given=[dict(bound.arguments)], **own)

    def construct_or_leave(self: Any, data: Any = None) -> None:
        try:
            construct(self, data)
        except Exception:
            if (parent := self.parent_block()) is not None:
                parent.del_component(self)
            raise

    component.__init__, component.construct = __init__, construct_or_leave
    component.__doc__ = data.__doc__
    indexes = inspect.Parameter("indexes", inspect.Parameter.VAR_POSITIONAL)
    component.__signature__ = keywords.replace(parameters=[indexes, *keywords.parameters.values()])
    return component  # type: ignore[no-any-return]


def _without_slices(value: Any) -> Any:
    """A slice such as ``m.w[group, :]`` forwards every attribute to its members, so it is made a component."""
    if isinstance(value, dict):
        return {key: _without_slices(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_slices, value))
    return pyo.Reference(value) if isinstance(value, IndexedComponent_slice) else value


def _brief(value: Any) -> str:
    if isinstance(value, tuple | dict):
        items = (
            [f"{k}: {_brief(v)}" for k, v in list(value.items())[:5]]
            if isinstance(value, dict)
            else list(map(_brief, value[:5]))
        )
        return "[" + ", ".join(items[:4] + ["..."] * (len(items) > 4)) + "]"
    return str(value.name if isinstance(value, pyo.Component) else value)
