"""The tasks that watch a call, and how they are drained or stopped when it ends."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import trio
from trio.lowlevel import enable_ki_protection

from ..streams import Channel, actors

logger = logging.getLogger("hosepipe")

#: Enough trips through the scheduler for a reader that never waits to empty a full queue and see its end.
_LAST_TURNS = 4


class Observer(Protocol):
    """A task that reads a channel to its end."""

    channel: Channel[Any]
    #: Whether a cancelled call still lets it see how its stream ended.
    shielded: bool

    async def read(self) -> None: ...

    def cancel(self) -> None: ...

    def is_idle(self) -> bool:
        """Whether the end of its channel would end it with nothing more to do."""


class StreamHook:
    """An observer that is a handler's code."""

    shielded = True

    def __init__(self, hook: Callable[[], Awaitable[None]], channel: Channel[Any]) -> None:
        self.channel = channel
        self._hook = hook
        self._scope = trio.CancelScope(shield=True)

    async def read(self) -> None:
        with self._scope:
            await self._hook()

    def cancel(self) -> None:
        self._scope.cancel()

    def is_idle(self) -> bool:
        return False


class Observers:
    """The callback and handler tasks that belong to one call."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.stopped = False
        self._nursery = nursery
        self._reading: dict[Observer, None] = {}

    @enable_ki_protection
    def start_reader(self, observer: Observer) -> None:
        self._reading[observer] = None
        self._nursery.start_soon(self._read, observer, name=f"hosepipe {observer.channel.name}")

    async def _read(self, observer: Observer) -> None:
        try:
            await observer.read()
        finally:
            self._reading.pop(observer, None)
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
            for observer in list(self._reading):
                if observer.is_idle():
                    del self._reading[observer]
                observer.channel.end()
            for _ in range(2):
                if self._reading:
                    await trio.lowlevel.checkpoint()
            if not self._reading:
                return
            async with actors() as nursery:
                for observer in self._reading:
                    nursery.start_soon(
                        self._drain, observer, name=f"hosepipe drain of {observer.channel.name}"
                    )

    async def _drain(self, observer: Observer) -> None:
        def give_up(error: Exception) -> None:
            logger.warning("%s", error)
            observer.cancel()

        channel = observer.channel
        channel.end()
        await channel.drain(lambda: observer in self._reading, give_up)

    @enable_ki_protection
    async def stop(self) -> None:
        """Cancel the readers. Shielded ones first get the chance, though no time, to see how their stream ended."""
        self.stopped = True
        if not self._reading:
            return
        try:
            for observer in self._reading:
                if not observer.shielded:
                    observer.cancel()
            for _ in range(_LAST_TURNS):
                if any(observer.shielded for observer in self._reading):
                    await trio.lowlevel.cancel_shielded_checkpoint()
        finally:
            for observer in self._reading:
                observer.cancel()
