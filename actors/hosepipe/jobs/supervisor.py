"""Decides when a running job must pause, or has diverged from its journal, and brings it to a stop.

A job stops in two steps. While it is *closing*, nothing new begins, running effects finish and open model calls
are read to their end. Then its tasks are cancelled. So no error of the job's own passes through a user's code.

A running effect may need a lock that a waiting run holds, and then neither would ever end. So when an effect keeps
a pause waiting for too long, the runs that are sure to be cancelled by that pause are *unwound* ahead of it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, NoReturn, TypeVar

import trio
from attrs import Factory, define

from ..errors import Diverged, StorageError
from ..runs import logger
from .activity import Activities, Activity, asyncio_tasks
from .history import Address, Entry, History, label
from .writer import JournalWriter

T = TypeVar("T")

#: A chunk or a result reaches the next run within a few passes of the scheduler. This many leaves a margin.
_QUIET_PASSES = 25
#: How often to look at tasks that the user's code started, since their ends are not announced.
_POLL_SECONDS = 0.05
#: How long a cancellation may take to reach a waiting task, which it may have to do by way of asyncio.
_UNWIND_SECONDS = 1


class Unwind(BaseException):
    """Ends a task that a pause has cancelled, if it waits or begins new work where that cannot reach it."""


def _is_only_unwind(error: BaseException) -> bool:
    return BaseExceptionGroup("", [error]).split(Unwind)[1] is None


@define(eq=False)
class OpenQuestion:
    """A question that a task is waiting on, with the function that adds its records to the journal."""

    id: str
    question: Any
    add_records: Callable[[], None]
    #: Puts the questions of one pause in an order that does not depend on timing.
    order: Any
    answered: trio.Event = Factory(trio.Event)


@define(eq=False)
class _HeldWork:
    """New work that waits until the replay has reached all that binds the job."""

    activity: Activity
    #: The entries beside it that it may be a changed form of.
    rivals: list[Entry]
    released: trio.Event = Factory(trio.Event)


class Supervisor:
    """Watches one call of a job.

    Attributes:
        scope: Covers all the job's work.
        unreached: The recorded effects and answers that the replay has yet to come to.
        model_calls: The open model calls. Each has a scope while it is waiting for its readers.
        is_delivering: Whether output is on its way to the caller.
        is_draining: Whether model calls are read to their end without waiting for their readers.
        awaits_input: Whether the job is waiting for its caller's next input item.
        error: Why the job is closing, unless it is to pause.
    """

    def __init__(
        self,
        history: History,
        writer: JournalWriter,
        read_answers: Callable[[], Awaitable[dict[str, str]]],
        patience: float,
    ) -> None:
        self.history, self.writer, self.patience = history, writer, patience
        self._read_answers = read_answers
        self.activities = Activities()
        self.scope = trio.CancelScope()
        self.unreached = {entry for entry in history.root.walk(whole=False) if entry.is_binding}
        self.questions: dict[OpenQuestion, Activity] = {}
        self.model_calls: dict[object, trio.CancelScope | None] = {}
        self.is_delivering = self.awaits_input = self.is_closing = self.has_failed_run = False
        self.error: Exception | None = None
        #: Whether the outermost runnable takes or gives a stream.
        self.is_streaming = False
        #: How many items of output the job has given, in this call and in earlier ones.
        self.output_count = 0
        #: The tools and steps whose errors ended the runs that called them.
        self.unhandled_effects: list[Address] = []
        #: What was under way when the tasks were cancelled.
        self.asked: list[OpenQuestion] = []
        self.suspended: list[Activity] = []
        self._earlier_tasks = asyncio_tasks() if self.unreached else set()
        #: The runs that wait for an answer or to be cancelled, once for each of their tasks that does.
        self._parked: list[Activity] = []
        #: For each unwound run, the questions and the effects that were waiting inside it.
        self._unwound: dict[Activity, tuple[list[OpenQuestion], list[Activity]]] = {}
        self._last_progress = (-1, 0.0)
        self.is_draining = self._has_released = self._has_warned = False
        self._held: list[_HeldWork] = []
        self._needed, self._stopped = trio.Event(), trio.Event()

    # What the job's runs call

    def fail(self, error: Exception) -> None:
        """Close the job, and have its call raise `error`."""
        if self.error is None or isinstance(error, StorageError):
            self.error = error
        self._close()

    async def abort(self, activity: Activity, error: Exception) -> NoReturn:
        """Call `fail`, and wait to be cancelled."""
        self.fail(error)
        await self.park(activity)

    async def park(self, activity: Activity) -> NoReturn:
        """Wait to be cancelled, in a job that is closing."""
        await self._wait_parked(activity, self._stopped)
        await trio.sleep(_UNWIND_SECONDS)
        raise Unwind

    async def _wait_parked(self, activity: Activity, event: trio.Event) -> None:
        self._parked.append(activity)
        try:
            await activity.wait(event.wait())
        finally:
            self._parked.remove(activity)

    async def unwindable(self, activity: Activity, work: Callable[[], Awaitable[T]]) -> T:
        """Await a run's `work`. If that is unwound, the code around it waits for the pause as it did before."""
        try:
            try:
                with activity.scope:
                    return await work()
            except BaseException as error:
                if not (activity.scope.cancel_called and _is_only_unwind(error)):
                    raise
            await self.park(activity)
        finally:
            for question in self._unwound.pop(activity, ([], []))[0]:
                self.questions.pop(question, None)

    def refuse_if_unwound(self, activity: Activity) -> None:
        """Raise `Unwind` in the cleanup of an unwound run. A replay would not come to any work that it began."""
        if self._unwound and activity.is_unwound:
            raise Unwind

    async def commit(self, activity: Activity) -> None:
        """Commit the records so far. If the store fails, the job does, and this never returns."""
        try:
            await self.writer.commit()
        except Exception as error:
            self.fail(error)
        else:
            return
        await self.park(activity)

    async def wait_for_answer(self, activity: Activity, question: OpenQuestion) -> None:
        """Return if the question is answered before the job pauses."""
        self.questions[question] = activity
        self._needed.set()
        try:
            with _timeouts_suspended(activity):
                if not self.is_closing:
                    await self._wait_parked(activity, question.answered)
                if self.is_closing:
                    await self.park(activity)
        finally:
            if not activity.is_unwound:
                del self.questions[question]

    def reach(self, entries: Iterable[Entry]) -> None:
        """Note that the replay has come to `entries`, or no longer needs to."""
        if self.unreached:
            self.unreached.difference_update(entries)
            for held in self._held if not self.unreached else ():
                held.released.set()

    async def hold(self, activity: Activity, rivals: list[Entry]) -> None:
        """Wait until new work may begin: when the replay has shown that the code still does what it did."""
        held = _HeldWork(activity, rivals)
        self._held.append(held)
        self._needed.set()
        try:
            if self.unreached and not self.is_closing:
                with _timeouts_suspended(activity):
                    await activity.wait(held.released.wait())
        finally:
            self._held.remove(held)
        if self.is_closing:
            await self.park(activity)

    # The supervisor's own task

    async def run(self) -> None:
        """Wait until the job can go no further, and then stop it."""
        await self._needed.wait()
        while not self.is_closing:
            is_overdue = await self._wait_until_idle()
            if not self.is_closing:
                await self._decide(is_overdue)
        while self.writer.error is None and (self.model_calls or self._must_not_stop()):
            await self._next_change()
        self.asked = list(self.questions)
        self.suspended = [one for one in self.activities.live if one.is_effect and not one.is_working()]
        self.suspended += [one for _, effects in self._unwound.values() for one in effects]
        self.scope.cancel()
        self._stopped.set()

    def _close(self) -> None:
        self.is_closing = True
        self._drain_model_calls()
        for event in (*(one.answered for one in self.questions), *(one.released for one in self._held)):
            event.set()
        self._needed.set()
        self.activities.note_progress()

    def _drain_model_calls(self) -> None:
        self.is_draining = True
        for scope in self.model_calls.values():
            if scope is not None:
                scope.cancel()

    def _must_not_stop(self) -> bool:
        return (
            self.is_delivering
            or self.writer.writing > 0
            # One call may be waiting for a connection or a slot that another holds while it waits for its reader.
            or (bool(self.model_calls) and not any(self.model_calls.values()))
            or any(one.is_effect and one.is_working() for one in self.activities.live)
        )

    async def _next_change(self) -> None:
        self.activities.changed = changed = trio.Event()
        with trio.move_on_after(_POLL_SECONDS):
            await changed.wait()
        if self._last_progress[0] != self.activities.progress:
            self._last_progress = self.activities.progress, trio.current_time()
        else:
            await self._free_locks(trio.current_time() - self._last_progress[1] >= self.patience)

    async def _free_locks(self, is_overdue: bool) -> None:
        """If an effect is running, have the work that waits for it go on, or else unwind that work.

        After the first time this is done at once, since the next run to take a lock may wait too.
        """
        if not (is_overdue or self._has_released or self._unwound):
            return
        working = [one for one in self.activities.live if one.is_working()]
        if (effect := next((one for one in working if one.is_effect), None)) is None:
            return
        if self._held and not self.is_closing:
            if is_overdue or (self._has_released and not self._changed()):
                self._has_released = True
                await self._decide(is_overdue=True)
        elif any(self.model_calls.values()) and self._parked:
            self._drain_model_calls()  # A waiting run may be their reader.
        elif not self.model_calls:
            self._unwind(working, effect)

    def _unwind(self, working: list[Activity], effect: Activity) -> None:
        """Cancel the user's code around each wait, as far out as all of it waits."""
        busy = {outer for one in working for outer in one.outward()}
        for waiting in [one for one in self._parked if not one.is_unwound]:
            idle = [one for one in waiting.outward() if one not in busy and (one.is_node or one.is_effect)]
            if idle and not (outermost := idle[-1]).is_unwound:
                self._unwound[outermost] = (
                    [one for one, asker in self.questions.items() if outermost in asker.outward()],
                    [one for one in self.activities.live if one.is_effect and outermost in one.outward()],
                )
                outermost.scope.cancel()
            elif waiting in effect.outward() and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "a job cannot pause until %s ends, so that must not need a lock that is held across ask",
                    label(effect.address),
                )

    async def _wait_until_idle(self) -> bool:
        """Wait until all runs wait. Returns True if plain code has instead shown no progress for too long."""
        activities, progress, quiet_since = self.activities, -1, 0.0
        while not self.is_closing:
            if not (self.questions or self._held):
                self._needed = trio.Event()
                await self._needed.wait()
                continue
            is_firm = self._must_not_stop()
            if is_firm or progress != activities.progress:
                progress, quiet_since = activities.progress, trio.current_time()
            if not is_firm and trio.current_time() - quiet_since >= self.patience:
                return self._is_working()
            if is_firm or self._is_working() or self._may_be_working_unseen():
                await self._next_change()
                continue
            for _ in range(_QUIET_PASSES):
                await trio.lowlevel.checkpoint()
            if progress == activities.progress and not (self._must_not_stop() or self._is_working()):
                break
        return False

    def _is_working(self) -> bool:
        return self.awaits_input or any(one.is_working() for one in self.activities.live)

    def _may_be_working_unseen(self) -> bool:
        """Return whether a task that a node started on asyncio may yet come to what held work is waiting for."""
        return bool(self._held and asyncio_tasks() - self._earlier_tasks)

    def _changed(self) -> list[Entry]:
        """Return the unreached entries that held work may be a changed form of."""
        return [rival for held in self._held for rival in held.rivals if rival in self.unreached]

    async def _decide(self, is_overdue: bool) -> None:
        changed = self._changed()
        if changed or (self._held and self.unreached and not (self.questions or is_overdue)):
            self.fail(not_reached(changed or self.unreached))
        elif self._held and is_overdue:
            # The code that leads to the rest may be slow, or may need a lock that the held work has.
            for held in self._held:
                held.released.set()
            await trio.lowlevel.checkpoint()
        elif self.questions:
            await self._pause_unless_answered()

    async def _pause_unless_answered(self) -> None:
        progress = self.activities.progress
        try:
            self.history.answers.update(await self._read_answers())
        except StorageError as error:
            self.fail(error)
            return
        answered = [
            one
            for one, asker in self.questions.items()
            if one.id in self.history.answers and not asker.is_unwound
        ]
        for question in answered:
            question.answered.set()
        if not answered and self.questions and progress == self.activities.progress:
            self._close()


def not_reached(entries: Iterable[Entry]) -> Diverged:
    """Return the error for recorded work that the code no longer does."""
    entry = min(entries, key=lambda entry: (not entry.likeness.names, entry.address))
    hint = " and objects; if one was only renamed, give the step a step_key" if entry.likeness.names else ""
    return Diverged(
        f"the journal has {label(entry.address)!r}, "
        f"but the code no longer comes to it with the same arguments{hint}"
    )


@contextmanager
def _timeouts_suspended(activity: Activity) -> Iterator[None]:
    """Stop the clocks, and lower the shields, of the tools around a wait that is not theirs to answer for."""
    suspended = []
    for one in activity.outward():
        if (scope := one.timeout) is not None:
            suspended.append((scope, scope.deadline - trio.current_time(), scope.shield))
            scope.deadline, scope.shield = inf, False
    yield
    for scope, seconds_left, shield in suspended:
        scope.deadline = min(scope.deadline, trio.current_time() + seconds_left)
        scope.shield |= shield
