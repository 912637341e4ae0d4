"""Who hears a run's text. Propagation is a walk up the tree of runs, redone when a registration changes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..events import Role, TextDelta, to_text
from ..streams import TURN, Channel, Fanout, Meter, Sink, room_in
from .callbacks import Chunk, Listener, distinct, edition
from .lanes import Lane

if TYPE_CHECKING:
    from .observers import Observers
    from .run import Run


class Switchboard:
    """Gives each callback one lane for a whole call, so that it is never re-entered."""

    def __init__(self, root: Run, observers: Observers) -> None:
        self._root = root
        self._observers = observers
        self._lanes: dict[object, Lane] = {}
        self._used: dict[Run, set[Lane]] = {}

    def connect(self, listeners: Iterable[Listener], speaker: Run) -> dict[Lane, list[Listener]]:
        """`listeners` are distinct."""
        audience: dict[Lane, list[Listener]] = {}
        for listener in listeners:
            lane = self._lanes.get(listener.key)
            if lane is None:
                shared = listener.key if listener.group.concurrent else listener.group
                lane = self._lanes.get(shared) or Lane(listener, self._root, self._observers)
                self._lanes[listener.key] = self._lanes[shared] = lane
                lane.keys.update((listener.key, shared))
            audience.setdefault(lane, []).append(listener)
        if audience and speaker.call.outcome is None:
            self._used.setdefault(speaker.call, set()).update(audience)
            for lane in audience:
                lane.calls.add(speaker.call)
        return audience

    async def flush(self, call: Run) -> None:
        """Wait until the callbacks have heard a nested call, as they would have if it stood alone."""
        for lane in list(self._used.get(call, ())):
            await lane.flush(call)

    def release(self, call: Run) -> None:
        """End the lanes that only this nested call needed, so that a long run does not collect them."""
        for lane in self._used.pop(call, ()):
            lane.calls.discard(call)
            if not lane.calls and lane.retire():
                for key in lane.keys:
                    del self._lanes[key]


def _reachable(run: Run, thinking: bool) -> Iterable[Listener]:
    """The registrations that reach `run` through their gates, outermost first."""
    if not run.runnable.callbacks.enabled:
        return ()
    found: list[Listener] = []
    per_call: list[Listener] = []
    through_reasoning, through_child = thinking, False
    ancestor: Run | None = run
    while ancestor is not None:
        if listeners := ancestor.runnable.callbacks.listeners:
            found[:0] = [
                listener
                for listener in listeners
                if (listener.group.propagate_to_reasoning or not through_reasoning)
                and (listener.group.propagate_to_children or not through_child)
            ]
        per_call += ancestor.answer_listeners
        if ancestor.edge == "tool" or (
            ancestor.edge == "call" and ancestor.parent and ancestor.parent.kind == "pipe"
        ):
            break  # What is written inside a tool or a `system` function is no part of the answer.
        through_reasoning |= ancestor.edge == "reasoning"
        through_child |= ancestor.edge in ("validator", "transformation", "branch")
        ancestor = ancestor.parent
    return distinct(found, but=per_call)


class Voice(Fanout[str]):
    """A sink for one run's text: it goes to the callbacks that may hear it, to `events`, and then `onward`."""

    def __init__(
        self, run: Run, onward: Sink[str] | None = None, meter: Meter | None = None, *, thinking: bool = False
    ) -> None:
        super().__init__(())
        self.run = run
        self.path = run.path
        self.role: Role = "reasoning" if thinking else run.role
        #: Every lane that has been sent this voice's chunks.
        self.lanes: set[Lane] = set()
        self._thinking = thinking
        self._onward: Any = onward
        self._meter = meter or Meter()
        self._events = run.event_queues
        self._edition = -1
        self._audience: dict[Lane, list[Listener]] = {}
        self._channels: list[Channel[Chunk]] = []

    def audience(self) -> dict[Lane, list[Listener]]:
        if self._edition != edition.number:
            self._edition = edition.number
            self._audience = self._connect()
            self._channels = [lane.channel for lane in self._audience]
            self.lanes.update(self._audience)
        return self._audience

    def _connect(self) -> dict[Lane, list[Listener]]:
        self.run.note_spoken()
        return self.run.switchboard.connect(_reachable(self.run, self._thinking), self.run)

    def put(self, text: str) -> bool:
        meter = self._meter
        meter.count += 1
        if self._edition != edition.number:
            meter.mark()
            self.audience()
        if self._channels:
            chunk = Chunk(text)
            chunk._source = self
            for channel in self._channels:
                if channel.put(chunk):
                    self.due.append(channel)
        if self._events:
            event = TextDelta(self.path, self.role, text)
            self.due += [queue for queue in self._events if queue.put(event)]
        if self._onward is not None and self._onward.put(text):
            self.due.append(self._onward)
        # With no queue to fill, only the count makes the writer yield.
        return True if self.due else not meter.count % TURN

    def room(self) -> int:
        if self._events or self._edition != edition.number:
            return 0
        return room_in(self._channels if self._onward is None else [self._onward, *self._channels])

    def put_all(self, texts: list[str]) -> bool:
        if not (texts := list(filter(None, texts))):
            return False
        if self._edition != edition.number:
            return max(map(self.put, texts))
        self._meter.count += len(texts)
        self.due = [self._onward] if self._onward is not None and self._onward.put_all(texts) else []
        if self._channels:
            chunks = list(map(Chunk, texts))
            for chunk in chunks:
                chunk._source = self
            self.due += [channel for channel in self._channels if channel.put_all(chunks)]
        return bool(self.due)


class AnswerVoice(Voice):
    """A sink that speaks a call's final answer to the `callbacks=` of that call alone."""

    def __init__(self, run: Run, observers: Observers) -> None:
        super().__init__(run)
        self.role = "model"
        self._events = ()
        self._switchboard = Switchboard(run, observers)

    def _connect(self) -> dict[Lane, list[Listener]]:
        return self._switchboard.connect(distinct(self.run.answer_listeners), self.run)

    def put(self, item: Any) -> bool:
        try:
            text = item if isinstance(item, str) else to_text(item)
        except Exception:
            text = str(item)  # It has no JSON form.
        return Voice.put(self, text) if text else False
