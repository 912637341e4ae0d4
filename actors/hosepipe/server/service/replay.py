"""The sink that a served run writes to. It decides when the run must wait and what the log may drop.

Invariants:
- An item that its client has not acknowledged is never dropped; the run waits instead. For a run with
  no window, sending an item acknowledges it. A cancelled run that has no reader needs no acknowledgements.
- A run whose client has acknowledged everything may always go on, so no run can starve another.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from json.encoder import encode_basestring_ascii
from typing import Protocol

from trio.lowlevel import ParkingLot, checkpoint

from ..frames import encode
from ..logs import Entry
from .quota import MemoryQuota

#: How far a run may get ahead of what has been sent to its client.
MAX_UNSENT_ITEMS = 256
_MAX_UNSENT_BYTES = 2**20
#: What keeping an item, and a run, costs beyond the text.
ITEM_OVERHEAD = 64
_RUN_OVERHEAD = 4096
#: A run updates its quota at least once in this many bytes, and so may pass a limit by as much.
_QUOTA_STEP = 16 * 1024


class Forgettable(Protocol):
    """The run that a sink belongs to."""

    def on_forget(self) -> None:
        """Learn that the run has been removed from the log."""


class ReplaySink:
    """Writes a run's items to its log as JSON, and keeps that log within its limits.

    Args:
        entry: The run's log.
        quota: What the kept items and the run's input count against.
        limit: The most bytes of items to keep for this run.
        run: Is told when it is removed from the log.

    Attributes:
        count: The number of the last item written.
        sent: The number of the last item sent to a client.
        acked: The number of the last item that a client has acknowledged.
        has_reader: Whether a client is receiving the items.
        cancelled: Whether a client has cancelled the run, and so owes no more acknowledgements.
        ended: Whether the run has ended.
        is_forgotten: Whether it has been removed from the log.
    """

    def __init__(self, entry: Entry, quota: MemoryQuota, limit: int, run: Forgettable) -> None:
        self.count = self.sent = self.acked = 0
        # The first reader counts from the start. On Redis, a run could get far ahead before it attaches.
        self.has_reader = True
        self.cancelled = self.ended = self.is_forgotten = self._is_evictable = False
        self._entry, self._quota, self._limit, self._run = entry, quota, limit, run
        self._dropped = self._written_bytes = self._input_bytes = self._charged_bytes = self._next_update = 0
        # In both of these, index 0 stands for all the dropped items, and index n for the nth item that is kept.
        self._cumulative_bytes = array("Q", [0])
        self._text_lengths = array("Q", [0])
        self._waiting_writers: ParkingLot | None = None
        self._trim_and_charge()

    def put(self, item: object) -> bool:
        """Write `item` to the log. Return True if the caller must await `pause` before the next one."""
        if isinstance(item, str):
            text = encode_basestring_ascii(item)
            self._text_lengths.append(len(item))
        else:
            text = encode(item)
            self._text_lengths.append(0)
        self._entry.append(text)
        self.count += 1
        self._written_bytes = total = self._written_bytes + len(text) + ITEM_OVERHEAD
        self._cumulative_bytes.append(total)
        return total >= self._next_update or (self.count - self.sent >= MAX_UNSENT_ITEMS and self.has_reader)

    async def pause(self) -> None:
        """Let other tasks run, and wait until the client has caught up enough for the run to go on."""
        if not self._must_wait():
            await checkpoint()
            return
        if self._waiting_writers is None:
            self._waiting_writers = ParkingLot()
        while self._must_wait():
            await self._waiting_writers.park()

    def _must_wait(self) -> bool:
        self._trim_and_charge()
        if self.has_reader and (
            self.count - self.sent >= MAX_UNSENT_ITEMS or self.bytes_after(self.sent) >= _MAX_UNSENT_BYTES
        ):
            return True
        has_room = self._quota.make_room()
        return self.acked < self.count and (not has_room or self.bytes_after(self.acked) >= self._limit)

    def bytes_after(self, seq: int) -> int:
        """Return the size of the kept items that follow item `seq`."""
        return self._written_bytes - self._cumulative_bytes[max(seq - self._dropped, 0)]

    def text_length_up_to(self, seq: int) -> int:
        """Return the characters of text in the items up to `seq`. Dropped items always count."""
        return sum(self._text_lengths[: max(seq - self._dropped, 0) + 1])

    def record_progress(self, sent: int, acked: int) -> None:
        """Record how far the client has got, and wake the run if it is waiting."""
        self.sent, self.acked = sent, acked
        if not (self._is_evictable or self.is_forgotten):
            self._is_evictable = True
            self._quota.mark_evictable(self)
        if self._waiting_writers is not None:
            self._waiting_writers.unpark_all()

    def set_input_bytes(self, size: int) -> None:
        """Count `size` bytes of input against the quota, in place of the last figure."""
        self._input_bytes = size
        self._charge_for_kept()

    def has_room_for_input(self, size: int) -> bool:
        """Return whether the run may hold `size` bytes of input. A small input is always allowed."""
        return size <= _QUOTA_STEP or self._quota.make_room()

    def end(self) -> None:
        """Record that the run has ended, so that its input no longer counts."""
        self.ended, self._input_bytes = True, 0
        self._trim_and_charge()
        self.record_progress(self.sent, self.acked)
        self._quota.make_room()

    def evict(self) -> None:
        """Drop the acknowledged items, or the whole run if it has ended and no client needs it."""
        self._is_evictable = False
        if self.ended and not self.has_reader and (self.cancelled or self.acked >= self.count):
            self.forget(early=True)
        else:
            self._drop_up_to(self.acked)
            self._charge_for_kept()

    def forget(self, *, early: bool = False) -> None:
        """Remove the run from the log and the quota. `early` means before its retention is over."""
        if not self.is_forgotten:
            self.is_forgotten = True
            self._charge(0)
            self._quota.discard(self)
            self._entry.forget(early)
            self._run.on_forget()
            del self._run  # It refers back to this object.

    def _trim_and_charge(self) -> None:
        if self.bytes_after(0) > self._limit:
            # Dropping an eighth at a time keeps the cost of moving the rest small.
            keep_from = bisect_left(self._cumulative_bytes, self._written_bytes - self._limit * 7 // 8)
            self._drop_up_to(min(self._dropped + keep_from, self.acked))
        self._charge_for_kept()
        self._next_update = self._written_bytes + min(_QUOTA_STEP, self._limit // 8)

    def _drop_up_to(self, seq: int) -> None:
        if seq > self._dropped:
            del self._cumulative_bytes[: seq - self._dropped]
            self._text_lengths[: seq - self._dropped + 1] = array("Q", [self.text_length_up_to(seq)])
            self._dropped = seq
            self._entry.trim(seq)

    def _charge_for_kept(self) -> None:
        self._charge(_RUN_OVERHEAD + self._input_bytes + self.bytes_after(0))

    def _charge(self, size: int) -> None:
        self._quota.add(size - self._charged_bytes)
        self._charged_bytes = size
