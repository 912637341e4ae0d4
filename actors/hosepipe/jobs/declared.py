"""The classes that a journal may rebuild: those that the program's annotations name."""

from __future__ import annotations

import dataclasses
import enum
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import attrs

from ..runs import RunnableBase, runnables_in


def is_model(kind: type) -> bool:
    """Return whether `kind` is a Pydantic model."""
    return hasattr(kind, "model_construct")


def is_record(kind: type) -> bool:
    """Return whether `kind` is an enum or a class with named fields."""
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    has_fields = dataclasses.is_dataclass(kind) or attrs.has(kind) or is_model(kind)
    return is_named_tuple or has_fields or issubclass(kind, enum.Enum)


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class DeclaredTypes:
    """Finds classes by name. The annotations are read only when a value of a user's class turns up.

    Args:
        annotations: Gives the annotations of this scope.
        outer: The scope around it, which is searched second.
    """

    def __init__(self, annotations: Callable[[], Iterable[Any]], outer: DeclaredTypes | None = None) -> None:
        self._annotations, self._outer = annotations, outer
        self._classes: dict[str, type] | None = None

    def find(self, name: str) -> type | None:
        """Return the class that has this plain or full name, if one is declared."""
        if self._classes is None:
            self._classes = {}
            for kind in _classes_in(self._annotations()):
                self._classes.setdefault(kind.__name__, kind)
                self._classes.setdefault(full_name(kind), kind)
        return self._classes.get(name) or (self._outer.find(name) if self._outer else None)

    def name_of(self, kind: type) -> str | None:
        """Return the shortest name under which `find` gives `kind`."""
        return next((name for name in (kind.__name__, full_name(kind)) if self.find(name) is kind), None)


NO_CLASSES = DeclaredTypes(tuple)


def annotations_in(runnable: RunnableBase) -> Iterator[Any]:
    """Yield the types that a runnable, and every runnable inside it, takes, gives and keeps as state."""
    for one in runnables_in(runnable):
        yield one.state_type
        for mode in sorted(one.modes):
            yield from one.annotations(mode)


def _classes_in(annotations: Iterable[Any]) -> Iterator[type]:
    """Yield the record classes in `annotations`, in their fields, and among their subclasses."""
    unvisited, seen = list(annotations), set()
    for annotation in unvisited:
        if id(annotation) in seen:
            continue
        seen.add(id(annotation))
        if (origin := typing.get_origin(annotation)) is not None:
            unvisited += [origin, *typing.get_args(annotation)]
        elif isinstance(annotation, enum.Enum):  # It was in a `Literal`.
            unvisited.append(type(annotation))
        elif not isinstance(annotation, type):  # It may be an alias or a `NewType`.
            unvisited += [getattr(annotation, name, None) for name in ("__value__", "__supertype__")]
        elif is_record(annotation):
            yield annotation
            unvisited += [*_field_types(annotation), *type.__subclasses__(annotation)]
        elif issubclass(annotation, dict):  # It may be a `TypedDict`.
            unvisited += _field_types(annotation)


def _field_types(kind: Any) -> list[Any]:
    if is_model(kind):
        return [field.annotation for field in kind.model_fields.values()]
    with suppress(Exception):  # An annotation may name something that only a type checker can see.
        return list(typing.get_type_hints(kind).values())
    return [hint for base in kind.__mro__ for hint in getattr(base, "__annotations__", {}).values()]
