"""One run, written to one HTTP response.

The request's task does all the writing. Beside it, one task waits for the client to disconnect.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..failures import Refusal
from ..formats import Encoder
from ..frames import BATCH_BYTES, Fields, failure
from ..service import Ending, Items, RunService, Subscription
from .wakeup import Wakeup
from .whole import error_response, whole_response

#: "no-transform" stops compressing proxies from holding events back, and the last does the same for nginx.
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache, no-store, no-transform",
    "x-content-type-options": "nosniff",
    "x-accel-buffering": "no",
}
#: The most seconds that a response waits for its first item before it sends its headers.
_FIRST_ITEM_WAIT = 2
_CANCELLED: Fields = {"code": "cancelled", "message": "the run was cancelled", "retryable": False}


class Delivery:
    """Sends what a subscription gives, as fast as the client takes it.

    Args:
        subscription: The run. `close` closes it.
        encoder: The format.
        service: Keeps time. Its limits give `keep_alive`, and `grace` as the time that one write may take.
        resumable: Whether the client can come back for the run. If not, closing cancels the run.
    """

    def __init__(
        self, subscription: Subscription, encoder: Encoder, service: RunService, *, resumable: bool = False
    ) -> None:
        self._subscription, self._encoder = subscription, encoder
        self._limits, self._timers = service.limits, service.timers
        self._resumable = resumable
        self._is_closed = self._has_started = self._is_writing = self._wants_keep_alive = False
        self._wakeup = Wakeup()
        #: The timer's period, whether a write has ended since its last tick, and how long one has been stuck.
        self._period = min(self._limits.keep_alive, self._limits.grace) / 2
        self._has_written, self._stalled_for = False, 0.0

    def close_when_delivered(self) -> None:
        """Do nothing, since a response ends with its run."""

    def close(self) -> None:
        """Let go of the run, and stop writing. Repeating the call does nothing."""
        if not self._is_closed:
            self._is_closed = True
            if not (self._resumable or self._subscription.run_has_ended):
                self._subscription.cancel()
            self._subscription.close()
            self._timers.cancel(self)
            self._wakeup.set()

    async def respond(
        self, scope: Scope, receive: Receive, send: Send, headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        """Write the response until it ends or the client leaves. `headers` add to its own, or replace them."""
        own, given = {**_STREAM_HEADERS, **self._encoder.headers}, {name.decode() for name, _ in headers}
        self._headers = [(name.encode(), value.encode()) for name, value in own.items() if name not in given]
        self._headers += headers
        self._send, whole = send, None
        self._subscription.on_ready = self._wakeup.set
        async with anyio.create_task_group() as tasks:
            self._scope = tasks.cancel_scope
            tasks.start_soon(self._wait_for_disconnect, receive)
            if self._encoder.is_stream and not self._is_closed:
                longest = _FIRST_ITEM_WAIT if self._encoder.waits_for_first_item else inf
                self._timers.start(self, min(self._period, longest))
            try:
                whole = await self._stream()
            except OSError:
                pass  # This is how an ASGI server may say that the client has left.
            finally:
                self.close()
                tasks.cancel_scope.cancel()
        if whole is not None:
            await whole(scope, receive, send)

    async def _wait_for_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not self._is_closed:
            self._abandon()

    def _abandon(self) -> None:
        self.close()  # Not left to the writer, since a server may shield a write from cancellation.
        self._scope.cancel()

    def on_timeout(self) -> None:
        """Ask for a comment when the stream is silent, and give up on a client that has stopped reading."""
        is_silent, self._has_written = not self._has_written, False
        self._stalled_for = self._stalled_for + self._period if is_silent and self._is_writing else 0
        if self._stalled_for >= self._limits.grace:
            self._abandon()
            return
        if is_silent:
            self._wants_keep_alive = True
            self._wakeup.set()
        self._timers.start(self, self._period)

    async def _stream(self) -> Response | None:
        """Write the stream. If the response turns out not to be a stream, return it unsent."""
        encoder = self._encoder
        if not encoder.waits_for_first_item:
            await self._write("")
        while not self._is_closed:
            text, ending = self._take_ready()
            if ending is not None:
                return await self._finish(text, ending)
            if text or self._wants_keep_alive:
                await self._write(text or ": keep-alive\n\n")
            await self._wakeup.wait()
        return None

    def _take_ready(self) -> tuple[str, Fields | None]:
        """Encode the items that are ready, up to the size of one write. Return them, and any ending."""
        text = ""
        while (update := self._subscription.poll()) is not None:
            if isinstance(update, Items):
                try:
                    text += self._encoder.items(update.items)
                except Refusal as refusal:
                    return text, failure(refusal)
                if len(text) >= BATCH_BYTES:
                    self._wakeup.set()
                    break
            elif isinstance(update, Ending):
                return text, update.fields
        return text, None

    async def _finish(self, text: str, ending: Fields) -> Response | None:
        encoder = self._encoder
        self.close()
        finished = ending if ending["type"] == "end" else encoder.as_end(ending)
        if finished is not None and not encoder.is_stream:
            return whole_response(encoder.end(finished))
        if finished is not None:
            await self._write(text + encoder.end(finished), is_last=True)
            return None
        error = _CANCELLED if ending["type"] == "cancelled" else ending
        if encoder.waits_for_first_item and not (self._has_started or text):
            response = error_response(encoder, error)
            # OpenAI's SDKs would send the request again, and tools that have run would run twice.
            response.headers["x-should-retry"] = "false"
            return response
        await self._write(text + encoder.fail(error), is_last=True)
        return None

    async def _write(self, text: str, is_last: bool = False) -> None:
        self._is_writing = True
        if not self._has_started:
            self._has_started, text = True, self._encoder.start() + text
            await self._send({"type": "http.response.start", "status": 200, "headers": self._headers})
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": not is_last})
        self._is_writing = self._wants_keep_alive = False
        self._has_written = True
