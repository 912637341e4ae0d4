import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from hosepipe import Pipe
from hosepipe.testing import Scripted
from hosepipe.tracing import BatchExport, OpenTelemetry

CALLS, SPANS = 50, 100


class Exporter(SpanExporter):
    def __init__(self, send):
        self._send = send
        self.sent = 0

    def export(self, spans):
        if self._send() is False:
            return SpanExportResult.FAILURE
        self.sent += len(spans)
        return SpanExportResult.SUCCESS


async def answer_all(export):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(export)
    pipe, handler = Pipe(Scripted("a b")), OpenTelemetry(tracer_provider=provider)
    assert [await pipe.invoke("hi", handlers=[handler]) for _ in range(CALLS)] == ["a b"] * CALLS


async def test_a_hung_exporter_holds_up_no_call_and_few_spans():
    back = threading.Event()
    exporter = Exporter(lambda: back.wait(60))
    export = BatchExport(exporter, capacity=8)
    await answer_all(export)
    assert exporter.sent == 0 and export.lost >= SPANS - 8 - 2  # A queue, and the batch that is stuck.
    back.set()
    export.shutdown()
    assert exporter.sent == SPANS - export.lost >= 8


@pytest.mark.parametrize(
    ("send", "lost"), [(lambda: 1 / 0, SPANS), (lambda: False, SPANS), (lambda: True, 0)]
)
async def test_spans_that_an_exporter_fails_to_send_are_counted(send, lost):
    exporter = Exporter(send)
    export = BatchExport(exporter)
    await answer_all(export)
    export.shutdown()
    assert (export.lost, exporter.sent) == (lost, SPANS - lost)
