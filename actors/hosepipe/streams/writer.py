"""The writing end of a stream that a user fills."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Self, TypeVar

import trio

from ..errors import StreamTruncated
from .channel import Channel
from .limits import DEFAULT_LIMITS, Limits, Overflow, check_capacity, check_overflow
from .reader import Reader, Statistics

T = TypeVar("T")


def as_failure(error: BaseException | None) -> Exception | None:
    """What a reader is told when its writer ends by `error`. A cancellation belongs to the writer alone."""
    if error is None or isinstance(error, Exception):
        return error
    return StreamTruncated("the stream was cut off: its writer was cancelled", retryable=False)


class Writer(trio.abc.SendChannel[T]):
    """Leaving its `async with` ends the stream, or fails it if the block raised or was cancelled."""

    def __init__(self, channel: Channel[T]) -> None:
        self._channel = channel
        self._closed = self._due = False

    async def send(self, value: T) -> None:
        """Raises `trio.BrokenResourceError` once the reader has gone. A cancelled send sent nothing."""
        channel = self._channel
        await trio.lowlevel.checkpoint_if_cancelled()
        while self._due:
            await channel.pause()
            self._due = channel.full()
        if self._closed:
            raise trio.ClosedResourceError("this writer is closed")
        if channel.ended:
            raise trio.BrokenResourceError("the stream's reader has gone")
        self._due = channel.put(value)
        if self._due and channel.overflow != "block":
            self._due = False
            with trio.CancelScope(shield=True):
                await channel.pause()

    def fail(self, error: BaseException) -> None:
        """End the stream. The reader gets the earlier items, and then `error`."""
        self._closed = True
        self._channel.end(as_failure(error))

    def close(self) -> None:
        self._closed = True
        self._channel.end()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def statistics(self) -> Statistics:
        return self._channel.statistics()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self.fail(error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class open_stream(tuple["Writer[T]", "Reader[T]"], Generic[T]):
    """A writer and its reader. Like `trio.open_memory_channel`, it takes a type: `open_stream[str]()`."""

    def __new__(  # type: ignore[misc]
        cls, capacity: int | None = None, *, overflow: Overflow = "block", limits: Limits = DEFAULT_LIMITS
    ) -> tuple[Writer[T], Reader[T]]:
        check_overflow(overflow)
        check_capacity(capacity)
        channel: Channel[T] = Channel(limits, capacity=capacity, overflow=overflow)
        return Writer(channel), channel

    if TYPE_CHECKING:

        def __init__(
            self,
            capacity: int | None = None,
            *,
            overflow: Overflow = "block",
            limits: Limits = DEFAULT_LIMITS,
        ) -> None: ...
