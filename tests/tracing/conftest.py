import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hosepipe.tracing import OpenTelemetry


class Backend:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self._traces = TracerProvider(shutdown_on_exit=False)
        self._traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = self._traces.get_tracer("test")

    def handler(self, **options):
        return OpenTelemetry(tracer_provider=self._traces, meter_provider=self._meters, **options)

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def span(self, name):
        (span,) = [span for span in self.spans if span.name == name]
        return span

    def parents(self):
        """Each span's name with its parent's, in order of name."""
        names = {span.context.span_id: span.name for span in self.spans}
        return sorted((span.name, names[span.parent.span_id] if span.parent else "") for span in self.spans)

    def points(self):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for metric in scope.metrics}

    def everything(self):
        return "".join(span.to_json() for span in self.spans) + self._reader.get_metrics_data().to_json()


@pytest.fixture
def backend(caplog):
    yield Backend()
    # The SDK only logs a span that ends twice, a bad attribute or a context that is left out of turn.
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert [message for message in logged if not message.startswith("the tool ")] == []
