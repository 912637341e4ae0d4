"""The run log of a single server. Cursors read the buffer that the owner writes, and call the owner directly."""

from __future__ import annotations

from collections import OrderedDict
from itertools import count
from uuid import uuid4

import trio

from ..failures import Refusal
from ..frames import Fields
from .interface import Cursor, Entry, LogBuffer, LogStatus, Owner, past_the_last_item

_MAX_RESERVED_KEYS = 50_000


class _Entry(LogBuffer):
    """One run's `Entry`, and also the buffer that its cursors read."""

    def __init__(self, log: MemoryLog, key: str, owner: Owner, window: int | None) -> None:
        super().__init__(window)
        self.owner = owner
        self.alias = ""
        self._log, self._key = log, key

    def append(self, item: str) -> None:
        self.items.append(item)
        self.total += 1
        if self.waiting:
            self.changed()

    def notify(self, fields: Fields) -> None:
        self.notices[fields["type"]] = fields
        self.changed()

    def end(self, ending: Fields) -> None:
        self.ending = ending
        self.changed()

    def forget(self, early: bool) -> None:
        self._log._forget(self._key, self, early)
        self.trim(self.total)
        del self.owner  # It refers back to this object.


class MemoryLog:
    """Keeps runs in this process, so they can be resumed only on this server and are lost when it stops.

    It is the default `log` of `serve`. Its methods are those of `RunLog`, and only the server calls them.
    """

    status: LogStatus = "ok"

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._aliases: dict[str, str] = {}
        #: The keys of runs that were forgotten early, and the time until which each stays taken.
        self._reserved: OrderedDict[str, float] = OrderedDict()
        self._retention = 0.0
        self.epoch = uuid4().hex
        self._names = map(str, count())

    async def run(self, retention: float, *, task_status: trio.TaskStatus[None]) -> None:
        """Record the retention, and return: this log has no background work."""
        self._retention = retention
        task_status.started()

    async def create(
        self, key: str, owner: Owner, window: int | None, notice: Fields | None = None, replace: bool = False
    ) -> Entry | None:
        """Claim `key` for a new run. See `RunLog.create`."""
        while self._reserved and next(iter(self._reserved.values())) <= trio.current_time():
            self._reserved.popitem(last=False)
        earlier = self._entries.get(key)
        if replace and (earlier is None or (earlier.ending or {}).get("type") == "error"):
            self._reserved.pop(key, None)
        elif earlier is not None or key in self._reserved:
            return None
        entry = self._entries[key] = _Entry(self, key, owner, window)
        if earlier is not None:
            entry.alias = earlier.alias
        if notice is not None:
            entry.notify(notice)
        return entry

    def _forget(self, key: str, entry: _Entry, early: bool) -> None:
        if self._entries.get(key) is not entry:
            return
        alias = self._entries.pop(key).alias
        if self._aliases.get(alias) == key:
            del self._aliases[alias]
        if early:
            self._reserved[key] = trio.current_time() + self._retention
        if len(self._reserved) > _MAX_RESERVED_KEYS:
            # A freed key could be run again, so the epoch changes to void the clients' stamps. Half of the
            # keys are freed, so that this is rare.
            self.epoch = uuid4().hex
            while len(self._reserved) > _MAX_RESERVED_KEYS // 2:
                self._reserved.popitem(last=False)

    async def follow(self, key: str, after: int, acked: int) -> Cursor:
        """Become the run's reader. See `RunLog.follow`."""
        entry = self._find(key)
        if after < entry.dropped:
            raise Refusal("cursor_too_old")
        if after > entry.dropped + len(entry.items):
            raise past_the_last_item()
        if entry.reader is not None:
            entry.reader.fail("taken_over")
        cursor = entry.reader = Cursor(next(self._names), entry, after, entry.owner)
        entry.owner.attached(cursor.name, after, acked)
        return cursor

    async def watch(self, key: str) -> Cursor:
        """Open a cursor for the run's ending alone. See `RunLog.watch`."""
        entry = self._find(key)
        return Cursor(next(self._names), entry, 0, entry.owner)

    async def acknowledge(self, key: str, seq: int) -> None:
        """Pass an acknowledgement to the run's owner, if there is such a run."""
        if entry := self._entries.get(key):
            entry.owner.acknowledged(seq)

    async def set_alias(self, alias: str, key: str | None) -> str | None:
        """Give a run a second name. See `RunLog.set_alias`."""
        previous = self._aliases.pop(alias, None)
        if key in self._entries:
            self._aliases[alias], self._entries[key].alias = key, alias
        return previous

    async def resolve(self, alias: str) -> str | None:
        """Return the key that `alias` stands for, or None."""
        return self._aliases.get(alias)

    async def flush(self) -> None:
        """Do nothing, since owners are called directly."""

    async def sync(self) -> None:
        """Do nothing, since cursors read what the owner writes."""

    def _find(self, key: str) -> _Entry:
        if key not in self._entries:
            raise Refusal("unknown_run")
        return self._entries[key]
