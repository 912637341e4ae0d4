"""A WebSocket on a trio stream, for the server and the client. wsproto does the framing and its checks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import trio
from wsproto.connection import Connection, ConnectionState
from wsproto.events import CloseConnection, Event, Message, Ping, Pong, TextMessage
from wsproto.frame_protocol import CloseReason

#: How many seconds a Close frame may wait for a peer that is not reading.
_CLOSE_TIMEOUT = 1
_READ_SIZE = 16 * 1024


class ConnectionClosed(Exception):
    """The WebSocket is closed, or is closing."""


#: Everything that using a closed or broken connection raises.
CLOSED = (ConnectionClosed, trio.BrokenResourceError, trio.ClosedResourceError)


class WebSocket:
    """An open WebSocket. Any task may send. One task must keep calling `receive`, which also handles pings.

    Args:
        stream: The connection, after the handshake. The caller closes it.
        protocol: wsproto's state, as the handshake left it.
        max_message_size: A longer message closes the connection with code 1009. A character counts as one.

    Attributes:
        peer_close: The Close frame that the peer sent, or None.
    """

    def __init__(self, stream: trio.abc.Stream, protocol: Connection, max_message_size: int) -> None:
        self.peer_close: CloseConnection | None = None
        self._stream, self._protocol, self._max_message_size = stream, protocol, max_message_size
        self._write_lock = trio.StrictFIFOLock()
        self._events: Iterator[Event] = protocol.events()
        self._pong = trio.Event()
        self._pings_sent = 0

    async def send(self, text: str) -> None:
        """Send a text message. If this is cancelled, part of a frame may be out, so drop the connection.

        Raises:
            Exception: One of `CLOSED`.
        """
        await self._write(self._encode(TextMessage(text)))

    async def receive(self) -> str | bytes:
        """Wait for the next message. If this is cancelled, part of a message may be lost.

        Raises:
            Exception: One of `CLOSED`. If the peer closed the connection or broke the protocol, it has been sent
                the Close frame that RFC 6455 requires.
        """
        parts, size = [], 0
        while True:
            event = await self._next_event()
            if not isinstance(event, Message):
                await self._handle_control_frame(event)
                continue
            size += len(event.data)
            if size > self._max_message_size:
                reason = f"Exceeded maximum message size: {self._max_message_size} bytes"
                await self.close(CloseReason.MESSAGE_TOO_BIG, reason)
                raise ConnectionClosed
            if event.data:
                parts.append(event.data)
            if event.message_finished:
                return "".join(parts) if isinstance(event, TextMessage) else b"".join(parts)

    async def close(self, code: int = CloseReason.NORMAL_CLOSURE, reason: str | None = None) -> None:
        """Send a Close frame, unless one has been sent. `receive` raises when the peer's answer arrives."""
        if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            frame = self._protocol.send(CloseConnection(code, reason))
            # From now on other tasks' sends raise, and their owner may cancel this task in response.
            with trio.move_on_after(_CLOSE_TIMEOUT, shield=True), suppress(*CLOSED):
                await self._write(frame)

    async def ping_until_silent(self, interval: float, timeout: float) -> None:
        """Ping every `interval` seconds. Return when a ping has had no answer for `timeout` seconds.

        The connection must then be dropped, since a write may have been cut short.
        """
        while True:
            await trio.sleep(interval)
            self._pong = trio.Event()
            self._pings_sent += 1
            with trio.move_on_after(timeout) as waiting:
                await self._send_control_frame(Ping(b"%d" % self._pings_sent))
                await self._pong.wait()
            if waiting.cancelled_caught:
                return

    def _encode(self, event: Event) -> bytes:
        if self._protocol.state is not ConnectionState.OPEN:
            raise ConnectionClosed
        return self._protocol.send(event)

    async def _write(self, frame: bytes) -> None:
        """Write a whole frame, after those that other tasks are waiting to write."""
        try:
            self._write_lock.acquire_nowait()  # `acquire` would let other tasks run first, even if it is free.
        except trio.WouldBlock:
            await self._write_lock.acquire()
        try:
            await self._stream.send_all(frame)
        finally:
            self._write_lock.release()

    async def _send_control_frame(self, event: Ping | Pong) -> None:
        # A failed write must not stop the reader, which may not have read the peer's last messages yet.
        with suppress(*CLOSED):
            await self._write(self._encode(event))

    async def _next_event(self) -> Event:
        if (event := next(self._events, None)) is not None:
            await trio.lowlevel.checkpoint()  # One read can hold thousands of frames.
        while event is None:
            if not (data := await self._stream.receive_some(_READ_SIZE)):
                raise ConnectionClosed
            self._protocol.receive_data(bytes(data))
            self._events = self._protocol.events()
            event = next(self._events, None)
        return event

    async def _handle_control_frame(self, event: Event) -> None:
        if isinstance(event, Ping):
            await self._send_control_frame(event.response())
        elif isinstance(event, Pong):
            if event.payload == b"%d" % self._pings_sent:
                self._pong.set()
        elif isinstance(event, CloseConnection):
            # wsproto also reports a frame that breaks the protocol this way, with no change of state.
            if self._protocol.state in (ConnectionState.REMOTE_CLOSING, ConnectionState.CLOSED):
                self.peer_close = event
            await self.close(event.code, event.reason)
            raise ConnectionClosed
