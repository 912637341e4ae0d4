"""Passing on a burst of text in one step, where a `put` for each piece would cost more than all the rest.

No other task runs until a source waits. So the texts that it yields before then can go on together, at that
moment, and nobody gets one later than they would have. Nothing ever waits in order to fill a batch.

A sink that takes bursts has two more methods:
- `room()` is how many texts of up to `SHORT_TEXT` it can take now, with no pause between them and no error.
- `put_all(texts)` is like a `put` of each. There is at least one, and no more than `room` said.
"""

from __future__ import annotations

import types
from collections.abc import AsyncIterator, Generator, Iterable
from typing import Any

from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .limits import SHORT_TEXT, TURN

#: What a burst gives in place of an item: it has used its room, or its source has ended.
PAUSE: Any = object()
EXHAUSTED: Any = object()

#: Smaller batches cost more than they save.
LEAST_ROOM = 16


def room_in(sinks: Iterable[Any]) -> int:
    room = TURN + 1  # A turn's worth, and the one that a waiting reader is handed.
    for sink in sinks:
        if (free := sink.room() if hasattr(sink, "room") else 0) < room:
            room = free
    return room


class Burst:
    """Moves texts from `items` to `sink`, and counts them."""

    __slots__ = ("_due", "_items", "_sink", "_waited", "count")

    def __init__(self, items: AsyncIterator[Any], sink: Any) -> None:
        self._items = items
        self._sink = sink
        self.count = 0
        self._due = self._waited = False

    async def carry(self, room: int) -> Any:
        """Put texts while the burst lasts and needs no pause. Returns the next item, `PAUSE` or `EXHAUSTED`."""
        # One less than the next stage has room for, which then need not pause at all.
        item = await self._move([], min(room, TURN))
        while self._waited and not self._due and type(item) is str and len(item) <= SHORT_TEXT:
            if (room := self._sink.room()) < LEAST_ROOM:
                break
            texts = [item]
            item = await self._move(texts, room)
            if len(texts) == 1:
                break  # The stream is paced again.
        return item

    @enable_ki_protection  # Outermost, since it marks the code object, which `coroutine` replaces.
    @types.coroutine
    def _move(self, texts: list[str], room: int) -> Generator[Any, Any, Any]:
        """Add to `texts` what comes without a wait, up to `room`, and put them. Returns as `carry` does."""
        self._waited = False
        gathering = self._gather(texts, room - len(texts))
        try:
            try:
                wait = gathering.send(None)
            finally:
                self.count += len(texts)
                self._due = bool(texts) and self._sink.put_all(texts)
            self._waited = True
            # This is `await gathering`, which Python cannot take up once it has begun.
            while True:
                try:
                    outcome = yield wait
                except BaseException as error:
                    wait = gathering.throw(error)
                else:
                    wait = gathering.send(outcome)
        except StopIteration as returned:
            return returned.value

    @disable_ki_protection
    async def _gather(self, texts: list[str], free: int) -> Any:
        async for item in self._items:
            if self._waited or type(item) is not str or len(item) > SHORT_TEXT:
                return item
            texts.append(item)
            free -= 1
            if not free:
                return PAUSE
        return EXHAUSTED
