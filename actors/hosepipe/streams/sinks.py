"""Where an actor's output goes, and the one loop that drives a source into it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import suppress
from types import AsyncGeneratorType
from typing import Any, Generic, Protocol, TypeVar

import trio

from .bursts import EXHAUSTED, LEAST_ROOM, PAUSE, Burst, room_in
from .channel import Channel
from .limits import Limits
from .reader import Reader
from .tasks import errand, give_way

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Sink(Protocol[T_contra]):
    """It may take bursts too, as `bursts` describes. A subclass that changes `put` must then mind `put_all`."""

    def put(self, item: T_contra, /) -> bool:
        """Take `item`, always. True means: await `pause` before the next one."""

    async def pause(self) -> None:
        """Let other tasks run, and wait until there is room."""


class Fanout(Generic[T]):
    """Puts each item in all of `sinks`."""

    def __init__(self, sinks: Iterable[Sink[T]]) -> None:
        self.sinks: list[Any] = list(sinks)
        self.due: list[Sink[Any]] = []

    def put(self, item: T) -> bool:
        for sink in self.sinks:
            if sink.put(item):
                self.due.append(sink)
        return bool(self.due) or not self.sinks

    def room(self) -> int:
        return room_in(self.sinks)

    def put_all(self, texts: list[str]) -> bool:
        self.due = [sink for sink in self.sinks if sink.put_all(texts)]
        return bool(self.due) or not self.sinks

    async def pause(self) -> None:
        due, self.due = self.due, []
        if not due:
            await give_way()
        try:
            for position, sink in enumerate(due):
                # One trip through the scheduler serves for all, and has most often made room in the rest.
                if not position or room_in((sink,)) <= 0:
                    await sink.pause()
                if getattr(sink, "ended", False) and sink in self.sinks:
                    self.sinks.remove(sink)
        except BaseException:
            self.due += due
            raise


class Converted(Generic[T]):
    """Puts `convert(item)` in a sink. With `keeps_text`, text need not be converted."""

    def __init__(self, sink: Sink[Any], convert: Callable[[T], Any], *, keeps_text: bool = False) -> None:
        self._sink: Any = sink
        self._convert = convert
        self._keeps_text = keeps_text

    @property
    def ended(self) -> bool:
        return isinstance(self._sink, Channel) and self._sink.ended

    def put(self, item: T) -> bool:
        return self._sink.put(self._convert(item))  # type: ignore[no-any-return]

    def room(self) -> int:
        return room_in((self._sink,)) if self._keeps_text else 0

    def put_all(self, texts: list[str]) -> bool:
        return self._sink.put_all(texts)  # type: ignore[no-any-return]

    async def pause(self) -> None:
        await self._sink.pause()


class Meter:
    """When a source first produced, and how many items."""

    __slots__ = ("count", "first_at")

    def __init__(self) -> None:
        self.first_at: float | None = None
        self.count = 0

    def mark(self) -> None:
        if self.first_at is None:
            self.first_at = trio.current_time()

    def absorb(self, other: Meter) -> None:
        self.count += other.count
        if other.first_at is not None and (self.first_at is None or other.first_at < self.first_at):
            self.first_at = other.first_at


async def put_value(sink: Sink[T], value: Any, limits: Limits) -> None:
    """Put a whole value as one item, or in slices where it is text or data too long for one chunk."""
    step = limits.chunk_bytes
    pieces: Iterable[Any] = (value,)
    if isinstance(value, str | bytes) and len(value) > step:
        pieces = (value[start : start + step] for start in range(0, len(value), step))
    for piece in pieces:
        if sink.put(piece):
            await sink.pause()


async def drive(source: AsyncIterable[T], sink: Sink[T], meter: Meter | None = None) -> None:
    """Put all of `source` in `sink`.

    A generator may be inside its own cancel scope or nursery when it yields. So whatever interrupts a
    pause is thrown into the generator, whose scopes then unwind in order, in the task that entered them.
    """
    items = aiter(source)
    put = sink.put
    count = 0
    burst = None
    try:
        async for item in items:
            if not count and meter:
                meter.mark()
            while item is not EXHAUSTED:
                try:
                    if item is not PAUSE:
                        count += 1
                        if not put(item):
                            break
                    await sink.pause()
                except BaseException as error:
                    if not isinstance(items, AsyncGenerator):
                        raise
                    try:
                        count += await _throw(items, error, sink)
                    except StopAsyncIteration:
                        return
                    break
                # Only a source that runs ahead of its reader is asked to pause.
                if not (item is PAUSE or type(item) is str) or (room := room_in((sink,))) < LEAST_ROOM:
                    break
                if not isinstance(items, (AsyncGeneratorType, Reader)):
                    break  # A burst begins a new `async for`, which another iterator may take as a restart.
                burst = burst or Burst(items, sink)
                item = await burst.carry(room)
            else:
                return
    finally:
        if meter:
            meter.count += count + (burst.count if burst else 0)


async def _throw(generator: AsyncGenerator[T, None], error: BaseException, sink: Sink[T]) -> int:
    """Raise `error` at the generator's `yield`. If it carries on, put what it yields and count that."""
    count = 0
    while True:
        if not isinstance(error, trio.Cancelled):
            # The sink failed, which the generator cannot mend by catching or rewording the error.
            with suppress(Exception):
                await generator.athrow(error)
                await generator.aclose()
            raise error
        item = await generator.athrow(error)
        count += 1
        try:
            # The interrupted pause is still owed. A second interruption would lose this item or break the bound.
            await errand(sink.pause)
            if sink.put(item):
                await sink.pause()
        except BaseException as again:
            error = again
        else:
            return count
