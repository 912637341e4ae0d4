"""Telling handlers how one run starts, streams and ends."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from typing import Any

import trio
from attrs import evolve

from ..events import Outcome
from ..streams import ANY_SIZE, Channel, Converted, Derived, Fanout, Reader, Sink, as_failure
from .copying import private_copy
from .handlers import RunInfo, Subscription
from .observers import StreamHook, logger
from .run import Run
from .runnable import STREAMS_IN, STREAMS_OUT, Mode


class _Watch:
    """One handler on one run. Its hooks begin in order, and only a sync hook runs in the run's own task."""

    def __init__(self, subscription: Subscription, run: Run, mode: Mode) -> None:
        self._handler = subscription.handler
        self._observers = subscription.observers
        self._run = run
        self.info = RunInfo(run, mode)
        self._previous: trio.Event | None = None

    def _name(self, hook: str) -> str:
        return f"{type(self._handler).__name__}.{hook} on {self._run.label}"

    def _next_in_line(self) -> tuple[trio.Event | None, trio.Event]:
        previous = None if self._previous is None or self._previous.is_set() else self._previous
        self._previous = trio.Event()
        return previous, self._previous

    def call(self, name: str, *values: Any, shield: bool = True) -> None:
        hook = getattr(self._handler, name, None)
        if hook is None:
            return
        try:
            arguments = (self.info, *map(private_copy, values))
            must_wait = self._previous is not None and not self._previous.is_set()
            pending = None if must_wait else hook(*arguments)
        except Exception:
            logger.exception("%s failed", self._name(name))
            return
        if not (must_wait or isawaitable(pending)):
            return
        previous, done = self._next_in_line()
        patience = self._handler.patience

        async def in_turn() -> None:
            try:
                if previous is not None:
                    await previous.wait()
                with trio.move_on_after(patience) as scope:
                    await _settle(hook(*arguments) if must_wait else pending)
                if scope.cancelled_caught:
                    logger.warning("%s was cancelled after %g s", self._name(name), patience)
            finally:
                done.set()

        self._observers.start_hook(in_turn, self._name(name), shield=shield)

    def peek(self, name: str) -> Callable[[Any], Any] | None:
        """A function that shows an item to the hook and returns it. A hook that fails sees no more of this run."""
        hook = getattr(self._handler, name, None)

        def show(item: Any) -> Any:
            nonlocal hook
            try:
                if hook is not None:
                    hook(self.info, item if type(item) is str else private_copy(item))
            except Exception:
                hook = None
                logger.exception("%s failed", self._name(name))
            return item

        return None if hook is None else show

    def copy(self, name: str) -> Channel[Any] | None:
        hook: Callable[[RunInfo, Reader[Any]], object] | None = getattr(self._handler, name, None)
        if hook is None:
            return None
        handler, run = self._handler, self._run
        channel: Channel[Any] = Channel(
            evolve(run.limits, chunk_bytes=ANY_SIZE),  # Watching must not set a limit that the run lacks.
            capacity=handler.capacity,
            overflow=handler.overflow,
            patience=handler.patience,
            name=self._name(name),
        )
        run.queues.append(channel)
        previous, begun = self._next_in_line()

        async def read() -> None:
            try:
                if previous is not None:
                    await previous.wait()
                begun.set()
                await _settle(hook(self.info, channel))
            except Exception as error:
                if channel.detached or not channel.exhausted or error is not channel.error:
                    logger.exception("%s failed", channel.name)
            except trio.Cancelled:
                unseen = name == "on_end_stream" and not (channel.exhausted or channel.closed)
                if unseen and run.outcome == "finished" and self._observers.stopped:
                    # It was cut off before the end of its copy, and would otherwise see no outcome.
                    self.call("on_cancel")
                raise
            finally:
                begun.set()

        self._observers.start_reader(StreamHook(read, channel))
        return channel


async def _settle(result: object) -> None:
    if isinstance(result, Awaitable):
        await result


class _Tapped(Derived[Any]):
    """The run's input, which is copied to handlers as the run reads it."""

    def __init__(self, source: Reader[Any], copies: Sequence[Channel[Any]]) -> None:
        super().__init__(source)
        self.empty = source.empty
        self._copies = copies
        self._fanout = Fanout(Converted(copy, private_copy) for copy in copies)

    async def __anext__(self) -> Any:
        if self._fanout.due:
            await self._fanout.pause()
        try:
            item = await self._source.__anext__()
        except trio.BusyResourceError:
            raise
        except Exception as error:
            for copy in self._copies:
                copy.end(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self._fanout.put(item)
        return item


class Lifecycle:
    """Fires the hooks of every handler that watches `run`. It costs nothing for a hook that is not defined."""

    _watches: Sequence[_Watch] = ()
    _inputs: Sequence[Channel[Any]] = ()
    _outputs: Sequence[Channel[Any]] = ()

    def __init__(self, run: Run, mode: Mode) -> None:
        self._run = run
        self._mode = mode
        if run.silent or not run.subscriptions:
            return
        watching = {
            id(one.handler): one
            for one in reversed(run.subscriptions)
            if (one.path is None or one.path == run.path) and (run.kind != "model" or one.handler.model_calls)
        }
        self._watches = [_Watch(subscription, run, mode) for subscription in watching.values()]
        for watch in self._watches:
            watch.call("on_begin", shield=False)

    def start(self, source: Any) -> Any:
        """Returns the input that the run is to use."""
        if not self._watches or self._mode not in STREAMS_IN:
            for watch in self._watches:
                watch.call("on_start", source, shield=False)
            return source
        for watch in self._watches:
            if peek := watch.peek("on_input_item"):
                empty, source = source.empty, source.map(peek)
                source.empty = empty
        self._inputs = [copy for watch in self._watches if (copy := watch.copy("on_start_stream"))]
        return _Tapped(source, self._inputs) if self._inputs else source

    def tap(self, out: Sink[Any]) -> Sink[Any]:
        """Returns the sink that the run is to write to."""
        if not self._watches:
            return out
        for watch in self._watches:
            if peek := watch.peek("on_output_item"):
                out = Converted(out, peek)
        self._outputs = [copy for watch in self._watches if (copy := watch.copy("on_end_stream"))]
        for copy in self._outputs:
            copy.empty = self._run.runnable.empty
        return (
            Fanout([out, *(Converted(copy, private_copy, keeps_text=True) for copy in self._outputs)])
            if self._outputs
            else out
        )

    def finish(self, value: Any = None, error: BaseException | None = None) -> Outcome:
        outcome: Outcome = (
            "finished" if error is None else "failed" if isinstance(error, Exception) else "cancelled"
        )
        self._run.end(outcome)
        for copy in self._outputs:
            copy.end(as_failure(error))
        for copy in self._inputs:
            copy.end(as_failure(error or GeneratorExit()))  # Unless it has ended, the run left some unread.
        for watch in self._watches:
            if isinstance(error, Exception):
                watch.info.error = error
                watch.call("on_error", error)
            elif error is not None:
                watch.call("on_cancel")
            elif self._mode not in STREAMS_OUT:
                watch.call("on_end", value)
            watch.call("on_finish")
        return outcome
