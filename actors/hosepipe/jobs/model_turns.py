"""A model's turns in a job. They are recorded as the provider's deltas, so a replay takes the same way."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import Any

import trio
from attrs import Factory, define, evolve

from ..events import CallMetadata
from ..models import Delta, Fallback, Limited, Model, ModelCall, Progress, Report, Request, ToolDelta
from ..streams import Sink, too_large
from .activity import Activity
from .declared import NO_CLASSES
from .place import Place
from .supervisor import Supervisor
from .values import encode


async def record_turn(
    job: Supervisor, activity: Activity, place: Place, call: ModelCall, model: Model
) -> None:
    """Have `model` answer `call`, and commit its turn at `place`."""
    if job.is_closing:
        await job.park(activity)
    recorder = _DrainingRecorder(job, call, lambda: place.add("text", output=job.output_count))
    call.intercept, job.model_calls[recorder] = recorder.begin_attempt, None
    try:
        await call.complete(model.attempt)
    finally:
        del job.model_calls[recorder]
    place.add("end", **encode(recorder.turn(), NO_CLASSES, f"the model's turn in {call.run.label!r}"))
    await job.commit(activity)


async def replay_turn(call: ModelCall, record: dict[str, Any]) -> None:
    """Answer `call` from the decoded record of a turn."""
    vendor, name, origin = record["provider"]
    await call.read(_RecordedTurn(vendor, name, origin, record["deltas"], record["complete"]))
    for usage in record["failed_usage"]:
        call.run.counters.add_usage(usage)


def origins_of(model: Model) -> list[str]:
    """Return the name of each provider that may answer for `model`."""
    if isinstance(model, Fallback):
        return [origin for one in model.models for origin in origins_of(one)]
    return origins_of(model.provider) if isinstance(model, Limited) else [getattr(model, "origin", "")]


async def record_guard_turn(job: Supervisor, request: str, call: ModelCall, model: Model) -> None:
    """Have `model` answer a guard's `call`, and put its turn in the next commit."""
    recorder = _TurnRecorder(call)
    call.intercept = recorder.begin_attempt
    await call.complete(model.attempt)
    job.writer.add(
        "guard_turn", request=request, **encode(recorder.turn(), NO_CLASSES, "a guard's model turn")
    )


async def replay_guard_turn(call: ModelCall, record: dict[str, Any]) -> None:
    """Answer a guard's `call` from a record. It reports no tokens, which handlers would count again."""
    deltas = [evolve(one, usage=None) if isinstance(one, Report) else one for one in record["deltas"]]
    await replay_turn(call, {**record, "deltas": deltas, "failed_usage": []})


class _TurnRecorder:
    """Stands before the sink of a model call's deltas, and keeps those of the latest attempt."""

    def __init__(self, call: ModelCall, on_first_text: Callable[[], None] | None = None) -> None:
        self._call, self._on_first_text = call, on_first_text

    def begin_attempt(self, sink: Sink[Delta]) -> Sink[Delta]:
        self._sink = sink
        self._deltas: list[Delta] = []
        self._room = self._call.run.limits.value_bytes
        return self

    def put(self, delta: Delta) -> bool:
        if isinstance(delta, str):
            self._room -= len(delta)
            if self._room < 0:
                raise too_large(self._call.run.limits.value_bytes)
            if self._on_first_text is not None:
                self._on_first_text()
                self._on_first_text = None
        if delta != "" and not isinstance(delta, Progress):
            self._deltas.append(delta)
        return self._sink.put(delta)

    async def pause(self) -> None:
        await self._sink.pause()

    def turn(self) -> dict[str, Any]:
        """Return the fields of the record for the finished call."""
        call = self._call
        # The assembler invents the ids that a provider leaves out, and must not invent others in a replay.
        ids = call.assembler.call_ids()
        deltas = [
            evolve(one, id=ids[one.index]) if isinstance(one, ToolDelta) else one for one in self._deltas
        ]
        provider = call.provider
        assert provider is not None
        return {
            "provider": [provider.vendor, provider.model, provider.origin],
            "deltas": [*deltas, Report(latency_ms=call.assembler.metadata().latency_ms)],
            "complete": not call.is_incomplete(),
            "failed_usage": [usage for usage, _ in call.costs[:-1]],
        }


class _DrainingRecorder(_TurnRecorder):
    """Ahead of a pause, it does not wait for the text's readers, which may be waiting for an answer."""

    def __init__(self, job: Supervisor, call: ModelCall, on_first_text: Callable[[], None]) -> None:
        super().__init__(call, on_first_text)
        self._job = job

    async def pause(self) -> None:
        if self._job.is_draining:
            await trio.lowlevel.checkpoint()
            return
        try:
            with trio.CancelScope() as self._job.model_calls[self]:
                await super().pause()
        finally:
            self._job.model_calls[self] = None


@define
class _RecordedTurn:
    """A provider that gives the deltas of a record."""

    vendor: str
    model: str
    origin: str
    deltas: list[Delta]
    is_complete: bool
    facts: dict[str, Any] = Factory(dict)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        for delta in self.deltas:
            yield delta

    def stopped_as_asked(self, request: Request, metadata: CallMetadata) -> bool:
        return self.is_complete
