"""Joining a stream's items into one value."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

import trio

from ..errors import ConfigurationError, HosepipeError, LimitExceeded
from .limits import SHORT_TEXT, TURN, Limits, size_of

T = TypeVar("T")

NO_DEFAULT: Any = object()


class EmptyStream(HosepipeError, ValueError):
    """A stream with no items was asked for its value."""


class RankedKey(str):
    """A dict key that has a fixed place when dicts are merged, whatever order they arrived in."""

    rank = 0


def _merge_dicts(items: list[dict[Any, Any]]) -> dict[Any, Any]:
    by_key: dict[Any, list[Any]] = {}
    for item in items:
        for key, value in item.items():
            by_key.setdefault(key, []).append(value)
    keys = list(by_key)
    if all(isinstance(key, RankedKey) for key in keys):
        keys.sort(key=lambda key: key.rank)
    return {key: concat(by_key[key]) for key in keys}


_joiners: dict[type, Callable[[list[Any]], Any]] = {
    str: "".join,
    bytes: b"".join,
    bytearray: bytearray().join,
    list: lambda items: list(chain.from_iterable(items)),
    dict: _merge_dicts,
}


def register_concat(kind: type[T], join: Callable[[list[T]], T]) -> None:
    """Teach `concat` to join items of `kind`. `join` gets two or more of them, in order."""
    _joiners[kind] = join


def concat(items: list[T]) -> T:
    """Join one or more items."""
    if len(items) == 1:
        return items[0]
    kinds = set(map(type, items))
    for base in type(items[0]).__mro__:
        if base in _joiners and all(issubclass(kind, base) for kind in kinds):
            joined: T = _joiners[base](items)
            return joined
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise ConfigurationError(f"cannot concatenate chunks of {names}: use register_concat, or read the stream")


class Joined(Generic[T]):
    """Waiting items that their reader will get as one. Joining each on arrival would take quadratic time."""

    _BLOCK = 1024

    def __init__(self, first: T) -> None:
        self._first = first
        self._blocks: list[T] = []
        self._recent = [first]

    def accepts(self, item: Any) -> bool:
        first = self._first
        if type(item) is not type(first):
            return False
        if isinstance(item, dict):
            return all(type(value) is str for value in (*item.values(), *first.values()))  # type: ignore[attr-defined]
        return type(item) in _joiners and getattr(item, "_source", None) is getattr(first, "_source", None)

    def add(self, item: T) -> None:
        if len(self._recent) == self._BLOCK:
            self._blocks.append(concat(self._recent))
            self._recent = []
        self._recent.append(item)

    def value(self) -> T:
        return concat(self._blocks + self._recent)


class Collector(Generic[T]):
    """A sink that keeps every item, up to the limit on a value."""

    def __init__(self, limits: Limits) -> None:
        self.items: list[T] = []
        self._limit = limits.value_bytes
        self._size = 0

    def put(self, item: T) -> bool:
        self._size += (len(item) if isinstance(item, str) else size_of(item)) or 1
        if self._size > self._limit:
            raise too_large(self._limit)
        self.items.append(item)
        return not len(self.items) % TURN

    def room(self) -> int:
        return min(TURN - len(self.items) % TURN, (self._limit - self._size) // SHORT_TEXT)

    def put_all(self, texts: list[Any]) -> bool:
        self._size += len("".join(texts)) + texts.count("")
        self.items += texts
        return not len(self.items) % TURN

    async def pause(self) -> None:
        await trio.lowlevel.checkpoint()

    def truncate(self, count: int) -> None:
        self._size -= sum(size_of(item) or 1 for item in self.items[count:])
        del self.items[count:]

    def value(self, default: T = NO_DEFAULT) -> T:
        if self.items:
            return concat(self.items)
        if default is NO_DEFAULT:
            raise EmptyStream("the stream ended with no items, so it has no value; concat takes a default")
        return default


def too_large(limit: int) -> LimitExceeded:
    return LimitExceeded(f"the concatenated value is over {limit} bytes (Limits.value_bytes)")
