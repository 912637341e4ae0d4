"""One run of a chat: wait for the thread, run the runnable on its history, and store what the reader was given."""

from __future__ import annotations

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

import trio
from attrs import evolve

from ..errors import ConfigurationError, Diverged, StorageError
from ..events import CallMetadata, Message, Result, ToolCall
from ..jobs import Job
from ..jobs.declared import DeclaredTypes, annotations_in
from ..jobs.run_journal import RunJournal
from ..jobs.stores import Lease
from ..jobs.values import Unstorable, decode, encode
from ..pipes import Pipe
from ..pipes.history import well_formed
from ..runs import Mode, NoItems, RunContext, RunnableBase, execute, node, runnables_in
from ..streams import Sink, concat, put_value
from .answers import answer_messages, check_results, guard_prompt, text_of
from .delivery import Delivery
from .thread_log import Entry, ThreadLog, end_record
from .threads import STATUS, Threads, check_name
from .turns import Turn, TurnStatus

DEFAULT_THREAD = "default"

#: The store and the thread of each chat's run.
_thread_of: WeakKeyDictionary[RunContext, tuple[int, str]] = WeakKeyDictionary()


def _option(run: RunContext, name: str) -> Any:
    """Return a call option of `run`, or else of the nearest call around it that has one."""
    return next(
        (one.options[name] for one in (run, *run.ancestors()) if one.options.get(name) is not None), None
    )


def _has_effects(runnable: RunnableBase) -> bool:
    """Return whether `runnable` is, or has inside it, a tool that is not idempotent."""
    return not all(getattr(one, "idempotent", True) for one in runnables_in(runnable))


class TurnRun:
    """Runs one turn, and owns its result.

    Args:
        runnable: What the chat wraps.
        threads: Those of the caller's identity.
        run: The chat's run.
        mode: "invoke" or "stream".
        out: Where the output goes, if anywhere.
    """

    def __init__(
        self, runnable: RunnableBase, threads: Threads, run: RunContext, mode: Mode, out: Sink[Any] | None
    ) -> None:
        self._runnable, self._threads, self._run, self._mode, self._out = runnable, threads, run, mode, out
        self._is_pipe = isinstance(runnable, Pipe)
        thread, name, job = _option(run, "thread"), run.options.get("turn"), run.options.get("job")
        self._thread = DEFAULT_THREAD if thread is None else thread
        self._name = None if name is None else check_name("turn", name)
        self._key = threads.key(self._thread)
        self._delivery = Delivery(run, out, job.skipped if isinstance(job, Job) else 0)
        self._types = DeclaredTypes(partial(annotations_in, runnable))
        #: The history with the new prompt, as it is stored and as the runnable gets it.
        self._shown: list[Message] = []
        self._sent: list[Message] = []
        self._inner: RunContext | None = None
        self._repeated: Turn | None = None
        #: The output of a finished "invoke".
        self._value: list[Any] | None = None

    async def answer(self, prompt: list[Message]) -> Any:
        """Do the whole turn, and return what `perform` is to. A pipe's `prompt` has passed its guards."""
        run = self._run
        self._check_not_nested()
        guarded = prompt if self._is_pipe else await guard_prompt(run, self._runnable, prompt)
        ticket = await self._job_ticket(run.journal) if isinstance(run.journal, RunJournal) else None
        async with self._threads.own(self._thread, self._delivery.unread_from) as lease:
            log = await self._threads.read(self._thread) if lease.count else ThreadLog([])
            entry = self._earlier_attempt(log, guarded, ticket)
            history = log.history_before(entry)
            check_results(prompt, history)
            self._shown, self._sent = well_formed(history + guarded), well_formed(history + prompt)
            run.results.provide(self.result)
            self._delivery.offer_snapshot(partial(self.result, as_read=True))
            if entry is not None and entry.turn.status == "finished":
                # A job numbers its items, so it must replay the very same ones.
                return await (self._execute() if ticket and ticket == entry.ticket else self._repeat(entry))
            job = _option(run, "job") if ticket else None
            turn = Turn(
                self._name or secrets.token_hex(8), datetime.now(UTC), tuple(guarded), job=job and job.name
            )
            if entry is not None:
                turn = evolve(turn, id=entry.turn.id, started=entry.turn.started)
            records = log.begin_records(turn, ticket)
            if not (ticket and entry):  # A job that has begun must be able to end.
                await self._threads.check_room(self._thread, log, records)
            del log
            await lease.append(records, STATUS)
            return await self._execute_and_store(lease, turn)

    def _check_not_nested(self) -> None:
        address = (id(self._threads.storage), self._key)
        _thread_of[self._run] = address
        if any(_thread_of.get(outer) == address for outer in self._run.ancestors()):
            raise ConfigurationError(
                f"this turn of the thread {self._thread!r} is inside another, which it would wait for; "
                "give the inner call another thread="
            )

    async def _job_ticket(self, journal: RunJournal) -> str:
        """Return a random text that is the same each time that this run's job carries on.

        Raises:
            Diverged: The job was started for another identity or thread, whose answers it would replay.
        """
        recorded: RunnableBase = node(invoke=lambda _: [self._key, secrets.token_hex(8)], name="turn")
        key, ticket = await execute(recorded, self._run.child(recorded, "turn", "chooser"), "invoke", None)
        if key != self._key:
            raise Diverged("the job was started for another identity or another thread")
        await journal.commit()
        return str(ticket)

    def _earlier_attempt(self, log: ThreadLog, prompt: list[Message], ticket: str | None) -> Entry | None:
        """Return the turn that this call repeats or carries on, if there is one."""
        entry = next((one for one in log.entries.values() if ticket and one.ticket == ticket), None)
        if entry is None and self._name is not None:
            entry = log.entries.get(self._name)
            if entry is not None and entry.turn.prompt != tuple(prompt):
                raise Diverged(f"the turn {self._name!r} was started with another message")
        if entry is not None and entry.turn.status != "finished" and entry is not log.last:
            raise Diverged(
                f"the turn {entry.turn.id!r} never finished, and the thread has gone on without it"
            )
        if entry is not None and entry.turn.status != "finished" and not (ticket and ticket == entry.ticket):
            self._check_no_effects(entry.turn)
        return entry

    def _check_no_effects(self, turn: Turn) -> None:
        """Raise `Diverged` if running a turn afresh could run one of its tools a second time."""
        called = {
            part.name for message in turn.answer for part in message.parts if isinstance(part, ToolCall)
        }
        suspects = [self._runnable]
        # The thread has the calls of only the chat's own pipe, and only once the turn has ended.
        if self._is_pipe and turn.status != "unfinished":
            children = self._runnable.children()
            suspects = [one.runnable for one in children if one.edge != "tool" or one.name in called]
        if any(map(_has_effects, suspects)):
            raise Diverged(
                f"the turn {turn.id!r} did not finish, and may have run a tool that is not idempotent; "
                "send the message as a new turn, or give turns a job= so that they carry on"
            )

    async def _execute_and_store(self, lease: Lease, turn: Turn) -> Any:
        try:
            value = await self._execute()
        except Exception as error:
            was_stopping = trio.current_effective_deadline() == -inf
            with suppress(StorageError):  # The error that ended the turn says more.
                await self._store_when_read(lease, turn, "failed", type(error).__name__)
            if not was_stopping:
                await (
                    trio.lowlevel.checkpoint_if_cancelled()
                )  # A reader that left before the error never gets it.
            raise
        except BaseException:
            if self._is_pausing():
                await self._store_when_read(lease, turn, "paused")
            else:
                await self._store(lease, turn, "stopped")
            raise
        await self._store_when_read(lease, turn, "finished")
        return value

    async def _store_when_read(
        self, lease: Lease, turn: Turn, status: TurnStatus, error: str | None = None
    ) -> None:
        try:
            await self._delivery.wait_for_reader()
        finally:
            await self._store(lease, turn, status, error)

    def _is_pausing(self) -> bool:
        return self._run.journal is not None and self._run.journal.is_pausing

    async def _execute(self) -> Any:
        runnable, run = self._runnable, self._run
        options = {"state": run.options["state"]} if "state" in run.options else {}
        self._inner = inner = evolve(
            run.child(runnable, runnable.name, "node"), returns_result=run.returns_result, options=options
        )
        run.results.state = inner.results.get_state
        try:
            if self._mode == "stream":
                return await execute(runnable, inner, "stream", list(self._sent), self._delivery)
            # The call's callbacks hear the answer as it is written, if the runnable can give it early.
            early = (
                self._delivery if self._out is not None and runnable.real_mode("invoke") == "invoke" else None
            )
            value = await execute(runnable, inner, "invoke", list(self._sent), early)
        finally:
            run.results.pending = inner.results.pending
        return await self._finish_value(value)

    async def _finish_value(self, value: Any) -> Any:
        if isinstance(value, NoItems):
            return value
        if not self._run.meter.count and value != "":
            await put_value(self._delivery, value, self._run.limits)
        self._value = [value]
        return value

    async def _repeat(self, entry: Entry) -> Any:
        """Give the output of a finished turn again, without running anything."""
        self._repeated = turn = entry.turn
        if entry.items == []:
            raise Diverged(
                f"the turn {turn.id!r} has finished, and its output could not be stored to give again"
            )
        items = [turn.text] if entry.items is None else decode(entry.items, self._types)
        if self._mode == "invoke":
            return await self._finish_value(concat(items))
        for item in items if items != [""] else ():
            await put_value(self._delivery, item, self._run.limits)
        return NoItems(self._runnable.empty)

    async def _store(self, lease: Lease, turn: Turn, status: TurnStatus, error: str | None = None) -> None:
        await self._delivery.finish_handover()
        if status == "finished" and not self._delivery.is_complete():
            status = "stopped"
        items = self._delivery.given() if self._mode == "stream" else self._value or []
        inner = self._inner_result()
        text = text_of(items, inner)
        turn = evolve(
            turn,
            status=status,
            text=text,
            answer=answer_messages(inner, self._sent, self._is_pipe, text),
            stop_reason=inner.metadata.stop_reason,
            usage=self._run.counters.usage,
            error=error,
        )
        with trio.CancelScope(shield=True):
            await lease.append([end_record(turn, self._items_to_repeat(items))])

    def _items_to_repeat(self, items: list[Any]) -> list[Any] | None:
        """Return a named turn's items as JSON, or no items if they have no such form. Text needs no copy."""
        if self._name is None or all(isinstance(item, str) for item in items):
            return None
        try:
            return [encode(item, self._types, "a turn's output") for item in items]
        except Unstorable:
            return []

    def _inner_result(self) -> Result:
        return (self._inner and self._inner.results.get()) or Result()

    def result(self, as_read: bool = False) -> Result:
        """Return the whole history with the answer so far, or with as much of it as the reader has taken."""
        inner = self._inner_result()
        items = self._delivery.given() if as_read else self._value or self._delivery.produced()
        text = inner.text if self._is_pipe and self._inner and not as_read else text_of(items, inner)
        if self._repeated is None:
            answer = answer_messages(inner, self._sent, self._is_pipe, text)
        else:
            turn = self._repeated
            whole = Result(turn.text, messages=list(turn.answer))
            inner = Result(metadata=CallMetadata(turn.stop_reason))
            answer = answer_messages(whole, [], True, text)
        output = items[0] if len(items) == 1 and not isinstance(items[0], str) else None
        return evolve(inner, text=text, output=output, messages=[*self._shown, *answer])
