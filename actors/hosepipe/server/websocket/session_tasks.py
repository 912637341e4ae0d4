"""The tasks of one client's WebSocket: one that reads, one that writes, and one that pings.

Only the writer sends messages, and no run's cancellation reaches it, so a frame is never cut short.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from wsproto.frame_protocol import CloseReason

from ...streams import open_unwrapping_nursery
from ..limits import ServerLimits
from .connection import CLOSED, WebSocket
from .session import Session

#: How many seconds a client has to answer the server's Close frame.
_CLOSE_ANSWER_TIMEOUT = 1


async def carry_session(session: Session, socket: WebSocket, limits: ServerLimits) -> None:
    """Serve the client until the connection closes or goes silent. Its runs go on."""

    async def read() -> None:
        while True:
            await session.handle(await socket.receive())

    async def write() -> None:
        queue, idle = session.queue, trio.lowlevel.ParkingLot()
        queue.on_ready = idle.unpark
        while True:
            if (text := queue.next_message()) is not None:
                await socket.send(text)
            elif session.should_close:
                await socket.close(CloseReason.GOING_AWAY, "the server is shutting down")
                await trio.sleep(_CLOSE_ANSWER_TIMEOUT)  # The reader ends the session when the answer comes.
                return
            else:
                await idle.park()

    async def ping() -> None:
        await socket.ping_until_silent(limits.ping_interval, limits.ping_timeout)

    async def until_closed(work: Callable[[], Awaitable[None]]) -> None:
        with suppress(*CLOSED):
            await work()
        nursery.cancel_scope.cancel()

    try:
        async with open_unwrapping_nursery() as nursery:
            nursery.start_soon(until_closed, write, name="hosepipe connection writer")
            nursery.start_soon(until_closed, ping, name="hosepipe connection pings")
            await until_closed(read)
    finally:
        session.queue.close()
