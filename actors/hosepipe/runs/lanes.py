"""The task that calls a group of callbacks, chunk by chunk."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from inspect import isawaitable
from typing import TYPE_CHECKING

import trio

from ..errors import SlowConsumer
from ..streams import Channel, give_way
from .callbacks import Chunk, Listener, edition, on_change
from .observers import Observers, logger
from .run import current

if TYPE_CHECKING:
    from .run import Run


class Lane:
    """A queue of chunks, and the task that delivers them.

    Who hears a chunk is decided when it is delivered, so a change takes effect from the next chunk even
    when many are queued. A callback that stalls is evicted, and the others in its lane carry on.
    """

    shielded = False

    def __init__(self, first: Listener, owner: Run, observers: Observers) -> None:
        group = first.group
        self.channel: Channel[Chunk] = Channel(
            owner.limits,
            capacity=group.capacity,
            overflow=group.overflow,
            patience=group.patience,
            name=f"callback {first.name}",
        )
        self.channel.on_stall = self._evict
        #: What the switchboard files it under, and the calls that are using it.
        self.keys: set[object] = set()
        self.calls: set[Run] = set()
        self._owner = owner
        self._flushes: dict[int, trio.Event] = {}
        self._observers = observers
        self._evicted: set[object] = set()
        self._awaiting: tuple[Chunk, Listener, Sequence[Listener]] | None = None
        self._interruption = trio.CancelScope()
        self._cancelled = False
        owner.queues.append(self.channel)
        observers.start_reader(self)

    async def read(self) -> None:
        on_change.set(self._share_backlog)
        chunk = Chunk()
        rest: Sequence[Listener] = ()
        while True:
            with self._interruption:
                try:
                    await self._deliver(chunk, rest)
                except (StopAsyncIteration, SlowConsumer):
                    return
            if self._cancelled:
                return
            assert self._awaiting is not None
            chunk, evicted, audience = self._awaiting
            rest = audience[audience.index(evicted) + 1 :]
            self._awaiting, self._interruption = None, trio.CancelScope()

    async def _deliver(self, chunk: Chunk, listeners: Sequence[Listener]) -> None:
        receive = self.channel.__anext__
        source = seen = None
        while True:
            for listener in listeners:
                try:
                    pending = listener.function(chunk)
                    if pending is None or not isawaitable(pending):
                        continue
                except Exception as error:
                    pending = _report(listener, error, chunk)
                self._awaiting = (chunk, listener, listeners)
                try:
                    await pending
                except Exception as error:
                    await _report(listener, error, chunk)
                if self._evicted and listener.key in self._evicted:
                    return
                self._awaiting = None
                self.channel.note_work()
            if self._flushes and id(chunk) in self._flushes:
                self._flushes.pop(id(chunk)).set()
            chunk = await receive()
            if self._evicted:
                self.channel.note_missed()
            if chunk._source is not source or seen != edition.number:
                source, seen = chunk._source, edition.number
                listeners = [one for one in source.audience().get(self, ()) if one.key not in self._evicted]
                current.set(source.run)

    async def flush(self, call: Run) -> None:
        """Wait until the last chunk of `call` has been heard. A lossy lane holds up nobody."""
        channel = self.channel
        await give_way()  # A chunk that was handed over is in neither place for a moment.
        unheard = [self._awaiting[0], *channel.waiting()] if self._awaiting else channel.waiting()
        own = [chunk for chunk in unheard if chunk._source.run.call is call]
        if not own or channel.overflow != "block":
            return
        flushed = self._flushes[id(own[-1])] = trio.Event()
        while not (flushed.is_set() or channel.ended):
            awaiting = self._awaiting
            with trio.move_on_after(channel.patience):
                await flushed.wait()
            if not flushed.is_set() and self._awaiting is awaiting:
                channel.stall()

    def cancel(self) -> None:
        self._cancelled = True
        self._interruption.cancel()

    def is_idle(self) -> bool:
        return self.channel.starved

    def retire(self) -> bool:
        """End the lane if it has nothing to do, and has evicted nobody who must stay out."""
        if self._awaiting or self._evicted or not self.channel.starved:
            return False
        self.channel.end()
        self._owner.forget(self.channel)
        return True

    def _evict(self, stall: SlowConsumer) -> None:
        if self._awaiting is None:
            return
        chunk, listener, _ = self._awaiting
        if listener.key in self._evicted:
            # It ignores cancellation. Its lane cannot move, but the run must.
            self.channel.detach(stall)
            return
        self._evicted.add(listener.key)
        self._interruption.cancel()
        self.channel.detached = True
        error = SlowConsumer(str(stall).replace(self.channel.name, f"callback {listener.name}", 1))

        async def tell() -> None:
            with trio.move_on_after(listener.group.patience):
                await _report(listener, error, chunk)

        self._observers.start_hook(tell, f"on_error of {listener.name}", shield=False)

    def _share_backlog(self) -> None:
        """For a callback in this lane the next chunk is the next in this queue, so give those to new lanes."""
        if self.channel.closed:
            return
        backlog = self.channel.waiting()
        before = {chunk._source: set(chunk._source.lanes) for chunk in backlog}
        for chunk in backlog:
            for lane in chunk._source.audience().keys() - before[chunk._source]:
                lane.channel.put(chunk)


async def _report(listener: Listener, error: Exception, chunk: Chunk) -> None:
    if listener.group.on_error is None:
        logger.error("callback %s failed", listener.name, exc_info=error)
        return
    try:
        pending = listener.group.on_error(error, chunk)
        if isinstance(pending, Awaitable):
            await pending
    except Exception:
        logger.exception("on_error failed for callback %s, on %r", listener.name, error)
