"""Tells whether a run can still do something by itself, or only waits for another part of its job."""

from __future__ import annotations

from collections.abc import Awaitable, Iterator
from typing import Any, TypeVar

import trio
from trio.lowlevel import Task, current_task, in_trio_task

from ..hosts import is_plain_trio
from ..streams import Sink

T = TypeVar("T")


def asyncio_tasks() -> set[object]:
    """Return the tasks that other code than Hosepipe has started, if the engine is a guest of an asyncio loop."""
    if is_plain_trio():
        return set()
    import asyncio

    return {task for task in asyncio.all_tasks() if not task.get_name().startswith("hosepipe ")}


class Activities:
    """The runs of one job that have begun and not ended.

    Attributes:
        progress: Goes up whenever a run begins, ends, or starts or stops waiting.
        changed: Set at the same times. Whoever waits for it replaces it.
    """

    def __init__(self) -> None:
        self.live: dict[Activity, None] = {}
        self.progress = 0
        self.changed = trio.Event()

    def note_progress(self) -> None:
        self.progress += 1
        self.changed.set()


class Activity:
    """One run, from `begin` to `end`.

    Attributes:
        has_own_work: False for a graph, which only passes data between its nodes.
        is_node: Whether it runs a function of the user's as a node.
        is_effect: Whether it is a tool or a step that has begun, and so must not be cut short.
        can_suspend: Whether such an effect may run again if a pause cancels it while it waits.
        address: Where an effect that has begun is recorded.
        timeout: The cancel scope of a tool that has begun.
        scope: Covers the run. It is cancelled ahead of a pause to free any lock that the run holds.
    """

    has_own_work = can_suspend = True
    is_effect = is_node = False
    address: tuple[str, ...] = ()
    timeout: trio.CancelScope | None = None

    def __init__(self, activities: Activities, parent: Activity | None, is_call: bool) -> None:
        self._activities, self.parent, self._is_call = activities, parent, is_call
        self.task, self.scope = current_task(), trio.CancelScope()
        self._children: dict[Activity, None] = {}
        self._waiting: list[Task | None] = []
        self._waits_for_reader = 0
        activities.live[self] = None
        if parent is not None:
            parent._children[self] = None
        activities.note_progress()

    def end(self) -> None:
        del self._activities.live[self]
        if self.parent is not None:
            del self.parent._children[self]
        self._activities.note_progress()

    def outward(self) -> Iterator[Activity]:
        """Yield this run, and then those around it."""
        activity: Activity | None = self
        while activity is not None:
            yield activity
            activity = activity.parent

    @property
    def is_unwound(self) -> bool:
        """Whether it, or a run around it, has been cancelled ahead of a pause."""
        return any(one.scope.cancel_called for one in self.outward())

    async def wait(self, awaitable: Awaitable[T], *, for_reader: bool = False) -> T:
        """Await something that only another part of the job, or an answer, can bring about."""
        self._waiting.append(task := current_task() if in_trio_task() else None)
        self._waits_for_reader += for_reader
        self._activities.note_progress()
        try:
            return await awaitable
        finally:
            self._waiting.remove(task)
            self._waits_for_reader -= for_reader
            self._activities.note_progress()

    def is_working(self) -> bool:
        """Return whether the run's own code is under way."""
        if not self.has_own_work:
            return False
        # If a runnable that it called is waiting for it to read, then it is not waiting for that runnable.
        children = [child for child in self._children if not (child._is_call and child._waits_for_reader)]
        if not (self._waiting or children):
            return True
        return self._has_busy_subtask(self.task, {*self._waiting, *(child.task for child in self._children)})

    def _has_busy_subtask(self, task: Task, waiting: set[Task | None]) -> bool:
        """Return whether a task that the user's code started under `task` is neither waiting nor a parent."""
        for nursery in task.child_nurseries:
            for child in nursery.child_tasks:
                if child in waiting or child.name.startswith("hosepipe "):
                    continue
                is_parent = any(inner.child_tasks for inner in child.child_nurseries)
                if not is_parent or self._has_busy_subtask(child, waiting):
                    return True
        return False


class WatchedSink:
    """A run's output, which notes when the run waits for its reader."""

    def __init__(self, sink: Sink[Any], activity: Activity) -> None:
        self._sink, self._activity = sink, activity

    def put(self, item: Any) -> bool:
        return self._sink.put(item)

    async def pause(self) -> None:
        await self._activity.wait(self._sink.pause(), for_reader=True)
