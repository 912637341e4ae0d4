"""The queue of operations for Redis. All that is waiting goes in one call of the script, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import trio

from ..failures import Refusal
from ..frames import BATCH_BYTES

#: An operation's name and arguments. One that is given as a function is made when its turn comes.
Operation: TypeAlias = tuple[str | int, ...]
Pending: TypeAlias = tuple[Operation | Callable[[], Operation], Callable[[Any], None] | None]

# Redis serves nobody else during a call, so a call stays small.
_MAX_OPERATIONS = 512
_MAX_BYTES = 4 * 2**20
#: A call costs as much as several paced chunks. So one that had a little for several runs is followed by a rest.
_REST = 0.002


class Batcher:
    """Belongs to one lease. After `close`, operations are dropped and those who wait are refused."""

    def __init__(self) -> None:
        self.closed = False
        self._queue: deque[Pending] = deque()
        self._idle = trio.lowlevel.ParkingLot()
        self._waiting: set[trio.Event] = set()

    def submit(
        self, operation: Operation | Callable[[], Operation], then: Callable[[Any], None] | None = None
    ) -> None:
        if not self.closed:
            self._queue.append((operation, then))
            self._idle.unpark()

    async def ask(self, *operation: str | int, at_once: Callable[[Any], None] | None = None) -> Any:
        """It cannot be cancelled, so that what Redis has done is never lost on the caller. The lease bounds it.

        The caller may wake after later results have been acted on. `at_once` gets this one in its turn.
        """
        results: list[Any] = []
        done = trio.Event()

        def then(result: Any) -> None:
            if at_once is not None:
                at_once(result)
            results.append(result)
            done.set()

        if not self.closed:
            self._waiting.add(done)
            self.submit(operation, then)
            with trio.CancelScope(shield=True):
                await done.wait()
            self._waiting.remove(done)
        if self.closed:
            raise Refusal("log_unavailable")
        return results[0]

    async def run(self, call: Callable[[list[str | int]], Awaitable[Any]]) -> None:
        while True:
            while not self._queue:
                await self._idle.park()
            arguments: list[str | int] = []
            callbacks: list[Callable[[Any], None] | None] = []
            size = 0
            while self._queue and len(callbacks) < _MAX_OPERATIONS and size < _MAX_BYTES:
                given, then = self._queue.popleft()
                operation = given() if callable(given) else given
                arguments += (len(operation) - 1, *operation)
                callbacks.append(then)
                size += sum(len(part) for part in operation if isinstance(part, str))
            for then, result in zip(callbacks, await call(arguments), strict=True):
                if then is not None:
                    then(result)
            if 2 < len(callbacks) < _MAX_OPERATIONS and size < BATCH_BYTES and not self._waiting:
                await trio.sleep(_REST)

    def close(self) -> None:
        self.closed = True
        self._queue.clear()
        for done in self._waiting:
            done.set()
