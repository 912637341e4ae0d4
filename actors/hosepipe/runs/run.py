"""The state of one call of one runnable, and its place in the tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from uuid import uuid4

import trio
from attrs import evolve

from ..errors import ConfigurationError, LimitExceeded
from ..events import Event, Metrics, Outcome, Path, Result, Role, Usage
from ..streams import DEFAULT_LIMITS, Channel, Limits, Meter

if TYPE_CHECKING:
    from .callbacks import Listener
    from .guarding import GuardSpec
    from .handlers import Subscription
    from .routing import Switchboard
    from .runnable import Runnable

#: How a run hangs from its parent. "call" is a runnable that the parent's own code called.
Edge: TypeAlias = Literal[
    "reasoning", "validator", "transformation", "branch", "node", "tool", "model", "call"
]

MAX_DEPTH = 1000

current: ContextVar[Run | None] = ContextVar("hosepipe run", default=None)


def current_run() -> Run:
    """The run that this node, tool, callback or handler belongs to."""
    run = current.get()
    if run is None:
        raise ConfigurationError("current_run() works only inside a node, a tool, a callback or a handler")
    return run


class Run:
    """One call of one runnable. Users read `context`, `id`, `path`, `name` and `parent`."""

    # Handed down from parent to child.
    context: Any = None
    limits: Limits = DEFAULT_LIMITS
    role: Role = "model"
    guards: tuple[GuardSpec, ...] = ()
    subscriptions: tuple[Subscription, ...] = ()
    event_queues: tuple[Channel[Event], ...] = ()
    switchboard: Switchboard
    #: Whether its text is the JSON of a structured answer.
    writes_json = False

    # This run's own.
    task: trio.lowlevel.Task | None = None
    #: What the parent hands over beside the input, which no observer sees.
    private: Any = None
    #: Whether handlers and events leave this run out, as they do a branch's chooser.
    silent = False
    answer_listeners: Sequence[Listener] = ()
    outcome: Outcome | None = None
    first_chunk_at: float | None = None
    stop_asked_at: float | None = None
    ended_at: float | None = None
    #: Makes the result so far. A pipe sets it, on itself and on the graphs around it.
    transcript: Callable[[], Result] | None = None

    # Gathered from the whole subtree.
    usage = Usage()
    spoken = False
    peak_buffered_bytes = chunks_dropped = repeated_after_reconnect = 0

    def __init__(self, runnable: Runnable[Any, Any], name: str, parent: Run | None, edge: Edge) -> None:
        self.runnable = runnable
        self.name = name
        self.parent = parent
        self.edge = edge
        self.kind = "model" if edge == "model" else runnable.kind
        self.meter = Meter()
        #: The value of an output with no items. A remote target learns it only as it ends.
        self.empty = runnable.empty
        self.queues: list[Channel[Any]] = []
        #: What handlers may want to know beyond the payload, such as the model or a policy's verdict.
        self.facts: dict[str, Any] = {}
        if parent is None:
            self.path: Path = (name,)
            #: The outermost run, and the nearest that a user's code called. Either may be this one.
            self.root: Run = self
            self.call: Run = self
            self.now: Callable[[], float] = trio.lowlevel.current_clock().current_time
        else:
            self._inherit(parent)
        self.started_at = self.now()

    def _inherit(self, parent: Run) -> None:
        if len(parent.path) >= MAX_DEPTH:
            raise LimitExceeded(f"runs are nested more than {MAX_DEPTH} deep, at {self.name!r}")
        edge = self.edge
        self.path = (*parent.path, self.name)
        self.root = parent.root
        self.call = self if edge == "call" else parent.call
        self.now = parent.now
        self.context = parent.context
        self.limits = parent.limits
        self.guards = parent.guards
        self.subscriptions = parent.subscriptions
        self.event_queues = parent.event_queues
        self.switchboard = parent.switchboard
        if parent.writes_json and edge in ("branch", "transformation", "node"):
            self.writes_json = True
        is_child = edge == "reasoning" or edge == "validator" or edge == "transformation" or edge == "branch"
        self.role = edge if is_child and parent.role == "model" else parent.role  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<run of {self.label}>"

    @cached_property
    def id(self) -> str:
        return str(uuid4())

    @property
    def label(self) -> str:
        return "/".join(self.path)

    def lineage(self) -> list[Run]:
        """This run, and then its ancestors from the nearest."""
        runs = [self]
        while (parent := runs[-1].parent) is not None:
            runs.append(parent)
        return runs

    async def emit(self, event: Event) -> None:
        for queue in [queue for queue in self.event_queues if queue.put(event)]:
            await queue.pause()

    def add_usage(self, usage: Usage) -> None:
        for run in self.lineage():
            run.usage = usage if run.usage is Run.usage else run.usage + usage

    def note_spoken(self) -> None:
        for run in self.lineage():
            run.spoken = True

    def note_first_chunk(self) -> None:
        now = self.now()
        for run in self.lineage():
            if run.first_chunk_at is None:
                run.first_chunk_at = now

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.ended_at = self.now()
        if (parent := self.parent) is not None:
            peak, dropped = self._queue_totals()
            parent.peak_buffered_bytes = max(parent.peak_buffered_bytes, peak)
            parent.chunks_dropped += dropped
            parent.repeated_after_reconnect += self.repeated_after_reconnect

    def forget(self, queue: Channel[Any]) -> None:
        peak, dropped = queue.peak_and_dropped()
        self.peak_buffered_bytes = max(self.peak_buffered_bytes, peak)
        self.chunks_dropped += dropped
        self.queues.remove(queue)

    def _queue_totals(self) -> tuple[int, int]:
        peak, dropped = self.peak_buffered_bytes, self.chunks_dropped
        for queue in self.queues:
            most, lost = queue.peak_and_dropped()
            peak, dropped = max(peak, most), dropped + lost
        return peak, dropped

    def metrics(self) -> Metrics:
        def since_start(moment: float | None) -> float | None:
            return None if moment is None else moment - self.started_at

        safe_at = self.meter.first_at
        latency = None
        if self.outcome == "cancelled" and self.ended_at is not None:
            asked = [run.stop_asked_at for run in self.lineage() if run.stop_asked_at is not None]
            latency = self.ended_at - min([*asked, self.ended_at])
        peak, dropped = self._queue_totals()
        return Metrics(
            time_to_first_chunk=since_start(safe_at if self.first_chunk_at is None else self.first_chunk_at),
            time_to_first_safe_byte=since_start(safe_at),
            time_to_last_byte=since_start(self.ended_at)
            if self.outcome == "finished" and safe_at is not None
            else None,
            cancellation_latency=latency,
            chunks=self.meter.count,
            peak_buffered_bytes=peak,
            chunks_dropped=dropped,
            error_after_first_byte=self.outcome == "failed" and safe_at is not None,
            repeated_after_reconnect=self.repeated_after_reconnect,
        )

    def partial_result(self) -> Result | None:
        """The result up to a failure, unless it was too large to keep."""
        try:
            result = self.result()
        except LimitExceeded:
            return None
        return evolve(
            result, metrics=evolve(result.metrics, error_after_first_byte=self.meter.first_at is not None)
        )

    def result(self) -> Result:
        """The result so far, with the usage and metrics of this run's whole subtree."""
        result = self.transcript() if self.transcript else Result()
        return evolve(result, total_usage=self.usage, metrics=self.metrics())
