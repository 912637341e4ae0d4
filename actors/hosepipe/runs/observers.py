"""The tasks that watch a call, and how they are drained or stopped when it ends."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ..streams import Channel, Supervisor, open_unwrapping_nursery
from .counters import RunCounters

logger = logging.getLogger("hosepipe")

#: Enough passes of the scheduler for a reader that never waits to empty a full channel and see its end.
_LAST_PASSES = 4


def is_own_failure(error: BaseException) -> bool:
    """Return whether `error` is an observer's own failure, and not a request to stop its task or process.

    This includes exceptions outside `Exception`, such as asyncio's `CancelledError`.
    """
    stops = (trio.Cancelled, KeyboardInterrupt, SystemExit, GeneratorExit)
    return BaseExceptionGroup("", [error]).subgroup(stops) is None


class Observer(Supervisor, ABC):
    """An actor that watches a run: a channel, and the task that reads it.

    Args:
        counters: Those of the run whose metrics count what this observer loses.
        options: The options of its channel.
    """

    #: Whether it may still see how its stream ended when the call is cancelled.
    shielded = False

    def __init__(self, counters: RunCounters, **options: Any) -> None:
        self.channel: Channel[Any] = Channel(supervisor=self, **options)
        self.counters = counters
        self.cancelled = False
        self.done = trio.Event()
        counters.add_channel(self.channel)

    @abstractmethod
    async def read(self) -> None:
        """Read the channel to its end. This is the observer's task."""

    @abstractmethod
    def cancel(self) -> None:
        """Interrupt `read`, and set `cancelled`."""

    @abstractmethod
    def is_idle(self) -> bool:
        """Return whether `read` would return at once if the channel ended."""

    @abstractmethod
    def detach_after_end(self) -> None:
        """Apply the policy `detach` to an observer that is still behind long after the run's end."""

    def on_item_after_detach(self, channel: Channel[Any], item: Any) -> None:
        channel.count_dropped(item)

    def on_drop(self, item: Any, count: int) -> None:
        self.counters.add_dropped(count)

    async def drain(self) -> None:
        """Wait until `read` has finished, for as long as the policy and the patience allow."""
        channel = self.channel
        channel.note_progress()
        while channel.overflow != "block" and not self.done.is_set():
            # Only `block` may hold up the end of a run for as long as its reader keeps moving.
            with trio.move_on_after(channel.patience):
                await self._wait_until_done()
            if not self.done.is_set() and channel.statistics().buffered > 1:
                if channel.overflow == "detach":
                    self.detach_after_end()
                else:
                    channel.shrink_backlog()
        await self._wait_until_done()

    async def _wait_until_done(self) -> None:
        while not self.done.is_set():
            await self.channel.wait_or_report_stall(self.done.wait)


class Observers:
    """The callback and handler tasks of one call, which run in its nursery."""

    #: What to call when the last of the observers has ended.
    _at_end: tuple[Callable[[], None], ...] = ()

    def __init__(self, nursery: trio.Nursery) -> None:
        self.stopped = False
        self._nursery = nursery
        self._reading: dict[Observer, None] = {}

    @enable_ki_protection
    def start(self, observer: Observer) -> None:
        """Start an observer's task."""
        self._reading[observer] = None
        self._nursery.start_soon(self._run, observer, name=f"hosepipe {observer.channel.name}")

    async def _run(self, observer: Observer) -> None:
        was_cut_off = True
        try:
            await observer.read()
            was_cut_off = observer.cancelled
        finally:
            if was_cut_off:
                observer.channel.drop_waiting()
            self._reading.pop(observer, None)
            observer.channel.close()
            observer.channel.forget_supervisor()  # A cycle would wait for the garbage collector.
            observer.done.set()
            if self._at_end and not self._reading:
                at_end, self._at_end = self._at_end, ()
                for function in at_end:
                    function()

    def call_at_end(self, function: Callable[[], None]) -> None:
        """Call `function` once every observer has ended, in the context variables of the calling task."""
        if self._reading:
            self._at_end += (partial(trio.lowlevel.current_task().context.run, function),)
        else:
            function()

    @enable_ki_protection
    def start_hook(self, hook: Callable[[], Awaitable[object]], name: str, *, shield: bool = False) -> None:
        """Run `hook` in a task of its own, and log its failure. The hook must bound its own time."""

        async def isolated() -> None:
            with trio.CancelScope(shield=shield):
                try:
                    await hook()
                except BaseException as error:
                    if not is_own_failure(error):
                        raise
                    logger.exception("%s failed", name)

        self._nursery.start_soon(isolated, name=f"hosepipe {name}")

    async def drain(self) -> None:
        """End every observer's channel, and wait until each has finished or has run out of patience."""
        while self._reading:
            for observer in list(self._reading):
                if observer.is_idle():
                    del self._reading[observer]
                observer.channel.end()
            # Most observers need only a turn or two, which is far cheaper than a task and a timer.
            for _ in range(2):
                if self._reading:
                    await trio.lowlevel.checkpoint()
            await wait_for_all([observer.drain for observer in self._reading if observer.channel.ended])

    @enable_ki_protection
    async def stop(self) -> None:
        """Cancel the observers. Stream hooks first get a few passes of the scheduler to read their stream's end."""
        self.stopped = True
        try:
            for observer in self._reading:
                if not observer.shielded:
                    observer.cancel()
            for _ in range(_LAST_PASSES if self._reading else 0):
                if any(observer.shielded for observer in self._reading):
                    await trio.lowlevel.cancel_shielded_checkpoint()
        finally:
            for observer in self._reading:
                observer.cancel()


async def wait_for_all(waits: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """Await all of `waits` at once, so that the patience of several observers runs at the same time."""
    if waits:
        async with open_unwrapping_nursery() as nursery:
            for wait in waits:
                nursery.start_soon(wait, name="hosepipe wait for an observer")
