"""Idle connections, kept for as long as a call or an `async with` holds the provider."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from typing import TYPE_CHECKING, TypeAlias

import trio

from .connection import Connection

if TYPE_CHECKING:
    import httpx2

Origin: TypeAlias = tuple[str, str, int]

# Load balancers forget a connection after about a minute, sometimes without a word.
_MAX_IDLE_SECONDS = 30


class Pool:
    """The connections of one provider in one `trio.run`. It sets no limit on those in use."""

    def __init__(self) -> None:
        self.holders = 0
        self.proxied: httpx2.AsyncClient | None = None
        self._idle: defaultdict[Origin, deque[tuple[float, Connection]]] = defaultdict(deque)

    def take(self, origin: Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle and time.monotonic() - idle[0][0] > _MAX_IDLE_SECONDS:
            idle.popleft()[1].close()
        while idle:
            _, connection = idle.pop()
            if connection.is_quiet():
                return connection
            connection.close()
        return None

    def put(self, origin: Origin, connection: Connection) -> None:
        self._idle[origin].append((time.monotonic(), connection))

    async def aclose(self) -> None:
        for idle in self._idle.values():
            for _, connection in idle:
                connection.close()
        if self.proxied is not None:
            with trio.CancelScope(shield=True):
                await self.proxied.aclose()


class Pools:
    """A pool for each `trio.run` that holds the provider. The last holder to leave closes it."""

    def __init__(self) -> None:
        self._pools: defaultdict[trio.lowlevel.TrioToken, Pool] = defaultdict(Pool)

    @property
    def current(self) -> Pool:
        return self._pools[trio.lowlevel.current_trio_token()]

    def hold(self) -> None:
        self.current.holders += 1

    async def release(self) -> None:
        self.current.holders -= 1
        if not self.current.holders:
            await self._pools.pop(trio.lowlevel.current_trio_token()).aclose()
