"""One call of a job: it takes the lease, checks that the job is the same, runs it, and records how it ended."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve, frozen

from ..errors import ConfigurationError, Diverged, LimitExceeded, Paused, StorageError
from ..runs import STREAMS_IN, Mode, NoItems, RunContext, RunnableBase, TextRoute
from ..streams import SingleValue, TaskScope, open_unwrapping_nursery
from .declared import DeclaredTypes, annotations_in
from .history import FORMAT, Entry, History, label
from .inputs import JobInput
from .output import NumberedOutput, truncated
from .run_journal import RunJournal
from .stores import Storage
from .supervisor import Supervisor, Unwind
from .values import Json, Unstorable, canonical, encode
from .writer import JournalWriter


@frozen
class JobSpec:
    """What `Store.job` and `Job.after` were told."""

    storage: Storage
    name: str
    version: str | None
    patience: float
    metadata: Json
    after: int = 0
    discards_seen: int = 0


class JobCall(RunJournal):
    """The journal of a job's outermost run."""

    _output: NumberedOutput | None = None

    def __init__(self, spec: JobSpec, streams_out: bool) -> None:
        super().__init__(None)
        if spec.after and not streams_out:
            raise ConfigurationError("job.after(n) is for stream, transform and events")
        self._spec, self._streams_out = spec, streams_out

    async def execute(
        self, perform: Callable[..., Awaitable[Any]], runnable: RunnableBase, run: RunContext, *arguments: Any
    ) -> Any:
        spec, storage = self._spec, self._spec.storage
        mode, source, out, echo = arguments
        async with storage.own(spec.name) as lease:
            lines = await storage.read(spec.name) if lease.count else []
            history = History(spec.name, lines, await storage.answers(spec.name) if lines else {})
            del lines
            for turn_end in history.turn_ends:
                run.turn_ends.add(*turn_end)
            writer = JournalWriter(lease, history.sequences)
            self.job = Supervisor(history, writer, partial(storage.answers, spec.name), spec.patience)
            self.job.is_streaming = mode != "invoke"
            source = await self._check_same_job(runnable, run, mode, source)
            out, echo = await self._open_output(runnable, run, out, echo)
            self._was_finished = history.ending is not None and history.ending["type"] == "finished"
            await writer.commit(None if self._was_finished else "running")
            work = partial(super().execute, perform, runnable, run, mode, source, out, echo)
            try:
                value = await self._supervise(work)
            except BaseException as error:
                with suppress(StorageError, LimitExceeded):  # The error that ended the job says more.
                    await self._record_failure(error)
                raise
            if self.job.scope.cancelled_caught or self._has_unwound:
                raise await self._pause(run)
            await self._record_result(value)
            return value
        raise AssertionError("a lost lease raises")

    async def _check_same_job(self, runnable: RunnableBase, run: RunContext, mode: Mode, source: Any) -> Any:
        """Write the header of a new job, or compare it with this call. Returns the input that the run is to use."""
        spec, history = self._spec, self.job.history
        header: Json = {"version": spec.version, "runnable": runnable.name}
        header["state"] = encode(run.options.get("state"), None, "its initial state")
        stream = None
        if mode in STREAMS_IN and type(source) is not SingleValue:
            source = stream = JobInput(source, self.job)
        else:
            header["input"] = encode(source.value if mode in STREAMS_IN else source, None, "its input")
        if history.header is None:
            self.job.writer.add("job", format=FORMAT, **header, metadata=spec.metadata)
            return source
        recorded = history.sequences.expand(history.header)
        for field in ("version", "runnable"):
            if recorded[field] != header[field]:
                raise Diverged(
                    f"the job {spec.name!r} was started with the {field} {recorded[field]!r}, not {header[field]!r}"
                )
        for field in ("input", "state"):
            if (field in recorded, canonical(recorded.get(field))) != (
                field in header,
                canonical(header.get(field)),
            ):
                raise Diverged(f"the job {spec.name!r} was started with another {field}")
        _check_nodes_exist(history.root, runnable, {})
        if stream is not None:
            await stream.check()
        return source

    async def _open_output(
        self, runnable: RunnableBase, run: RunContext, out: Any, echo: TextRoute | None
    ) -> tuple[Any, TextRoute | None]:
        """Discard output that came from a cut answer. Returns the `out` and the `echo` that the run is to use."""
        spec, job, history = self._spec, self.job, self.job.history
        keep = history.reader_keeps(spec.after, spec.discards_seen)
        if keep > len(history.output):
            raise ConfigurationError(f"the job has {len(history.output)} items of output, not {spec.after}")
        if (valid := history.valid_output()) < len(history.output):
            history.discard(valid)
            job.writer.add("discard", keep=valid)
        if history.open_answers:
            job.writer.add("resume")
        keep = min(keep, valid)
        if keep < spec.after and not run.returns_result:
            raise truncated(keep)
        job.output_count = len(history.output)
        if history.root.end is not None or history.root.is_finished:
            echo = None
        self._echo = echo
        if not self._streams_out and echo is None:
            return out, None
        reader, types = out if self._streams_out else None, DeclaredTypes(partial(annotations_in, runnable))
        self._output = NumberedOutput(
            job, run, types, reader, None if echo is None else echo.sink, spec.after
        )
        self._output.take_back(keep)
        if self._streams_out or echo is None:
            return self._output, None
        return out, evolve(echo, sink=self._output, guarded=[])

    async def _perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        value = await super()._perform(run, mode, source, out)
        if self._output is not None:
            await self._output.drain()  # The output goes before the event that ends the run.
        return value

    async def _supervise(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Await `work` until it ends or the supervisor stops it."""
        job, value, self._has_unwound = self.job, None, False
        try:
            async with open_unwrapping_nursery(stop=True) as nursery:
                nursery.start_soon(job.run, name="hosepipe job supervisor")
                if self._output is not None:
                    nursery.start_soon(self._deliver, self._output, name="hosepipe job output")
                try:
                    with job.scope:
                        value = await work()
                        await self._finish_output()
                except BaseException as error:
                    if not (job.error or _is_unwinding(error)) or not _is_failure_or_unwinding(error):
                        raise
                    self._has_unwound = True
        finally:
            if self._output is not None:
                await self._output.close()
        if job.error is not None:
            raise job.error
        return value

    async def _deliver(self, output: NumberedOutput) -> None:
        with TaskScope():  # The guards before the call's callbacks may start tasks beside this one.
            await output.deliver()

    async def _finish_output(self) -> None:
        if self._output is not None:
            await self._output.finish()
        if self._echo is not None:
            await self._echo.finish()

    def _add_suspensions(self) -> None:
        for activity in self.job.suspended:
            if activity.can_suspend:
                self.job.writer.add("suspend", activity.address)

    async def _pause(self, run: RunContext) -> Paused:
        questions = sorted(self.job.asked, key=lambda one: one.order)
        self._add_suspensions()
        for question in questions:
            question.add_records()
        self.job.writer.add("paused", questions=[question.id for question in questions])
        await self.job.writer.commit("paused")
        paused = Paused(self._spec.name, [question.question for question in questions])
        paused.partial = run.result() if run.results.is_own else None
        return paused

    async def _record_failure(self, error: BaseException) -> None:
        job = self.job
        self._add_suspensions()
        if self._was_finished:
            return
        if not isinstance(error, Exception) or getattr(error, "keep", None) is not None:
            await job.writer.commit("stopped")
            return
        for address in job.unhandled_effects:
            job.writer.add("reopen", address)
        job.writer.add("failed", error=type(error).__name__)
        await job.writer.commit("failed")

    async def _record_result(self, value: Any) -> None:
        if self._was_finished:
            return
        fields = {}
        if not (self._streams_out or isinstance(value, NoItems)):
            with suppress(Unstorable):  # It came from a node that is not recorded.
                fields["value"] = encode(value, None, "its result")
        self.job.writer.add("finished", **fields)
        await self.job.writer.commit("finished")


def _is_unwinding(error: BaseException) -> bool:
    return isinstance(error, Unwind) or (
        isinstance(error, BaseExceptionGroup) and bool(error.subgroup(Unwind))
    )


def _is_failure_or_unwinding(error: BaseException) -> bool:
    expected = (Exception, Unwind)
    return isinstance(error, expected) or (
        isinstance(error, BaseExceptionGroup) and not error.split(expected)[1]
    )


def _check_nodes_exist(entry: Entry, runnable: RunnableBase, known: dict[int, dict[str, Any]]) -> None:
    """Raise `Diverged` if the journal has a node, a child or a tool that `runnable` lacks."""
    if (children := known.get(id(runnable))) is None:
        children = {f"{child.edge}:{child.name}": child.runnable for child in runnable.children()}
        children |= {f"tool:{name}": None for name in getattr(runnable, "tools", ())}
        known[id(runnable)] = children
    for part, inner in entry.children.items():
        if part.startswith(("call:", "ask:", "model:", "order:", "chooser:")):
            continue
        if (name := part.rpartition("#")[0]) not in children:
            raise Diverged(f"the journal has {label(inner.address)!r}, which {runnable.name!r} no longer has")
        if children[name] is not None and inner.children:
            _check_nodes_exist(inner, children[name], known)
