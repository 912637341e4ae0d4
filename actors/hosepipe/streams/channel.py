"""The one bounded queue behind streams, copies, graph edges, callbacks and handlers.

An item for a reader that is waiting goes through a memory channel, which is the only wake-up it costs.
Items that arrive while the reader is busy wait in a backlog, and are taken with no trip through the
scheduler. The reader checks for cancellation on every item; both sides yield every `TURN` items.

Invariants:
- `put` never blocks and never refuses, so an item reaches every copy or none. When it returns True, the
  writer awaits `pause` before its next item. The overflow policy applies there.
- `_credit` is how many items may be put before a pause, and is never more than the free slots.
- `_turn` is how many items may be taken before the reader yields.
- `_coro` is `NOT_RUNNING` whenever a read needs more care than the fast path gives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, enable_ki_protection

from ..errors import LimitExceeded, SlowConsumer
from .backlog import Backlog
from .cancel_check import NOT_RUNNING, reading_task
from .concat import NO_DEFAULT, EmptyStream
from .limits import DEFAULT_LIMITS, SHORT_TEXT, TURN, Limits, Overflow, size_of
from .patience import Waiters
from .reader import Reader, Statistics, check_free
from .tasks import give_way
from .wires import Wire, give_back, open_wire

T = TypeVar("T")

_END: Any = object()


class Channel(Reader[T]):
    """A reader, and the engine's way to fill it: `put`, `pause` and `end`."""

    __slots__ = (  # noqa: RUF023
        "limits", "started", "empty", "result_so_far", "name", "overflow", "patience", "error", "ended",
        "closed", "exhausted", "detached", "on_first", "on_ended", "on_close", "on_stall", "siblings",
        "_backlog", "_items", "_max_chunk", "_wire", "_writers", "_credit", "_full_credit", "_turn",
        "_reading", "_waiting", "_blocked", "_starved_at", "_never_read", "_takes_noted", "_task", "_coro",
        "_owner",
    )  # fmt: skip

    def __init__(
        self,
        limits: Limits = DEFAULT_LIMITS,
        *,
        capacity: int | None = None,
        overflow: Overflow = "block",
        patience: float = inf,
        name: str = "a reader",
    ) -> None:
        self.limits, self.name, self.overflow, self.patience = limits, name, overflow, patience
        self.started = self.ended = self.closed = self.exhausted = self.detached = False
        self.empty, self.result_so_far = NO_DEFAULT, None
        self.error: BaseException | None = None
        #: Called before the first item or the end; once no more is taken in; after the reader closes; and in
        #: place of `detach`.
        self.on_first: Callable[[], None] | None = None
        self.on_ended: Callable[[], None] | None = None
        self.on_close: Callable[[], None] | None = None
        self.on_stall: Callable[[SlowConsumer], None] | None = None
        #: The other copies of a user's stream. Patience runs only while one of them is starved.
        self.siblings: Sequence[Channel[T]] = ()
        self._backlog = Backlog(capacity or limits.capacity, limits.queue_bytes)
        self._items = self._backlog.items
        self._max_chunk = limits.chunk_bytes
        self._wire: Wire | None = None
        self._writers: Waiters | None = None
        self._credit = min(TURN, self._backlog.capacity)
        self._full_credit = min(TURN - 1, self._credit)  # After a hand-over, which is the first of a turn.
        self._turn, self._never_read, self._takes_noted = TURN, 0, 0
        self._task: Any = None
        self._coro = NOT_RUNNING
        self._owner: object = None
        self._reading = self._waiting = self._blocked = False
        self._starved_at = inf

    # The writer's side

    @enable_ki_protection
    def put(self, item: T) -> bool:
        size = len(item) if isinstance(item, str) else size_of(item)
        if size > self._max_chunk:
            raise LimitExceeded(f"a chunk of {size} bytes is over {self._max_chunk} (Limits.chunk_bytes)")
        if self._waiting and self._hand_over(item):
            self._credit = self._full_credit
            return False
        if self.on_first:
            self._announce()
        backlog = self._backlog
        if self.ended:
            backlog.dropped += self.detached
            self._never_read += self.closed * size
            return True
        if backlog.batch or len(backlog.sizes) != len(backlog.items):
            backlog.settle()
        backlog.items.append(item)
        backlog.sizes.append(size)
        backlog.bytes = total = backlog.bytes + size
        if total > backlog.peak_bytes:
            backlog.peak_bytes = total
        self._credit = credit = self._credit - 1
        return (credit <= 0 or total >= backlog.max_bytes) and self._ask_for_pause()

    def room(self) -> int:
        """Also renews `_credit`, so that a writer that finds room has no pause to make up."""
        if self.on_first or self.ended or self._max_chunk < SHORT_TEXT:
            return 0
        backlog = self._backlog
        self._credit = credit = min(TURN, backlog.capacity - len(self._items))
        if backlog.bytes + (credit + 1) * SHORT_TEXT < backlog.max_bytes:
            return credit + self._waiting
        backlog.settle()
        return min(credit, (backlog.max_bytes - backlog.bytes - 1) // SHORT_TEXT)

    @enable_ki_protection
    def put_all(self, texts: list[Any]) -> bool:
        if self.ended:
            return max(map(self.put, texts))
        if self._waiting and self._hand_over(texts[0]):
            texts = texts[1:]
        self._backlog.extend(texts)
        self._credit -= len(texts)
        return self._credit <= 0 and self._ask_for_pause()

    def _ask_for_pause(self) -> bool:
        if self._writers is not None:
            self._writers.progress_at = trio.current_time()
        elif self.patience != inf:
            self._writers = Waiters(self.patience, self._holding_up_since)
        return True

    def _hand_over(self, item: T) -> bool:
        assert self._wire is not None
        self._waiting = False
        try:
            self._wire[0].send_nowait(item)
        except trio.WouldBlock:
            return False  # The read was cancelled a moment ago.
        return True

    def _announce(self) -> None:
        on_first, self.on_first = self.on_first, None
        if on_first:
            on_first()

    @enable_ki_protection
    async def pause(self) -> None:
        self._turn = TURN  # The writer is running, so the reader has yielded.
        if not self.full():
            await (give_way() if self._reading else checkpoint())
        elif self.overflow == "block":
            await self._wait_while(self.full)
        else:
            try:
                await self._let_reader_catch_up()
            finally:
                self._shed()
        self._credit = min(TURN, self._backlog.capacity - len(self._items))

    async def _let_reader_catch_up(self) -> None:
        while True:
            self._blocked, self._coro, noted = True, NOT_RUNNING, self._takes_noted
            await give_way()
            if noted == self._takes_noted or not self._backlog.overflowing():
                return

    def full(self) -> bool:
        return not self.ended and self._backlog.full()

    @enable_ki_protection
    def end(self, error: BaseException | None = None) -> None:
        """No more items will come. The reader gets those that are queued, and then `error` if there is one."""
        self._announce()
        if not self.ended:
            self.error = error
            if error is not None and isinstance(error, StopAsyncIteration | trio.EndOfChannel):
                # Raised as it is, it would look like a clean end.
                self.error = EmptyStream("a stream's source read past the end of another stream")
                self.error.__cause__ = error
            self._stop_writing()

    def _stop_writing(self) -> None:
        self.ended = True
        if self._waiting:
            self._hand_over(_END)
        if self._writers is not None:
            self._writers.wake_all()
        if on_ended := self.on_ended:
            self.on_ended = None
            on_ended()

    async def drain(self, busy: Callable[[], bool], give_up: Callable[[SlowConsumer], None]) -> None:
        """After `end`, wait while the reader is `busy`. If patience runs out, call `on_stall` or else `give_up`."""
        on_overflow, self.on_stall = self.on_stall or self._cut_short, self.on_stall or give_up
        if self._writers is not None:
            self._writers.progress_at = trio.current_time()
        while self.overflow != "block" and busy():
            # Only `block` may hold a run up for as long as its reader keeps moving.
            with trio.move_on_after(self.patience):
                await self._wait_while(busy)
            self._coro = NOT_RUNNING
            if self.overflow != "detach":
                self._backlog.squeeze(self.overflow)
            elif len(self._items) > 1:
                on_overflow(self._slow(f"was still behind {self.patience:g} s after the end"))
        await self._wait_while(busy)

    def _cut_short(self, error: SlowConsumer) -> None:
        self._backlog.squeeze("drop_newest")
        self.detached, self.error = True, error

    async def _wait_while(self, held: Callable[[], bool]) -> None:
        def still_held() -> bool:
            if is_held := held():
                self._blocked, self._coro = True, NOT_RUNNING
            return is_held

        if self._writers is None:
            self._writers = Waiters(self.patience, self._holding_up_since)
        await self._writers.wait_while(still_held, self.stall)

    def _holding_up_since(self) -> float:
        starved = (other._starved_at for other in self.siblings if not (other._items or other.closed))
        return min(starved, default=inf if self.siblings else -inf)

    def _shed(self) -> None:
        if not (self.ended or self._backlog.shed(self.overflow)):
            self._give_up(f"fell behind by more than its queue holds, under the policy {self.overflow!r}")
        if self._backlog.coalesced:
            self._coro = NOT_RUNNING

    def stall(self) -> None:
        """Patience has run out."""
        cure = "; read copies in separate tasks, or give them another overflow policy"
        self._give_up(f"made no progress for {self.patience:g} s{cure if self.siblings else ''}")

    def _give_up(self, how: str) -> None:
        (self.on_stall or self.detach)(self._slow(how))

    def _slow(self, how: str) -> SlowConsumer:
        return SlowConsumer(f"{self.name} was detached: it {how}")

    def detach(self, error: SlowConsumer) -> None:
        backlog = self._backlog
        while len(self._items) > backlog.capacity:
            backlog.drop(-1)
        self.detached = True
        self.end(error)

    # The reader's side

    @enable_ki_protection
    async def __anext__(self) -> T:
        if (
            self._items
            and self._turn
            and self._coro.cr_running
            and not self._task._cancel_status.effectively_cancelled
        ):
            self._turn -= 1
            return self._items.popleft()  # type: ignore[no-any-return]
        if self._reading or self._owner is not None:
            check_free(self._reading, self._owner)
        self._reading, self._coro = True, NOT_RUNNING
        try:
            if not (self._items or self.ended):
                if self._wire is None:
                    self._wire = open_wire()
                if self.siblings and self._starved_at == inf:
                    self._starved_at = trio.current_time()
                self.started = self._waiting = True
                item = await self._wire[1].receive()
                self._starved_at, self._turn = inf, TURN
                if item is not _END:
                    return item  # type: ignore[no-any-return]
            elif self._turn or not self._items:
                await checkpoint_if_cancelled()
            else:
                await checkpoint()
                self._turn = TURN
        finally:
            self._reading = self._waiting = False
        return self._take()

    def _take(self) -> T:
        self.started = True
        if self.closed:
            raise trio.ClosedResourceError("this reader is closed")
        if not self._items:
            self.exhausted = True
            raise StopAsyncIteration if self.error is None else self.error
        if self._blocked:
            self.note_progress()
        self._turn -= 1
        if len(self._items) > 1 and not (self._blocked or self._backlog.coalesced):
            self._task, self._coro = reading_task()
        return self._backlog.take()  # type: ignore[no-any-return]

    def reserve(self, owner: object) -> None:
        self._owner, self._coro = owner, NOT_RUNNING

    @property
    def starved(self) -> bool:
        """Whether the reader is waiting for an item."""
        return self._waiting

    def waiting(self) -> list[T]:
        """The items that are queued, which stay there."""
        return self._backlog.peek()

    def note_missed(self) -> None:
        """The reader has taken an item, and not passed it to everyone that it serves."""
        self._backlog.dropped += 1

    def note_work(self) -> None:
        """The reader has taken no item, but is not stuck."""
        if self._blocked and self._writers is not None:
            self._writers.progress_at = trio.current_time()

    def note_progress(self) -> None:
        self._takes_noted += 1
        self._blocked = self._writers is not None and self._writers.wake_one()

    @enable_ki_protection
    def close(self) -> None:
        if self.closed:
            return
        self.closed, self.on_first, self._task, self._coro = True, None, None, NOT_RUNNING
        if not self.ended:
            self._stop_writing()
        if self._items or self._backlog.batch:
            self._never_read = self.unread_bytes
            self._backlog.clear()
        if self._wire is not None and not self._reading:
            give_back(self._wire)
            self._wire = None
        if on_close := self.on_close:
            self.on_close = None
            on_close()

    @property
    def unread_bytes(self) -> int:
        """The size of what is queued; after `close`, of what was never read."""
        self._backlog.settle()
        return self._never_read or self._backlog.bytes

    def peak_and_dropped(self) -> tuple[int, int]:
        backlog = self._backlog
        return backlog.peak_bytes, backlog.dropped

    def statistics(self) -> Statistics:
        queue = self._backlog
        queue.settle()
        return Statistics(
            queue.capacity, len(queue.items), queue.bytes, queue.peak_bytes, queue.dropped, queue.coalesced,
            self.detached,
        )  # fmt: skip
