"""The SDK's batch processor, with a count of the spans that never reached the exporter's destination."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from ..streams import check_positive

_BATCH = 512


class _Tally(SpanExporter):
    """Stands before an exporter, and counts the spans that wait for it and those that it failed to send."""

    def __init__(self, exporter: SpanExporter, capacity: int) -> None:
        self._exporter, self._capacity = exporter, capacity
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)  # The SDK empties its queue there.

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting = self.lost = 0

    def admit(self) -> bool:
        with self._lock:
            has_room = self._waiting < self._capacity
            self._waiting += has_room
            self.lost += not has_room
            return has_room

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with self._lock:
            self._waiting -= len(spans)
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            if result is SpanExportResult.FAILURE:
                with self._lock:
                    self.lost += len(spans)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class BatchExport(BatchSpanProcessor):
    """Exports from the SDK's own thread. At most `capacity` spans wait; any more are dropped."""

    def __init__(self, exporter: SpanExporter, capacity: int = 2048) -> None:
        check_positive("capacity", capacity, whole=True)
        self._tally = _Tally(exporter, capacity)
        super().__init__(self._tally, capacity, max_export_batch_size=min(_BATCH, max(capacity // 4, 1)))

    @property
    def lost(self) -> int:
        """How many spans found the queue full, or were in a batch that the exporter failed to send."""
        return self._tally.lost

    def on_end(self, span: ReadableSpan) -> None:
        if span.context.trace_flags.sampled and self._tally.admit():
            super().on_end(span)
