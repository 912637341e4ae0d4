"""How much a stream may hold, and how an item's size is counted."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args

import attrs

from ..errors import ConfigurationError
from .copying import field_names

Overflow: TypeAlias = Literal["block", "drop_oldest", "drop_newest", "coalesce", "detach"]

#: A task handles at most this many items before it lets the others run.
YIELD_EVERY = 64

#: A limit that nothing reaches.
_ANY_SIZE = 2**62
_MIB = 2**20
_SCALAR_BYTES = 8


def check_positive(name: str, value: object, *, whole: bool = False) -> None:
    """Raise `ConfigurationError` unless the option `name` is a number above 0, and with `whole` an integer."""
    if not isinstance(value, int if whole else int | float) or not value > 0:
        raise ConfigurationError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}")


def check_capacity(capacity: int | None, name: str = "capacity") -> None:
    """Raise `ConfigurationError` unless `capacity` is a positive integer, or None for the default."""
    if capacity is not None:
        check_positive(name, capacity, whole=True)


def check_overflow(overflow: str) -> None:
    """Raise `ConfigurationError` unless `overflow` names a policy."""
    if overflow not in get_args(Overflow):
        raise ConfigurationError(f"overflow is one of {', '.join(get_args(Overflow))}, not {overflow!r}")


def _positive(_: object, field: attrs.Attribute[int], value: int) -> None:
    check_positive(field.name, value, whole=True)


@attrs.frozen
class Limits:
    """How much a call may hold in memory. A character counts as one byte.

    Attributes:
        capacity: The number of items at which a channel is full.
        queue_bytes: The size at which a channel is full.
        chunk_bytes: The largest chunk or provider frame. A larger one raises `LimitExceeded`.
        value_bytes: The largest concatenated value or kept answer. A larger one raises `LimitExceeded`.
    """

    capacity: int = attrs.field(default=64, validator=_positive)
    queue_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    chunk_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    value_bytes: int = attrs.field(default=64 * _MIB, validator=_positive)


DEFAULT_LIMITS = Limits()


@lru_cache(maxsize=16)
def without_chunk_limit(limits: Limits) -> Limits:
    """Return `limits`, but with no limit to the size of one chunk."""
    return attrs.evolve(limits, chunk_bytes=_ANY_SIZE)


def size_of(item: Any, member_bytes: int = 24) -> int:
    """Estimate the bytes that `item` holds, looking into containers, attrs classes and dataclasses.

    Text counts one byte a character. Each member of a container adds `member_bytes` for its own memory.
    """
    if isinstance(item, (str, bytes)):
        return len(item)
    if type(item) is dict and len(item) == 1:  # Every item of a fan-in is like this.
        ((key, value),) = item.items()
        if isinstance(key, str) and isinstance(value, str):
            return len(key) + len(value) + 2 * member_bytes
    total, unvisited, seen = 0, [item], set()
    while unvisited:
        value = unvisited.pop()
        total += member_bytes
        if isinstance(value, (str, bytes, bytearray)):
            total += len(value)
        elif value is None or isinstance(value, (int, float)):
            total += _SCALAR_BYTES
        elif id(value) in seen:
            continue
        elif isinstance(nbytes := getattr(value, "nbytes", None), int):
            total += nbytes
        else:
            seen.add(id(value))
            unvisited += _members(value)
    return total


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return value
    return [getattr(value, name, None) for name in field_names(type(value))]
