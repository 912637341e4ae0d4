"""The buffer of a channel: a trio memory channel, with a limit in bytes and an error at its end.

Writing takes two steps. `put` never waits, and returns True when the channel has become full. The writer
then awaits `pause`, which is the backpressure. Since `put` cannot be cancelled, or refused for lack of room,
an item that is meant for several channels reaches all of them or none.

Invariants:
- `_sizes` has one entry for each item in the memory channel, including one that a waking reader is handed.
- `_excess` holds the items that were put while the channel was full, which happens when it has several
  writers or a policy that does not wait. They move into the memory channel, in order, as it gets room.
- `_has_room` is false while the channel is full, and for good once it has ended.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import trio
from trio.lowlevel import ParkingLot, checkpoint_if_cancelled, enable_ki_protection, in_trio_task

from ..errors import LimitExceeded
from ..hosts import HostWaiter, checkpoint, is_plain_trio
from .concat import EmptyStream, Joined
from .limits import YIELD_EVERY, Limits, size_of
from .source import Source, Statistics

T = TypeVar("T")


class Buffer(Source[T]):
    """A bounded, lossless queue with any number of writers and one reader. `Channel` adds its policies.

    Args:
        limits: Its limits in bytes.
        capacity: How many items it holds.
        name: What errors and statistics call it.
    """

    __slots__ = (  # noqa: RUF023
        "name", "capacity", "ended", "closed", "exhausted", "error", "unread_bytes", "peak_bytes",
        "on_first", "on_end", "on_close", "_sender", "_receiver", "_sizes", "_excess", "_has_room",
        "_writers", "_reads_before_yield", "_paused_after_end", "_chunk_bytes", "_max_bytes",
        "_may_have_host", "_host_reader", "read_count",
    )  # fmt: skip

    def __init__(self, limits: Limits, capacity: int, name: str) -> None:
        super().__init__(limits)
        self.name = name
        self.capacity = capacity
        #: Whether no more items will be accepted.
        self.ended = False
        #: Whether the reader has left.
        self.closed = False
        #: Whether the reader has read as far as the end.
        self.exhausted = False
        #: What the reader gets after the last item, if the stream failed.
        self.error: BaseException | None = None
        #: The size of the items that were put and never read, also after `close`.
        self.unread_bytes = self.peak_bytes = 0
        #: How many items the reader has taken.
        self.read_count = 0
        #: Each is called once: before the first item or the end, at the end, and when the reader closes.
        self.on_first: Callable[[], None] | None = None
        self.on_end: Callable[[], None] | None = None
        self.on_close: Callable[[], None] | None = None
        self._sender: trio.MemorySendChannel[Any]
        self._receiver: trio.MemoryReceiveChannel[Any]
        self._sender, self._receiver = trio.open_memory_channel(capacity)
        self._chunk_bytes, self._max_bytes = limits.chunk_bytes, limits.queue_bytes
        self._sizes: deque[int] = deque()
        self._excess: list[tuple[Any, int]] = []
        self._has_room = True
        #: The writers that wait for room. Most channels never have one.
        self._writers: ParkingLot | None = None
        self._reads_before_yield = YIELD_EVERY
        self._paused_after_end = False
        #: Whether the reader may be an asyncio task, and such a reader while it waits.
        self._may_have_host = not is_plain_trio()
        self._host_reader: HostWaiter | None = None

    @enable_ki_protection
    def put(self, item: T) -> bool:
        """Add an item, and return whether the writer must `pause` before its next one.

        Raises:
            LimitExceeded: The item is larger than `Limits.chunk_bytes`.
        """
        size = len(item) if isinstance(item, str) else size_of(item)
        if size > self._chunk_bytes:
            raise LimitExceeded(f"a chunk of {size} bytes is over {self._chunk_bytes} (Limits.chunk_bytes)")
        if self.on_first:
            self._call_on_first()
        if self.ended:
            self.unread_bytes += size if self.closed else 0
            return self._put_after_end(item)
        self.unread_bytes = total = self.unread_bytes + size
        if total > self.peak_bytes:
            self.peak_bytes = total
        if not self._has_room:
            self._excess.append((item, size))
            return True
        self._sender.send_nowait(item)
        self._sizes.append(size)
        if self._host_reader is not None:
            self._wake_host_reader()
        if len(self._sizes) < self.capacity and total < self._max_bytes:
            return False
        self._become_full()
        return True

    async def pause(self) -> None:
        """Wait until there is room."""
        await (self._wait_for_room() if self.is_full() else checkpoint_if_cancelled())

    async def drain(self) -> None:
        """Wait until the reader has taken every item, or has left. The channel then has room for only one."""
        self.capacity = 1
        self._refill()
        await self.pause()

    def next_position(self) -> int:
        """Return what `read_count` will be once the reader has taken the next item that is put."""
        return self.read_count + len(self._sizes) + len(self._excess) + 1

    def is_full(self) -> bool:
        """Return whether a writer has to wait."""
        return not (self._has_room or self.ended)

    @enable_ki_protection
    def end(self, error: BaseException | None = None) -> None:
        """End the stream. The reader gets the items that are waiting, and then `error` if there is one."""
        self._call_on_first()
        if self.ended:
            return
        self.ended, self._has_room, self.error = True, False, error
        if isinstance(error, StopAsyncIteration | trio.EndOfChannel):
            # Raised as it is, it would look like a clean end.
            self.error = EmptyStream("a stream's source read past the end of another stream")
            self.error.__cause__ = error
        if self._writers:
            self._writers.unpark_all()
        self._refill()
        self._wake_host_reader()
        if self.on_end:
            self.on_end()

    @enable_ki_protection
    async def __anext__(self) -> T:
        if self._reading or self._owner is not None:
            self._check_not_busy()
        self.started = True
        sizes = self._sizes
        if sizes and self._reads_before_yield:
            self._reads_before_yield -= 1
            if not self._may_have_host or in_trio_task():
                await checkpoint_if_cancelled()
            item: T = self._receiver.receive_nowait()
        else:
            self._reading, self._reads_before_yield = True, YIELD_EVERY
            try:
                if self._may_have_host and not in_trio_task():
                    await self._wait_on_host()
                    item = self._receiver.receive_nowait()
                elif sizes:
                    await checkpoint()
                    item = self._receiver.receive_nowait()
                else:
                    item = await self._receiver.receive()
            except trio.EndOfChannel:
                self.exhausted = True
            finally:
                self._reading = False
            if self.exhausted:
                raise StopAsyncIteration if self.error is None else self.error
        self.unread_bytes -= sizes.popleft()
        self.read_count += 1
        if not self._has_room:
            self._make_room()
        return item

    def would_wait(self) -> bool:
        return not (self._sizes or self.ended)

    def reader_is_waiting(self) -> bool:
        """Return whether the reader has read everything, and is waiting for more."""
        return self._reading and not self._sizes

    @enable_ki_protection
    def close(self) -> None:
        if self.closed:
            return
        self.closed, self.on_first = True, None
        self._receiver.close()
        self._excess.clear()
        if self.on_close:
            self.on_close()  # First, so that a writer which it cancels is not woken to write once more.
        self.end()
        self.on_end = self.on_close = None

    def statistics(self) -> Statistics:
        count, size = (0, 0) if self.closed else (len(self._sizes) + len(self._excess), self.unread_bytes)
        return Statistics(self.capacity, count, size, self.peak_bytes)

    async def _wait_on_host(self) -> None:
        """Let other tasks run, and wait until there is an item or the end, in an asyncio task."""
        if self._sizes or self.ended:
            await checkpoint()
        while not (self._sizes or self.ended):
            self._host_reader = HostWaiter()
            await self._host_reader.woken

    def _wake_host_reader(self) -> None:
        if (reader := self._host_reader) is not None:
            self._host_reader = None
            reader.wake()

    def _call_on_first(self) -> None:
        on_first, self.on_first = self.on_first, None
        if on_first:
            on_first()

    def _put_after_end(self, item: T) -> bool:
        """Handle an item that came after the end. The writer pauses once, to notice if it was cancelled."""
        told, self._paused_after_end = self._paused_after_end, True
        return not told

    def _become_full(self) -> None:
        self._has_room = False
        self._reads_before_yield = YIELD_EVERY  # The reader is not running, so its count starts again.

    def _make_room(self) -> None:
        """After a read from a full channel, move waiting items in and wake a writer."""
        self._refill()
        if self._has_room and self._writers is not None:
            self._writers.unpark()

    def _refill(self) -> None:
        while self._excess and self._has_slot():
            item, size = self._excess.pop(0)
            self._sender.send_nowait(item.value() if type(item) is Joined else item)
            self._sizes.append(size)
        self._has_room = not self.ended and self._has_slot()
        if self.ended and not self._sizes:
            self._sender.close()  # The reader now gets the end, in place of waiting.

    def _has_slot(self) -> bool:
        size = sum(self._sizes) if self.unread_bytes >= self._max_bytes else 0
        return len(self._sizes) < self.capacity and size < self._max_bytes

    async def _wait_for_room(self) -> None:
        try:
            while self.is_full():
                await self._wait_for_reader()
        finally:
            # Writers wake one another in turn. Waking all of them for each free slot would be quadratic.
            if self._has_room and self._writers:
                self._writers.unpark()

    async def _wait_for_reader(self) -> None:
        if self._writers is None:
            self._writers = ParkingLot()
        await self._writers.park()
