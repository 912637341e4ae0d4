"""A loopback HTTP server that checks each request as the real service would, and plays scripted replies."""

import json
import socket
import struct
from contextlib import suppress

import h11
import trio
from attrs import field, frozen

from .checks import fits_schema, is_signed


@frozen
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@frozen
class Reply:
    """Each piece is an HTTP chunk. With no `status`, the pieces are sent bare.

    A piece may be an async function to wait for. `then` is "end", "hang", "close" or "reset".
    """

    pieces: object
    then: str = "end"
    status: int | None = 200
    headers: dict = field(factory=dict)


class Server:
    def __init__(self):
        self.url = None
        self.secret = "dummy"
        self.requests = []
        self.connections = 0
        self.open = 0
        self._replies = []
        self._changed = trio.Event()

    def replies(self, *replies):
        """Each is a `Reply` or its pieces. The last one repeats."""
        self._replies = [reply if isinstance(reply, Reply) else Reply(reply) for reply in replies]

    async def start(self, nursery, tls=None):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        if tls:
            listeners = [trio.SSLListener(listeners[0], tls, https_compatible=True)]
        await nursery.start(trio.serve_listeners, self._serve, listeners)
        return self

    async def until(self, condition):
        with trio.fail_after(20):
            while not condition():
                await self._changed.wait()

    async def all_closed(self):
        await self.until(lambda: not self.open)

    def _notify(self):
        self._changed.set()
        self._changed = trio.Event()

    async def _serve(self, stream):
        self.connections += 1
        self.open += 1
        try:
            with suppress(trio.BrokenResourceError):
                while (request := await _read_request(stream)) and await _play(stream, self._answer(request)):
                    pass
        finally:
            await trio.aclose_forcefully(stream)
            self.open -= 1
            self._notify()

    def _answer(self, request):
        self.requests.append(request)
        self._notify()
        has_token = request.headers.get("authorization", "").startswith("Bearer ")
        if request.path.startswith("/model/") and not (has_token or is_signed(request, self.secret)):
            return Reply([b'{"message": "The signature does not match"}'], status=403)
        if not fits_schema(request.path, request.json):
            return Reply([b'{"message": "The request does not fit the schema"}'], status=400)
        return self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]


async def _read_request(stream):
    parser, body = h11.Connection(h11.SERVER), b""
    while True:
        match parser.next_event():
            case h11.Request(target=target, headers=raw):
                path, headers = target.decode(), {name.decode(): value.decode() for name, value in raw}
            case h11.Data(data=data):
                body += data
            case h11.EndOfMessage():
                return Received(path, headers, body)
            case _:
                if not (data := await stream.receive_some()):
                    return None
                parser.receive_data(data)


async def _play(stream, reply):
    """Returns whether the connection stays open."""
    if reply.status:
        headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        await stream.send_all(
            f"HTTP/1.1 {reply.status} X\r\ntransfer-encoding: chunked\r\n{headers}\r\n".encode()
        )
    for piece in reply.pieces:
        if callable(piece):
            await piece()
        elif piece:
            await stream.send_all(b"%x\r\n%s\r\n" % (len(piece), piece) if reply.status else piece)
    if reply.then == "end" and reply.status:
        await stream.send_all(b"0\r\n\r\n")
    elif reply.then == "hang":
        await stream.receive_some()
    elif reply.then == "close":
        await stream.aclose()
    elif reply.then == "reset":
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return reply.then == "end"
