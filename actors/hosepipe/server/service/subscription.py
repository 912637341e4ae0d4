"""One client's view of one run: its items in order, within the client's window, and then its ending."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import trio
from attrs import define

from ..frames import CANCELLED, Fields
from ..logs import Cursor, RunLog

_UNLIMITED = 2**62


@define
class Items:
    """Consecutive items of a run, each as JSON text. `seq` is the number of the first, counting from 1."""

    seq: int
    items: list[str]


@define
class Notice:
    """News that is not an item, such as "credit" or "tree". Only the latest of each type is given."""

    fields: Fields


@define
class Ending:
    """The last update of a subscription.

    Attributes:
        fields: Its "type" is "end", "cancelled" or "error". An error has "code", "message" and "retryable".
        seq: The number of the last item.
        run_is_over: False if only this subscription has failed, as when another took the run over.
    """

    fields: Fields
    seq: int
    run_is_over: bool


Update: TypeAlias = Items | Notice | Ending


def _do_nothing() -> None:
    pass


class Subscription(ABC):
    """Reads and controls one run for one client. `RunService` makes it, and the transport must `close` it.

    A transport with one run to a connection awaits `receive`. One that carries many runs in a single task sets
    `on_ready` and calls `poll`.

    Attributes:
        on_ready: Called when `poll`, having returned None, may have something to give. It must not block, and must
            be set before the first `poll`.
    """

    def __init__(self) -> None:
        self.on_ready: Callable[[], object] = _do_nothing

    @property
    @abstractmethod
    def run_has_ended(self) -> bool:
        """Whether the run has ended. Some of its items may still be waiting."""

    async def receive(self) -> Update:
        """Wait for the next update. This replaces `on_ready`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        receiver = trio.lowlevel.ParkingLot()
        self.on_ready = receiver.unpark
        if (update := self.poll()) is not None:
            await trio.lowlevel.cancel_shielded_checkpoint()
        while update is None:
            await receiver.park()
            update = self.poll()
        return update

    @abstractmethod
    def poll(self) -> Update | None:
        """Return the next update, or None if there is none yet. Items that it returns count as sent."""

    @abstractmethod
    def acknowledge(self, seq: int) -> None:
        """Record that the client has dealt with the items up to `seq`, which moves its window on."""

    @abstractmethod
    def cancel(self, after: int | None = None) -> None:
        """Stop the run. Its ending follows as an update. Repeating the call does nothing.

        Args:
            after: The last item that the client has used, if it says. A `Chat`'s turn is cut there, also if the
                run has ended, and so is the result of `as_delivered`.
        """

    @abstractmethod
    async def send_input(self, seq: int, items: list[Any]) -> None:
        """Give the run items of streamed input, of which the first has number `seq`.

        Items that it has had are skipped. A gap, an item past the credit or forbidden input fails the run.
        """

    @abstractmethod
    async def end_input(self) -> None:
        """Tell the run that its streamed input is complete."""

    @abstractmethod
    def close(self) -> None:
        """Stop reading, once. A run that is left with no reader goes on for the grace period."""


async def wait_until(cursor: Cursor, condition: Callable[[], bool]) -> None:
    """Wait until `condition` holds of the cursor's buffer, or the cursor has failed."""
    while cursor.failure is None and not condition():
        changed = trio.Event()
        cursor.buffer.waiting[cursor] = changed.set
        await changed.wait()


class LogSubscription(Subscription):
    """A subscription to one entry of the run log.

    Attributes:
        acked: The last item that the client has dealt with.
    """

    def __init__(
        self, log: RunLog, cursor: Cursor, acked: int, window: int | None, *, wants_items: bool
    ) -> None:
        super().__init__()
        self._log, self._cursor, self._wants_items = log, cursor, wants_items
        self._acked, self._window = acked, window or cursor.buffer.window
        self._cancelled = False
        self._notices_given: dict[str, Fields] = {}

    @property
    def acked(self) -> int:
        return self._acked if self._window else self._cursor.position

    @property
    def run_has_ended(self) -> bool:
        return self._cursor.buffer.ending is not None

    def poll(self) -> Update | None:
        cursor, buffer = self._cursor, self._cursor.buffer
        sent = cursor.position
        room = self._acked + self._window - sent if self._window else _UNLIMITED
        # A client that has cancelled sends no more acknowledgements. If the run ended by itself first, the
        # client gets all of its items, whatever the window.
        ending_after_cancel = buffer.ending["type"] if self._cancelled and buffer.ending else None
        if ending_after_cancel in ("end", "error"):
            room = _UNLIMITED
        if self._wants_items and cursor.failure is None:
            for kind, fields in buffer.notices.items():
                if self._notices_given.get(kind) is not fields:
                    self._notices_given[kind] = fields
                    return Notice(fields)
            if room > 0 and (items := cursor.take(room)):
                acked = self._acked if self._window else cursor.position
                cursor.owner.progressed(cursor.name, cursor.position, acked)
                return Items(sent + 1, items)
        if cursor.failure is not None:
            return Ending(cursor.failure, sent, run_is_over=False)
        if buffer.ending is not None:
            # The run's own count of its items is in its ending, so a log that miscounts cannot cut it short.
            # Only the "server_lost" error, which the run did not write, has no count.
            total = buffer.ending.get("seq", buffer.total)
            if sent == total or not self._wants_items:
                return Ending(buffer.ending, total, run_is_over=True)
            if ending_after_cancel == "cancelled" and room <= 0:
                return Ending(CANCELLED, sent, run_is_over=True)
        buffer.waiting[cursor] = self.on_ready
        return None

    def acknowledge(self, seq: int) -> None:
        cursor = self._cursor
        seq = min(seq, cursor.position)
        if self._window and seq > self._acked:
            self._acked = seq
            cursor.owner.progressed(cursor.name, cursor.position, seq)
            self.on_ready()

    def cancel(self, after: int | None = None) -> None:
        if not self._cancelled:
            self._cancelled = True
            self._cursor.owner.stop({**CANCELLED, "seq": after})
            self.on_ready()

    async def send_input(self, seq: int, items: list[Any]) -> None:
        self._cursor.owner.feed(seq, items)
        await self._log.flush()

    async def end_input(self) -> None:
        self._cursor.owner.end_input()
        await self._log.flush()

    def close(self) -> None:
        self.on_ready = _do_nothing  # It may refer back to this object.
        self._cursor.close()
