"""Recording what a finished run gave, and giving it again without running anything."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from attrs import evolve

from ..events import Result, Usage
from ..runs import STREAMS_OUT, Mode, NoItems, ResultSource, RunContext
from ..streams import NO_DEFAULT, Collector, IterableSource, Sink, drive, memory_of, put_value, too_large
from .declared import DeclaredTypes
from .values import Json, Unstorable, encode, reporting_damage

_NO_USAGE = Usage()
_ADVICE = "annotate the function's result with a type that has a JSON form, or use node(f, record=False)"


def encode_output(value: Any, run: RunContext, types: DeclaredTypes) -> Json:
    """Return a run's value, or an item of its stream, as JSON. Raises `Unstorable`."""
    try:
        return encode(value, types, f"the output of {run.label!r}")
    except Unstorable as error:
        raise Unstorable(f"{error}; {_ADVICE}") from None


class ItemRecorder:
    """A sink that keeps a run's items as JSON, up to `Limits.value_bytes`, and passes them on."""

    def __init__(self, sink: Sink[Any], run: RunContext, types: DeclaredTypes) -> None:
        self._sink, self._run, self._types = sink, run, types
        self._room = run.limits.value_bytes
        self.items: list[Json] = []

    def put(self, item: Any) -> bool:
        self._room -= len(item) + 1 if isinstance(item, str) else memory_of(item)
        if self._room < 0:
            raise too_large(self._run.limits.value_bytes)
        self.items.append(item if type(item) is str else encode_output(item, self._run, self._types))
        return self._sink.put(item)

    async def pause(self) -> None:
        await self._sink.pause()


def ended_early(run: RunContext) -> bool:
    """Return whether a pipe gave `run` or `events` an incomplete answer, which `invoke` would refuse.

    Such a pipe is replayed from its model's turns, so that it judges the answer again for each caller.
    """
    result = run.results.get() if run.returns_result and run.results.is_own else None
    return result is not None and result.metadata.stop_reason not in (None, "end_turn", "stop_sequence")


def output_fields(value: Any, items: ItemRecorder | None, run: RunContext, types: DeclaredTypes) -> Json:
    """Return the fields of a record for what `perform` returned, and for the items that it gave."""
    if items is None and not isinstance(value, NoItems):
        return {"value": encode_output(value, run, types)}
    fields: Json = {"items": [] if items is None else items.items}
    if isinstance(value, NoItems) and value.default is not NO_DEFAULT:
        fields["empty"] = encode_output(value.default, run, types)
    return fields


def result_fields(run: RunContext, types: DeclaredTypes) -> Json:
    """Return the fields of a record for what a run has contributed to the results of the runs around it."""
    fields: Json = {}
    if run.counters.usage != _NO_USAGE:
        fields["usage"] = encode(run.counters.usage, types, "its usage")
    if run.counters.has_published:
        fields["published"] = True
    if (result := run.results.get()) is None:
        return fields
    if run.results.is_own:
        fields["result"] = encode_output(result, run, types)
        return fields
    with suppress(Unstorable):  # The pipe that it called may have an `output=` that is not declared out here.
        return fields | {"inner_result": encode(result, types, "a result")}
    return fields | {"inner_result": encode_output(evolve(result, output=None), run, types)}


def restore_results(run: RunContext, record: Json, load: Callable[[Json], Any]) -> None:
    """Do to `run` what the work in `record` did: its usage, its result and its updates of the state."""
    if "usage" in record:
        run.counters.add_usage(load(record["usage"]))
    if "published" in record:
        run.counters.note_published()
    for field, source in (("result", run.results), ("inner_result", ResultSource(run.results))):
        if field in record:
            if not isinstance(result := load(record[field]), Result):
                raise TypeError(f"the field {field} is not a result")
            source.provide(lambda result=result: result)  # type: ignore[misc]
    for name, value in load(record.get("updates", [])):
        run.update(**{name: value})


async def give_output(
    run: RunContext, mode: Mode, out: Any, record: Json, load: Callable[[Json], Any], empty: Any
) -> Any:
    """Give a recorded output as `perform` would in `mode`, which need not be the mode that it was recorded in."""
    nothing = NoItems(load(record["empty"]) if "empty" in record else empty)
    if mode in STREAMS_OUT and "items" in record:
        await drive(IterableSource(load(record["items"])), out, run.meter)
        return nothing
    if "items" in record:
        collector: Collector[Any] = Collector(run.limits)
        for item in load(record["items"]):
            collector.put(item)
        if not collector.items and nothing.default is NO_DEFAULT:
            return nothing
        value = collector.value(nothing.default)
    else:
        with reporting_damage(f"a record of {run.label!r}"):
            value = load(record["value"])
    # A run that has a result of its own also writes its own output, and writes nothing for empty text.
    if out is not None and (value != "" if run.results.is_own else mode in STREAMS_OUT):
        run.meter.mark()
        run.meter.count += 1
        await put_value(out, value, run.limits)
    return nothing if mode in STREAMS_OUT else value
