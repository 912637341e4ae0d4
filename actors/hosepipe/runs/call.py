"""A user's call: the nursery that holds its actors, and the rules for leaving it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping
from contextlib import suppress
from math import inf
from typing import Any, Self

import trio
from attrs import evolve
from trio.lowlevel import enable_ki_protection

from ..errors import ConfigurationError
from ..events import Event, Output, Result, as_messages
from ..streams import ANY_SIZE, ActorScope, Channel, Converted, Reader, Sink, actors, as_failure, pump
from .callbacks import Group
from .execute import execute
from .guarding import judged_run
from .handlers import subscribe
from .observers import Observers
from .routing import AnswerVoice, Switchboard
from .run import Run, current
from .runnable import STREAMS_IN, Mode, Options, Runnable


def _enclosing_run() -> Run | None:
    """The run whose own code is making this call. A callback's or a stray task's call stands alone."""
    run = current.get()
    if run is None or run.outcome is not None:
        return None
    task = trio.lowlevel.current_task()
    while task is not run.task:
        if task.parent_nursery is None:
            return None
        task = task.parent_nursery.parent_task
    return run


class Call:
    """Its work runs in one task, which reports its end here and never raises into the caller's nursery."""

    def __init__(self, runnable: Runnable[Any, Any], mode: Mode, source: Any, options: Options) -> None:
        if options and (unknown := options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{mode}() got an unexpected keyword argument {unknown.pop()!r}")
        if mode in STREAMS_IN:
            _check_chunks(source)
        runnable.check()
        self.run = run = Run(runnable, runnable.name, _enclosing_run(), "call")
        # A guard's call stands apart, but serves a run.
        like = run if run.parent else judged_run.get() or run
        run.context = options.get("context", like.context)
        run.limits = options.get("limits") or like.limits
        if callbacks := _listed("callbacks", options.get("callbacks")):
            run.answer_listeners = Group().of(*callbacks).listeners
        self._handlers = _listed("handlers", options.get("handlers"))
        self._mode, self._source = mode, source
        self._scope = ActorScope()
        self._actors = actors()
        self._channel: Channel[Any] | None = None
        self._done: trio.Event | None = None
        self._value: Any = None
        self._events = self._ended_by_stop = False
        self._error: Exception | None = None

    async def value(self, out: Sink[Any] | None = None) -> Any:
        """Wait for the whole run. In a mode that gives a stream, that goes to `out`."""
        self._done = trio.Event()
        async with self._actors as nursery:
            self._start(nursery, out)
            try:
                await self._done.wait()
            except BaseException as interruption:
                self._stop()
                # A cancellation comes again at the next checkpoint, but the run's failure would be lost.
                if self._error is None or not isinstance(interruption, trio.Cancelled):
                    raise
        if self._error is not None:
            raise self._error
        return self._value

    def reader(self, events: bool = False) -> Self:
        """For `async with`, which starts the run and gives its reader."""
        self._events = events
        return self

    @enable_ki_protection
    async def __aenter__(self) -> Reader[Any]:
        if self._channel is not None:
            raise ConfigurationError("a stream is entered once; call stream() again for another run")
        channel, out = self._event_queue() if self._events else self._output_queue()
        self._channel = channel
        self.run.queues.append(channel)
        channel.on_close = self._reader_closed
        self._nursery = await self._actors.__aenter__()
        try:
            self._start(self._nursery, out)
        except BaseException:
            await self._actors.__aexit__(None, None, None)
            raise
        return channel

    def _reader_closed(self) -> None:
        if not (self._channel and self._channel.exhausted):
            self._stop()

    @enable_ki_protection
    async def __aexit__(self, kind: object, left_by: BaseException | None, traceback: object) -> None:
        channel = self._channel
        assert channel is not None
        channel.close()
        if not (left_by is None or isinstance(left_by, Exception)):
            self._stop()
        if self._scope.scope.cancel_called:
            self._nursery.cancel_scope.cancel()
        unread_failure_wins = left_by is None or isinstance(left_by, trio.Cancelled)
        try:
            # Told of `left_by`, the nursery would cancel the callbacks, which may have their last chunks to hear.
            await self._actors.__aexit__(None, None, None)
        except trio.Cancelled:
            if left_by is None and self._failed_unread() is None:
                raise
        if unread_failure_wins and (error := self._failed_unread()) is not None:
            raise error

    def _failed_unread(self) -> Exception | None:
        """What the run raised while it was stopping, when nobody was reading any more."""
        unread = self._ended_by_stop and not (self._channel and self._channel.exhausted)
        return self._error if unread else None

    def _output_queue(self) -> tuple[Channel[Any], Sink[Any]]:
        run = self.run
        channel: Channel[Any] = Channel(run.limits, capacity=run.runnable.capacity, name="the output")
        channel.empty = run.runnable.empty

        def as_far_as_read() -> Result:
            result = run.result()
            if run.transcript is None and self._mode == "stream":
                # No pipe has begun, so the history is the one that was given.
                with suppress(ConfigurationError):
                    return evolve(result, messages=as_messages(self._source))
            if run.runnable.speaks and channel.unread_bytes:
                return evolve(result.cut(max(len(result.text) - channel.unread_bytes, 0)), output=None)
            return result

        channel.result_so_far = as_far_as_read
        return channel, channel

    def _event_queue(self) -> tuple[Channel[Event], Sink[Any] | None]:
        run = self.run
        # The event that ends a pipe holds its whole result, which is no chunk.
        channel: Channel[Event] = Channel(evolve(run.limits, chunk_bytes=ANY_SIZE), name="the events")
        channel.result_so_far = run.result
        run.event_queues += (channel,)
        return channel, _Unread() if run.runnable.speaks else Converted(
            channel, lambda item: Output(run.path, item)
        )

    @enable_ki_protection
    def _start(self, nursery: trio.Nursery, out: Sink[Any] | None) -> None:
        run = self.run
        self._observers = Observers(nursery)
        if run.parent is None:
            run.switchboard = Switchboard(run, self._observers)
        subscribe(run, self._handlers, self._observers)
        nursery.start_soon(self._work, out, name=f"hosepipe {run.kind} {run.label}")

    def _stop(self) -> None:
        if self.run.stop_asked_at is None:
            self.run.stop_asked_at = trio.current_time()
        self._scope.cancel()

    async def _work(self, out: Sink[Any] | None) -> None:
        channel = self._channel
        try:
            with self._scope:
                try:
                    self._value = await self._execute(out)
                except Exception as error:
                    self._error = error
                except BaseException as error:
                    if channel is not None:
                        channel.end(as_failure(error))
                    raise
                if channel is not None:
                    self._ended_by_stop = (
                        self._error is not None and trio.current_effective_deadline() == -inf
                    )
                    channel.empty = self.run.empty
                    channel.end(self._error)
                if self.run.parent is not None:
                    await self.run.switchboard.flush(self.run)
                await self._observers.drain()
        finally:
            if self.run.parent is not None:
                self.run.switchboard.release(self.run)
            if self._done is not None:
                self._done.set()
            await self._observers.stop()

    def _execute(self, out: Sink[Any] | None) -> Awaitable[Any]:
        run, source = self.run, self._source
        echo = AnswerVoice(run, self._observers) if run.answer_listeners else None
        if self._mode not in STREAMS_IN or isinstance(source, Reader):
            return execute(run, self._mode, source, out, echo)
        if not isinstance(source, AsyncIterable):
            reader = Reader.of(source)
            reader.limits = run.limits
            return execute(run, self._mode, reader, out, echo)
        return self._execute_on_generator(out, echo)

    async def _execute_on_generator(self, out: Sink[Any] | None, echo: Sink[Any] | None) -> Any:
        """A generator needs a task of its own, since it may yield inside a cancel scope."""
        run, source = self.run, self._source
        channel: Channel[Any] = Channel(run.limits, name="the input")
        run.queues.append(channel)
        async with actors(stop=True) as nursery:
            nursery.start_soon(pump, source, channel, channel.end, name=f"hosepipe input of {run.label}")
            return await execute(run, self._mode, channel, out, echo)


class _Unread:
    """The answer of a pipe whose events are read, which already hold its text."""

    def put(self, item: object) -> bool:
        return False

    async def pause(self) -> None:
        await trio.lowlevel.checkpoint()


def _check_chunks(chunks: object) -> None:
    if isinstance(chunks, str | bytes | Mapping) or not isinstance(chunks, Iterable | AsyncIterable):
        raise ChunksExpected(
            f"collect and transform take an iterable of chunks, not a bare {type(chunks).__name__}: "
            "put it in a list, or use invoke or stream"
        )


class ChunksExpected(ConfigurationError, TypeError):
    """A single value was given where a stream belongs."""


def _listed(name: str, given: Any) -> list[Any]:
    if given is None:
        return []
    if not isinstance(given, Iterable):
        raise ConfigurationError(f"{name} are given as a list")
    return list(given)
