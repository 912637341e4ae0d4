"""The queue in which providers wait to read their sockets, which keeps each pass of the scheduler short.

In one pass trio runs every task that is ready, and a chunk waits for a whole pass at each task on its way. If a
thousand sockets were read in one pass, every step of every run would take as long as all of those reads. So only a
few are read in each pass, and what they held is delivered while the others wait. A chunk then waits once, in its
socket, and a reader that has waited takes several chunks for the price of one wake-up.

Invariant: tasks wait only while there are no free turns, and exactly then `_hand_out_turns` is running.
"""

from __future__ import annotations

from trio.lowlevel import (
    ParkingLot,
    RunVar,
    cancel_shielded_checkpoint,
    enable_ki_protection,
    spawn_system_task,
)

#: So few that a run's objects are still in the processor's cache when its next task wakes.
_TURNS_PER_PASS = 8
#: How many reads go ahead before turns are handed out. That takes a task, which a quiet process seldom needs.
_FREE_TURNS = 32
#: This many reads take about as long as a model takes between two chunks.
_LONG_QUEUE = 256


class ReadQueue:
    """Lets a few readers go on in each pass of the scheduler, in the order in which they came.

    A provider with its own connection awaits `wait_for_turn` before each read, so that a busy process delivers
    the chunks that it has before it takes in more. The built-in providers do.
    """

    def __init__(self) -> None:
        self._waiting = ParkingLot()
        self._free_turns = _FREE_TURNS

    @staticmethod
    def current() -> ReadQueue:
        """Return the queue that all readers share. Call this on trio."""
        if (queue := _current.get()) is None:
            _current.set(queue := ReadQueue())
        return queue

    @property
    def is_long(self) -> bool:
        """Whether a reader that joins now will wait so long that its next chunk has probably arrived."""
        return len(self._waiting) > _LONG_QUEUE

    @enable_ki_protection
    async def wait_for_turn(self) -> None:
        """Wait until the caller may read. If it may read at once, this is not a checkpoint."""
        if not self._free_turns:
            await self._waiting.park()
            return
        self._free_turns -= 1
        if not self._free_turns:
            spawn_system_task(self._hand_out_turns, name="hosepipe read queue")

    async def _hand_out_turns(self) -> None:
        while self._waiting:
            self._waiting.unpark(count=_TURNS_PER_PASS)
            await cancel_shielded_checkpoint()  # The waiting tasks rely on this one, even as trio shuts down.
        self._free_turns = _FREE_TURNS


_current: RunVar[ReadQueue | None] = RunVar("hosepipe read queue", None)
