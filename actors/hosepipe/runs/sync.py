"""Streams for sync callers."""

from __future__ import annotations

from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar

from ..events import Result
from ..hosts import BlockingBlock, BlockingCall, Parent, TrioGenerator, choose_parent
from ..streams import NO_DEFAULT, Channel, Reader, Statistics
from .threads import run_in_thread

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_END: Any = object()
#: How many seconds a thread reads ahead without telling the run, which would take a slow reader for a stuck one.
_READ_AHEAD_SECONDS = 1


class _ReadAhead(Generic[T]):
    """Shows another thread the items that wait in a channel, so that it need not ask for each one.

    They stay in the channel, where they hold back the run, until `catch_up` takes out those that were read.
    The reading thread only pops from the left of `items`. The methods run in trio's thread.

    Attributes:
        expires_at: When the reading thread must stop taking from `items`, on the monotonic clock.
    """

    def __init__(self, reader: Reader[T]) -> None:
        assert isinstance(reader.source, Channel)
        self.items: deque[T] = deque()
        self.expires_at = 0.0
        self._reader, self._channel = reader, reader.source
        self._shown = 0

    async def receive(self) -> T:
        """Return the next item, and show those after it."""
        item = await self.catch_up().__anext__()
        if not self._channel.would_wait():
            waiting = self._channel.peek()
            self._shown, self.expires_at = len(waiting), monotonic() + _READ_AHEAD_SECONDS
            self.items.extend(waiting)
        return item

    def catch_up(self) -> Reader[T]:
        """Withdraw the unread items, and return the reader, which is then as far as the reading thread."""
        read, self._shown = self._shown, 0
        with suppress(IndexError):
            while True:
                self.items.pop()  # From the right, so that a read at the same moment skips nothing.
                read -= 1
        self._channel.skip(read)
        return self._reader


class SyncReader(Iterator[T_co]):
    """The stream that `stream_sync` gives. It is read once, with `for` or `next`, from any one thread.

    If the run fails, its error is raised after the chunks before it.
    """

    def __init__(self, ahead: _ReadAhead[T_co], parent: Parent) -> None:
        self._ahead, self._parent = ahead, parent

    def __next__(self) -> T_co:
        if monotonic() < self._ahead.expires_at:
            with suppress(IndexError):
                return self._ahead.items.popleft()
        try:
            return BlockingCall(self._parent, self._ahead.receive).call()
        except StopAsyncIteration:
            raise StopIteration from None

    def concat(self, default: Any = NO_DEFAULT) -> T_co:
        """Read to the end, and return the items joined into one value, as `Reader.concat` does."""
        return BlockingCall(self._parent, lambda: self._ahead.catch_up().concat(default)).call()

    def close(self) -> None:
        """Stop the run. Any thread may call this, also while another is waiting for a chunk."""
        self._call(Reader.close)

    def snapshot(self) -> Result:
        """Return the run's result as far as it has been read, as `Reader.snapshot` does."""
        return self._call(Reader.snapshot)

    def statistics(self) -> Statistics:
        """Return the state of this reader's channel."""
        return self._call(Reader.statistics)

    def _call(self, method: Callable[[Reader[T_co]], T]) -> T:
        return self._parent.call_in_its_thread(lambda: method(self._ahead.catch_up()))


@contextmanager
def read_sync(call: AbstractAsyncContextManager[Reader[T]]) -> Iterator[SyncReader[T]]:
    """Enter a call from sync code, and give its reader."""
    parent = choose_parent()
    with BlockingBlock(parent, _read_ahead(call)) as ahead:
        yield SyncReader(ahead, parent)


@asynccontextmanager
async def _read_ahead(call: AbstractAsyncContextManager[Reader[T]]) -> AsyncIterator[_ReadAhead[T]]:
    async with call as reader:
        ahead = _ReadAhead(reader)
        try:
            yield ahead
        finally:
            ahead.catch_up()


def without_blocking(chunks: Iterable[T] | AsyncIterable[T]) -> Iterable[T] | AsyncIterable[T]:
    """Return a sync caller's input in a form that cannot hold up the thread which all sync calls share."""
    if isinstance(chunks, Collection | AsyncIterable) or not isinstance(chunks, Iterable):
        return chunks
    return TrioGenerator(_read_in_threads(iter(chunks)))


async def _read_in_threads(chunks: Iterator[T]) -> AsyncGenerator[T, None]:
    while (chunk := await run_in_thread(partial(next, chunks, _END))) is not _END:
        yield chunk
