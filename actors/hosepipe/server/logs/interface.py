"""What every run log offers.

A run has one owner, which writes its entry. It has at most one reader, which is the newest cursor that asked for
items. Writing never waits, since the owner itself limits how far it gets ahead of its reader.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

import trio

from ..failures import Refusal
from ..frames import Fields, batch, failure

_BATCH_ITEMS = 1024

LogStatus: TypeAlias = Literal["ok", "log_unavailable", "log_full"]


class Owner(Protocol):
    """What a cursor can call on a run. The arguments are JSON data, since the run may be on another server."""

    def attached(self, reader: str, sent: int, acked: int) -> None:
        """The cursor named `reader` has become the reader. It has the items up to `sent`."""

    def progressed(self, reader: str, sent: int, acked: int) -> None:
        """`reader` has sent the items up to `sent`, and its client has acknowledged those up to `acked`."""

    def detached(self, reader: str) -> None:
        """The cursor named `reader` has closed, or its server has died."""

    def acknowledged(self, seq: int) -> None:
        """A client has acknowledged the items up to `seq` after the run's ending closed its cursor."""

    def feed(self, seq: int, items: list[Any]) -> None:
        """Take items of streamed input, of which the first has number `seq`."""

    def end_input(self) -> None:
        """The streamed input is complete."""

    def stop(self, ending: Fields) -> None:
        """Stop with `ending`. Its "seq", unless missing or None, is the last item that the client has used."""


class Entry(Protocol):
    """The owner's end of one run's log."""

    def append(self, item: str) -> None:
        """Add an item, as JSON text with no line break in it."""

    def notify(self, fields: Fields) -> None:
        """Publish a notice, which has no number. Only the latest of each "type" is kept."""

    def end(self, ending: Fields) -> None:
        """Record how the run ended. The "seq" of `ending` is the owner's own count of the items."""

    def trim(self, seq: int) -> None:
        """Drop the items up to `seq`."""

    def forget(self, early: bool) -> None:
        """Remove the run. If that is `early`, its key stays taken for the retention, so it is not run twice."""


class LogBuffer:
    """The part of a run's log that is in this process.

    Attributes:
        window: The window that the run was started with.
        items: The items that follow number `dropped`, as JSON text.
        dropped: How many of the run's first items are no longer here.
        notices: The latest notice of each type.
        ending: How the run ended, or None.
        total: The number of the run's latest item. It is final once there is an ending.
        reader: The open cursor that reads the run, where cursors share the buffer.
        waiting: For each cursor that has caught up, a function to call once, at the next change.
    """

    def __init__(self, window: int | None) -> None:
        self.window = window
        self.items: list[str] = []
        self.dropped = 0
        self.notices: dict[str, Fields] = {}
        self.ending: Fields | None = None
        self.total = 0
        self.reader: Cursor | None = None
        self.waiting: dict[Cursor, Callable[[], object]] = {}

    def changed(self) -> None:
        """Wake the cursors that are waiting."""
        waiting, self.waiting = self.waiting, {}
        for wake in waiting.values():
            wake()

    def trim(self, seq: int) -> None:
        """Drop the items up to number `seq`."""
        if seq > self.dropped:
            del self.items[: seq - self.dropped]
            self.dropped = seq


class Cursor:
    """A place in one run's log.

    Attributes:
        name: Identifies the cursor to the run's owner.
        buffer: Where it takes items from.
        position: The number of the last item taken.
        owner: The run.
        failure: The error that stops this cursor, though the run itself may go on, or None.
    """

    def __init__(self, name: str, buffer: LogBuffer, position: int, owner: Owner) -> None:
        self.name, self.buffer, self.position, self.owner = name, buffer, position, owner
        self.failure: Fields | None = None

    def take(self, most: int) -> list[str]:
        """Return up to `most` of the next items, as many as are here and fit in one message."""
        start = self.position - self.buffer.dropped
        if start < 0:
            self.fail("cursor_too_old")
            return []
        if start >= len(self.buffer.items):
            return []
        items = batch(self.buffer.items[start : start + min(most, _BATCH_ITEMS)])
        self.position += len(items)
        return items

    def fail(self, code: str) -> None:
        """Stop this cursor with the error `code`, unless it has already failed."""
        self.failure = self.failure or failure(Refusal(code))
        self.buffer.changed()

    def close(self) -> None:
        """Stop reading, and tell the run's owner."""
        self.buffer.waiting.pop(self, None)
        if self.buffer.reader is self:
            self.buffer.reader = None
        self.owner.detached(self.name)


def past_the_last_item() -> Refusal:
    """Return the refusal of a client that claims to have items which the run has not written."""
    return Refusal("bad_request", '"after" is past the last item of this run')


class RunLog(Protocol):
    """Where a server keeps its runs. A key is a run id together with its identity."""

    @property
    def status(self) -> LogStatus:
        """Whether the log can be reached, and has room for new runs."""

    @property
    def epoch(self) -> str:
        """A name that the servers on this log share, and that changes whenever runs may have been lost."""

    async def run(self, retention: float, *, task_status: trio.TaskStatus[None]) -> None:
        """Do the log's background work, if any. A run whose server dies is kept for `retention` seconds."""

    async def create(
        self, key: str, owner: Owner, window: int | None, notice: Fields | None = None, replace: bool = False
    ) -> Entry | None:
        """Claim `key` for a new run, and return its entry, or None if the key is taken.

        The entry has `notice` from the start. With `replace`, it takes the place of a run that ended with an
        error or was forgotten early. That run's owner can then no longer change the log.

        Raises:
            Refusal: If the log is full or cannot be reached.
        """

    async def follow(self, key: str, after: int, acked: int) -> Cursor:
        """Return a cursor after item `after`, which becomes the run's reader in place of any other.

        Raises:
            Refusal: If the run is unknown, that place is not in its log, or the log cannot be reached.
        """

    async def watch(self, key: str) -> Cursor:
        """Return a cursor that takes no items, but sees the run's ending and can call its owner.

        Raises:
            Refusal: If the run is unknown, or the log cannot be reached.
        """

    async def acknowledge(self, key: str, seq: int) -> None:
        """Call `acknowledged` on the run's owner, if there is such a run."""

    async def set_alias(self, alias: str, key: str | None) -> str | None:
        """Make `alias` stand for the run at `key` while that is kept, or for nothing. Return its last key.

        Raises:
            Refusal: If the log cannot be reached.
        """

    async def resolve(self, alias: str) -> str | None:
        """Return the key that `alias` stands for, or None. That run may have just been forgotten.

        Raises:
            Refusal: If the log cannot be reached.
        """

    async def flush(self) -> None:
        """Wait until the calls on owners that have been made so far have left this server."""

    async def sync(self) -> None:
        """Wait until this server's cursors can see all that its runs have written."""
