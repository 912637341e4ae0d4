"""A TCP or TLS connection whose every read costs one trip through the scheduler.

trio's own streams take up to three for a TLS read, and when chunks arrive one at a time those trips are
most of the cost. One task at a time uses a connection, and only that task closes it.
"""

from __future__ import annotations

import socket
import ssl
from contextlib import suppress

import trio
from trio.lowlevel import wait_readable, wait_writable

_READ_SIZE = 65536


class Connection:
    """Plain TCP. Failures are `OSError`."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await wait_writable(self._socket)

    async def receive(self) -> bytes:
        """What has arrived, or nothing when the peer has closed."""
        while True:
            await wait_readable(self._socket)
            try:
                return self._socket.recv(_READ_SIZE)
            except BlockingIOError:
                continue

    def is_quiet(self) -> bool:
        """An idle connection with anything to read has been closed or timed out by the server."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self._socket.close()


class TlsConnection(Connection):
    """TLS, with the certificate checked as `context` says."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, host: str) -> None:
        super().__init__(sock)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._ended = False

    async def handshake(self) -> None:
        while True:
            with suppress(ssl.SSLWantReadError):
                # Our last flight stays in the buffer and leaves with the request.
                return self._tls.do_handshake()
            await super().send(self._outgoing.read())
            if not (data := await super().receive()):
                raise ConnectionError("the server closed the connection during the TLS handshake")
            self._incoming.write(data)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await super().send(self._outgoing.read())

    async def receive(self) -> bytes:
        records: list[bytes] = []
        while not (records or self._ended):
            data = await super().receive()
            self._incoming.write(data)
            # A close with no TLS goodbye is common. HTTP and the stream's last event reveal a cut.
            self._ended = not data
            try:
                while self._incoming.pending and not self._ended:
                    if record := self._tls.read(_READ_SIZE):
                        records.append(record)
                    else:
                        self._ended = True
            except ssl.SSLWantReadError:
                pass
            if self._outgoing.pending:
                await super().send(self._outgoing.read())
        return b"".join(records)

    def is_quiet(self) -> bool:
        return not self._ended and super().is_quiet()


async def connect(host: str, port: int, tls: ssl.SSLContext | None) -> Connection:
    stream = await trio.open_tcp_stream(host, port)
    sock = socket.socket(fileno=stream.socket.detach())
    try:
        sock.setblocking(False)
        if tls is None:
            return Connection(sock)
        connection = TlsConnection(sock, tls, host)
        await connection.handshake()
        return connection
    except BaseException:
        sock.close()
        raise
