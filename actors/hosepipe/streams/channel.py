"""The channel between two tasks: a `Buffer`, with an overflow policy and a limit to its writers' patience."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, TypeVar

import trio
from attrs import evolve

from ..errors import SlowConsumer
from ..hosts import current_time
from .buffer import Buffer
from .concat import Joined
from .limits import DEFAULT_LIMITS, Limits, Overflow
from .source import Statistics
from .tasks import yield_twice

T = TypeVar("T")

#: What an item that cannot be coalesced is charged, so that the byte limit bounds their number too.
_UNJOINED_BYTES = 64


class Supervisor:
    """Decides what becomes of a channel's reader when it is too slow. This one detaches it."""

    def stall_deadline(self, channel: Channel[Any]) -> float:
        """Return the time at which `on_stall` is due, if the reader makes no progress until then."""
        return channel.progress_at + channel.patience

    def on_stall(self, channel: Channel[Any]) -> None:
        """Act on a reader whose patience has run out."""
        channel.detach(channel.too_slow_error(f"made no progress for {channel.patience:g} s"))

    def on_overflow(self, channel: Channel[Any], error: SlowConsumer) -> None:
        """Act on a reader that fell too far behind under the policy `detach` or `coalesce`."""
        channel.detach(error)

    def on_item_after_detach(self, channel: Channel[Any], item: Any) -> None:
        """Learn of an item that the reader will not get, since it has been detached."""

    def on_drop(self, item: Any, count: int) -> None:
        """Learn that the reader has lost `item`, which was joined from `count` of the items that were put."""


_DEFAULT_SUPERVISOR = Supervisor()


class Channel(Buffer[T]):
    """Joins writers to a reader. By default it loses nothing, and writers wait for as long as it takes.

    Args:
        limits: Its limits in bytes, and its default capacity.
        capacity: How many items it holds.
        name: What errors and statistics call it.
        overflow: What happens to an item that arrives when the channel is full.
        patience: How many seconds the reader may make no progress while someone waits for it.
        supervisor: Acts on a reader that is too slow.
    """

    __slots__ = (  # noqa: RUF023
        "overflow", "patience", "supervisor", "dropped", "coalesced", "detached", "progress_at",
        "_progress_count", "_nominal_capacity", "_joined_counts",
    )  # fmt: skip

    def __init__(
        self,
        limits: Limits = DEFAULT_LIMITS,
        *,
        capacity: int | None = None,
        name: str = "a reader",
        overflow: Overflow = "block",
        patience: float = inf,
        supervisor: Supervisor = _DEFAULT_SUPERVISOR,
    ) -> None:
        self._nominal_capacity = capacity = capacity or limits.capacity
        if overflow == "coalesce" and capacity > 1:
            capacity -= (
                1  # The last place is outside the memory channel, where later items can be joined to it.
            )
        super().__init__(limits, capacity, name)
        self.overflow, self.patience, self.supervisor = overflow, patience, supervisor
        self.dropped = self.coalesced = self._progress_count = 0
        self.detached = False
        #: When the reader last made progress, or when it began to be waited for.
        self.progress_at = -inf
        #: How many items each coalesced one holds, by what `read_count` will be once it has been read.
        self._joined_counts: dict[int, int] | None = None

    def count_dropped(self, item: Any, position: int = 0) -> None:
        """Record that the reader has lost `item`. With its `position`, a coalesced one counts as all it holds."""
        count = self._joined_counts.get(position, 1) if self._joined_counts else 1
        self.dropped += count
        self.supervisor.on_drop(item.value() if type(item) is Joined else item, count)

    def drop_waiting(self) -> None:
        """Drop and count the items that a reader which has been stopped will never take."""
        if not self.closed:
            waiting = self._take_all()
            for position, (item, _) in enumerate(waiting, self.next_position()):
                self.count_dropped(item, position)

    def note_progress(self) -> None:
        """Record that the reader is not stuck, which restarts its patience."""
        self.progress_at = current_time()
        self._progress_count += 1

    def detach(self, error: SlowConsumer) -> None:
        """Give up on the reader. It gets the items that are waiting, and then `error`."""
        while self._is_overflowing():
            self._drop_newest()
        self.detached = True
        self.end(error)

    def forget_supervisor(self) -> None:
        """Drop the supervisor of a closed channel, unless it still has to count what a detached reader loses."""
        if not self.detached:
            self.supervisor = _DEFAULT_SUPERVISOR

    def too_slow_error(self, how: str) -> SlowConsumer:
        """Return the error that tells a reader why it was detached."""
        return SlowConsumer(f"{self.name} was detached: it {how}")

    async def wait_or_report_stall(self, wait: Callable[[], Awaitable[object]]) -> None:
        """Await `wait` until the reader's patience runs out, and in that case tell the supervisor."""
        with trio.move_on_at(self.supervisor.stall_deadline(self)) as scope:
            await wait()
        if scope.cancelled_caught and self.supervisor.stall_deadline(self) <= trio.current_time():
            self.supervisor.on_stall(self)
            self.note_progress()

    async def pause(self) -> None:
        """Under `block`, wait for room. Under any other policy, let the reader run, and then apply the policy."""
        if self.overflow == "block" or not self.is_full():
            await super().pause()
            return
        # A reader that is merely waiting for its turn to run must lose nothing.
        try:
            while True:
                before = self._progress_count
                await yield_twice()
                if before == self._progress_count or not self._excess:
                    break
        finally:
            self._apply_policy()

    def shrink_backlog(self) -> None:
        """Apply the policy to the waiting items as if the channel had room for only one."""
        waiting = self._take_all()
        if self.overflow == "coalesce":
            self._excess = [(item.value() if type(item) is Joined else item, size) for item, size in waiting]
            self._coalesce()
        elif waiting:
            kept = waiting.pop(-1 if self.overflow == "drop_oldest" else 0)
            self._excess.append(kept)
            self.unread_bytes = kept[1]
            for item, _ in waiting:
                self.count_dropped(item)
        self._refill()

    def peek(self) -> list[T]:
        """Return the waiting items, which stay in the channel."""
        self._excess = self._take_all()
        items = [item.value() if type(item) is Joined else item for item, _ in self._excess]
        self._refill()
        return items

    def skip(self, count: int) -> None:
        """Take the first `count` of the items that `peek` gave, as if they had been read."""
        for _ in range(count):
            self._receiver.receive_nowait()
            self.unread_bytes -= self._sizes.popleft()
            self.read_count += 1
            if not self._has_room:
                self._make_room()

    def statistics(self) -> Statistics:
        return evolve(
            super().statistics(),
            capacity=self._nominal_capacity,
            dropped=self.dropped,
            coalesced=self.coalesced,
            detached=self.detached,
        )

    def _take_all(self) -> list[tuple[Any, int]]:
        count = self._receiver.statistics().current_buffer_used
        sizes = [self._sizes.pop() for _ in range(count)]
        waiting = [(self._receiver.receive_nowait(), size) for size in reversed(sizes)] + self._excess
        self._excess = []
        return waiting

    def _is_overflowing(self) -> bool:
        if self.overflow == "coalesce":
            return self.unread_bytes > self._max_bytes and len(self._excess) > 1
        return self.overflow != "block" and bool(self._excess)

    def _apply_policy(self) -> None:
        if self.ended:
            return
        if self.overflow == "drop_newest":
            while self._excess:
                self._drop_newest()
        elif self.overflow == "drop_oldest":
            while self._excess and self._receiver.statistics().current_buffer_used:
                self.count_dropped(self._receiver.receive_nowait())
                self.unread_bytes -= self._sizes.popleft()
                self._refill()
        elif self._is_overflowing():
            how = f"fell behind by more than its queue holds, under the policy {self.overflow!r}"
            self.supervisor.on_overflow(self, self.too_slow_error(how))
        else:
            self._coalesce()

    def _drop_newest(self) -> None:
        item, size = self._excess.pop()
        self.unread_bytes -= size
        self.count_dropped(item, self.next_position())

    def _coalesce(self) -> None:
        """Join each new item in `_excess` to the latest one from the same source, where that can be done."""
        excess, new = self._excess, []
        counts = self._joined_counts = self._joined_counts or {}
        first = self.next_position() - len(excess)
        while excess and type(excess[-1][0]) is not Joined:
            new.append((*excess.pop(), counts.pop(first + len(excess), 1)))
        while counts and (oldest := next(iter(counts))) < self.read_count:
            del counts[oldest]
        for item, size, count in reversed(new):
            at = len(excess) - 1
            while at >= 0 and excess[at][0].is_from_another_source(item):
                at -= 1
            if at >= 0 and excess[at][0].accepts(item):
                excess[at][0].add(item)
                excess[at] = (excess[at][0], excess[at][1] + size)
                counts[first + at] += count
                self.coalesced += 1
            else:
                charge = _UNJOINED_BYTES if excess else 0
                counts[first + len(excess)] = count
                excess.append((Joined(item), size + charge))
                self.unread_bytes += charge

    def _put_after_end(self, item: T) -> bool:
        if self.detached:
            self.supervisor.on_item_after_detach(self, item)
        return super()._put_after_end(item)

    def _become_full(self) -> None:
        super()._become_full()
        self.note_progress()

    def _make_room(self) -> None:
        super()._make_room()
        self.note_progress()

    async def _wait_for_reader(self) -> None:
        wait = super()._wait_for_reader
        await (wait() if self.patience == inf else self.wait_or_report_stall(wait))
