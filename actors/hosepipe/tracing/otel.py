"""A handler that turns runs into OpenTelemetry spans and histograms. All its hooks run in the run's own task."""

from __future__ import annotations

import secrets
from typing import Any

from attrs import define
from opentelemetry import context, metrics, trace

from ..errors import ConfigurationError
from ..runs import STREAMS_IN, Handler, RunInfo
from . import conventions as names
from .payloads import Payload, Redactor, check_redactor
from .record import RunRecord, record_of

_SHORTEST_KEY = 16
#: One for the process, so that all its handlers give equal text the same hash.
_RANDOM_KEY = secrets.token_bytes(32)


@define
class _Open:
    """A span that has yet to end. It has no payloads if it is a model call's, was not sampled or never began."""

    span: trace.Span
    token: Any
    input: Payload | None = None
    output: Payload | None = None


class OpenTelemetry(Handler):
    """One span for each run, node, model call and tool, under the caller's span.

    The providers default to the global ones. Give every process the same secret `hash_key` to compare
    hashes between them. `capture_payloads` records inputs and outputs as `redactor` leaves them.
    """

    model_calls = True

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        hash_key: bytes = _RANDOM_KEY,
        capture_payloads: bool = False,
        redactor: Redactor | None = None,
    ) -> None:
        if not isinstance(hash_key, bytes) or len(hash_key) < _SHORTEST_KEY:
            raise ConfigurationError(f"hash_key is at least {_SHORTEST_KEY} secret bytes")
        if capture_payloads:
            check_redactor(redactor)
        self._key = hash_key
        self._redactor = redactor if capture_payloads else None
        self._tracer = trace.get_tracer("hosepipe", None, tracer_provider, names.SCHEMA_URL)
        meter = metrics.get_meter("hosepipe", "", meter_provider, names.SCHEMA_URL)
        wanted = {one.name: one for one in (*names.MODEL_HISTOGRAMS, *names.RUN_HISTOGRAMS)}
        self._histograms = {
            name: meter.create_histogram(name, one.unit, explicit_bucket_boundaries_advisory=one.buckets)
            for name, one in wanted.items()
        }
        self._drops = meter.create_counter(names.PAYLOAD_DROPPED, "{payload}")
        self._contexts: dict[str, context.Context] = {}
        #: How many payloads were to be captured, and were not.
        self.payloads_dropped = 0

    def on_begin(self, info: RunInfo) -> None:
        # A graph's node may be started from the task of the node before it, so only a call made by the
        # user's own code goes by the current context.
        parent = None if info.edge == "call" else self._contexts.get(info.parent or "")
        span = self._start_span(info, parent)
        inside = self._contexts[info.run_id] = trace.set_span_in_context(span, parent)
        opened = info.state[_Open] = _Open(span, context.attach(inside))
        if span.is_recording() and info.kind != "model":
            opened.output = Payload(self._key, keep=self._redactor is not None)
            if info.mode in STREAMS_IN:
                # A run may stop reading its input anywhere, also in the middle of a secret.
                opened.input = Payload(self._key, keep=False)

    def _start_span(self, info: RunInfo, parent: context.Context | None) -> trace.Span:
        kind, is_model = names.KINDS.get(info.kind, names.OTHER_KIND), info.kind == "model"
        name = info.facts["model"] if is_model else info.name
        attributes = {names.PROVIDER: info.facts["vendor"]} if is_model else {}
        if kind.operation and kind.name_attribute:
            attributes |= {names.OPERATION: kind.operation, kind.name_attribute: name}
        span_kind = trace.SpanKind.CLIENT if info.kind in ("model", "remote") else trace.SpanKind.INTERNAL
        return self._tracer.start_span(f"{kind.operation or info.kind} {name}", parent, span_kind, attributes)

    def on_start(self, info: RunInfo, value: Any) -> None:
        if (opened := info.state.get(_Open)) and opened.output:
            opened.input = Payload(self._key, opened.output.keep)
            (opened.input.add_prompt if info.kind == "pipe" else opened.input.add)(value)

    def on_input_item(self, info: RunInfo, item: Any) -> None:
        if (opened := info.state.get(_Open)) and opened.input:
            opened.input.add(item)

    def on_output_item(self, info: RunInfo, item: Any) -> None:
        if (opened := info.state.get(_Open)) and opened.output:
            opened.output.add(item)

    def on_end(self, info: RunInfo, value: Any) -> None:
        self.on_output_item(info, value)

    def on_finish(self, info: RunInfo) -> None:
        opened: _Open | None = info.state.pop(_Open, None)
        if opened is None:
            return
        del self._contexts[info.run_id]
        try:
            run = record_of(info)
            self._measure(run)
            if opened.span.is_recording():
                opened.span.set_attributes(names.span_attributes(run) | self._payloads(run, opened))
                if run.kind != "model" and isinstance(info.context, str | int):
                    caller = Payload(self._key, keep=False)
                    caller.add(info.context)
                    opened.span.set_attribute(names.CALLER_HASH, caller.hash or "")
                if run.error_type:
                    opened.span.set_status(trace.StatusCode.ERROR)
        finally:
            context.detach(opened.token)
            opened.span.end()

    def _measure(self, run: RunRecord) -> None:
        labels = names.histogram_labels(run)
        for histogram in names.MODEL_HISTOGRAMS if run.kind == "model" else names.RUN_HISTOGRAMS:
            if (value := histogram.value(run)) is not None:
                self._histograms[histogram.name].record(value, {**labels, **histogram.labels})

    def _payloads(self, run: RunRecord, opened: _Open) -> dict[str, Any]:
        if not (opened.input and opened.output):
            return {}
        kind = names.KINDS.get(run.kind, names.OTHER_KIND)
        attributes = {
            names.INPUT_SIZE: opened.input.size,
            names.INPUT_HASH: opened.input.hash,
            names.OUTPUT_SIZE: opened.output.size,
            names.OUTPUT_HASH: opened.output.hash,
        }
        drops: list[str] = []
        if opened.input.keep:
            attributes[kind.input_attribute] = self._capture(run, opened.input, drops)
        if opened.output.keep and run.outcome == "finished":
            attributes[kind.output_attribute] = self._capture(run, opened.output, drops)
        elif opened.output.keep and opened.output.size:
            drops.append("unfinished")
        for reason in drops:
            self.payloads_dropped += 1
            self._drops.add(1, {names.PAYLOAD_DROPPED: reason})
        known = {name: value for name, value in attributes.items() if value is not None}
        return known | ({names.PAYLOAD_DROPPED: drops} if drops else {})

    def _capture(self, run: RunRecord, payload: Payload, drops: list[str]) -> str | None:
        assert self._redactor is not None
        if not payload.is_whole:
            drops.append("unreadable" if payload.size is None else "too_long")
            return None
        try:
            return (payload.messages if run.kind == "pipe" else payload.text)(self._redactor)
        except Exception:
            drops.append("redactor_failed")  # It is not logged: its message may quote the payload.
            return None
