"""The writers that wait on one full queue, and how long its reader may keep them waiting."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import trio
from trio.lowlevel import ParkingLot


class Waiters:
    """Patience runs from the reader's last progress, and only from when `holding_up_since` says it has held
    anyone up."""

    __slots__ = ("_holding_up_since", "_lot", "_patience", "progress_at")

    def __init__(self, patience: float, holding_up_since: Callable[[], float]) -> None:
        self._patience = patience
        self._holding_up_since = holding_up_since
        self._lot = ParkingLot()
        self.progress_at = trio.current_time()

    async def wait_while(self, held: Callable[[], bool], on_stall: Callable[[], None]) -> None:
        while held():
            if self._patience == inf:
                await self._lot.park()
                continue
            with trio.move_on_at(self._deadline()):
                await self._lot.park()
            if held() and self._deadline() <= trio.current_time():
                self.progress_at = trio.current_time()
                on_stall()
        if self._lot:
            # Writers wake one another in turn: waking all of them for each free slot would be quadratic.
            self._lot.unpark()

    def _deadline(self) -> float:
        return max(self.progress_at, min(self._holding_up_since(), trio.current_time())) + self._patience

    def wake_one(self) -> bool:
        """The reader made progress. Returns whether others still need to hear of its next step."""
        self.progress_at = trio.current_time()
        self._lot.unpark()
        return self._patience != inf and bool(self._lot)

    def wake_all(self) -> None:
        self._lot.unpark_all()
