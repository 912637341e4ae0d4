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

EXHAUSTED: Any = object()

#: A burst takes one item more from its source than it puts, which a small queue must not be charged for.
_LEAST_ROOM = 16


def room_in(sinks: Iterable[Any]) -> int:
    room = TURN + 1  # A turn's worth, and the one that a waiting reader is handed.
    for sink in sinks:
        if (free := sink.room() if hasattr(sink, "room") else 0) < room:
            room = free
    return room


class Burst:
    """Moves texts from `items` to `sink`, and counts them."""

    __slots__ = ("_free", "_items", "_sink", "_waited", "count")

    def __init__(self, items: AsyncIterator[Any], sink: Any) -> None:
        self._items = items
        self._sink = sink
        self._free = self.count = 0
        self._waited = False

    async def carry(self, item: Any) -> tuple[Any, BaseException | None]:
        """Put `item` and those after it while the burst lasts.

        Returns the first item that it did not put, or `EXHAUSTED`; and whatever interrupted a pause.
        """
        sink = self._sink
        room = room_in((sink,))
        while room >= _LEAST_ROOM and type(item) is str and len(item) <= SHORT_TEXT:
            texts = [item]
            item = await self._move(texts, room)
            if item is EXHAUSTED or (self._waited and len(texts) == 1):
                break
            # A source that has waited has let the others run, so it needs no pause while there is room.
            if not self._waited or (room := sink.room()) <= 0:
                try:
                    await sink.pause()
                except BaseException as interruption:
                    return item, interruption
                room = sink.room()
        return item, None

    @enable_ki_protection  # Outermost, since it marks the code object, which `coroutine` replaces.
    @types.coroutine
    def _move(self, texts: list[str], room: int) -> Generator[Any, Any, Any]:
        """Add to `texts` what comes without a wait, up to `room`, and put them. Returns the item after them."""
        self._free, self._waited = room - len(texts), False
        gathering = self._gather(texts)
        try:
            try:
                wait = gathering.send(None)
            finally:
                self._free = 0
                self.count += len(texts)
                self._sink.put_all(texts)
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
    async def _gather(self, texts: list[str]) -> Any:
        async for item in self._items:
            if not (self._free and type(item) is str and len(item) <= SHORT_TEXT):
                return item
            texts.append(item)
            self._free -= 1
        return EXHAUSTED
