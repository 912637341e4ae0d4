"""From an accepted socket to an HTTP response or a WebSocket session. Nothing that happens here ends the server."""

from __future__ import annotations

import logging
import re
from math import inf

import trio
from wsproto import ConnectionType
from wsproto.events import AcceptConnection
from wsproto.handshake import H11Handshake
from wsproto.utilities import RemoteProtocolError

from ..service import Access, Identity, RunService
from ..service.access import AccessDenied, offered_protocols
from .connection import CLOSED, WebSocket
from .http import Request, Response, discard_input, health, page_file, read_request
from .protocol import OVERSIZE_FACTOR, STAMP_HEADER, SUBPROTOCOL
from .session import Session
from .session_tasks import carry_session

#: This many connections past the limit are answered with 503. Any more are closed unread.
_EXTRA_CONNECTIONS = 256
#: Sixteen bytes in base64.
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")

logger = logging.getLogger("hosepipe.server")


class ConnectionHandler:
    """Serves each connection that the listeners accept.

    Args:
        service: The runs to serve.
        access: Who may connect.
        page: Whether to serve the page and its files.

    Attributes:
        sessions: The open WebSocket sessions.
    """

    def __init__(self, service: RunService, access: Access, *, page: bool) -> None:
        self.sessions: set[Session] = set()
        self._service, self._access, self._page = service, access, page
        self._open_connections = 0
        self._closing = False
        self._no_sessions = trio.lowlevel.ParkingLot()

    async def handle(self, stream: trio.abc.Stream) -> None:
        """Serve one connection. The caller closes it."""
        limits = self._service.limits
        if self._open_connections >= limits.connections + _EXTRA_CONNECTIONS:
            return
        self._open_connections += 1
        try:
            with trio.move_on_after(limits.handshake_timeout) as handshake:
                request = await read_request(stream)
                answer = (
                    await self._route(request, _peer_of(stream)) if isinstance(request, Request) else request
                )
                if isinstance(answer, Response):
                    await stream.send_all(answer.encode(with_body=getattr(request, "method", "") != "HEAD"))
                    await discard_input(stream)
                else:
                    assert isinstance(request, Request)
                    await self._serve_websocket(stream, request, answer, handshake)
        except* CLOSED:
            logger.debug("a connection broke")
        except* Exception:
            logger.exception("a connection failed")
        finally:
            self._open_connections -= 1

    async def close_sessions(self) -> None:
        """Refuse new sessions, and wait until each open one has delivered its ended runs and closed."""
        self._closing = True
        for session in self.sessions:
            session.close_when_delivered()
        while self.sessions:
            await self._no_sessions.park()

    async def _route(self, request: Request, peer: str | None) -> Response | Identity:
        """Return the response to `request`, or the client's identity if it may open a WebSocket."""
        if request.method not in ("GET", "HEAD"):
            return Response(405, "Use GET.\n")
        if request.path == "/health":
            return health(self._service.status)
        try:
            if request.path != "/ws":
                self._access.check_address(request.headers, peer)
                file = page_file(request.path) if self._page else None
                return file or Response(404, "Not found. The WebSocket is at /ws.\n")
            identity = await self._access.identify(request.headers, peer)
        except AccessDenied as denial:
            return Response(denial.status, f"{denial}\n")
        if refusal := _refuse_handshake(request):
            return refusal
        if self._closing:
            return Response(503, "The server is shutting down.\n")
        if len(self.sessions) >= self._service.limits.connections:
            return Response(503, "The server has too many connections.\n")
        return identity

    async def _serve_websocket(
        self, stream: trio.abc.Stream, request: Request, identity: Identity, timeout: trio.CancelScope
    ) -> None:
        handshake = H11Handshake(ConnectionType.SERVER)
        try:
            handshake.receive_data(request.raw)
        except (RemoteProtocolError, UnicodeError):
            await stream.send_all(Response(400, "The WebSocket handshake is malformed.\n").encode())
            await discard_input(stream)
            return
        response = handshake.send(
            AcceptConnection(
                subprotocol=SUBPROTOCOL if SUBPROTOCOL in offered_protocols(request.headers) else None,
                extra_headers=[(STAMP_HEADER, self._service.stamp().encode())],
            )
        )
        assert handshake.connection is not None
        socket = WebSocket(stream, handshake.connection, OVERSIZE_FACTOR * self._service.limits.frame_bytes)
        # No other task has run since `_route` counted the sessions, so the limit holds.
        self.sessions.add(session := Session(identity, self._service))
        try:
            await stream.send_all(response)
            timeout.deadline = inf
            await carry_session(session, socket, self._service.limits)
        finally:
            self.sessions.remove(session)
            if not self.sessions:
                self._no_sessions.unpark_all()
        if socket.peer_close is None:
            await discard_input(stream)


def _peer_of(stream: trio.abc.Stream) -> str | None:
    transport = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
    assert isinstance(transport, trio.SocketStream)
    try:
        return str(transport.socket.getpeername()[0])
    except OSError:
        return None  # The client has already left.


def _refuse_handshake(request: Request) -> Response | None:
    """Return the response that RFC 6455, section 4.2, requires if `request` is not a valid opening handshake."""
    headers = request.headers
    if (
        request.method != "GET"
        or headers.get("upgrade", "").lower() != "websocket"
        or "upgrade" not in map(str.strip, headers.get("connection", "").lower().split(","))
        or headers.get("sec-websocket-version") != "13"
    ):
        return Response(426, "This path takes a WebSocket, version 13.\n")
    if request.http_version < "1.1":
        return Response(400, "A WebSocket needs HTTP/1.1.\n")
    if not _KEY.fullmatch(headers.get("sec-websocket-key", "")):
        return Response(400, "Sec-WebSocket-Key must be 16 bytes in base64.\n")
    return None
