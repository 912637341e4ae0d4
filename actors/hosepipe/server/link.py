"""Keeping one remote run connected until it is over."""

from __future__ import annotations

import random
import ssl
from contextlib import suppress
from math import inf
from urllib.parse import urlsplit

import trio
from attrs import field, frozen
from trio_websocket import ConnectionRejected, WebSocketConnection, wrap_client_stream
from wsproto.utilities import RemoteProtocolError

from ..errors import ConfigurationError, LimitExceeded
from ..runs import printable
from ..streams import actors
from .exchange import Exchange
from .failures import RemoteError, remote_error
from .keepalive import CLOSED, until_silent
from .protocol import STAMP_HEADER, SUBPROTOCOL
from .transport import Transport

#: How long a stopped call waits for the server to confirm that the run has stopped.
_FAREWELL = 2
_ACK_DELAY = 0.25
_TOO_BIG = 1009
_MAX_FRAME_BYTES = 256 * 2**20


@frozen
class Endpoint:
    host: str
    port: int
    authority: str
    path: str
    tls: ssl.SSLContext | None
    token: str | None = field(repr=False)
    timeout: float
    reconnect_for: float

    @classmethod
    def of(
        cls, url: str, token: str | None, tls: ssl.SSLContext | None, timeout: float, reconnect_for: float
    ) -> Endpoint:
        # The URL is never quoted, in case it holds a secret.
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise ConfigurationError("the server's URL has a malformed host or port") from None
        if parts.scheme not in ("ws", "wss") or not parts.hostname:
            raise ConfigurationError("a server's URL looks like ws://127.0.0.1:8765/ws, or wss://...")
        if "@" in parts.netloc or parts.query:
            raise ConfigurationError("a server's URL has no password or query; give a token as token=")
        if parts.scheme == "wss":
            tls = tls or ssl.create_default_context()
        elif tls is not None:
            raise ConfigurationError("ssl_context needs a wss:// URL")
        path = "/ws" if parts.path in ("", "/") else parts.path
        return cls(
            parts.hostname,
            port or (443 if tls else 80),
            parts.netloc,
            path,
            tls,
            token,
            timeout,
            reconnect_for,
        )


class _Opening(Transport):
    """trio-websocket waits for ever when a connection ends during the handshake, unless a read raises."""

    is_open = False

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            if data := await super().receive_some(max_bytes):
                return data
        if not self.is_open:
            raise ConnectionError("the connection ended during the handshake")
        return b""

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        # A failed write would also stop the reader, which may have the run's last frames yet to read.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await super().send_all(data)


class Link:
    """It is shielded from the call's cancellation, which it has to pass on; `stop` bounds that."""

    def __init__(self, endpoint: Endpoint, exchange: Exchange) -> None:
        self._endpoint, self._exchange = endpoint, exchange
        self._scope = trio.CancelScope(shield=True)
        self._lost_at = -inf
        self._failures = 0

    def stop(self) -> None:
        self._exchange.stop()
        self._scope.deadline = trio.current_time() + (_FAREWELL if self._exchange.begun else 0)

    async def run(self) -> None:
        with self._scope:
            try:
                await self._stay_connected()
            except Exception as error:
                self._exchange.fail(error)

    async def _stay_connected(self) -> None:
        endpoint, exchange = self._endpoint, self._exchange
        while True:
            reason = "the connection closed"
            try:
                await self._connect()
            except ConnectionRejected as rejection:
                reason = _judge(rejection)
            except (OSError, trio.BrokenResourceError, RemoteProtocolError) as error:
                reason = str(error.__cause__ or error)
            except CLOSED:
                pass
            if exchange.over:
                return
            if not exchange.begun:
                raise remote_error("unreachable", f"cannot connect to {endpoint.authority}: {reason}", True)
            if not self._failures:
                self._lost_at = trio.current_time()
            if trio.current_time() - self._lost_at >= endpoint.reconnect_for:
                raise remote_error("connection_lost", f"lost {endpoint.authority}: {reason}", True)
            # The first attempt is made at once. Jitter keeps a server's clients from returning together.
            await trio.sleep(min(0.01 * (2 ** min(self._failures, 10) - 1), 2) * random.uniform(0.5, 1))
            self._failures += 1
            exchange.reconnect()

    async def _connect(self) -> None:
        endpoint = self._endpoint
        headers = [(b"authorization", f"Bearer {endpoint.token}".encode())] if endpoint.token else []
        with trio.move_on_after(endpoint.timeout) as opening:
            stream: trio.SocketStream | trio.SSLStream[trio.SocketStream]
            stream = await trio.open_tcp_stream(endpoint.host, endpoint.port)
            try:
                if endpoint.tls:
                    stream = trio.SSLStream(
                        stream, endpoint.tls, server_hostname=endpoint.host, https_compatible=True
                    )
                    await stream.do_handshake()
                async with actors(stop=True) as nursery:
                    opening_stream = _Opening(stream)
                    socket = await wrap_client_stream(
                        nursery,
                        opening_stream,  # type: ignore[arg-type]
                        endpoint.authority,
                        endpoint.path,
                        subprotocols=[SUBPROTOCOL],
                        extra_headers=headers,
                        max_message_size=_MAX_FRAME_BYTES,
                        receive_buffer_size=64 * 1024,
                    )
                    opening_stream.is_open, opening.deadline = True, inf
                    await self._converse(socket)
            finally:
                await trio.aclose_forcefully(stream)
        if opening.cancelled_caught:
            raise ConnectionError("no answer to the handshake")

    async def _converse(self, socket: WebSocketConnection) -> None:
        exchange, timeout = self._exchange, self._endpoint.timeout

        async def send() -> None:
            with suppress(*CLOSED):
                while True:
                    while (text := exchange.next_frame()) is not None:
                        await socket.send_message(text)
                    if exchange.owes_ack:
                        with trio.move_on_after(_ACK_DELAY):
                            await exchange.sendable.park()
                        exchange.acknowledge()
                    else:
                        await exchange.sendable.park()

        async def ping() -> None:
            with suppress(*CLOSED):
                await until_silent(socket, timeout, timeout)
            nursery.cancel_scope.cancel()

        opened_at = trio.current_time()
        exchange.stamp = dict(socket.handshake_headers).get(STAMP_HEADER, b"").decode("latin-1")
        async with actors(stop=True) as nursery:
            nursery.start_soon(send, name="hosepipe remote writer")
            nursery.start_soon(ping, name="hosepipe remote pings")
            with suppress(*CLOSED):
                while not exchange.over:
                    text = await socket.get_message()
                    self._failures = 0
                    try:
                        exchange.accept(text)
                    except (RemoteError, LimitExceeded) as error:
                        exchange.fail(error)  # The call will now stop the run, on this connection.
        if trio.current_time() - opened_at > 1:
            self._failures = 0
        if socket.closed and socket.closed.code == _TOO_BIG:
            raise remote_error("too_large", printable(socket.closed.reason or "a message was too large"))
        if exchange.over:
            with trio.move_on_after(0.2), suppress(*CLOSED):
                await socket.send_message(exchange.last_ack())
                await socket.aclose()


def _judge(rejection: ConnectionRejected) -> str:
    """The reason for a refusal that may pass. Any other is raised."""
    status = rejection.status_code
    reason = f"HTTP {status}: {printable((rejection.body or b'')[:200].decode(errors='replace')).strip()}"
    if status >= 500 or status == 429:
        return reason
    raise remote_error(
        "unauthorized" if status == 401 else "refused", f"the server answered {reason}"
    ) from None
