"""The reading end of a stream, and the readers that need no queue."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractAsyncContextManager
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Self, TypeVar

import trio
from attrs import frozen
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, current_task

from ..errors import ConfigurationError
from .cancel_check import NOT_RUNNING, reading_task
from .concat import NO_DEFAULT, Collector
from .limits import DEFAULT_LIMITS, TURN, Limits, Overflow

if TYPE_CHECKING:
    from ..events import Result

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")


@frozen
class Statistics:
    """The state of a reader's queue."""

    capacity: int = 0
    buffered: int = 0
    buffered_bytes: int = 0
    peak_buffered_bytes: int = 0
    dropped: int = 0
    coalesced: int = 0
    detached: bool = False


class Reader(trio.abc.ReceiveChannel[T_co]):
    """A stream with one consumer, read once. Close it, or leave its `async with`, to stop its source."""

    limits: Limits = DEFAULT_LIMITS
    #: Whether a read or a copy has begun.
    started = False
    #: What `concat` gives for no items, where the source has such a value.
    empty: Any = NO_DEFAULT
    #: Set on the reader of a run.
    result_so_far: Callable[[], Result] | None = None

    @staticmethod
    def of(items: Iterable[T]) -> Reader[T]:
        """A reader that takes from `items` as it is read."""
        return _Items(items)

    @abstractmethod
    async def __anext__(self) -> T_co: ...

    @abstractmethod
    def close(self) -> None:
        """Stop reading. Closing again does nothing."""

    def reserve(self, owner: object) -> None:
        """From now on only `owner` may read, if it is a task. `None` lifts that."""

    def statistics(self) -> Statistics:
        return Statistics()

    def snapshot(self) -> Result:
        """The run's result as far as it has been read, also after a stop or an error."""
        if self.result_so_far is None:
            raise ConfigurationError("only the reader of a run has a snapshot")
        return self.result_so_far()

    async def receive(self) -> T_co:
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            raise trio.EndOfChannel from None

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        self.close()
        await checkpoint()

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def map(self, function: Callable[[T_co], U]) -> Reader[U]:
        """A reader of `function(item)`, which runs in the reading task. It takes over this reader."""
        return _Mapped(self, _plain(function))

    def filter(self, keep: Callable[[T_co], object]) -> Reader[T_co]:
        """A reader of the items that `keep` accepts. It takes over this reader."""
        return _Filtered(self, _plain(keep))

    async def concat(self, default: Any = NO_DEFAULT) -> T_co:
        """Read to the end, close, and join the items. An empty stream raises unless it has a `default`."""
        collector: Collector[T_co] = Collector(self.limits)
        try:
            async for item in self:
                collector.put(item)
        except trio.BusyResourceError:
            raise  # The stream belongs to the task that was reading first.
        except BaseException:
            self.close()
            raise
        self.close()
        return collector.value(self.empty if default is NO_DEFAULT else default)

    def copy(
        self, count: int, overflow: Overflow = "block", *, capacity: int | None = None, patience: float = 30
    ) -> AbstractAsyncContextManager[tuple[Reader[T_co], ...]]:
        """`count` readers that each get every item. They take over this reader, which closes with the last."""
        from .fan import copy

        return copy(self, count, overflow, capacity, patience)


def check_free(being_read: bool, owner: object) -> None:
    if owner is not None and owner is not current_task():
        raise trio.BusyResourceError("copy or merge has taken over this stream; read what it gave instead")
    if being_read:
        raise trio.BusyResourceError("another task is reading this stream; use copy() to share it")


def _plain(function: T) -> T:
    if iscoroutinefunction(function):
        raise ConfigurationError("map and filter take a plain function; use node(transform=...) to await")
    return function


class _Items(Reader[T]):
    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)
        self._turn = TURN
        self._reading = self._closed = False
        self._owner: object = None
        self._task: Any = None
        self._coro = NOT_RUNNING

    async def __anext__(self) -> T:
        if not (self._turn and self._coro.cr_running) or self._task._cancel_status.effectively_cancelled:
            await self._check()
        self._turn -= 1
        try:
            return next(self._items)
        except StopIteration:
            raise StopAsyncIteration from None
        except Exception as error:
            self._items = _raising(error)
            raise

    async def _check(self) -> None:
        check_free(self._reading, self._owner)
        self.started = self._reading = True
        self._coro = NOT_RUNNING
        try:
            await (checkpoint_if_cancelled() if self._turn else checkpoint())
        finally:
            self._reading = False
        if self._closed:
            raise trio.ClosedResourceError("this reader is closed")
        self._turn = self._turn or TURN
        self._task, self._coro = reading_task()

    def reserve(self, owner: object) -> None:
        self._owner, self._coro = owner, NOT_RUNNING

    def close(self) -> None:
        self._closed, self._task, self._coro = True, None, NOT_RUNNING
        if isinstance(self._items, Generator):
            self._items.close()


class Whole(_Items[T]):
    """One value as a stream. Most often it is only joined again, which then costs next to nothing."""

    def __init__(self, value: T) -> None:
        super().__init__((value,))
        self._value = value

    async def concat(self, default: Any = NO_DEFAULT) -> T:
        if self.started or self._closed or self._owner is not None:
            return await super().concat(default)
        await checkpoint_if_cancelled()
        self.started = self._closed = True
        return self._value


def _raising(error: Exception) -> Generator[Any, None, None]:
    # A generator that has raised looks like a clean end to the next read.
    yield from ()
    raise error


class Derived(Reader[T]):
    """A view of another reader, with no task or queue of its own."""

    def __init__(self, source: Reader[Any]) -> None:
        self._source = source
        self.limits = source.limits
        self.result_so_far = source.result_so_far

    @property
    def started(self) -> bool:
        return self._source.started

    @started.setter
    def started(self, value: bool) -> None:
        self._source.started = value

    def close(self) -> None:
        self._source.close()

    def reserve(self, owner: object) -> None:
        self._source.reserve(owner)

    def statistics(self) -> Statistics:
        return self._source.statistics()


class _Mapped(Derived[T]):
    def __init__(self, source: Reader[U], function: Callable[[U], T]) -> None:
        super().__init__(source)
        self._function = function

    async def __anext__(self) -> T:
        return self._function(await self._source.__anext__())


class _Filtered(Derived[T]):
    def __init__(self, source: Reader[T], keep: Callable[[T], object]) -> None:
        super().__init__(source)
        self._keep = keep
        self.empty = source.empty

    async def __anext__(self) -> T:
        while True:
            item: T = await self._source.__anext__()
            if self._keep(item):
                return item
