"""A cheap way to know that a read needs no check for cancellation.

trio's own check costs twice what taking an item does. So a reader remembers the task that is reading, and
skips that check while this holds, spelled out where it is used since a call would cost as much again:

    coro.cr_running and not task._cancel_status.effectively_cancelled

`_cancel_status` is private to trio. With a trio that lacks it, no task is remembered and every read is checked.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from trio.lowlevel import current_task

#: In place of a task's coroutine, it sends the next read the careful way.
NOT_RUNNING: Any = SimpleNamespace(cr_running=False)


def reading_task() -> tuple[Any, Any]:
    """The `task` and the `coro` to remember."""
    task: Any = current_task()
    try:
        task._cancel_status.effectively_cancelled  # noqa: B018
    except AttributeError:
        return None, NOT_RUNNING
    return task, task.coro
