"""How much of a turn's output its reader has taken."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import inf
from typing import Any
from weakref import WeakValueDictionary

import trio
from trio.lowlevel import ParkingLot

from ..events import Result
from ..runs import RunContext
from ..streams import Channel, Collector, Sink


class ReaderProgress:
    """A sink in front of a caller's channel, which tells how many of its items the caller has taken.

    Args:
        channel: The caller's channel, which may also hold events that are not output.
        sink: Puts an item in it.
        lead: 1 if the entry just before each item in the channel has the same text, and so counts as the item.
    """

    def __init__(self, channel: Channel[Any], sink: Sink[Any], lead: int = 0) -> None:
        self._channel, self._sink, self._lead = channel, sink, lead
        self._arrived = 0
        #: The place in the channel of each item that may not have been read.
        self._positions: deque[float] = deque()
        self._waiting = ParkingLot()
        #: Gives the result as far as it has been read, once the turn has its history.
        self.snapshot: Callable[[], Result] = Result

    def put(self, item: Any) -> bool:
        position = inf if self._channel.ended else self._channel.next_position() - self._lead
        is_full = self._sink.put(item)
        self._positions.append(position)
        self._arrived += 1
        self.taken()
        if self._waiting:
            self._waiting.unpark_all()
        return is_full

    async def pause(self) -> None:
        await self._sink.pause()

    def taken(self) -> int:
        """Return how many items the caller has taken."""
        while self._positions and self._positions[0] <= self._channel.read_count:
            self._positions.popleft()
        return self._arrived - len(self._positions)

    async def finish_handover(self) -> None:
        """Let a caller that has just been handed an item wake and take it. After a stop, `taken` is then final."""
        if self.taken() < self._arrived:
            await trio.lowlevel.cancel_shielded_checkpoint()

    async def wait_for(self, count: int) -> None:
        """Wait until the caller has taken `count` items, or has left."""
        try:
            while self._arrived < count:  # A job commits items before it passes them on.
                await self._waiting.park()
        finally:
            # A job that pauses cancels its runs while the caller still reads. A caller that leaves ends this wait.
            with trio.CancelScope(shield=True):
                await self._channel.drain()


#: By the id of a chat's run, or a remote one, whose caller reads a channel. The call adds it for the run to use.
progress_of: WeakValueDictionary[str, ReaderProgress] = WeakValueDictionary()


class Delivery:
    """A sink that keeps a turn's output, up to `Limits.value_bytes`, and passes it on.

    Where no caller reads a channel, an item counts as given once it has been passed on.

    Args:
        run: The chat's run.
        out: Where the output goes, if anywhere.
        skipped: How many of the first items the reader has from an earlier call of the same job.
    """

    def __init__(self, run: RunContext, out: Sink[Any] | None, skipped: int) -> None:
        self._out, self._skipped, self._meter = out, skipped, run.meter
        self._progress = progress_of.pop(run.id, None)
        self._all: Collector[Any] = Collector(run.limits)
        self._count = 0
        #: The items that are known to have been given, and those after them.
        self._given: Collector[Any] = Collector(run.limits)
        self._in_flight: deque[Any] = deque()

    def put(self, item: Any) -> bool:
        self._all.put(item)
        is_full = self._out is not None and self._out.put(item)
        self._in_flight.append(item)
        self._count += 1
        self._meter.mark()
        self._meter.count += 1
        self._catch_up()
        return is_full

    async def pause(self) -> None:
        if self._out is not None:
            await self._out.pause()

    def offer_snapshot(self, snapshot: Callable[[], Result]) -> None:
        """Have the reader's `snapshot` call this function."""
        if self._progress is not None:
            self._progress.snapshot = snapshot

    async def wait_for_reader(self) -> None:
        """Wait until the reader has taken all the output, or has left."""
        if self._progress is not None:
            await self._progress.wait_for(self._count - self._skipped)

    async def finish_handover(self) -> None:
        """Let a reader that has just been handed an item wake and take it, so that it counts as given."""
        if self._progress is not None:
            await self._progress.finish_handover()

    def produced(self) -> list[Any]:
        """Return the items so far. Many small ones may have been joined."""
        return self._all.items

    def given(self) -> list[Any]:
        """Return those that the reader has taken."""
        self._catch_up()
        return self._given.items

    def unread_from(self) -> int | None:
        """Return how many items the reader has taken, or None unless more are waiting for it."""
        return None if self.is_complete() else self._count - len(self._in_flight)

    def is_complete(self) -> bool:
        """Return whether the reader has taken every item."""
        self._catch_up()
        return not self._in_flight

    def _catch_up(self) -> None:
        taken = self._count if self._progress is None else self._skipped + self._progress.taken()
        while self._in_flight and self._count - len(self._in_flight) < taken:
            self._given.put(self._in_flight.popleft())
