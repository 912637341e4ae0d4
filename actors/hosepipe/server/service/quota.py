"""Accounting for the memory that served runs hold."""

from __future__ import annotations

from collections import OrderedDict
from typing import Protocol


class Evictable(Protocol):
    """Something that counts against a quota, and may be able to use less."""

    def evict(self) -> None:
        """Free whatever no client still needs."""


class MemoryQuota:
    """The bytes that a whole server, or one identity, may hold for its runs.

    Args:
        limit: The number of bytes.
        parent: For an identity's quota, the server's. Bytes count against both.
    """

    def __init__(self, limit: int, parent: MemoryQuota | None = None) -> None:
        self.used = 0
        self._limit, self._parent = limit, parent
        # An ordered set, oldest first.
        self._evictable: OrderedDict[Evictable, None] = OrderedDict()

    def add(self, size: int) -> None:
        """Count `size` more bytes, or fewer if it is negative."""
        self.used += size
        if self._parent:
            self._parent.add(size)

    def mark_evictable(self, holder: Evictable) -> None:
        """Ask `holder` to free memory when room is next short."""
        self._evictable[holder] = None
        if self._parent:
            self._parent.mark_evictable(holder)

    def discard(self, holder: Evictable) -> None:
        """Undo `mark_evictable`."""
        self._evictable.pop(holder, None)
        if self._parent:
            self._parent.discard(holder)

    def make_room(self) -> bool:
        """Evict until this quota and its parent are under their limits, and return whether they are."""
        while self.used >= self._limit:
            if not self._evictable:
                return False
            self._evictable.popitem(last=False)[0].evict()
        return self._parent is None or self._parent.make_room()
