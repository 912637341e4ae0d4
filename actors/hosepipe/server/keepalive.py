"""Noticing a peer that has gone without a word."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import trio
from trio_websocket import ConnectionClosed
from wsproto.utilities import LocalProtocolError

#: What using a closed connection raises. trio-websocket lets wsproto's error out when a send meets a close.
CLOSED = (ConnectionClosed, LocalProtocolError, trio.BrokenResourceError, trio.ClosedResourceError)


async def until_silent(ping: Callable[[], Awaitable[None]], interval: float, timeout: float) -> None:
    """Return when a ping goes unanswered. The connection must then be dropped: a write may have been cut."""
    while True:
        await trio.sleep(interval)
        with trio.move_on_after(timeout) as waiting:
            await ping()
        if waiting.cancelled_caught:
            return
