"""Reads the body of a response, whichever transport it came by."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Self

import trio

from hosepipe import StreamTruncated

from ..failures import disconnected

if TYPE_CHECKING:
    import httpx2

    from .exchange import Exchange

#: The extension by which a response from our own transport holds its `Exchange`.
EXCHANGE = "hosepipe.exchange"
# How long the end of the body may lag behind the last event before the connection is given up.
_DRAIN_SECONDS = 0.05


class _DecodedResponse:
    """Reads a response through httpx2, with the methods of an `Exchange`."""

    is_read_out = False

    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._pieces = response, response.aiter_bytes()

    async def read(self) -> bytes:
        return await anext(self._pieces, b"")

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._pieces.aclose()
            await self._response.aclose()


class Body:
    """The body of `response`. Leaving its `async with` block closes the response."""

    def __init__(self, response: httpx2.Response) -> None:
        self._host = response.url.netloc
        exchange: Exchange | None = response.extensions.get(EXCHANGE)
        # Reading our own exchange is quicker, and frees the response and its request, with the whole prompt.
        is_encoded = "content-encoding" in response.headers
        self._source = _DecodedResponse(response) if exchange is None or is_encoded else exchange

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                await self.read_if_any(trio.current_time() + _DRAIN_SECONDS)
        finally:
            await self._source.aclose()

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end. Raises `StreamTruncated` if the connection breaks."""
        try:
            return await self._source.read()
        except Exception as error:  # A user's client may sit on any HTTP library.
            what = f"the stream from {self._host.decode()} broke off"
            raise disconnected(what, error, StreamTruncated) from error

    async def read_if_any(self, deadline: float) -> bytes:
        """Return the next bytes. A broken connection, or silence until `deadline`, counts as the end."""
        if not self._source.is_read_out:
            with trio.move_on_at(deadline), suppress(StreamTruncated):
                return await self.read()
        return b""
