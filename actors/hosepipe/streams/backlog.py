"""The items that wait for a reader, their size, and the ways to make room among them. It does no I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from .concat import Joined
from .limits import Overflow

_ITEM_OVERHEAD = 64


class Backlog:
    """`Channel` adds and takes inline. Sizes are brought up to date only when they are needed, by `settle`.

    After that `items` and `sizes` are parallel, and `bytes` is the sum of `sizes`.
    """

    __slots__ = (
        "batch", "bytes", "capacity", "coalesced", "dropped", "items", "max_bytes", "peak_bytes", "sizes",
    )  # fmt: skip

    def __init__(self, capacity: int, max_bytes: int) -> None:
        self.capacity = capacity
        self.max_bytes = max_bytes
        self.items: deque[Any] = deque()
        self.sizes: deque[int] = deque()
        #: The latest texts, if they are in `bytes` but not yet in `sizes`.
        self.batch: Sequence[str] = ()
        self.bytes = self.peak_bytes = self.dropped = self.coalesced = 0

    def settle(self) -> None:
        if self.items:
            self.sizes += map(len, self.batch)
            while len(self.sizes) > len(self.items):
                self.bytes -= self.sizes.popleft()
        else:
            self.sizes.clear()
            self.bytes = 0
        self.batch = ()

    def extend(self, texts: list[str]) -> None:
        self.settle()
        self.items += texts
        self.batch = texts
        self.bytes += len("".join(texts))
        if self.bytes > self.peak_bytes:
            self.peak_bytes = self.bytes

    def take(self) -> Any:
        item = self.items.popleft()
        return item.value() if type(item) is Joined else item

    def peek(self) -> list[Any]:
        return [item.value() if type(item) is Joined else item for item in self.items]

    def full(self) -> bool:
        if self.bytes >= self.max_bytes:
            self.settle()
        return len(self.items) >= self.capacity or self.bytes >= self.max_bytes

    def overflowing(self) -> bool:
        """Whether the newest item arrived when the backlog was already full."""
        self.settle()
        count = len(self.items)
        return count > self.capacity or (count > 1 and self.bytes - self.sizes[-1] >= self.max_bytes)

    def shed(self, overflow: Overflow) -> bool:
        """Apply a policy other than "block". Returns False if all that is left is to give up on the reader."""
        while self.overflowing():
            if overflow in ("drop_oldest", "drop_newest"):
                self.drop(0 if overflow == "drop_oldest" else -1)
            elif overflow == "detach" or self.bytes > self.max_bytes:
                return False
            elif not self._join_newest():
                break
        return True

    def squeeze(self, overflow: Overflow) -> None:
        """Like `shed`, as if there had been room for only one item."""
        self.settle()
        waiting = list(zip(self.peek(), self.sizes, strict=True))
        self.clear()
        capacity, self.capacity = self.capacity, 1
        for item, size in waiting:
            self.items.append(item)
            self.sizes.append(size)
            self.bytes += size
            self.shed(overflow)
        self.capacity = capacity

    def drop(self, position: int) -> None:
        self.settle()
        self.bytes -= self.sizes[position]
        del self.items[position], self.sizes[position]
        self.dropped += 1

    def _join_newest(self) -> bool:
        items, sizes = self.items, self.sizes
        joined = items[-2] if type(items[-2]) is Joined else Joined(items[-2])
        if not joined.accepts(items[-1]):
            # It waits alone, and is charged for that, so that the byte limit bounds the count too.
            sizes[-1] += _ITEM_OVERHEAD
            self.bytes += _ITEM_OVERHEAD
            return False
        joined.add(items.pop())
        items[-1] = joined
        sizes.append(sizes.pop() + sizes.pop())
        self.coalesced += 1
        return True

    def clear(self) -> None:
        self.items.clear()
        self.settle()
