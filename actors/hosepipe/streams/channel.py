"""The one bounded queue behind streams, copies, graph edges, callbacks and handlers.

An item for a reader that is waiting goes through a memory channel, which is the only wake-up it costs.
Items that arrive while the reader is busy wait in a backlog, and are taken with no trip through the
scheduler. The reader checks for cancellation on every item; both sides yield every `TURN` items.

Invariants:
- `put` never blocks and never refuses, so an item reaches every copy or none. When it returns True, the
  writer awaits `pause` before its next item. The overflow policy applies there.
- `_credit` is how many items may be put before a pause, and is never more than the free slots.
- `_turn` is how many items may be taken on the fast path. It is 0 whenever a read needs more care.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeVar

import trio
from trio.lowlevel import ParkingLot, checkpoint, checkpoint_if_cancelled

from ..errors import LimitExceeded, SlowConsumer
from .concat import Joined
from .limits import DEFAULT_LIMITS, TURN, Limits, Overflow, size_of
from .reader import Reader, Statistics

T = TypeVar("T")

_END: Any = object()
_ITEM_OVERHEAD = 64


class Channel(Reader[T]):
    """A reader, and the engine's way to fill it: `put`, `pause` and `end`."""

    #: Called before the first item or the end, after the reader closes, and in place of `detach`.
    on_first: Callable[[], None] | None = None
    on_close: Callable[[], None] | None = None
    on_stall: Callable[[SlowConsumer], None] | None = None
    #: The other copies of a user's stream. Patience runs only while one of them is starved.
    siblings: Sequence[Channel[T]] = ()

    def __init__(
        self,
        limits: Limits = DEFAULT_LIMITS,
        *,
        capacity: int | None = None,
        overflow: Overflow = "block",
        patience: float = inf,
        name: str = "a reader",
    ) -> None:
        self.limits = limits
        self.name = name
        self.overflow = overflow
        self.patience = patience
        self.ended = self.closed = self.exhausted = self.detached = False
        self.dropped = self.coalesced = self.peak_bytes = 0
        #: The size of what is queued; after `close`, of what was never read.
        self.unread_bytes = 0
        self._capacity = capacity or limits.capacity
        self._max_bytes = limits.queue_bytes
        self._max_chunk = limits.chunk_bytes
        self._items: deque[Any] = deque()
        self._sizes: deque[int] = deque()
        self._hand_over, self._handed = trio.open_memory_channel[T](0)
        self._writers = ParkingLot()
        self.error: BaseException | None = None
        self._full_credit = self._credit = min(TURN, self._capacity)
        self._turn = 0
        self._reading = self._waiting = self._blocked = False
        self._unusual = True
        self._progress_at = -inf
        self._starved_at = inf

    # The writer's side

    def put(self, item: T) -> bool:
        size = len(item) if isinstance(item, str) else size_of(item)
        if size > self._max_chunk:
            raise LimitExceeded(f"a chunk of {size} bytes is over {self._max_chunk} (Limits.chunk_bytes)")
        if self._unusual and not self._open():
            self.dropped += self.detached
            return True
        if self._waiting:
            self._waiting = False
            try:
                self._hand_over.send_nowait(item)
            except trio.WouldBlock:
                pass  # The read was cancelled a moment ago.
            else:
                self._credit = self._full_credit
                return False
        self._items.append(item)
        self._sizes.append(size)
        self.unread_bytes = total = self.unread_bytes + size
        if total > self.peak_bytes:
            self.peak_bytes = total
        self._credit = credit = self._credit - 1
        if credit > 0 and total < self._max_bytes:
            return False
        self._progress_at = trio.current_time()
        return True

    async def pause(self) -> None:
        if not self.full():
            await checkpoint()
        elif self.overflow == "block":
            await self._wait_while(self.full)
        else:
            try:
                # trio may run the writer twice before a reader that is ready.
                await checkpoint()
                await checkpoint()
            finally:
                self._shed()
        self._credit = min(TURN, self._capacity - len(self._items))

    def end(self, error: BaseException | None = None) -> None:
        """No more items will come. The reader gets those that are queued, and then `error` if there is one."""
        if self._open():
            self.ended = self._unusual = True
            self.error = error
            self._wake_reader()
            self._writers.unpark_all()

    def full(self) -> bool:
        return not self.ended and (len(self._items) >= self._capacity or self.unread_bytes >= self._max_bytes)

    async def drain(self, busy: Callable[[], bool]) -> None:
        """After `end`, wait while the reader is `busy`. `on_stall` is called each time patience runs out."""
        self._progress_at = trio.current_time()
        await self._wait_while(busy)

    def _open(self) -> bool:
        if on_first := self.on_first:
            self.on_first = None
            on_first()
        self._unusual = self.ended
        return not self.ended

    async def _wait_while(self, held: Callable[[], bool]) -> None:
        while held():
            self._blocked = True
            if self.patience == inf:
                await self._writers.park()
                continue
            with trio.move_on_at(self._out_of_patience_at()):
                await self._writers.park()
            if held() and self._out_of_patience_at() <= trio.current_time():
                cure = "; read copies in separate tasks, or give them another overflow policy"
                self._stall(f"made no progress for {self.patience:g} s{cure if self.siblings else ''}")
        # Writers wake one another in turn: waking all of them for each free slot would be quadratic.
        self._writers.unpark()

    def _out_of_patience_at(self) -> float:
        since = self._progress_at
        if self.siblings:
            starved = (other._starved_at for other in self.siblings if not (other._items or other.closed))
            since = max(since, min(min(starved, default=inf), trio.current_time()))
        return since + self.patience

    def _stall(self, how: str) -> None:
        error = SlowConsumer(f"{self.name} was detached: it {how}")
        self._progress_at = trio.current_time()
        (self.on_stall or self.detach)(error)

    def detach(self, error: SlowConsumer) -> None:
        while len(self._items) > self._capacity:
            self._drop(-1)
        self.detached = True
        self.end(error)

    def _shed(self) -> None:
        while not self.ended and self._over_limit():
            if self.overflow in ("drop_oldest", "drop_newest"):
                self._drop(0 if self.overflow == "drop_oldest" else -1)
            elif self.overflow == "detach" or self.unread_bytes > self._max_bytes:
                self._stall(f"fell behind by more than its queue holds, under the policy {self.overflow!r}")
                return
            elif not self._join_newest():
                return

    def _over_limit(self) -> bool:
        count = len(self._items)
        return count > self._capacity or (
            count > 1 and self.unread_bytes - self._sizes[-1] >= self._max_bytes
        )

    def _drop(self, position: int) -> None:
        self.unread_bytes -= self._sizes[position]
        del self._items[position], self._sizes[position]
        self.dropped += 1

    def _join_newest(self) -> bool:
        items, sizes = self._items, self._sizes
        joined = items[-2] if type(items[-2]) is Joined else Joined(items[-2])
        if not joined.accepts(items[-1]):
            # It waits alone, and is charged for that, so that the byte limit bounds the count too.
            sizes[-1] += _ITEM_OVERHEAD
            self.unread_bytes += _ITEM_OVERHEAD
            return False
        joined.add(items.pop())
        items[-1] = joined
        sizes.append(sizes.pop() + sizes.pop())
        self.coalesced += 1
        self._turn = 0
        return True

    # The reader's side

    async def __anext__(self) -> T:
        if self._turn and self._items:
            await checkpoint_if_cancelled()
            self._turn -= 1
            self.unread_bytes -= self._sizes.popleft()
            if self._blocked:
                self.note_progress()
            return self._items.popleft()  # type: ignore[no-any-return]
        if self._reading:
            raise trio.BusyResourceError("another task is reading this stream; use copy() to share it")
        self._reading = True
        self._turn = 0
        try:
            if self._items or self.ended:
                await (checkpoint() if self.started and self._items else checkpoint_if_cancelled())
                item = self._take()
            else:
                self.started = self._waiting = True
                if self.siblings and self._starved_at == inf:
                    self._starved_at = trio.current_time()
                item = await self._handed.receive()
                self._starved_at = inf
                if item is _END:
                    item = self._take()
        finally:
            self._reading = self._waiting = False
        if not (self.coalesced or self.closed):
            self._turn = TURN
        return item

    def _take(self) -> T:
        self.started = True
        if self.closed:
            raise trio.ClosedResourceError("this reader is closed")
        if not self._items:
            self.exhausted = True
            raise self.error or StopAsyncIteration
        self.unread_bytes -= self._sizes.popleft()
        if self._blocked:
            self.note_progress()
        item = self._items.popleft()
        return item.value() if type(item) is Joined else item  # type: ignore[no-any-return]

    def take_waiting(self, most: int) -> list[T]:
        if self._reading:
            raise trio.BusyResourceError("another task is reading this stream; use copy() to share it")
        return [self._take() for _ in range(min(most, len(self._items)))] if self._items else []

    def waiting(self) -> list[T]:
        """The items that are queued, which stay there."""
        return [item.value() if type(item) is Joined else item for item in self._items]

    def note_work(self) -> None:
        """The reader has taken no item, but is not stuck."""
        if self._blocked:
            self._progress_at = trio.current_time()

    def note_progress(self) -> None:
        self._progress_at = trio.current_time()
        self._writers.unpark()
        self._blocked = bool(self._writers) and self.patience != inf

    def close(self) -> None:
        if self.closed:
            return
        self.closed = self.ended = self._unusual = True
        self.on_first = None
        self._items.clear()
        self._sizes.clear()
        self._wake_reader()
        self._writers.unpark_all()
        if on_close := self.on_close:
            self.on_close = None
            on_close()

    def _wake_reader(self) -> None:
        if self._waiting:
            self._waiting = False
            try:  # noqa: SIM105
                self._hand_over.send_nowait(_END)
            except trio.WouldBlock:
                pass  # The read was cancelled a moment ago.

    def statistics(self) -> Statistics:
        unread = 0 if self.closed else self.unread_bytes
        return Statistics(
            self._capacity,
            len(self._items),
            unread,
            self.peak_bytes,
            self.dropped,
            self.coalesced,
            self.detached,
        )
