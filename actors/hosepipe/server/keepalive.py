"""Noticing a peer that has gone without a word."""

from __future__ import annotations

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection
from wsproto.utilities import LocalProtocolError

from .transport import ServerSocket

#: What using a closed connection raises. trio-websocket lets wsproto's error out when a send meets a close.
CLOSED = (ConnectionClosed, LocalProtocolError, trio.BrokenResourceError, trio.ClosedResourceError)


async def until_silent(socket: WebSocketConnection | ServerSocket, interval: float, timeout: float) -> None:
    """Return when a ping goes unanswered. The connection must then be dropped: a write may have been cut."""
    while True:
        await trio.sleep(interval)
        with trio.move_on_after(timeout) as waiting:
            await socket.ping()
        if waiting.cancelled_caught:
            return
