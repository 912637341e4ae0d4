"""A user's call: the nursery that holds its tasks, and the rules for leaving it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from math import inf
from typing import Any, Self

import trio
from attrs import evolve
from trio.lowlevel import enable_ki_protection

from ..errors import ConfigurationError
from ..events import Result, as_messages
from ..hosts import enter_on_trio, is_plain_trio
from ..streams import (
    Channel,
    IterableSource,
    Pump,
    Reader,
    Sink,
    Source,
    TaskScope,
    error_for_reader,
    open_unwrapping_nursery,
    without_chunk_limit,
)
from .base import STREAMS_IN, STREAMS_OUT, Mode, RunnableBase
from .call_reader import CallReader
from .context import enclosing_run
from .execute import execute
from .observers import Observers
from .options import CallOptions, Options
from .results import NoItems, require_value
from .router import Router
from .subscribers import CallbackWorkers


class ChunksExpected(ConfigurationError, TypeError):
    """A single value was given where a stream belongs."""


class Call:
    """One call of a runnable. Await `value`, or enter `reader` with `async with`.

    The run has a task of its own, in a nursery with its callbacks and handlers. That task stores its
    failure here, so that it reaches the caller after the chunks before it, and not through the nursery.
    """

    def __init__(self, runnable: RunnableBase, mode: Mode, source: Any, options: Options) -> None:
        self._options = CallOptions(options, enclosing_run(), mode)
        if mode in STREAMS_IN:
            _check_chunks(source)
        if options.get("state") is not None and not runnable.has_state:
            raise ConfigurationError(f"state= is for a Graph(state=...), and {runnable.name!r} has no state")
        runnable.check()
        self._runnable, self._mode, self._source = runnable, mode, source
        self._scope = TaskScope()
        self._nursery_manager = open_unwrapping_nursery()
        #: What the caller reads, if it reads a stream.
        self._channel: Channel[Any] | None = None
        self._done: trio.Event | None = None
        self._value: Any = None
        self._error: Exception | None = None
        self._reads_events = self._failed_while_stopping = False

    async def value(
        self, out: Sink[Any] | None = None, *, returns_result: bool = False, events: Sink[Any] | None = None
    ) -> Any:
        """Run to the end, and return the value. A stream goes to `out`, and the run's events to `events`."""
        self._done = trio.Event()
        try:
            async with self._nursery_manager as nursery:
                self._prepare(nursery, returns_result, events)
                self._start(nursery, out)
                try:
                    await self._done.wait()
                except BaseException:
                    self._stop()
                    raise
        except trio.Cancelled:
            # A cancellation comes again at the next checkpoint, but the run's failure would be lost.
            if self._error is None:
                raise
        if self._error is not None:
            raise self._error
        return None if self._mode in STREAMS_OUT else require_value(self._value)

    def reader(self, events: bool = False) -> Self:
        """Return a context manager that starts the run, and gives the reader of its output or its events."""
        self._reads_events = events
        return self

    @enable_ki_protection
    async def __aenter__(self) -> Reader[Any]:
        if self._channel is not None:
            raise ConfigurationError("a stream is entered once; call stream() again for another run")
        if (parent := self._options.parent) is not None and parent.outcome is not None:
            self._options.parent = None  # The run that made this call has ended since, so it stands alone.
        runnable, limits = self._runnable, self._options.limits
        if self._reads_events:
            # The event that ends a pipe holds its whole result, which may be larger than any chunk.
            channel: Channel[Any] = Channel(without_chunk_limit(limits), name="the events")
        else:
            channel = Channel(limits, capacity=runnable.capacity, name="the output")
            channel.empty = runnable.empty
        self._channel, channel.on_close = channel, self._reader_closed
        self._nursery = await self._nursery_manager.__aenter__()
        try:
            self._prepare(self._nursery, self._reads_events, channel if self._reads_events else None)
        except BaseException:
            await self._nursery_manager.__aexit__(None, None, None)
            raise
        self.run.counters.add_channel(channel)
        if self._reads_events:
            out, self._result_so_far = runnable.output_as_events(self.run, channel), self.run.result
        else:
            out, self._result_so_far = runnable.track_output(self.run, channel)
        self._start(self._nursery, out)
        return CallReader(channel, self._snapshot)

    @enable_ki_protection
    async def __aexit__(self, kind: object, left_by: BaseException | None, traceback: object) -> None:
        assert self._channel is not None
        self._channel.close()
        if not (left_by is None or isinstance(left_by, Exception)):
            self._stop()
        if self._scope.scope.cancel_called:
            self._nursery.cancel_scope.cancel()
        try:
            # If the nursery knew of `left_by`, it would cancel callbacks that still have chunks to hear.
            await self._nursery_manager.__aexit__(None, None, None)
        except trio.Cancelled:
            if left_by is None and self._unread_failure() is None:
                raise
        if (left_by is None or isinstance(left_by, trio.Cancelled)) and (
            error := self._unread_failure()
        ) is not None:
            raise error

    def _unread_failure(self) -> Exception | None:
        """Return what the run raised while it was being stopped, when nobody was reading any more."""
        is_unread = self._failed_while_stopping and not (self._channel and self._channel.exhausted)
        return self._error if is_unread else None

    def _snapshot(self) -> Result:
        result = evolve(self._result_so_far(), pending=self.run.results.pending)
        if self._mode == "stream" and not self.run.results.is_known:
            # No pipe has begun, so the history starts with the one that was given.
            with suppress(ConfigurationError):
                return evolve(result, messages=as_messages(self._source) + result.messages)
        return result

    def _reader_closed(self) -> None:
        if not (self._channel and self._channel.exhausted):
            self._stop()

    def _stop(self) -> None:
        self.run.counters.note_stop_asked()
        self._scope.cancel()

    def _prepare(self, nursery: trio.Nursery, returns_result: bool, events: Sink[Any] | None) -> None:
        self._observers = Observers(nursery)
        self.run = self._options.new_context(self._runnable, self._observers, events, returns_result)

    def _start(self, nursery: trio.Nursery, out: Sink[Any] | None) -> None:
        nursery.start_soon(self._work, out, name=f"hosepipe {self.run.kind} {self.run.label}")

    async def _work(self, out: Sink[Any] | None) -> None:
        run, workers = self.run, self.run.subscribers.workers
        if run.parent is not None:
            workers.begin_nested(run.id)
        try:
            with self._scope:
                await self._run_and_record(out)
                if run.parent is not None:
                    await workers.flush_nested(run.id)
                await self._observers.drain()
        finally:
            if run.parent is not None:
                workers.end_nested(run.id, was_stopped=self._scope.scope.cancel_called)
            if self._done is not None:
                self._done.set()
            await self._observers.stop()

    async def _run_and_record(self, out: Sink[Any] | None) -> None:
        channel = self._channel
        try:
            self._value = await self._execute(out)
        except Exception as error:
            self._error = error
            self._failed_while_stopping = trio.current_effective_deadline() == -inf
        except BaseException as error:
            if channel is not None:
                channel.end(error_for_reader(error))
            raise
        if channel is not None:
            if isinstance(self._value, NoItems):
                channel.empty = self._value.default
            channel.end(self._error)

    async def _execute(self, out: Sink[Any] | None) -> Any:
        runnable, run, mode, source, echo = self._runnable, self.run, self._mode, self._source, None
        if run.call_listeners:
            workers = CallbackWorkers(run.id, run.limits, run.counters, self._observers)
            echo = Router(run).open_call_callbacks(workers)
        if mode in STREAMS_IN and isinstance(source, Reader):
            source = source.source
        elif mode in STREAMS_IN and not isinstance(source, AsyncIterable):
            source = IterableSource(source, run.limits)
        if mode not in STREAMS_IN or isinstance(source, Source):
            return await execute(runnable, run, mode, source, out, echo)
        # An async generator needs a task of its own, since it may yield inside a cancel scope.
        channel: Channel[Any] = Channel(run.limits, name="the input")
        run.counters.add_channel(channel)
        async with open_unwrapping_nursery(stop=True) as nursery:
            pump = Pump(source, channel, channel.end)
            nursery.start_soon(pump.run, TaskScope(), name=f"hosepipe input of {run.label}")
            return await execute(runnable, run, mode, channel, out, echo)


def open_call(
    runnable: RunnableBase, mode: Mode, source: Any, options: Options, events: bool = False
) -> AbstractAsyncContextManager[Reader[Any]]:
    """Return a context manager, for either loop, that starts a call and gives its output or its events."""
    if is_plain_trio():
        return Call(runnable, mode, source, options).reader(events)
    return enter_on_trio(_DeferredCall(lambda: Call(runnable, mode, source, options).reader(events)))


class _DeferredCall(AbstractAsyncContextManager[Reader[Any]]):
    """Makes a call when it is entered, since only a trio task can tell which run the call is part of."""

    def __init__(self, make: Callable[[], Call]) -> None:
        self._make = make
        self._call: Call | None = None

    async def __aenter__(self) -> Reader[Any]:
        self._call = self._call or self._make()
        return await self._call.__aenter__()

    async def __aexit__(self, kind: object, left_by: BaseException | None, traceback: object) -> None:
        assert self._call is not None
        await self._call.__aexit__(kind, left_by, traceback)


def _check_chunks(chunks: object) -> None:
    if isinstance(chunks, str | bytes | Mapping) or not isinstance(chunks, Iterable | AsyncIterable):
        raise ChunksExpected(
            f"collect and transform take an iterable of chunks, not a bare {type(chunks).__name__}: "
            "put it in a list, or use invoke or stream"
        )
