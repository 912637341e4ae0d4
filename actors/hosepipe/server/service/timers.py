"""The timers of a run service, which share one task.

A busy server has a timer for each response, and for each of tens of thousands of ended runs. A sleeping task for
each would cost about thirty objects, and every pause of the garbage collector would have to visit them all.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from typing import Protocol

import trio


class Timed(Protocol):
    """Something that has a timer."""

    def on_timeout(self) -> None:
        """Act on the timer's end. It must not block or raise."""


class Timers:
    """Calls each object's `on_timeout` when its timer ends, for as long as `run` is running.

    It is meant for a few different delays. Timers of one delay end in the order of their starting, so they need
    no sorting.
    """

    def __init__(self) -> None:
        self._deadlines_by_delay: dict[float, OrderedDict[Timed, float]] = defaultdict(OrderedDict)
        self._sleep = trio.CancelScope()

    def start(self, timed: Timed, delay: float) -> None:
        """Start the timer of `timed`, in place of any that it has."""
        self.cancel(timed)
        self._deadlines_by_delay[delay][timed] = deadline = trio.current_time() + delay
        self._wake_by(deadline)

    def cancel(self, timed: Timed) -> None:
        """Stop the timer of `timed`, if it has one."""
        for deadlines in self._deadlines_by_delay.values():
            deadlines.pop(timed, None)

    async def run(self) -> None:
        """End the timers as they fall due, until cancelled."""
        while True:
            with self._sleep:
                await trio.sleep_forever()
            self._sleep, now = trio.CancelScope(), trio.current_time()
            for deadlines in list(self._deadlines_by_delay.values()):
                while deadlines and (deadline := next(iter(deadlines.values()))) <= now:
                    deadlines.popitem(last=False)[0].on_timeout()
                if deadlines:
                    self._wake_by(deadline)

    def _wake_by(self, deadline: float) -> None:
        if deadline < self._sleep.deadline:
            self._sleep.deadline = deadline
