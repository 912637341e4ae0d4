"""The one way out of a run, for text, events, values and errors. It applies guards, and then delivers.

Work inside a run passes real data around. A run's own guards apply to all that leaves it, and the guards
of its ancestors apply as well to whatever observers are shown.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

import attrs

from ..errors import HosepipeError
from ..events import Event, Finished, Outcome, Result, Role, Started, TextDelta, to_text
from ..guards import Boundary, GuardSpec, GuardStream, guard_error, guard_value
from ..streams import Channel, Fanout, Meter, Sink
from .callbacks import Listener, distinct, registry_version
from .chunks import Chunk
from .context import RunContext, current
from .guarding import GuardedSink, judge
from .results import with_answer
from .subscribers import CallbackWorkers
from .workers import CallbackWorker

T = TypeVar("T")

WITHHELD = "[withheld by a guard]"

#: The fields of an event that say which run it is about, and so hold none of the run's data.
_ADDRESS_FIELDS = ("path", "run_id")


class Router:
    """Applies guards to one run's text, events, values and errors, and delivers them."""

    def __init__(self, run: RunContext) -> None:
        self._run = run

    def open_text(
        self, output: Sink[str] | None = None, meter: Meter | None = None, role: Role | None = None
    ) -> TextRoute:
        """Open the way for a run's text to its callbacks, its events and `output`.

        Args:
            output: Also gets the text, after only the run's own guards.
            meter: Counts the chunks that `output` gets.
            role: The role of the chunks, if it is not the run's.
        """
        run = self._run
        guard = partial(GuardedSink, run, has_boundaries=run.kind == "pipe")
        if run.all_guards == run.guards:
            publisher = TextPublisher(run, output, meter, role)
            guarded = [guard(run.guards, publisher)] if run.guards else []
            return TextRoute(publisher, guarded[0] if guarded else publisher, guarded)
        publisher = TextPublisher(run, None, None, role)
        guarded = [guard(run.all_guards, publisher)]
        own: Sink[str] = Metered(output, meter)
        if run.guards:
            guarded.insert(0, own := guard(run.guards, own))
        return TextRoute(publisher, Fanout([guarded[-1], own]), guarded)

    def open_call_callbacks(self, workers: CallbackWorkers) -> TextRoute:
        """Open the way for a call's output to the `callbacks=` of that call alone."""
        publisher = _CallPublisher(self._run, workers)
        sink = self.for_observers(publisher)
        return TextRoute(publisher, sink, [sink] if isinstance(sink, GuardedSink) else [])

    async def emit(self, event: Event) -> None:
        """Guard an event, and deliver it to every reader of the run's events."""
        run = self._run
        if not run.subscribers.event_channels:
            return
        payload = {}
        if run.all_guards:
            names = [field.name for field in attrs.fields(type(event)) if field.name not in _ADDRESS_FIELDS]
            values = await judge(
                run, guard_value(self._across_turns(run.all_guards), [getattr(event, name) for name in names])
            )
            payload = dict(zip(names, values, strict=True))
        await self._deliver(attrs.evolve(event, run_id=event.run_id or run.id, **payload))

    async def emit_started(self) -> None:
        """Deliver `Started`, and wait for room."""
        run = self._run
        await self._deliver(Started(run.path, run.kind, run_id=run.id, parent_id=run.parent_id))

    async def emit_finished(self, outcome: Outcome, result: Result | None) -> None:
        """Deliver `Finished` without waiting for room, so that it also works in a cancelled run."""
        run = self._run
        shown = await self.shown(result)
        event = Finished(run.path, outcome, None if shown is WITHHELD else shown, run_id=run.id)
        for channel in run.subscribers.event_channels:
            channel.put(event)

    async def _deliver(self, event: Event) -> None:
        for channel in [channel for channel in self._run.subscribers.event_channels if channel.put(event)]:
            await channel.pause()

    async def outgoing(self, value: T) -> T:
        """Return `value` as it may leave the run, after the run's own guards. Raises `GuardRejected`."""
        run = self._run
        return await judge(run, guard_value(self._across_turns(run.guards), value)) if run.guards else value

    async def outgoing_error(self, error: Exception) -> Exception:
        """Return `error`, or a copy of it, as it may leave the run."""
        run = self._run
        return await judge(run, guard_error(self._across_turns(run.guards), error)) if run.guards else error

    async def shown(self, value: Any) -> Any:
        """Return a run's input or output as observers may see it, or `WITHHELD` if a guard refuses it."""
        run = self._run
        if not run.outer_guards or value is None:
            return value
        try:
            return await judge(run, guard_value(self._across_turns(run.outer_guards), value))
        except Exception:
            return WITHHELD

    async def shown_whole(self, value: Any) -> Any:
        """Like `shown`, for a value from inside the run, which has yet to pass the run's own guards."""
        run = self._run
        try:
            return await judge(run, guard_value(run.all_guards, value)) if run.all_guards else value
        except Exception:
            return WITHHELD

    async def shown_error(self, error: Exception) -> Exception:
        """Return an error that has left the run, or a copy of it, as observers and logs may see it."""
        run = self._run
        if not run.outer_guards:
            return error
        shown = await judge(run, guard_error(self._across_turns(run.outer_guards), error))
        if isinstance(shown, HosepipeError) and shown.partial is not None:
            so_far = await self._shown_unfinished(shown.partial)
            original, shown = shown, type(shown).__new__(type(shown), *shown.args)
            vars(shown).update(vars(original), partial=so_far)
            shown.with_traceback(original.__traceback__)
        return shown

    def for_observers(self, sink: Sink[Any]) -> Sink[Any]:
        """Return a sink that puts a run's input or output in `sink` as observers may see it."""
        run = self._run
        return GuardedSink(run, run.outer_guards, sink, WITHHELD) if run.outer_guards else sink

    async def _shown_unfinished(self, result: Result) -> Result | None:
        """Guard the result of a failed run. Its text may end in half a secret, so what guards hold is left out."""
        run, texts = self._run, []
        try:
            for text in (result.text, result.reasoning):
                released = GuardStream(self._across_turns(run.outer_guards)).feed(text)
                texts.append(released if isinstance(released, str) else await judge(run, released))
        except Exception:
            return None
        shown = await self.shown(attrs.evolve(with_answer(result, texts[0]), reasoning=texts[1]))
        return shown if isinstance(shown, Result) else None

    def _across_turns(self, guards: tuple[GuardSpec, ...]) -> tuple[GuardSpec, ...]:
        """Return `guards`, made to read across the ends of the turns that there have been so far."""
        return (self._run.turn_ends, *guards) if self._run.turn_ends else guards


@attrs.frozen
class TextRoute:
    """The way out for one text. Write it to `sink`, and call `finish` at its end."""

    publisher: TextPublisher
    sink: Sink[str]
    #: The sinks that apply guards on the way. If the run has guards of its own, the first applies those.
    guarded: list[GuardedSink]

    async def finish(self) -> None:
        """Release what the guards are holding. Raises `GuardRejected` if they refuse it."""
        for sink in self.guarded:
            await sink.finish()


class Metered(Fanout[Any]):
    """A sink that counts items, and passes them on to `output` if there is one."""

    def __init__(self, output: Sink[Any] | None, meter: Meter | None) -> None:
        super().__init__([] if output is None else [output])
        self._meter = meter or Meter()

    def put(self, item: Any) -> bool:
        if isinstance(item, Boundary) and not (item := str(item)):
            return False
        self._meter.mark()
        self._meter.count += 1
        return super().put(item)


class TextPublisher(Fanout[str]):
    """Puts each piece of guarded text in the channels of the callbacks that may hear it, of events and of
    the run's output."""

    def __init__(
        self, run: RunContext, output: Sink[str] | None, meter: Meter | None, role: Role | None
    ) -> None:
        super().__init__()
        self.path, self.run_id, self.role = run.path, run.id, role or run.role
        self.workers_used: set[CallbackWorker] = set()
        self._run, self._output, self._meter = run, output, meter or Meter()
        self._is_thinking = role == "reasoning"
        self._event_channels = run.subscribers.event_channels
        self._version, self._is_muted = -1, False
        self._subscribers: dict[CallbackWorker, list[Listener]] = {}
        self._callback_channels: list[Channel[Chunk]] = []

    def put(self, text: str) -> bool:
        self._meter.count += 1
        if self._version != registry_version.number:
            self._meter.mark()
            self.listeners_by_worker()
        if self._callback_channels:
            chunk = Chunk(text)
            chunk._source = self
            for callback_channel in self._callback_channels:
                if callback_channel.put(chunk):
                    self.full[callback_channel] = None
        if self._event_channels:
            event = TextDelta(self.path, self.role, text, run_id=self.run_id)
            for channel in self._event_channels:
                if channel.put(event):
                    self.full[channel] = None
        if self._output is not None and self._output.put(text):
            self.full[self._output] = None
        return True if self.full else False  # noqa: SIM210 (quicker than bool(), on every chunk's path)

    @property
    def is_heard(self) -> bool:
        """Whether any callback or reader of events may have been sent its text."""
        return bool(self.workers_used or self._event_channels)

    def listeners_by_worker(self) -> dict[CallbackWorker, list[Listener]]:
        """Return the callbacks that may hear this text, by worker. They are found again after any change."""
        if self._version != registry_version.number:
            self._version = registry_version.number
            self._subscribers = self._find_subscribers()
            self._callback_channels = [] if self._is_muted else [one.channel for one in self._subscribers]
            self.workers_used.update(self._subscribers)
        return self._subscribers

    def mute(self, is_muted: bool) -> None:
        """Keep the text that follows from callbacks and events, or stop doing so. `output` still gets it."""
        self._version, self._is_muted = -1, is_muted
        self._event_channels = () if is_muted else self._run.subscribers.event_channels

    def add_dropped(self, count: int) -> None:
        self._run.counters.add_dropped(count)

    def set_current_run(self) -> None:
        current.set((self._run, None))

    def _find_subscribers(self) -> dict[CallbackWorker, list[Listener]]:
        run = self._run
        run.counters.note_published()
        return run.subscribers.workers.assign(_listeners_of(run, self._is_thinking), run.call_id)


class _CallPublisher(TextPublisher):
    """Publishes a call's output, as text, to the `callbacks=` of that call."""

    def __init__(self, run: RunContext, workers: CallbackWorkers) -> None:
        super().__init__(run, None, None, "model")
        self._workers, self._event_channels = workers, ()

    def _find_subscribers(self) -> dict[CallbackWorker, list[Listener]]:
        return self._workers.assign(distinct(self._run.call_listeners), self._run.id)

    def put(self, item: Any) -> bool:
        try:
            text = item if isinstance(item, str) else to_text(item)
        except Exception:
            text = str(item)  # It has no JSON form.
        return text != "" and super().put(text)


def _listeners_of(run: RunContext, is_thinking: bool) -> Iterable[Listener]:
    """Walk up the tree of runs, and return the callbacks that may hear `run`, outermost first."""
    if not run.callbacks.enabled:
        return ()
    found: list[Listener] = []
    per_call: list[Listener] = []
    through_reasoning, through_child = is_thinking, False
    for step in (run, *run.ancestors()):
        found[:0] = [
            listener
            for listener in step.callbacks.listeners
            if (listener.options.propagate_to_reasoning or not through_reasoning)
            and (listener.options.propagate_to_children or not through_child)
        ]
        per_call += step.call_listeners
        if step.edge == "tool" or (step.edge == "call" and step.parent and step.parent.kind == "pipe"):
            break  # What is written inside a tool or a `system` function is no part of the answer.
        through_reasoning |= step.edge == "reasoning"
        through_child |= step.edge in ("validator", "transformation", "branch")
    return distinct(found, exclude=per_call)
