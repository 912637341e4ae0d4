"""The copies that handlers and the arms of a fan-out get, so that their changes stay their own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import copy as shallow_copy
from functools import lru_cache
from typing import Any

from .guarding import field_names

_CONTAINERS = (list, dict, set, bytearray)
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def _find_copied_fields(kind: type) -> tuple[str, ...] | None:
    """The attributes to look into, or None for a class whose objects are shared."""
    if issubclass(kind, _CONTAINERS) or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return ()
    # These are things rather than values, as a lock or a connection is: a copy would not do in their place.
    if kind.__eq__ is object.__eq__ or issubclass(kind, BaseException) or hasattr(kind, "__del__"):
        return None
    hidden = [name for name in ("__pydantic_extra__", "__pydantic_private__") if hasattr(kind, name)]
    return (*field_names(kind), *hidden) or None


_copied_fields: Callable[[type], tuple[str, ...] | None] = lru_cache(1024)(_find_copied_fields)


def private_copy(value: Any) -> Any:
    """`value` with every list, dict, set and record in it copied, so that a handler's changes stay its own.

    What is frozen all the way down is shared, and so is what refuses to be copied.
    """
    if type(value) is str or _copied_fields(type(value)) is None:
        return value
    if type(value) is dict and _PLAIN.issuperset(map(type, value.values())):
        return value.copy()
    copies: dict[int, Any] = {}
    # What can be changed is filled in afterwards, so that neither a cycle nor its depth needs recursion.
    unfilled: list[tuple[Any, Any]] = []
    copied = _begin_copy(value, copies, unfilled)
    for original, blank in unfilled:
        with suppress(Exception):
            _fill(blank, _copied_parts(original, copies, unfilled))
    return copied


def _can_change(kind: type) -> bool:
    if issubclass(kind, tuple):
        return False
    if hasattr(kind, "model_fields"):
        return not getattr(kind, "model_config", {}).get("frozen")
    return issubclass(kind, _CONTAINERS) or kind.__hash__ is None or kind.__setattr__ is object.__setattr__


def _begin_copy(value: Any, copies: dict[int, Any], unfilled: list[tuple[Any, Any]]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = copied = value
    try:
        if _can_change(type(value)):
            if (copied := shallow_copy(value)) is not value:
                unfilled.append((value, copied))
        elif parts := _copied_parts(value, copies, unfilled):
            if isinstance(value, tuple):
                copied = tuple.__new__(type(value), [parts.get(at, item) for at, item in enumerate(value)])
            elif (copied := shallow_copy(value)) is not value:
                _fill(copied, parts)
    except Exception:
        return value
    copies[id(value)] = copied
    return copied


def _copied_parts(value: Any, copies: dict[int, Any], unfilled: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Those parts of `value` that are not shared, by their key, position or attribute."""
    parts: Any
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, (list, tuple)):
        parts = enumerate(value)
    else:
        parts = [(name, getattr(value, name, None)) for name in _copied_fields(type(value)) or ()]
    return {
        key: copied
        for key, part in parts
        if _copied_fields(type(part)) is not None
        and (copied := _begin_copy(part, copies, unfilled)) is not part
    }


def _fill(blank: Any, parts: dict[Any, Any]) -> None:
    for key, part in parts.items():
        if isinstance(blank, (list, dict)):
            blank[key] = part
        else:
            object.__setattr__(blank, key, part)
