"""The sink that a served run writes to. It decides when the run must wait and what the log may drop.

Invariants:
- An item that its client has not acknowledged is never dropped; the run waits instead. For a run with
  no window, sending an item acknowledges it. A cancelled run that has no reader needs no acks.
- A run whose client has acknowledged everything may always go on, so no run can starve another.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable
from json.encoder import encode_basestring_ascii

from trio.lowlevel import ParkingLot, checkpoint

from ..streams import SHORT_TEXT, TURN
from .frames import encode
from .limits import ServerLimits
from .logs import Entry

#: How far a run may get ahead of what its connection has taken.
AHEAD_ITEMS = 256
_AHEAD_BYTES = 2**20
#: What keeping an item, and a run, costs beyond the text.
ITEM_BYTES = 64
_RUN_BYTES = 4096
#: A run settles its account with the server at least this often.
_STEP_BYTES = 16 * 1024
#: In JSON a character takes up to 12 bytes.
_LARGEST_BATCH = TURN * (12 * SHORT_TEXT + 2 + ITEM_BYTES)


class Allowance:
    """The bytes that a whole server may hold for its runs, or one identity's share of that `whole`."""

    def __init__(self, limits: ServerLimits, whole: Allowance | None = None) -> None:
        self.limits = limits
        self.used = 0
        #: The runs that have something acknowledged to give up, oldest first.
        self.spare: dict[Replay, None] = {}
        self._whole = whole
        self._most = limits.replay_bytes_per_identity if whole else limits.total_replay_bytes

    @property
    def levels(self) -> tuple[Allowance, ...]:
        return (self, self._whole) if self._whole else (self,)

    @property
    def free(self) -> int:
        return self._most - self.used

    def has_room(self) -> bool:
        """Make room if need be, and say whether there is any."""
        while self.used >= self._most:
            if not self.spare:
                return False
            replay = next(iter(self.spare))
            del self.spare[replay]
            replay.give_up()
        return self._whole is None or self._whole.has_room()


class Replay:
    def __init__(self, entry: Entry, allowance: Allowance, on_forget: Callable[[], None]) -> None:
        self.sent = self.acked = 0
        # Its first reader is on the way, and on Redis a run could get far ahead in that time.
        self.has_reader, self.ended = True, False
        #: A client has cancelled the run, and so owes no more acks.
        self.unwanted = False
        self._levels = allowance.levels
        self._entry, self._append = entry, entry.append
        self._allowance, self._limit = allowance, allowance.limits.replay_bytes
        self._on_forget = on_forget
        self._dropped = self._charged = self._bytes = self._turn = self._settle_at = 0
        # The bytes written up to the last dropped item, and up to each that is kept.
        self._totals = array("Q", [0])
        # The characters of text in all the dropped items, and in each that is kept.
        self._lengths = [0]
        self._writers = ParkingLot()
        self._forgotten = False
        self._input_bytes = 0
        self._settle()

    @property
    def count(self) -> int:
        return self._dropped + len(self._totals) - 1

    def bytes_after(self, seq: int) -> int:
        return self._bytes - self._totals[max(seq - self._dropped, 0)]

    def length_up_to(self, seq: int) -> int:
        return sum(self._lengths[: max(seq - self._dropped, 0) + 1])

    def put(self, item: object) -> bool:
        if isinstance(item, str):
            text = encode_basestring_ascii(item)
            self._lengths.append(len(item))
        else:
            text = encode(item)
            self._lengths.append(0)
        self._append(text)
        self._bytes = total = self._bytes + len(text) + ITEM_BYTES
        self._totals.append(total)
        self._turn = turn = self._turn - 1
        return turn <= 0 or total >= self._settle_at

    def room(self) -> int:
        """None near a limit, where a batch could go further over it than `_STEP_BYTES` and one item."""
        free = min(self._limit - self.bytes_after(self.acked), *(level.free for level in self._levels))
        return self._turn if free > _LARGEST_BATCH + _STEP_BYTES and self._bytes < self._settle_at else 0

    def put_all(self, texts: list[str]) -> bool:
        append, keep_total, total = self._append, self._totals.append, self._bytes
        for text in map(encode_basestring_ascii, texts):
            append(text)
            keep_total(total := total + len(text) + ITEM_BYTES)
        self._lengths += map(len, texts)
        self._bytes = total
        self._turn -= len(texts)
        if total >= self._settle_at:
            self._charge_kept()
        return self._turn <= 0 or total >= self._settle_at

    async def pause(self) -> None:
        if not self._must_wait():
            await checkpoint()
            return
        while self._must_wait():
            await self._writers.park()

    def _must_wait(self) -> bool:
        self._settle()
        if self.has_reader and (
            self.count - self.sent >= AHEAD_ITEMS or self.bytes_after(self.sent) >= _AHEAD_BYTES
        ):
            return True
        has_room = self._allowance.has_room()
        return self.acked < self.count and (not has_room or self.bytes_after(self.acked) >= self._limit)

    def progress(self, sent: int, acked: int) -> None:
        self.sent, self.acked = sent, acked
        if not self._forgotten:
            for level in self._levels:
                level.spare[self] = None
        if self._writers:
            self._writers.unpark_all()

    def hold(self, size: int) -> None:
        """Count `size` bytes of the run's input, in place of the last figure."""
        self._input_bytes = size
        self._charge_kept()

    def may_hold(self, size: int) -> bool:
        return size <= _STEP_BYTES or self._allowance.has_room()

    def end(self) -> None:
        self.ended, self._input_bytes = True, 0
        self._settle()
        self.progress(self.sent, self.acked)
        self._allowance.has_room()

    def give_up(self) -> None:
        """The server is short of room: drop what is acknowledged, and the whole run if it is done with."""
        if self.ended and not self.has_reader and (self.unwanted or self.acked >= self.count):
            self.forget(early=True)
        else:
            self._trim(self.acked)
            self._charge_kept()

    def forget(self, *, early: bool = False) -> None:
        if not self._forgotten:
            self._forgotten = True
            self._charge(0)
            for level in self._levels:
                level.spare.pop(self, None)
            self._entry.forget(early)
            self._on_forget()

    def _settle(self) -> None:
        if self.bytes_after(0) > self._limit:
            # Dropping an eighth at a time keeps the cost of moving the rest small.
            keep_from = bisect_left(self._totals, self._bytes - self._limit * 7 // 8)
            self._trim(min(self._dropped + keep_from, self.acked))
        self._charge_kept()
        self._turn, self._settle_at = TURN, self._bytes + min(_STEP_BYTES, self._limit // 8)

    def _trim(self, seq: int) -> None:
        if seq > self._dropped:
            del self._totals[: seq - self._dropped]
            self._lengths[: seq - self._dropped + 1] = [self.length_up_to(seq)]
            self._dropped = seq
            self._entry.trim(seq)

    def _charge_kept(self) -> None:
        self._charge(_RUN_BYTES + self._input_bytes + self.bytes_after(0))

    def _charge(self, size: int) -> None:
        for level in self._levels:
            level.used += size - self._charged
        self._charged = size
