"""Telling handlers and the readers of events how one run starts, streams and ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import trio

from ..errors import GuardRejected, StreamTruncated
from ..events import Outcome
from ..hosts import call_on_trio
from ..streams import Fanout, Sink, Source, View, error_for_reader
from .base import STREAMS_IN, STREAMS_OUT, Mode
from .context import RunContext
from .guarding import GuardedSink
from .hooks import HookCaller, ItemHook, StreamHook
from .results import NoItems
from .router import Router


class _Tap:
    """Shows one stream of a run, guarded, to the handlers' item hooks and stream hooks."""

    def __init__(
        self, router: Router, callers: Sequence[HookCaller], item_hook: str, stream_hook: str
    ) -> None:
        items = [ItemHook(one, item_hook) for one in callers if getattr(one.handler, item_hook, None)]
        self.copies = [
            StreamHook(one, stream_hook) for one in callers if getattr(one.handler, stream_hook, None)
        ]
        sinks: list[Sink[Any]] = [*items, *self.copies]
        self.is_used = bool(sinks)
        self.sink = router.for_observers(sinks[0] if len(sinks) == 1 else Fanout(sinks))

    async def flush(self) -> None:
        if isinstance(self.sink, GuardedSink):
            await self.sink.finish()

    def end(self, error: Exception | None) -> None:
        for copy in self.copies:
            copy.channel.end(error)


class _TappedInput(View[Any]):
    """A run's input, which is shown to handlers as the run reads it."""

    def __init__(self, source: Source[Any], tap: _Tap, router: Router) -> None:
        super().__init__(source)
        self._tap, self._router = tap, router
        self._must_pause = self._has_ended = False

    async def __anext__(self) -> Any:
        if self._must_pause:
            await call_on_trio(self._tap.sink.pause)
            self._must_pause = False
        try:
            item = await self._source.__anext__()
        except trio.BusyResourceError:
            raise
        except Exception as error:
            if not self._has_ended:
                self._has_ended = True
                await call_on_trio(self._end, error)
            raise
        self._must_pause = self._tap.sink.put(item)
        return item

    async def _end(self, error: Exception) -> None:
        is_clean = isinstance(error, StopAsyncIteration)
        if is_clean:
            await self._tap.flush()
        self._tap.end(None if is_clean else await self._router.shown_error(error))


class Lifecycle:
    """Reports one run: call `begin` and `start`, `tap` if it gives a stream, and then `succeed` or `fail`."""

    _callers: Sequence[HookCaller] = ()
    _input: _Tap | None = None
    _output: _Tap | None = None

    def __init__(self, run: RunContext, mode: Mode) -> None:
        self._run, self._mode = run, mode
        self._has_events = bool(run.subscribers.event_channels) and run.edge not in ("chooser", "model")
        if run.subscribers.handlers and run.edge != "chooser":
            watching = {
                id(one.handler): one
                for one in reversed(run.subscribers.handlers)
                if one.covers(run.path) and (run.edge != "model" or one.handler.model_calls)
            }
            self._callers = [HookCaller(subscription, run, mode) for subscription in watching.values()]

    @property
    def _router(self) -> Router:
        return Router(self._run)

    async def begin(self) -> None:
        """Report that the run exists, before its input is known."""
        for caller in self._callers:
            caller.call("on_begin", shield=False)
        if self._has_events:
            await self._router.emit_started()

    async def start(self, source: Any) -> Any:
        """Report the run's input, and return the input that the run is to use."""
        if not self._callers:
            return source
        if self._mode not in STREAMS_IN:
            shown = await self._shown_to("on_start", source)
            for caller in self._callers:
                caller.call("on_start", shown, shield=False)
            return source
        self._input = tap = _Tap(self._router, self._callers, "on_input_item", "on_start_stream")
        return _TappedInput(source, tap, self._router) if tap.is_used else source

    def tap(self, out: Sink[Any], empty: Any) -> Sink[Any]:
        """Return the sink that the run is to write its stream to. `empty` is the value of no items."""
        if not self._callers:
            return out
        tap = _Tap(self._router, self._callers, "on_output_item", "on_end_stream")
        if not tap.is_used:
            return out
        self._output = tap
        for copy in tap.copies:
            copy.channel.empty = empty
        return Fanout([out, tap.sink])

    async def succeed(self, value: Any) -> None:
        """Report that the run has finished. If this is cancelled, call `fail`."""
        if self._output is not None:
            await self._output.flush()
        gives_value = self._callers and self._mode not in STREAMS_OUT
        shown = await self._shown_to("on_end", value) if gives_value and type(value) is not NoItems else None
        await self._end("finished", None, ("on_end", shown) if gives_value else None)

    async def fail(self, error: BaseException) -> None:
        """Report that the run was ended by `error`, which may be a cancellation."""
        if self._run.outcome is not None:
            return
        if not isinstance(error, Exception):
            if self._run.journal is not None and self._run.journal.is_pausing:
                await self._end("paused", error, ("on_pause",))
            else:
                await self._end("cancelled", error, ("on_cancel",))
            return
        shown: Exception = GuardRejected(
            "the error was withheld, since the run was stopped before its verdict"
        )
        try:
            shown = await self._router.shown_error(error) if self._callers else error
        finally:
            for caller in self._callers:
                caller.info.error = shown
            await self._end("failed", shown, ("on_error", shown))

    async def _shown_to(self, hook: str, value: Any) -> Any:
        """Guard `value`, but only if some handler will look at it."""
        is_wanted = self._run.outer_guards and any(getattr(one.handler, hook, None) for one in self._callers)
        return await self._router.shown(value) if is_wanted else value

    async def _end(self, outcome: Outcome, error: BaseException | None, hook: tuple[Any, ...] | None) -> None:
        run = self._run
        run.counters.end(outcome)
        run.results.end()
        if self._output is not None:
            self._output.end(error_for_reader(error))
        if self._input is not None:
            unread = StreamTruncated("the run ended before it had read all of its input", retryable=False)
            self._input.end(error_for_reader(error) or unread)  # This does nothing if all was read.
        for caller in self._callers:
            if hook is not None:
                caller.call(*hook)
            caller.finish()
        if self._has_events:
            has_result = outcome == "finished" and run.results.is_own
            await self._router.emit_finished(outcome, run.result() if has_result else None)
