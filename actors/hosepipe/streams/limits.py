"""How much a stream may hold, and how an item's size is counted."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, TypeAlias, get_args

import attrs

from ..errors import ConfigurationError

Overflow: TypeAlias = Literal["block", "drop_oldest", "drop_newest", "coalesce", "detach"]

#: A task handles at most this many items before it lets the others run.
TURN = 64

#: The longest text that travels as part of a burst.
SHORT_TEXT = 256

ANY_SIZE = 2**62
_MIB = 2**20
_SCALAR_BYTES = 8


def check_positive(name: str, value: object, *, whole: bool = False) -> None:
    if not isinstance(value, int if whole else int | float) or not value > 0:
        raise ConfigurationError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}")


def check_capacity(capacity: int | None, name: str = "capacity") -> None:
    """None stands for the call's `Limits.capacity`."""
    if capacity is not None:
        check_positive(name, capacity, whole=True)


def check_overflow(overflow: str) -> None:
    if overflow not in get_args(Overflow):
        raise ConfigurationError(f"overflow is one of {', '.join(get_args(Overflow))}, not {overflow!r}")


def _positive(_: object, field: attrs.Attribute[int], value: int) -> None:
    check_positive(field.name, value, whole=True)


@attrs.frozen
class Limits:
    """A queue is full at `capacity` items or `queue_bytes`. One chunk or provider frame may have
    `chunk_bytes`, and a concatenated value `value_bytes`. A character counts as one byte."""

    capacity: int = attrs.field(default=64, validator=_positive)
    queue_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    chunk_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    value_bytes: int = attrs.field(default=64 * _MIB, validator=_positive)


DEFAULT_LIMITS = Limits()


def size_of(item: Any) -> int:
    """The bytes of text and data in `item`, through containers, attrs classes and dataclasses."""
    if isinstance(item, (str, bytes)):
        return len(item)
    if type(item) is dict and len(item) == 1:  # Every item of a fan-in is like this.
        (only,) = item.values()
        if isinstance(only, str):
            return len(only)
    total, unvisited, seen = 0, [item], set()
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, (str, bytes, bytearray)):
            total += len(value)
        elif value is None or isinstance(value, (int, float)):
            total += _SCALAR_BYTES
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                unvisited += value.values()
            elif isinstance(value, (list, tuple, set, frozenset)):
                unvisited += value
            elif isinstance(nbytes := getattr(value, "nbytes", None), int):
                total += nbytes
            elif attrs.has(type(value)):
                unvisited += (getattr(value, field.name, None) for field in attrs.fields(type(value)))
            elif dataclasses.is_dataclass(value):
                unvisited += (getattr(value, field.name, None) for field in dataclasses.fields(value))
            else:
                total += _SCALAR_BYTES
    return total
