"""The bytes beneath trio-websocket.

When chunks come one at a time, trips through the scheduler are most of their cost. trio-websocket on trio's own
streams takes two for each message that it sends, and these take none while the socket has room.
"""

from __future__ import annotations

import os

import trio
from trio.lowlevel import wait_readable
from trio_websocket import ConnectionClosed, WebSocketConnection
from wsproto.connection import SERVER, Connection
from wsproto.events import TextMessage

#: A longer write lets other tasks run, so that one long replay does not hold them up.
_BRIEF_BYTES = 8192


class Transport(trio.abc.Stream):
    """A stream that several tasks may write to. It first gives `read`, a handshake that was taken from it."""

    def __init__(self, stream: trio.abc.Stream, read: bytes = b"") -> None:
        self._stream, self._read = stream, read
        self._writing = trio.StrictFIFOLock()
        # Elsewhere a socket is not a file descriptor.
        self._plain = stream.socket if isinstance(stream, trio.SocketStream) and os.name == "posix" else None

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        read, self._read = self._read, b""
        if not read and self._plain and (descriptor := self._plain.fileno()) >= 0:
            # trio's own read tries first, which nearly always fails, and then waits.
            await wait_readable(descriptor)
            try:
                return os.read(self._plain.fileno(), max_bytes or 65536)
            except OSError:
                pass  # The stream will wait again, or tell of the end.
        return read or await self._stream.receive_some(max_bytes)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._plain and len(data) <= _BRIEF_BYTES and not self._writing.locked():
            try:  # noqa: SIM105, since `suppress` costs as much as the rest
                data = data[os.write(self._plain.fileno(), data) :]
            except OSError:
                pass  # The stream will wait for room, or raise its own error.
            if not data:
                return
        async with self._writing:
            await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


class ServerSocket:
    """A server's WebSocket, whose messages go from wsproto straight to the transport."""

    def __init__(self, socket: WebSocketConnection, transport: Transport) -> None:
        self.get_message, self.ping, self.aclose = socket.get_message, socket.ping, socket.aclose
        self._socket, self._send, self._frame = socket, transport.send_all, Connection(SERVER).send

    async def send_message(self, text: str) -> None:
        if reason := self._socket.closed:
            raise ConnectionClosed(reason)
        await self._send(self._frame(TextMessage(text)))
