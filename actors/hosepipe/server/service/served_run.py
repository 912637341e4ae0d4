"""One served run, from its start until it is forgotten. It belongs to the server, not to a connection."""

from __future__ import annotations

import logging
from collections.abc import Collection
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from math import inf
from typing import Any, cast

import trio
from attrs import asdict

from ...chat import Chat
from ...errors import ConfigurationError, LimitExceeded, Paused, ToolCallsPending
from ...events import Result
from ...jobs import Job, Question
from ...pipes import Pipe
from ...runs import STREAMS_IN, Call, Mode, Options, RunContext, Runnable
from ...streams import EmptyStream, Sink, drive
from ..failures import Refusal, is_failure, refusal_for
from ..frames import CANCELLED, END, Fields, failure
from ..limits import Permission, ServerLimits
from ..logs import Entry
from .actor_tree import ActorTreeReporter
from .chat_output import AnswerSink, EventSink, ShownCalls
from .input_errors import input_type_error
from .inputs import MAX_REASON_LENGTH, StreamedInput
from .quota import MemoryQuota
from .replay import ReplaySink
from .requests import RunRequest
from .served_turn import ServedTurn
from .timers import Timers

logger = logging.getLogger("hosepipe.server")

#: What code raises when it is given the wrong data, as opposed to when something that it needs is down.
_DATA_ERRORS = (TypeError, ValueError, LookupError, AttributeError, AssertionError, ConfigurationError)

_current: ContextVar[ServedRun | None] = ContextVar("hosepipe served run", default=None)


def as_delivered(result: Result) -> Result:
    """Cut a result to the text that the client has, in a served run that is being stopped.

    A run writes ahead of its client, so a history that is saved after a stop could hold text that nobody saw.
    This counts characters, so the served node must yield the pipe's text unchanged.

    Args:
        result: A pipe's result, such as `reader.snapshot()`.

    Returns:
        The shortened result. Anywhere but in a served run that is being stopped, `result` itself.
    """
    run = _current.get()
    length = None if run is None else run.delivered_length()
    return result if length is None else result.cut(length)


def _stop_reason(target: Runnable[Any, Any], run: RunContext) -> str | None:
    if isinstance(target, Pipe) and not target.roles and (facts := run.counters.model_facts):
        return facts.get("stop_reason")  # Building the result would add a tenth to the cost of a short run.
    with suppress(LimitExceeded):  # An answer that was too large to keep has no result.
        return (run.results.get() or Result()).metadata.stop_reason
    return None


class ServedRun:
    """Calls a target for a client, and writes the output and the ending to the run log.

    The service calls `open` and then `execute`. The run is also the `Owner` of its log entry,
    so readers on any server reach it through the methods from `attached` on.

    Whenever the run has no reader, a deadline is set: the grace period while it runs, and the retention after.
    An ended run has no task and few objects, since a server may keep tens of thousands.
    """

    #: A notice that the run's entry is to have from its creation.
    first_notice: Fields | None = None
    #: Whether a client can come back for it. If not, it is forgotten once it has ended and its reader has left.
    is_resumable = True
    _entry: Entry
    _sink: ReplaySink

    def __init__(
        self,
        target: Runnable[Any, Any],
        request: RunRequest,
        limits: ServerLimits,
        allow: Collection[Permission],
    ) -> None:
        self._target, self.request, self._limits, self._allow = target, request, limits, allow
        self._name, self._window = request.run, request.window
        self._retention = limits.retention
        self._scope = trio.CancelScope(deadline=trio.current_time() + limits.grace)
        self._reader: str | None = None
        self._requested_ending: Fields | None = None
        self._input: StreamedInput | None = None
        self._input_error: str | None = None
        self._calls = ShownCalls()
        self._turn: ServedTurn | None = None
        #: The last item that the client has used, if it has said so.
        self._last_used: int | None = None
        self._is_cutting = False

    def open(
        self,
        entry: Entry,
        quota: MemoryQuota,
        input_bytes: int,
        context: Any,
        nursery: trio.Nursery,
        timers: Timers,
    ) -> None:
        """Connect the run to the log entry that was created for it, and count its input against `quota`.

        What is left to do after its end, it does with `nursery` and `timers`.
        """
        target, request = self._target, self.request
        self._entry, self._nursery, self._timers = entry, nursery, timers
        self._sink = ReplaySink(entry, quota, self._limits.replay_bytes, self)
        if isinstance(target, Chat) and request.thread is not None and request.mode != "events":
            self._turn = ServedTurn(target, context, request.thread, request.run, entry.notify)
        if request.mode in STREAMS_IN:
            transforms = target.real_mode(cast(Mode, request.mode)) == "transform"
            self._input = StreamedInput(target, self._allow, entry.notify, self._sink, transforms)
        else:
            self._sink.set_input_bytes(input_bytes)
            # This cannot wait until the run fails, since the run may change its input.
            self._input_error = input_type_error(target, request.input)

    async def execute(self, options: Options) -> None:
        """Call the target, and write how it ended to the log. A failure of the target is not raised."""
        request = self.request
        if request.thread is not None:
            options = {**options, "thread": request.thread, "turn": request.run}
        if request.mode != "events":
            _current.set(self)
        try:
            ending = await self._run(options)
        except Refusal as refusal:
            ending = failure(refusal)
        except BaseException as error:
            if not is_failure(error):
                raise
            logger.error("run %s of %r failed", request.run, request.target, exc_info=error)
            ending = failure(self._explain(error))
        ending = await self._conclude(self._requested_ending or ending)
        self._entry.end({**ending, "seq": self._sink.count})
        # The input no longer counts against the quota, so it must not be held during the retention.
        self._input = None
        del self.request, self._scope, self._calls
        self._sink.end()
        self._set_deadline()
        self._cut_if_stopped()

    def on_timeout(self) -> None:
        """Forget the run, whose retention is over."""
        self._sink.forget()

    def on_forget(self) -> None:
        """Learn that the run has been removed from the log."""
        self._timers.cancel(self)

    def _cut_if_stopped(self) -> None:
        """Have an ended turn cut, if its client says that it stopped reading earlier."""
        if self._turn is not None and self._last_used is not None and not self._is_cutting:
            self._is_cutting = True
            self._nursery.start_soon(self._cut_turn, self._turn, name=f"hosepipe cut of {self._name}")

    async def _cut_turn(self, turn: ServedTurn) -> None:
        sink = self._sink
        with trio.CancelScope(shield=True):  # The client may already have been told that the run was stopped.
            while (used := self._last_used) is not None and used < turn.kept:
                await turn.cut(used, sink.text_length_up_to(used) if used < sink.count else None)
        self._is_cutting = False

    async def _conclude(self, ending: Fields) -> Fields:
        """Do what must be done before clients hear of `ending`, and return it as they are to hear it."""
        if self._turn is not None and ending["type"] == "cancelled":
            last = self._last_delivered()
            await self._turn.cut(last, self._sink.text_length_up_to(last))
        return ending

    async def _run(self, options: Options) -> Fields:
        """Call the target until it ends, pauses or is stopped, and return the ending."""
        target, request, tree = self._target, self.request, None
        if request.tree:
            tree = ActorTreeReporter(self._sink, self._entry.notify, with_requests="requests" in self._allow)
            options = {**options, "handlers": [*(options.get("handlers") or ()), tree]}
        ending = CANCELLED
        try:
            with self._scope:
                async with tree.reporting(request.run) if tree else nullcontext():
                    summary = await self._call(options)
                    is_empty = not self._sink.count and isinstance(target.empty, str)
                    ending = {**END, **summary, "empty": target.empty} if is_empty else {**END, **summary}
        except Paused as paused:
            # The questions of another job, which the target's own code called, are not this client's.
            if not (isinstance(job := options.get("job"), Job) and job.name == paused.job):
                raise
            ending = self._paused(paused.questions)
        finally:
            if tree:
                tree.report()
        return ending

    def _paused(self, questions: list[Question]) -> Fields:
        return failure(Refusal("paused", details={"questions": self._calls.describe(questions)}))

    async def _call(self, options: Options) -> Fields:
        """Call the target, and return the fields that the ending gains."""
        target, mode = self._target, self.request.mode
        source = self.request.input if self._input is None else self._input
        call = Call(target, "stream" if mode == "chat" or mode == "events" else mode, source, options)
        if mode == "chat":
            await self._stream_chat(call)
        elif mode == "events":
            async with call.reader(events=True) as events:
                await drive(events, self._sink)
        elif mode in ("invoke", "collect"):
            self._sink.put(await call.value())
        else:
            await call.value(self._sink)
        if not (mode == "chat" or call.run.results.is_known):
            return {}
        return {"stop_reason": _stop_reason(target, call.run), "usage": asdict(call.run.counters.usage)}

    def _chat_sinks(self) -> tuple[Sink[Any], Sink[Any]]:
        """Return the sink for the target's output, and the one for the items that its events give."""
        put = self._sink.put
        return AnswerSink(lambda item: item is not None and put(item), self._sink.pause), self._sink

    async def _stream_chat(self, call: Call) -> None:
        (answer, others), with_events = self._chat_sinks(), "events" in self._allow
        try:
            await call.value(answer, events=EventSink(others, self._calls) if with_events else None)
        except ToolCallsPending:
            # A client that has been shown the served pipe's own calls can answer them in its next request.
            if not (with_events and self._target.kind == "pipe" and call.run.results.pending):
                raise

    def _explain(self, error: BaseException) -> Refusal:
        """Return what the client is told of `error`. It is `bad_request` if the input is the likely cause."""
        refusal, reason = refusal_for(error, with_text="errors" in self._allow), self._input_error
        if self._input is not None:
            lacked_items = isinstance(error, EmptyStream) and self._input.is_empty
            reason = "the input ended with no items" if lacked_items else self._input.type_error
        if refusal.code != "internal" or reason is None or not isinstance(error, _DATA_ERRORS):
            return refusal
        details = f"; {refusal}" if "errors" in self._allow else ""
        return Refusal("bad_request", reason[:MAX_REASON_LENGTH] + details)

    def delivered_length(self) -> int | None:
        """Return how many characters the client ends up with, or None unless the run is being stopped."""
        if self._sink.ended or not self._scope.cancel_called:
            return None
        return self._sink.text_length_up_to(self._last_delivered())

    def _last_delivered(self) -> int:
        sink = self._sink
        if self._last_used is not None:
            return self._last_used
        # A client that is still connected is sent the rest of the log, as far as its window allows.
        last_in_window = min(sink.count, sink.acked + (self._window or sink.count))
        return max(sink.sent, last_in_window) if sink.has_reader else sink.sent

    def _set_deadline(self) -> None:
        if not self._sink.ended:
            self._scope.deadline = trio.current_time() + self._limits.grace if self._reader is None else inf
        elif self._reader is not None or self._sink.is_forgotten:
            self._timers.cancel(self)
        elif self._retention:
            self._timers.start(self, self._retention)
        else:
            self._sink.forget()

    def attached(self, reader: str, sent: int, acked: int) -> None:
        """Make `reader` the run's reader, and lift the deadline."""
        self._reader, self._sink.has_reader = reader, True
        self._set_deadline()
        self._sink.record_progress(sent, acked)

    def progressed(self, reader: str, sent: int, acked: int) -> None:
        """Record how far `reader` has got, unless it has been replaced."""
        # A report that went through Redis may arrive after a later one that did not.
        if reader == self._reader and (sent, acked) >= (self._sink.sent, self._sink.acked):
            self._sink.record_progress(sent, acked)

    def detached(self, reader: str) -> None:
        """Start the grace period or the retention, unless `reader` has been replaced."""
        if reader == self._reader:
            self._reader, self._sink.has_reader = None, False
            if not self.is_resumable:
                self._retention = 0
            self._set_deadline()
            self._sink.record_progress(self._sink.sent, self._sink.acked)

    def acknowledged(self, seq: int) -> None:
        """Record an acknowledgement that came after the reader had left."""
        sink = self._sink
        if self._reader is None:
            sink.record_progress(sink.sent, max(sink.acked, min(seq, sink.sent)))

    def feed(self, seq: int, items: list[Any]) -> None:
        """Pass on items of streamed input. If they are refused, the run fails with that refusal."""
        try:
            if self._input is None:
                raise Refusal("bad_request", 'this run was started with "input", so it takes no more')
            self._input.feed(seq, items)
        except Refusal as refusal:
            self.stop(failure(refusal))

    def end_input(self) -> None:
        """End the streamed input, if there is one."""
        if self._input is not None:
            self._input.end()

    def stop(self, ending: Fields) -> None:
        """Cancel the run and give it `ending`, unless it has ended or was stopped before."""
        if ending["type"] == "cancelled":
            if (used := ending.get("seq")) is not None:
                self._last_used = used if self._last_used is None else min(used, self._last_used)
            self._sink.cancelled = True
            self._sink.record_progress(self._sink.sent, self._sink.acked)
        if not self._sink.ended:
            self._requested_ending = self._requested_ending or ending
            self._scope.cancel()
        elif not self._sink.is_forgotten:
            self._cut_if_stopped()
