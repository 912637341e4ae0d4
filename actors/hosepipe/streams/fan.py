"""One stream to many readers, and many streams to one."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import trio
from attrs import frozen

from ..errors import ConfigurationError
from .channel import Channel
from .limits import DEFAULT_LIMITS, Limits, Overflow, check_capacity, check_overflow, check_positive
from .reader import Reader
from .sinks import Converted, Fanout, Sink, drive
from .tasks import ActorScope, actors
from .writer import as_failure

T = TypeVar("T")


async def pump(source: AsyncIterable[T], sink: Sink[T], end: Callable[[Exception | None], None]) -> None:
    """A task's whole job: drive `source` into `sink`, close it, and report how it ended."""
    try:
        if isinstance(source, Reader):
            source.reserve(trio.lowlevel.current_task())
        await drive(source, sink)
    except BaseException as error:
        end(as_failure(error))
        if not isinstance(error, Exception):
            raise
    else:
        end(None)
    finally:
        if isinstance(source, Reader):
            source.reserve(None)
            source.close()


def copy(
    source: Reader[T], count: int, overflow: Overflow, capacity: int | None, patience: float
) -> AbstractAsyncContextManager[tuple[Reader[T], ...]]:
    check_positive("the number of copies", count, whole=True)
    check_positive("patience", patience)
    check_overflow(overflow)
    check_capacity(capacity)
    if source.started:
        raise ConfigurationError("this stream has been read or copied; copy it once, before the first read")
    source.started = True
    copies: list[Channel[T]] = []
    for number in range(1, count + 1):
        one: Channel[T] = Channel(
            source.limits, capacity=capacity, overflow=overflow, patience=patience, name=f"copy {number}"
        )
        one.siblings, one.empty, one.result_so_far = copies, source.empty, source.result_so_far
        copies.append(one)

    def end(error: Exception | None) -> None:
        for one in copies:
            one.end(error)

    return _fed([source], tuple(copies), copies, [partial(pump, source, Fanout(copies), end)], "copy")


@asynccontextmanager
async def _fed(
    sources: Iterable[object], value: T, channels: Sequence[Channel[Any]], pumps: list[Any], name: str
) -> AsyncIterator[T]:
    """Run `pumps` until the block ends or all of `channels` are closed, failed or detached."""
    scopes = [ActorScope() for _ in pumps]
    still_open = len(channels)

    def one_ended() -> None:
        nonlocal still_open
        still_open -= 1
        if not still_open:
            for scope in scopes:
                scope.cancel()
            for source in sources:
                if isinstance(source, Reader):
                    source.close()

    async def run(scope: ActorScope, work: Any) -> None:
        with scope:
            await work()

    async with actors() as nursery:
        try:
            for source in sources:
                if isinstance(source, Reader):
                    source.reserve(nursery)  # No task is its owner until its pump has begun.
            for channel in channels:
                channel.on_ended = one_ended
            for scope, work in zip(scopes, pumps, strict=True):
                nursery.start_soon(run, scope, work, name=f"hosepipe {name}")
            yield value
        finally:
            for channel in channels:
                channel.close()


@frozen
class Named(Generic[T]):
    """An `item` from the stream called `source`, or, with `ended`, word that this stream is over."""

    source: str
    item: T | None = None
    ended: bool = False


def merge(
    *sources: AsyncIterable[T], limits: Limits = DEFAULT_LIMITS
) -> AbstractAsyncContextManager[Reader[T]]:
    """One reader of all the sources, which it takes over. The first failure among them ends it."""
    merged: Channel[T] = Channel(limits)
    return _merge(merged, [(source, merged, None) for source in sources])


def merge_named(**sources: AsyncIterable[T]) -> AbstractAsyncContextManager[Reader[Named[T]]]:
    """Like `merge`, but each item says which source sent it, and the end of each source is an item too."""
    merged: Channel[Named[T]] = Channel()
    return _merge(
        merged,
        [
            (source, Converted(merged, partial(Named, name)), Named(name, ended=True))
            for name, source in sources.items()
        ],
    )


def _merge(
    merged: Channel[T], inputs: list[tuple[AsyncIterable[Any], Sink[Any], T | None]]
) -> AbstractAsyncContextManager[Reader[T]]:
    sources = [source for source, _, _ in inputs]
    if not all(isinstance(source, AsyncIterable) for source in sources):
        raise ConfigurationError("merge takes readers and async iterables; Reader.of makes one from a list")
    if len(set(map(id, sources))) < len(sources):
        raise ConfigurationError("a stream is read once, so it cannot be merged with itself; copy it first")
    remaining = len(inputs)

    def end(marker: T | None, error: Exception | None) -> None:
        nonlocal remaining
        remaining -= 1
        if marker is not None and error is None:
            merged.put(marker)
        if error is not None or not remaining:
            merged.end(error)

    if not inputs:
        merged.end()
    pumps = [partial(pump, source, sink, partial(end, marker)) for source, sink, marker in inputs]
    return _fed(sources, merged, [merged], pumps, "merge")
