"""The journal of one run in a job, which implements `hosepipe.runs.Journal`.

A node or a pipe is recorded by its output. A graph has no output of its own: it runs again, over replayed
nodes. A tool or a step is recorded before it starts and when it ends.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import trio

from ..errors import (
    ConfigurationError,
    Diverged,
    JobBusy,
    JobExpired,
    LimitExceeded,
    Paused,
    StepFailed,
    StorageError,
    StreamTruncated,
    ToolError,
)
from ..events import ToolCall
from ..models import Model, ModelCall
from ..runs import STREAMS_IN, STREAMS_OUT, FanInOrder, Mode, RunContext, RunnableBase, annotations_of
from ..streams import NO_DEFAULT, SingleValue
from .activity import Activity, WatchedSink
from .asking import get_answer
from .caught import FailedCalls, is_caused_by
from .declared import DeclaredTypes, annotations_in
from .exceptions import decode_error, encode_error
from .fan_in import RecordedOrder
from .guarding import guards_in
from .history import Address, label
from .identity import NO_LIKENESS, Likeness, StepIdentities
from .inputs import WatchedInput
from .model_turns import origins_of, record_guard_turn, record_turn, replay_guard_turn, replay_turn
from .place import Place
from .questions import QuestionKind
from .replay import ItemRecorder, ended_early, give_output, output_fields, restore_results, result_fields
from .supervisor import Supervisor, not_reached
from .values import Json, Unstorable, decode, encode, fingerprint, reporting_damage

T = TypeVar("T")

_POSITION_FACTS = ("pass", "index", "turn", "position")
_EFFECT_KINDS = ("tool", "step")
#: These say how a job stands for now, so a replay must not raise them again.
_PASSING_ERRORS = (Paused, JobBusy, JobExpired, Diverged, StorageError)


class _StandIn(NamedTuple):
    """What the engine runs in place of a runnable."""

    prepare_input: Callable[..., Awaitable[Any]]
    perform: Callable[..., Awaitable[Any]]
    empty: Any


class RunJournal:
    """Records or replays one run. It has a place in the journal from the time that it is executed."""

    job: Supervisor
    replayed = False
    #: Whether a model's turn is being replayed, so that the run of its attempt is too.
    _replays_turn = False
    _input: WatchedInput | None = None
    _items: ItemRecorder | None = None
    _bound_to: str | None = None
    #: The tool or step inside it that failed last, unless the run has gone on to other work.
    _failed_effect: tuple[Address, Exception] | None = None

    def __init__(self, parent: RunJournal | None) -> None:
        self._parent = parent
        if parent is not None:
            self.job, self.replayed = parent.job, parent._replays_turn

    def child(self) -> RunJournal:
        return RunJournal(self)

    @property
    def is_pausing(self) -> bool:
        # The run of a model's attempt has no activity, and is never unwound.
        is_unwound = hasattr(self, "_activity") and self._activity.is_unwound
        return (self.job.scope.cancel_called or is_unwound) and self.job.error is None

    # One run

    async def execute(
        self, perform: Callable[..., Awaitable[Any]], runnable: RunnableBase, run: RunContext, *arguments: Any
    ) -> Any:
        mode, source, out, echo = arguments
        job, self._runnable, self._run = self.job, runnable, run
        is_graph, self._gives_stream = run.kind == "graph", mode in STREAMS_OUT
        if self._parent is not None:
            job.refuse_if_unwound(self._parent._activity)
        digest, likeness = None, NO_LIKENESS
        if self._parent is not None and (callee := getattr(runnable, "callee", None)) is not None:
            digest, likeness = self._parent._steps.of(callee, source, getattr(runnable, "key", None))
        elif self._parent is not None and not (is_graph and run.edge != "call"):
            if mode not in STREAMS_IN:
                digest = fingerprint(source)
            elif type(source) is SingleValue:
                digest = fingerprint(source.value)
        self._open(digest, likeness)
        try:
            if mode in STREAMS_IN and not is_graph:
                source = self._input = WatchedInput(source, self._activity, runnable.record)
            if out is not None:
                out = WatchedSink(out, self._activity)
            await self._refuse_lookalike()
            await self._compare_input()
            await self._compare_guards()
            stand_in = _StandIn(runnable.prepare_input, self._perform, runnable.empty)
            work = partial(perform, stand_in, run, mode, source, out, None if self.replayed else echo)
            return await job.unwindable(self._activity, work)
        except Exception as error:
            self._note_failure(error)
            raise
        except trio.Cancelled:
            self._note_stop()
            raise
        finally:
            if job.unreached:
                job.reach(self.place.entry.walk())
            self._activity.end()
            self._lookalikes.pop(self, None)

    def _open(self, digest: str | None, likeness: Likeness) -> None:
        job, run, parent = self.job, self._run, self._parent
        if parent is None:
            self.place = Place(job, None, job.history.root, None)
        elif run.edge == "call":
            self.place = parent.place.claim("call", run.name, digest, likeness)
        else:
            position = ".".join([str(run.facts[fact]) for fact in _POSITION_FACTS if fact in run.facts])
            self.place = parent.place.fixed(run.edge, run.name, position, digest)
        outer = None if parent is None else parent._activity
        self._activity: Activity = Activity(job.activities, outer, run.edge == "call")
        self._activity.has_own_work, self._activity.is_node = run.kind != "graph", run.kind == "node"
        self.types: DeclaredTypes = DeclaredTypes(self._annotations, None if parent is None else parent.types)
        #: The state updates of this run and those inside it, as JSON, by the identity of the state's own record.
        self._updates: dict[int, tuple[object, Json]] = {}
        #: The unfinished calls and steps of this run's code, by their name and the fingerprint of their input.
        self._calls: dict[tuple[str, str], dict[RunJournal, None]] = {}
        self._lookalikes: dict[RunJournal, None] = {}
        if parent is not None and run.edge == "call" and digest is not None:
            self._lookalikes = parent._calls.setdefault((run.name, digest), {})
            self._lookalikes[self] = None
        self._updates_before = 0 if run.state_view is None else len(run.state_view.updates)
        self._failed_calls, self._steps = FailedCalls(), StepIdentities()
        if parent is not None:
            parent._go_on()

    def _go_on(self) -> None:
        """Note that the run's code has come to more work, so it has caught the errors so far."""
        self._failed_effect = None
        self._failed_calls.record()

    def _annotations(self) -> Iterator[Any]:
        yield self._result_type()
        yield from annotations_in(self._runnable)

    def _result_type(self) -> Any:
        """Return the annotation of the result, for a tool or a step."""
        function = getattr(self._runnable, "function", None)
        return Any if function is None else annotations_of(function)[1]

    async def _refuse_lookalike(self) -> None:
        """Fail the job if other work is under way whose record a replay could give to this run."""
        if self.place.was_mistaken:
            problem = (
                f"an earlier step was given the recorded result of this {self._run.label!r}, since they differ "
                "only in the objects that they use; pass what differs as a plain argument"
            )
            await self.job.abort(self._activity, Diverged(problem))
        first = next(iter(self._lookalikes), self)
        if first is not self and not _is_same_work(first._runnable, self._runnable):
            advice = (
                "pass what differs as a plain argument" if self._run.kind == "step" else "give each a name"
            )
            problem = (
                f"two different calls of {self._run.label!r} run at once with the same input, "
                f"so a replay could not tell them apart; {advice}"
            )
            await self.job.abort(self._activity, ConfigurationError(problem))

    async def _compare_input(self) -> None:
        """Decide whether to replay. Work whose input has changed is done afresh, unless it has had effects."""
        job, place, entry = self.job, self.place, self.place.entry
        has_changed = None not in (entry.input, place.digest) and entry.input != place.digest
        if entry.end is not None and self._input is not None and not has_changed:
            # Where the job was carried on in another mode, its streams are cut differently.
            is_comparable = place.digest is None and entry.end.get("streaming") == job.is_streaming
            has_changed = not await self._input.matches(entry.end["read"] if is_comparable else None)
        if has_changed and entry.holds_binding():
            problem = f"{label(entry.address)!r} has had effects or answers, and now gets another input"
            await job.abort(self._activity, Diverged(problem))
        if has_changed:
            entry.forget()
            place.add("forget")
        self.replayed = entry.end is not None or entry.is_finished
        if entry.end is None and entry.is_stopped:
            entry.is_stopped = False
            job.unreached.update(one for one in entry.walk(whole=False) if one.is_binding)
        job.reach((entry,) if entry.end is None else entry.walk())

    async def _compare_guards(self) -> None:
        """Fail the job if a recorded output would be replayed without having passed one of today's guards."""
        if (record := self.place.entry.end) is not None and (guards := guards_in(self._runnable)):
            passed = self._load(record.get("guards", "")).split(",")
            if Counter(guards) - Counter(passed):
                problem = f"{self._run.label!r} has a guard that its recorded output has not passed"
                await self.job.abort(self._activity, Diverged(problem))

    async def _perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        runnable, entry = self._runnable, self.place.entry
        if run.kind in _EFFECT_KINDS:
            if run.edge == "tool":  # It calls `once` itself, around the approval too.
                return await runnable.perform(run, mode, source, out)
            idempotent = getattr(runnable, "idempotent", False)
            return await self.once(partial(self._act, source), ToolCall("", run.name, source), idempotent)
        if entry.end is not None:
            return await self._replay(mode, out)
        await self._wait_to_be_stopped_again()
        is_recorded = runnable.record and run.kind != "graph"
        if is_recorded and mode in STREAMS_OUT:
            out = self._items = ItemRecorder(out, run, self.types)
        if run.kind == "remote" and not getattr(runnable, "idempotent", False):
            value = await self._perform_remote(mode, source, out)
        else:
            value = await runnable.perform(run, mode, source, out)
        await self._check_all_reached()
        if is_recorded and not ended_early(run):
            await self._end(output_fields(value, self._items, run, self.types))
        elif run.kind == "graph" and not entry.is_finished:
            self.place.add("graph_end")
        return value

    async def _perform_remote(self, mode: Mode, source: Any, out: Any) -> Any:
        """Run a `Remote` as an effect, since this journal does not hold what the server has done for it."""
        run, request = self._run, {} if mode in STREAMS_IN else {"input": source}
        in_doubt = self.place.entry.in_doubt
        choice: Any = (
            await self._ask_interrupted(ToolCall("", run.name, request), Any) if in_doubt else "retry"
        )
        if choice == "fail":
            raise _interrupted(run)
        if choice != "retry":
            return await give_output(run, mode, out, {"value": choice["result"]}, lambda one: one, NO_DEFAULT)
        self._activity.can_suspend = False
        await self.begin_effect(None)
        return await self._runnable.perform(run, mode, source, out)

    async def _ask_interrupted(self, request: Any, result_type: Any) -> Any:
        return await get_answer(
            self.job, self._run, self._activity, self.place, "interrupted", request, result_type
        )

    async def _wait_to_be_stopped_again(self) -> None:
        """If its caller gave up on this run before, as by a timeout, and went on, let the replay do the same."""
        if (seconds := self.place.entry.stopped_after) is not None:
            await trio.sleep(seconds + self.job.patience)

    async def _check_all_reached(self) -> None:
        if self.job.unreached and (missed := self.job.unreached.intersection(self.place.entry.walk())):
            await self.job.abort(self._activity, not_reached(missed))

    async def _end(self, fields: Json) -> None:
        self.place.add("end", **fields, **self._side_fields())
        self._items = None
        # A choice shares the commit of the first work that follows from it.
        if self._run.edge != "chooser":
            await self.job.commit(self._activity)

    async def commit(self) -> None:
        """Commit the records so far, before something outside the journal comes to depend on them."""
        await self.job.commit(self._activity)

    def _side_fields(self) -> Json:
        """Return the fields of a record for all that the run did beside giving its output."""
        fields = result_fields(self._run, self.types)
        if guards := guards_in(self._runnable):
            fields["guards"] = ",".join(guards)
        if self._input is not None and self.place.digest is None:
            fields |= {"read": self._input.summary(), "streaming": self.job.is_streaming}
        if self._updates and self._run.state_view is not None:
            made = self._run.state_view.updates[self._updates_before :]
            fields["updates"] = [self._updates[id(one)][1] for one in made if id(one) in self._updates]
        return fields

    def _load(self, linked: Json) -> Any:
        with self._reading_journal():
            return decode(self.job.history.sequences.expand(linked), self.types)

    def _load_error(self, record: Json) -> Exception:
        with self._reading_journal():
            return decode_error(self.job.history.sequences.expand(record["error"]), self.types)

    @contextmanager
    def _reading_journal(self) -> Iterator[None]:
        """Fail the job if a record cannot be used. The code around this run must not catch that and carry on."""
        try:
            with reporting_damage(f"a record of {self._run.label!r}"):
                yield
        except (Diverged, StorageError) as error:
            self.job.fail(error)
            raise

    async def _replay(self, mode: Mode, out: Any) -> Any:
        record = self.place.entry.end
        with self._reading_journal():
            restore_results(self._run, record, self._load)
        if "error" in record and self._parent is not None and self._run.edge == "call":
            if self._gives_stream and "items" in record:
                await give_output(self._run, mode, out, record, self._load, self._runnable.empty)
            raise self._load_error(record)
        value = await give_output(self._run, mode, out, record, self._load, self._runnable.empty)
        if record["type"] == "stop":
            # Its reader left at this point before, and should do so again.
            await trio.sleep(self.job.patience)
            self.place.add("stop")
            raise StreamTruncated(
                f"{self._run.label!r} was stopped early, but is now read further; call again"
            )
        return value

    def _note_stop(self) -> None:
        """Record a run that was cancelled by its reader, so that a replay does not start it again."""
        job, place = self.job, self.place
        items = self._items.items if self._items else None
        is_awaited = self._activity.is_effect or (
            self._run.edge == "call" and self._run.kind not in _EFFECT_KINDS and not self._gives_stream
        )
        is_new = place.entry.end is None and (is_awaited or items or place.is_written or place.entry.children)
        if (
            is_new
            and self._parent
            and not (job.is_closing or job.has_failed_run or self._parent._activity.is_unwound)
        ):
            fields = {"items": items, **self._side_fields()} if items else {}
            if is_awaited:
                fields["seconds"] = round(trio.current_time() - self._run.counters.started_at, 3)
            job.writer.if_job_goes_on(partial(place.add, "stop", **fields))

    def _note_failure(self, error: Exception) -> None:
        if self._run.kind not in _EFFECT_KINDS:
            self.job.has_failed_run = True
        if self._failed_effect is not None and is_caused_by(error, self._failed_effect[1]):
            self.job.unhandled_effects.append(self._failed_effect[0])
        self.job.unhandled_effects += self._failed_calls.causes_of(error)
        run, parent = self._run, self._parent
        if parent is not None and run.edge == "call" and run.kind not in _EFFECT_KINDS:
            self._note_failed_call(parent, error)

    def _note_failed_call(self, parent: RunJournal, error: Exception) -> None:
        place = self.place
        if place.entry.end is not None:
            if "error" in place.entry.end:
                parent._failed_calls.add(place.entry.address, error, None)
        elif not isinstance(error, _PASSING_ERRORS) and (self._items or not self._gives_stream):
            with suppress(Unstorable, LimitExceeded):
                fields = {"error": encode_error(error, self.types), **self._side_fields()}
                fields |= {"items": self._items.items} if self._items else {}
                parent._failed_calls.add(place.entry.address, error, partial(place.add, "end", **fields))

    # Tools and steps

    async def _act(self, source: Any) -> Any:
        await self.begin_effect(None)
        return await self._runnable.perform(self._run, "invoke", source, None)

    async def once(self, work: Callable[[], Awaitable[T]], request: Any, idempotent: bool) -> T:
        entry = self.place.entry
        try:
            if entry.end is None:
                return await self._run_once(work, request, idempotent)  # type: ignore[no-any-return]
            with self._reading_journal():
                restore_results(self._run, entry.end, self._load)
                if "error" not in entry.end:
                    return self._load(entry.end["value"])  # type: ignore[no-any-return]
            raise self._load_error(entry.end)
        except Exception as error:
            if self._parent is None:
                self.job.unhandled_effects.append(entry.address)
            else:
                self._parent._failed_effect = (entry.address, error)
            raise

    async def _run_once(self, work: Callable[[], Awaitable[Any]], request: Any, idempotent: bool) -> Any:
        job, run, choice = self.job, self._run, "retry"
        await self._wait_to_be_stopped_again()
        if self.place.entry.in_doubt and not idempotent:
            choice = await self._ask_interrupted(request, Any if run.edge == "tool" else self._result_type())
        try:
            if choice == "fail":
                raise _interrupted(run)
            value = await work() if choice == "retry" else choice["result"]  # type: ignore[index]
        except Exception as error:
            self._activity.is_effect = False
            await self._end({"error": encode_error(error, self.types)})
            raise
        self._activity.is_effect = False
        try:
            data = encode(value, self.types, f"the result of {run.label!r}")
        except Unstorable as error:
            await job.abort(self._activity, error)
        await self._end({"value": data})
        if choice == "retry":
            await self._check_all_reached()
        return value

    def bind_answers(self, arguments: Any) -> None:
        self._bound_to = fingerprint(arguments)

    async def begin_effect(self, timeout: trio.CancelScope | None) -> None:
        job, place = self.job, self.place
        await trio.lowlevel.checkpoint_if_cancelled()
        if job.is_closing or (job.unreached and not place.entry.attempts):
            await job.hold(self._activity, place.rivals())
        self._activity.is_effect, self._activity.timeout = True, timeout
        self._activity.address = place.entry.address
        place.add("effect")
        await job.commit(self._activity)

    # Questions

    async def ask(self, value: Any, answer: Any, kind: QuestionKind = "ask") -> Any:
        """Return the answer to a question of this run's, pausing the job until there is one."""
        self.job.refuse_if_unwound(self._activity)
        encode(value, None, f"the question of {self._run.label!r}")
        if kind == "ask" and self._run.edge == "tool" and not self._activity.is_effect:
            kind, answer = "approval", bool if answer is Any else answer
        self._go_on()
        place = self.place.claim("ask", "question", fingerprint([value, self._bound_to]))
        self.job.reach((place.entry,))
        if not place.entry.is_binding and (rivals := place.rivals()):
            await self.job.hold(self._activity, rivals)
        return await get_answer(self.job, self._run, self._activity, place, kind, value, answer)

    async def ask_caller(self, call: ToolCall) -> Any:
        return await self.ask(call, Any, "tool_call")

    # Pipes and graphs

    async def model_turn(self, call: ModelCall, model: Model, mute: Callable[[bool], None]) -> bool:
        place = self.place.fixed("model", "model", "")
        self._failed_effect, record = None, place.entry.end
        self._replays_turn = record is not None
        mute(self._replays_turn)
        if record is None:
            await record_turn(self.job, self._activity, place, call, model)
        else:
            with self._reading_journal():
                await replay_turn(call, self._load(record))
        self._replays_turn = False
        return record is not None

    async def guard_turn(self, call: ModelCall, model: Model) -> None:
        # Guards run wherever text leaves a run, so their turns are found by what was asked and have no address.
        request = fingerprint([origins_of(model), call.request])
        if recorded := self.job.history.guard_turns.get(request):
            with self._reading_journal():
                await replay_guard_turn(call, self._load(recorded.popleft()))
        else:
            await record_guard_turn(self.job, request, call, model)

    def note_turn_end(self, text: str, following: str) -> None:
        if (text, following) not in self.job.history.turn_ends:
            self.job.history.turn_ends.add((text, following))
            self.job.writer.add("turn_end", text=text, following=following)

    def fan_in(self, name: str) -> FanInOrder:
        entry = self.place.fixed("order", name, "").entry
        return RecordedOrder(entry, self.job.writer, self._run.limits.value_bytes)

    def note_update(self, fields: dict[str, Any]) -> None:
        view = self._run.state_view
        assert view is not None
        made = view.updates[len(view.updates) - len(fields) :]
        for update, (name, value) in zip(made, fields.items(), strict=True):
            data = [name, encode(value, self.types, f"the update of the state's field {name!r}")]
            journal: RunJournal | None = self
            while journal is not None and journal._run.state_view is not None:
                if journal._run.kind != "graph":
                    journal._updates[id(update)] = (update, data)
                journal = journal._parent


def _interrupted(run: RunContext) -> Exception:
    failure = ToolError if run.kind == "tool" else StepFailed
    return failure(f"{run.name} was interrupted, and it is not known whether it took effect.")


def _is_same_work(one: RunnableBase, other: RunnableBase) -> bool:
    try:
        return bool(getattr(one, "work", one) == getattr(other, "work", other))
    except Exception:  # An argument, such as an array, may refuse to be compared.
        return False
