"""The tasks that watch a call, and how they are drained or stopped when it ends."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import define
from trio.lowlevel import enable_ki_protection

from ..streams import Channel, actors

logger = logging.getLogger("hosepipe")

#: Enough trips through the scheduler for a reader that never waits to empty a full queue and see its end.
_LAST_TURNS = 4


@define(eq=False)
class _Observer:
    channel: Channel[Any]
    scope: trio.CancelScope


class Observers:
    """The callback and handler tasks that belong to one call."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.stopped = False
        self._nursery = nursery
        self._reading: dict[_Observer, None] = {}

    @enable_ki_protection
    def start_reader(
        self, read: Callable[[], Awaitable[None]], channel: Channel[Any], scope: trio.CancelScope
    ) -> None:
        """Run `read` in `scope`, and close `channel` after it."""
        observer = _Observer(channel, scope)
        self._reading[observer] = None
        self._nursery.start_soon(self._read, observer, read, name=f"hosepipe {channel.name}")

    async def _read(self, observer: _Observer, read: Callable[[], Awaitable[None]]) -> None:
        try:
            with observer.scope:
                await read()
        finally:
            del self._reading[observer]
            observer.channel.close()
            observer.channel.note_progress()

    @enable_ki_protection
    def start_hook(self, hook: Callable[[], Awaitable[object]], name: str, *, shield: bool) -> None:
        """Run `hook`, which bounds its own time, and log what goes wrong."""

        async def isolated() -> None:
            with trio.CancelScope(shield=shield):
                try:
                    await hook()
                except Exception:
                    logger.exception("%s failed", name)

        self._nursery.start_soon(isolated, name=f"hosepipe {name}")

    async def drain(self) -> None:
        """Wait until every reader has finished, or has run out of patience."""
        while self._reading:
            for observer in self._reading:
                observer.channel.end()
            for _ in range(2):
                await trio.lowlevel.checkpoint()
                if not self._reading:
                    return
            async with actors() as nursery:
                for observer in self._reading:
                    nursery.start_soon(
                        self._drain, observer, name=f"hosepipe drain of {observer.channel.name}"
                    )

    async def _drain(self, observer: _Observer) -> None:
        def give_up(error: Exception) -> None:
            logger.warning("%s", error)
            observer.scope.cancel()

        channel = observer.channel
        channel.on_stall = channel.on_stall or give_up
        channel.end()
        await channel.drain(lambda: observer in self._reading)

    @enable_ki_protection
    async def stop(self) -> None:
        """Cancel the readers. Shielded ones first get the chance, though no time, to see how their stream ended."""
        self.stopped = True
        try:
            for observer in self._reading:
                if not observer.scope.shield:
                    observer.scope.cancel()
            for _ in range(_LAST_TURNS):
                if any(observer.scope.shield for observer in self._reading):
                    await trio.lowlevel.cancel_shielded_checkpoint()
        finally:
            for observer in self._reading:
                observer.scope.cancel()
