"""Admits runs only as fast, and only for as long, as the event loop keeps its streams prompt."""

from __future__ import annotations

from collections import deque

import trio

from ...models import ReadQueue

#: With fewer runs than this, lag comes from blocking code and not from load, and refusing runs would not help.
_FEWEST_RUNS = 50
_SAMPLE_INTERVAL = 0.02
#: The server is overloaded if this many of its latest samples were late. A stall makes only one of them late.
_LATE_SAMPLES, _SAMPLES = 7, 9
#: How many more runs a sample that was not late lets in, less the share of the latest ones that were.
_GROWTH = 20


class LoadMonitor:
    """Measures the event loop's lag while there are many runs, and lets a rush of new ones in a few at a time.

    The lag is how long a model's chunk would wait to be read: for the loop to wake its task, and then for its turn.
    Starting a run adds to it for a moment. New runs wait after a late sample, so that lag which lasts can only come
    from the runs that are already streaming.

    Args:
        nursery: Where its task runs.
        max_lag: How many seconds of lag are too many.
    """

    def __init__(self, nursery: trio.Nursery, max_lag: float) -> None:
        self._nursery, self._max_lag = nursery, max_lag
        self._were_late: deque[bool] = deque(maxlen=_SAMPLES)
        self._is_measuring = False
        self._runs = 0
        #: How many more runs may start before the next sample. Others wait only while this is 0.
        self._room = 0
        self._waiting = trio.lowlevel.ParkingLot()

    @property
    def is_overloaded(self) -> bool:
        """Whether there are many runs, and the loop has been lagging for a while."""
        return self._runs >= _FEWEST_RUNS and sum(self._were_late) >= _LATE_SAMPLES

    async def wait_for_room(self) -> None:
        """Wait until another run may start, or until it is clear that the server `is_overloaded`."""
        if not self._is_measuring or self.is_overloaded:
            return
        if self._room:
            self._room -= 1
        else:
            await self._waiting.park()

    def on_run_start(self) -> None:
        """Count a run, and begin to measure if there are now enough."""
        self._runs += 1
        if self._runs >= _FEWEST_RUNS and not self._is_measuring:
            self._is_measuring, self._room = True, _GROWTH
            self._nursery.start_soon(self._measure, name="hosepipe load monitor")

    def on_run_end(self) -> None:
        """Let another run take the place of one that has ended, unless the latest sample was late."""
        self._runs -= 1
        if self._were_late and not self._were_late[-1]:
            self._make_room(self._room + 1)

    def _make_room(self, runs: int) -> None:
        self._room = runs - len(self._waiting.unpark(count=runs))

    async def _measure(self) -> None:
        try:
            while self._runs >= _FEWEST_RUNS or self._waiting:
                due = trio.current_time() + _SAMPLE_INTERVAL
                await trio.sleep_until(due)
                await ReadQueue.current().wait_for_turn()
                self._were_late.append(is_late := trio.current_time() - due > self._max_lag)
                if self.is_overloaded:
                    self._waiting.unpark_all()
                growth = 0 if is_late else _GROWTH * (_SAMPLES - sum(self._were_late)) // _SAMPLES
                self._make_room(max(growth, _FEWEST_RUNS - self._runs))
        finally:
            self._were_late.clear()
            self._is_measuring = False
            self._waiting.unpark_all()
