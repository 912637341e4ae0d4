"""The memory channels that wake readers. Opening one costs as much as two wake-ups, so they are used again."""

from __future__ import annotations

from collections import deque
from typing import Any, TypeAlias

import trio

Wire: TypeAlias = tuple[trio.MemorySendChannel[Any], trio.MemoryReceiveChannel[Any]]

# A wire holds no item, and nobody waits on a spare one. So it may go to any task, thread or `trio.run`.
_spare: deque[Wire] = deque(maxlen=256)


def open_wire() -> Wire:
    try:
        return _spare.pop()
    except IndexError:
        return trio.open_memory_channel(0)


def give_back(wire: Wire) -> None:
    _spare.append(wire)
