"""A target on a server, as an ordinary runnable."""

from __future__ import annotations

import ssl
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import Any, NamedTuple, Unpack

from attrs import evolve, fields_dict

from ...chat.delivery import ReaderProgress, progress_of
from ...errors import AnswerIncomplete, ConfigurationError, Paused
from ...events import CallMetadata, Event, Result, Usage, as_messages, to_data
from ...hosts import on_user_loop
from ...jobs import Job, Question
from ...runs import STREAMS_IN, STREAMS_OUT, Mode, NoItems, Options, RunContext, Runnable
from ...runs.results import ResultSource
from ...runs.snapshots import OutputRecord
from ...runs.sync import SyncReader
from ...streams import Channel, Reader, Sink, check_positive, drive, open_unwrapping_nursery
from ..service.access import check_token
from .connector import Connector
from .endpoint import Endpoint
from .state import RemoteRunState

_MAX_UNCONFIRMED_STOPS = 64


class _Resumption(NamedTuple):
    """The input of a call that carries a run on."""

    run: str
    answers: Mapping[str, Any]
    after: int


class Remote(Runnable[Any, Any]):
    """A runnable that runs a target on a Hosepipe server.

    Each call has its own connection, and resumes the run if that is lost. A slow reader slows the remote run, and
    stopping the call stops it. Values cross as JSON. A call that fails raises `RemoteError`.

    The `thread=` of its call, or of the call around it, is passed on to a served `Chat`. A run that has questions
    raises `Paused`, and `resume` carries it on. The call's result has the remote run's stop reason and usage.

    Args:
        url: The server's WebSocket, such as `ws://127.0.0.1:8765/ws`.
        target: The name under which the server offers the runnable.
        token: The token to show, if the server needs one.
        name: Its name in paths. The default is `target`.
        ssl_context: TLS settings for a `wss://` URL, in place of the default ones.
        window: How many items the server may send ahead of the reader.
        timeout: Seconds for a handshake, between pings, and for the answer to a ping.
        reconnect_for: Seconds to keep trying after a connection is lost. A first connection is tried once.
        on_question: A sync or async function that takes a `Question` and returns its answer. With one, a call
            carries on by itself and does not raise `Paused`.
        idempotent: Whether a job may start the remote run again, without asking, after it was interrupted.

    Raises:
        ConfigurationError: If an argument is malformed.
    """

    kind = "remote"
    modes = frozenset({"invoke", "stream", "collect", "transform"})

    def __init__(
        self,
        url: str,
        target: str,
        *,
        token: str | None = None,
        name: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
        window: int = 256,
        timeout: float = 10,
        reconnect_for: float = 30,
        on_question: Callable[[Question], Any] | None = None,
        idempotent: bool = False,
    ) -> None:
        super().__init__(name or target)
        check_positive("window", window, whole=True)
        check_positive("timeout", timeout)
        if reconnect_for != 0:
            check_positive("reconnect_for", reconnect_for)
        if token is not None:
            check_token(token)
        self.url, self.target, self.window = url, target, window
        self._endpoint = Endpoint.from_url(url, token, ssl_context)
        self._timeout, self._reconnect_for = timeout, reconnect_for
        self._on_question, self.idempotent = on_question, idempotent
        #: Stops that no server has confirmed. They are sent again before the next call, which may share a thread.
        self._unconfirmed: deque[Connector] = deque(maxlen=_MAX_UNCONFIRMED_STOPS)

    def resume(
        self,
        run: str,
        answers: Mapping[str, Any] | None = None,
        *,
        after: int = 0,
        **options: Unpack[Options],
    ) -> AbstractAsyncContextManager[Reader[Any]]:
        """Carry on a run, from any process and on any server with its store, and read it as from `stream`.

        Args:
            run: Its id, from `Paused.job` or `RemoteError.run`. It must be this identity's.
            answers: Answers by the ids of their questions. Any that are left out are asked again.
            after: How many of its items to skip. The whole value of a call of `invoke` is one item.
            options: The options of any call.
        """
        return self.stream(_Resumption(run, answers or {}, after), **options)

    def resume_sync(
        self,
        run: str,
        answers: Mapping[str, Any] | None = None,
        *,
        after: int = 0,
        **options: Unpack[Options],
    ) -> AbstractContextManager[SyncReader[Any]]:
        """Do what `resume` does, from sync code in any thread."""
        return self.stream_sync(_Resumption(run, answers or {}, after), **options)

    def track_output(self, run: RunContext, channel: Channel[Any]) -> tuple[Sink[Any], Callable[[], Result]]:
        output = OutputRecord(run, channel)
        progress_of[run.id] = progress = ReaderProgress(channel, output)
        return progress, output.snapshot

    def output_as_events(self, run: RunContext, events: Channel[Event]) -> Sink[Any]:
        progress_of[run.id] = progress = ReaderProgress(events, super().output_as_events(run, events))
        return progress

    async def perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        """Run the target on the server. See `Runnable.perform`."""
        if run.options.get("turn") is not None:
            raise ConfigurationError(
                "a server names its own turns, so turn= cannot make a remote call safe to repeat"
            )
        for _ in range(len(self._unconfirmed)):
            if self._unconfirmed:
                await self._confirm(self._unconfirmed.popleft())
        request, skipped = source, source.after if isinstance(source, _Resumption) else 0
        while True:
            state = self._new_state(run, mode, request)
            try:
                return await self._follow(run, mode, request, out, state, skipped)
            except Paused as paused:
                if self._on_question is None:
                    raise
                answers = {one.id: await on_user_loop(self._on_question(one)) for one in paused.questions}
                request = _Resumption(state.id, answers, state.received)
            except AnswerIncomplete as error:
                error.partial = Result(metadata=CallMetadata(stop_reason=state.ending.get("stop_reason")))
                raise
            finally:
                _provide_result(run, source, state.ending)

    def _new_state(self, run: RunContext, mode: Mode, source: Any) -> RemoteRunState:
        # A whole value comes as one item.
        limits = run.limits if mode in STREAMS_OUT else evolve(run.limits, chunk_bytes=run.limits.value_bytes)
        queue: Channel[Any] = Channel(limits, capacity=self.window, name=f"from {self._endpoint.authority}")
        run.counters.add_channel(queue)
        try:
            if isinstance(source, _Resumption):
                resume = {"after": source.after, "window": self.window, "answers": dict(source.answers)}
                return RemoteRunState(queue, resume, source.run)
            start = {"target": self.target, "mode": mode, "window": self.window}
            if mode not in STREAMS_IN:
                start["input"] = source if isinstance(source, str) else to_data(source)
            if (thread := run.options.get("thread")) is not None:
                start["thread"] = thread
            elif outer := [one.options["thread"] for one in run.ancestors() if one.options.get("thread")]:
                start["outer_thread"] = outer[0]
            return RemoteRunState(queue, start)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"the input of a remote run must be JSON data: {error}") from error

    async def _follow(
        self, run: RunContext, mode: Mode, source: Any, out: Any, state: RemoteRunState, skipped: int
    ) -> Any:
        """Read the run until it ends or pauses. The caller's reader began after the first `skipped` items."""
        connector = Connector(self._endpoint, state, self._timeout, self._reconnect_for)
        job = run.options.get("job")
        # A caller inside a job may stop reading to wait for an answer, and the pause must not wait for that.
        caller = progress_of.get(run.id) if run.journal is None or job is not None else None
        had = job.skipped if isinstance(job, Job) else 0
        try:
            async with open_unwrapping_nursery(stop=True) as nursery:
                nursery.start_soon(connector.run, name=f"hosepipe connection of {run.label}")
                if mode in STREAMS_IN and not isinstance(source, _Resumption):
                    nursery.start_soon(_send_input, source, state, name=f"hosepipe input of {run.label}")
                try:
                    if mode not in STREAMS_OUT:
                        return await state.concat()
                    await _pass_on(state, out, run, caller, had)
                finally:
                    if caller is not None:
                        await caller.finish_handover()
                    was_over = state.is_over
                    state.stop(None if caller is None else skipped + had + caller.taken())
                    connector.stop()
                    run.counters.repeated_after_reconnect += state.repeated
        finally:
            if state.owes_stop and was_over:
                await self._confirm(connector)
            elif state.owes_stop:
                self._unconfirmed.append(connector)
        return NoItems(state.empty)

    async def _confirm(self, connector: Connector) -> None:
        if not await connector.confirm_stop():
            self._unconfirmed.append(connector)


async def _pass_on(
    state: RemoteRunState, out: Any, run: RunContext, caller: ReaderProgress | None, had: int
) -> None:
    """Give the items to `out`. For a `Chat`'s turn, wait until the caller has read them, as it may yet stop.

    The caller `had` the first items from an earlier call of its job.
    """
    error = None
    try:
        await drive(state, out, run.meter)
    except Exception as failure:
        error = failure
    if state.is_turn and caller is not None:
        await caller.wait_for(run.meter.count - had)
    if error is not None:
        raise error


def _provide_result(run: RunContext, source: Any, ending: dict[str, Any]) -> None:
    """Give the call the stop reason and the usage of the remote run, if a model ran there."""
    if not isinstance(tokens := ending.get("usage"), dict):
        return
    usage = Usage(**{name: tokens[name] for name in fields_dict(Usage) if type(tokens.get(name)) is int})
    run.counters.add_usage(usage)
    result = Result(metadata=CallMetadata(stop_reason=ending.get("stop_reason"), usage=usage))
    if isinstance(source, str | list):
        with suppress(ConfigurationError):
            result = evolve(result, messages=as_messages(source))
    # As for a pipe inside a graph, the call adds the answer itself.
    ResultSource(run.results).provide(lambda: result)


async def _send_input(source: Reader[Any], state: RemoteRunState) -> None:
    try:
        async for item in source:
            await state.send_input(item)
    except Exception as error:
        state.fail(error)
    else:
        state.end_input()
