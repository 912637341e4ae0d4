"""The task that calls a sequence of callbacks, chunk by chunk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from functools import partial
from inspect import isawaitable
from math import inf
from typing import Any, Protocol, cast

import trio

from ..errors import SlowConsumer
from ..hosts import call_on_trio, checkpoint_if_cancelled, needs_host, observe_on_user_loop
from ..streams import YIELD_EVERY, Channel, Limits, without_chunk_limit
from .callback_failures import report_failure
from .callbacks import GroupOptions, Listener, on_change, registry_version
from .chunks import Chunk, ChunkSource
from .counters import RunCounters
from .observers import Observer, Observers

#: The share of its patience that a stuck callback uses up before the ones after it are called anyway.
_IN_ORDER_SHARE = 0.5
_NO_CHUNK = Chunk()


class ChunkPublisher(ChunkSource, Protocol):
    """What a worker asks of a chunk's source."""

    #: Every worker that has been sent its chunks.
    workers_used: set[CallbackWorker]

    def listeners_by_worker(self) -> Mapping[CallbackWorker, Sequence[Listener]]:
        """Return the callbacks that may hear this source now, by worker."""

    def add_dropped(self, count: int) -> None:
        """Count lost chunks for the source's run."""

    def set_current_run(self) -> None:
        """Make the source's run the `current_run()` of the calling task."""


class _FlushMarker(Chunk):
    """An empty chunk, which the worker acknowledges when it has delivered all those before it."""

    reached: trio.Event


class CallbackWorker(Observer):
    """Takes chunks from its channel, and calls its callbacks with each, in order.

    Who hears a chunk is decided when it is delivered, so a change of registration takes effect from the
    next chunk even when many are waiting. A callback that is too slow is detached, and the others carry on.
    """

    def __init__(self, first: Listener, limits: Limits, counters: RunCounters, observers: Observers) -> None:
        options = first.options
        super().__init__(
            counters,
            limits=without_chunk_limit(limits),  # Listening must not add a limit to the run.
            capacity=options.capacity,
            overflow=options.overflow,
            patience=options.patience,
            name=f"callback {first.name}",
        )
        self._observers = observers
        self._chunk = _NO_CHUNK
        self._not_yet_called: Iterator[Listener] = iter(())
        #: The async callback that is being awaited, and since when.
        self._awaited: tuple[Listener, float] | None = None
        self._called_early: list[tuple[Listener, trio.CancelScope, trio.Event]] = []
        self._seconds_spent: dict[Listener, float] = defaultdict(float)
        self._detached: set[object] = set()
        self._scope = trio.CancelScope()
        #: How many chunks may wait, once a callback has been detached, before another is.
        self._leeway = 0
        self._flushes = 0

    def lose_no_more_than(self, options: GroupOptions) -> None:
        """Suit a further registration of one of its callbacks, if that would lose less than the earlier ones."""
        channel = self.channel
        if options.overflow != channel.overflow != "block" and options.overflow in ("block", "coalesce"):
            channel.overflow = options.overflow
        if options.patience > channel.patience:
            channel.patience = options.patience

    async def read(self) -> None:
        on_change.set(self._share_waiting_chunks)
        try:
            while not self.cancelled:
                with self._scope:
                    while True:
                        await self._deliver()
                        await trio.lowlevel.checkpoint()
                        self._awaited = None
                self._detach_stuck_callbacks()
        except (StopAsyncIteration, SlowConsumer):
            pass
        finally:
            self._chunk = _NO_CHUNK  # A chunk's source refers back to this worker.

    async def _deliver(self) -> None:
        """Deliver chunks. This returns only if something else cancels its task on the user's loop."""
        chunk, source, version = self._chunk, None, None
        listeners: list[Listener] = []
        is_missed_by_some, take = False, self.channel.__anext__
        while True:
            for listener in self._not_yet_called:
                try:
                    pending = listener.function(chunk)
                except BaseException as error:
                    pending = report_failure(listener, error, chunk)
                if pending is not None and isawaitable(pending):
                    if needs_host(pending):
                        return await observe_on_user_loop(self._await_and_deliver(listener, pending))
                    await self._await_callback(listener, pending)
            while self._called_early:
                listener, _, returned = self._called_early[0]
                await self._await_callback(listener, call_on_trio(returned.wait))
                del self._called_early[0]
            chunk = await take()
            while type(chunk) is _FlushMarker:
                chunk.reached.set()
                chunk = await take()
            if chunk._source is not source or version != registry_version.number:
                source, version = cast(ChunkPublisher, chunk._source), registry_version.number
                source.set_current_run()
                wanted = source.listeners_by_worker().get(self, ())
                listeners = [listener for listener in wanted if listener.key not in self._detached]
                is_missed_by_some = len(listeners) < len(wanted)
            if is_missed_by_some:
                self.channel.count_dropped(chunk, self.channel.read_count)
            self._chunk, self._not_yet_called = chunk, iter(listeners)

    async def _await_and_deliver(self, listener: Listener, pending: Awaitable[Any]) -> None:
        """Stay on the user's loop, which is far cheaper than going there for each call of a callback."""
        await self._await_callback(listener, pending)
        await self._deliver()

    async def _await_callback(self, listener: Listener, pending: Awaitable[Any]) -> None:
        began = trio.current_time()
        self._awaited = listener, began
        try:
            await pending
        except BaseException as error:
            await report_failure(listener, error, self._chunk)
        await checkpoint_if_cancelled(self._scope)  # The callback may have swallowed its cancellation.
        self._awaited = None
        if self._scope.deadline != inf:
            self._scope.deadline = inf
        self.channel.note_progress()
        self._seconds_spent[listener] += self.channel.progress_at - began

    def _detach_stuck_callbacks(self) -> None:
        """After `_deliver` was interrupted, detach the callbacks that it was waiting for."""
        stuck = [self._awaited[0]] if self._awaited else []
        early, self._called_early = self._called_early, []
        for listener, scope, returned in early:
            # One that has finished earlier chunks is likely to be merely slow, and gets its own patience.
            if listener in self._seconds_spent and listener not in stuck and not self.cancelled:
                self._called_early.append((listener, scope, returned))
            elif not returned.is_set():
                scope.cancel()
                stuck.append(listener)
        for listener in () if self.cancelled else stuck:
            self._detach(
                listener, self.channel.too_slow_error(f"made no progress for {self.channel.patience:g} s")
            )
        self._not_yet_called = iter([one for one in self._not_yet_called if one.key not in self._detached])
        self._awaited, self._scope = None, trio.CancelScope()
        self.channel.note_progress()

    def on_drop(self, item: Chunk, count: int) -> None:
        if type(item) is not _FlushMarker:
            cast(ChunkPublisher, item._source).add_dropped(count)

    def stall_deadline(self, channel: Channel[Any]) -> float:
        return self.channel.progress_at + self.channel.patience * _IN_ORDER_SHARE

    def on_stall(self, channel: Channel[Any]) -> None:
        """Set the deadline of the stuck callback, and call those after it now.

        If they hang too, they then use up the same patience, and not one after another.
        """
        if self._awaited is None:
            return
        if self._scope.cancel_called:
            if not trio.current_time() - channel.patience / 4 < self._scope.deadline < inf:
                super().on_stall(channel)  # It was cancelled long ago, and ignores that. The run must go on.
            return
        deadline = self.channel.progress_at + self.channel.patience
        for listener in self._not_yet_called:
            deadline = max(deadline, trio.current_time() + self.channel.patience * (1 - _IN_ORDER_SHARE))
            self._called_early.append(early := (listener, trio.CancelScope(), trio.Event()))
            self._observers.start_hook(partial(_call_early, self._chunk, *early), f"callback {listener.name}")
        self._scope.deadline = min(deadline, self._scope.deadline)

    def on_overflow(self, channel: Channel[Any], error: SlowConsumer) -> None:
        """Detach the slowest callbacks. The others get some leeway, in which to catch up."""
        if self._awaited is None or (self._detached and channel.statistics().buffered <= self._leeway):
            return
        if self._scope.cancel_called:
            super().on_overflow(channel, error)  # It ignores cancellation, so this worker cannot move.
        else:
            self._detach_slowest(error)

    def _detach_slowest(self, error: SlowConsumer) -> None:
        assert self._awaited is not None
        awaited, began = self._awaited
        spent = {awaited: 0.0, **self._seconds_spent}
        spent[awaited] += trio.current_time() - began
        most = max(spent.values())
        for listener in [one for one in spent if spent[one] > most / 2] or [awaited]:
            self._detach(listener, error)
        if awaited.key in self._detached:
            self._scope.cancel()
        self._leeway = self.channel.statistics().buffered + max(self.channel.capacity, YIELD_EVERY)

    def detach_after_end(self) -> None:
        if self._awaited is not None:
            self._detach_slowest(
                self.channel.too_slow_error(f"was still behind {self.channel.patience:g} s after the end")
            )

    def _detach(self, listener: Listener, reason: SlowConsumer) -> None:
        if listener.key in self._detached:
            return
        self._detached.add(listener.key)
        self.channel.detached = True
        self.channel.note_progress()
        self._seconds_spent.pop(listener, None)
        registry_version.number += 1
        error = SlowConsumer(str(reason).replace(self.channel.name, f"callback {listener.name}", 1))
        chunk = self._chunk

        async def report() -> None:
            with trio.move_on_after(self.channel.patience):
                await report_failure(listener, error, chunk)

        self._observers.start_hook(report, f"on_error of {listener.name}")

    def cancel(self) -> None:
        self.cancelled = True
        for scope in (self._scope, *(scope for _, scope, _ in self._called_early)):
            scope.cancel()

    def is_idle(self) -> bool:
        return self.channel.reader_is_waiting()

    def retire(self, *, cancel: bool) -> bool:
        """End this worker if it is idle, or with `cancel` even if it is not. Returns whether it was ended.

        One that has detached a callback stays, so that the callback stays detached.
        """
        if self._detached or not (cancel or self.is_idle()):
            return False
        if cancel:
            self.cancel()
        self.channel.end()
        self.counters.remove_channel(self.channel)
        return True

    async def flush(self) -> None:
        """Wait until the chunks that are now in the channel have been delivered."""
        marker = _FlushMarker()
        marker.reached = trio.Event()
        self.channel.put(marker)
        if not self._flushes:
            self.channel.note_progress()
        self._flushes += 1
        try:
            while not (marker.reached.is_set() or self.channel.ended):
                await self.channel.wait_or_report_stall(marker.reached.wait)
        finally:
            self._flushes -= 1

    def _share_waiting_chunks(self) -> None:
        """Give the waiting chunks to any worker that one of this worker's callbacks has just added."""
        chunks = (
            []
            if self.channel.closed
            else [chunk for chunk in self.channel.peek() if type(chunk) is not _FlushMarker]
        )
        before = {chunk._source: set(cast(ChunkPublisher, chunk._source).workers_used) for chunk in chunks}
        for chunk in chunks:
            for worker in (
                cast(ChunkPublisher, chunk._source).listeners_by_worker().keys() - before[chunk._source]
            ):
                worker.channel.put(chunk)


async def _call_early(
    chunk: Chunk, listener: Listener, scope: trio.CancelScope, returned: trio.Event
) -> None:
    cast(ChunkPublisher, chunk._source).set_current_run()
    with scope:
        try:
            await observe_on_user_loop(listener.function(chunk))
        except BaseException as error:
            await report_failure(listener, error, chunk)
        returned.set()
