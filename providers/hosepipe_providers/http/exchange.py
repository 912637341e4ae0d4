"""One request and its response on a connection, parsed by llhttp."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable

import httptools
import httpx2

from hosepipe import ConfigurationError

from .connection import Connection

_MAX_BYTES_OUTSIDE_BODY = 2**20
_HEADER_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def encode_head(request: httpx2.Request) -> bytes:
    """Return the request line and headers. Raises `ConfigurationError` for a header that HTTP forbids."""
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    for name, value in request.headers.raw:
        if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
            # The value may be a key, so it is not shown.
            raise ConfigurationError(
                f"the header {name.decode()!r} holds a line break or another bad character"
            )
        lines.append(name + b": " + value)
    return b"\r\n".join([*lines, b"\r\n"])


class Exchange(httpx2.AsyncByteStream):
    """One request and the body of its response.

    Args:
        connection: The exchange owns it until `aclose`.
        reuse: Gets the connection if the response ends cleanly. Otherwise the connection is closed.

    Attributes:
        status: The response's status, or 0 until its headers have come.
        has_received: Whether the server has sent any byte.
    """

    def __init__(self, connection: Connection, reuse: Callable[[Connection], None]) -> None:
        self.status = 0
        self.has_received = False
        self._headers: list[tuple[bytes, bytes]] = []
        self._connection = connection
        self._reuse = reuse
        self._pieces: list[bytes] = []
        self._outside_body = 0
        self._failure: str | None = None
        self._ended = self._reusable = self._closed = self._is_framed = False
        # The parser calls the methods named on_*. This one runs for each chunk, so it stays in C.
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    @property
    def is_read_out(self) -> bool:
        """Whether the body has ended and all of it has been read."""
        return self._ended and not self._pieces

    async def start(self, message: bytes) -> list[tuple[bytes, bytes]]:
        """Send the whole request, and return the response's headers. Raises `OSError` if none come."""
        self._connection.send(message)
        while not self.status:
            if self._failure:
                raise ConnectionError(self._failure)
            data = await self._connection.receive()
            self.has_received |= bool(data)
            self._parse(data)
        headers, self._headers = self._headers, []
        return headers

    async def read(self) -> bytes:
        """Return all of the body that has arrived, or nothing at its end. Raises `OSError` if it is cut."""
        pieces = self._pieces
        while not pieces:
            if self._ended:
                return b""
            if self._failure:
                raise ConnectionError(self._failure)
            self._parse(await self._connection.receive())
        data = b"".join(pieces)
        pieces.clear()
        self._outside_body = 0
        return data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def aclose(self) -> None:
        """Hand the connection on for reuse, or close it. Closing twice is harmless."""
        if self._closed:
            return
        self._closed = True
        del self._parser  # It refers back to this object.
        if self._reusable and not self._failure:
            self._reuse(self._connection)
        else:
            self._connection.close()

    def _parse(self, data: bytes) -> None:
        """A failure is only noted here, so that the body before it is still delivered."""
        self._outside_body += len(data)
        if not data:
            self._ended = not self._is_framed
            self._failure = "the server closed the connection"
        elif self._outside_body > _MAX_BYTES_OUTSIDE_BODY:
            self._failure = "the response's headers are too large"
        else:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self._failure = f"the response is not valid HTTP ({error})"

    def on_message_begin(self) -> None:
        if self._ended:
            raise ValueError("a second response to one request")
        self._headers, self._is_framed = [], False

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self._headers.append((name, value))
            self._is_framed |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self._ended = True
            self._reusable = self._connection.has_sent_all and self._parser.should_keep_alive()
