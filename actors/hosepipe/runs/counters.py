"""The part of a run that changes: its timings, counts and outcome."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import trio

from ..events import Metrics, Outcome, Usage
from ..streams import Channel, Meter

_NO_USAGE = Usage()


class RunCounters:
    """What has been measured of one run. Usage, losses and the first chunk count for its ancestors too."""

    outcome: Outcome | None = None
    usage = _NO_USAGE
    #: Whether any run in its subtree has sent text to the router.
    has_published = False
    repeated_after_reconnect = 0
    #: The facts of the run's latest attempt at a model call.
    model_facts: dict[str, Any] | None = None
    _first_chunk_at: float | None = None
    _stop_asked_at: float | None = None
    ended_at: float | None = None
    _peak_bytes = _dropped = 0

    def __init__(self, parent: RunCounters | None) -> None:
        self._parent = parent
        self.started_at = trio.current_time()
        #: Counts the run's output.
        self.meter = Meter()
        #: The channels that the run fills or reads, in the order of their making.
        self.channels: dict[Channel[Any], None] = {}

    def _and_ancestors(self) -> Iterator[RunCounters]:
        counters: RunCounters | None = self
        while counters is not None:
            yield counters
            counters = counters._parent

    def add_channel(self, channel: Channel[Any]) -> None:
        """Include `channel` in the run's metrics."""
        self.channels[channel] = None

    def remove_channel(self, channel: Channel[Any]) -> None:
        """Forget `channel`, but keep its peak."""
        self._peak_bytes = max(self._peak_bytes, channel.peak_bytes)
        del self.channels[channel]

    def add_usage(self, usage: Usage) -> None:
        """Count tokens for this run and its ancestors."""
        for counters in self._and_ancestors():
            counters.usage = usage if counters.usage is _NO_USAGE else counters.usage + usage

    def add_dropped(self, count: int) -> None:
        """Count lost chunks for this run and its ancestors."""
        for counters in self._and_ancestors():
            counters._dropped += count

    def note_published(self) -> None:
        """Set `has_published` on this run and its ancestors."""
        for counters in self._and_ancestors():
            counters.has_published = True

    def note_first_chunk(self) -> None:
        """Record that a model has sent something, for this run and each ancestor that has yet to see that."""
        now = trio.current_time()
        for counters in self._and_ancestors():
            if counters._first_chunk_at is None:
                counters._first_chunk_at = now

    def note_stop_asked(self) -> None:
        """Record when a stop was first asked for."""
        if self._stop_asked_at is None:
            self._stop_asked_at = trio.current_time()

    def end(self, outcome: Outcome) -> None:
        """Record the outcome and the time."""
        self.outcome, self.ended_at = outcome, trio.current_time()
        if (parent := self._parent) is not None:
            parent._peak_bytes = max(parent._peak_bytes, self._peak())
            parent.repeated_after_reconnect += self.repeated_after_reconnect

    def _peak(self) -> int:
        return max([self._peak_bytes, *[channel.peak_bytes for channel in self.channels]])

    def metrics(self) -> Metrics:
        """Return the run's metrics as they stand."""

        def since_start(moment: float | None) -> float | None:
            return None if moment is None else moment - self.started_at

        output_at, latency = self.meter.first_at, None
        if self.outcome == "cancelled" and self.ended_at is not None:
            asked = [one._stop_asked_at for one in self._and_ancestors() if one._stop_asked_at is not None]
            latency = self.ended_at - min([*asked, self.ended_at])
        is_complete = self.outcome == "finished" and output_at is not None
        return Metrics(
            time_to_first_chunk=since_start(
                output_at if self._first_chunk_at is None else self._first_chunk_at
            ),
            time_to_first_safe_byte=since_start(output_at),
            time_to_last_byte=since_start(self.ended_at if is_complete else None),
            cancellation_latency=latency,
            chunks=self.meter.count,
            peak_buffered_bytes=self._peak(),
            chunks_dropped=self._dropped,
            error_after_first_byte=self.outcome == "failed" and output_at is not None,
            repeated_after_reconnect=self.repeated_after_reconnect,
        )
