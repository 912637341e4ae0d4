"""The run log of a single server. Cursors read the owner's own tape, and call the owner directly."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import count
from uuid import uuid4

import trio

from ..failures import Refusal
from ..frames import Fields
from .interface import Cursor, Entry, Owner, Tape, ahead_of_the_run

_GONE_KEPT = 50_000


class _Entry(Tape):
    def __init__(self, owner: Owner, window: int | None, on_forget: Callable[[bool], None]) -> None:
        super().__init__(window)
        self.owner = owner
        self.reader: Cursor | None = None
        self._on_forget = on_forget

    def append(self, item: str) -> None:
        self.items.append(item)
        if self.waiting:
            self.changed()

    def note(self, fields: Fields) -> None:
        self.notes[fields["type"]] = fields
        self.changed()

    def end(self, ending: Fields) -> None:
        self.ending, self.total = ending, self.dropped + len(self.items)
        self.changed()

    def forget(self, early: bool) -> None:
        self._on_forget(early)
        self.trim(self.total)


class MemoryLog:
    """Keeps runs in this process. It is the default."""

    available = True

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        #: The keys of runs that went early, and until when each stays taken.
        self._gone: OrderedDict[str, float] = OrderedDict()
        self._retention = 0.0
        self.epoch = uuid4().hex
        self._names = map(str, count())

    async def run(self, retention: float, *, task_status: trio.TaskStatus[None]) -> None:
        self._retention = retention
        task_status.started()

    async def create(self, key: str, owner: Owner, window: int | None) -> Entry | None:
        while self._gone and next(iter(self._gone.values())) <= trio.current_time():
            self._gone.popitem(last=False)
        if key in self._entries or key in self._gone:
            return None
        entry = self._entries[key] = _Entry(owner, window, partial(self._forget, key))
        return entry

    def _forget(self, key: str, early: bool) -> None:
        del self._entries[key]
        if early:
            self._gone[key] = trio.current_time() + self._retention
        if len(self._gone) > _GONE_KEPT:
            # Many go at once, since each new epoch voids the stamps that clients hold.
            self.epoch = uuid4().hex
            while len(self._gone) > _GONE_KEPT // 2:
                self._gone.popitem(last=False)

    async def follow(self, key: str, after: int, acked: int) -> Cursor:
        entry = self._find(key)
        if after < entry.dropped:
            raise Refusal("cursor_too_old")
        if after > entry.dropped + len(entry.items):
            raise ahead_of_the_run()
        if entry.reader is not None:
            entry.reader.fail("taken_over")
        cursor = entry.reader = Cursor(next(self._names), entry, after, entry.owner)
        entry.owner.attached(cursor.name, after, acked)
        return cursor

    async def watch(self, key: str) -> Cursor:
        entry = self._find(key)
        return Cursor(next(self._names), entry, 0, entry.owner)

    async def acknowledge(self, key: str, seq: int) -> None:
        if entry := self._entries.get(key):
            entry.owner.acknowledged(seq)

    async def flush(self, *, wholly: bool = False) -> None:
        pass

    def _find(self, key: str) -> _Entry:
        if key not in self._entries:
            raise Refusal("unknown_run")
        return self._entries[key]
