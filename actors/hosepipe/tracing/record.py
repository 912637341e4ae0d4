"""Plain records of ended runs. They depend on no tracing library, and hold no input or output."""

from __future__ import annotations

from collections import deque
from typing import Any

from attrs import frozen

from ..events import Metrics, Outcome, Path, Usage
from ..runs import Handler, RunInfo
from ..streams import check_positive


@frozen
class RunRecord:
    """A summary of one run that has ended.

    Attributes:
        run_id: The run's id.
        parent_id: The id of the run that started it, or None for the outermost run.
        path: The names of the runs from the outermost one down to this one.
        kind: "pipe", "chat", "graph", "node", "tool", "step", "remote" or "model".
        role: What it does for its parent, such as "validator".
        mode: How it was called: "invoke", "stream", "collect" or "transform".
        outcome: How it ended.
        error_type: The class name of its error, if it failed. The message is left out, since it may quote a
            prompt or an answer.
        started_at: When it started, on trio's clock.
        duration: How long it ran, in seconds.
        metrics: Its timings and counts.
        usage: The tokens that it and its descendants used.
        facts: What it noted about itself, such as its model or its validator's verdict.
    """

    run_id: str
    parent_id: str | None
    path: Path
    kind: str
    role: str
    mode: str
    outcome: Outcome
    error_type: str | None
    started_at: float
    duration: float
    metrics: Metrics
    usage: Usage
    facts: dict[str, Any]

    @property
    def name(self) -> str:
        """The run's own name, which is the last part of `path`."""
        return self.path[-1]


def record_of(info: RunInfo) -> RunRecord:
    """Return the record of the run that `info` describes. The run must have ended, as it has in `on_finish`."""
    assert info.outcome is not None
    assert info.ended_at is not None
    return RunRecord(
        run_id=info.run_id,
        parent_id=info.parent,
        path=info.path,
        kind=info.kind,
        role=info.role,
        mode=info.mode,
        outcome=info.outcome,
        error_type=None if info.error is None else type(info.error).__name__,
        started_at=info.started_at,
        duration=info.ended_at - info.started_at,
        metrics=info.metrics,
        usage=info.usage,
        facts=info.facts,
    )


class Recorder(Handler):
    """A handler that keeps a `RunRecord` of each run, node, model call and tool.

    Args:
        limit: How many records to keep. Past it, the oldest is dropped.

    Attributes:
        records: The records, in the order in which the runs ended.
        dropped: How many records have been dropped.

    Raises:
        ConfigurationError: If `limit` is not a positive whole number.
    """

    model_calls = True

    def __init__(self, limit: int = 10_000) -> None:
        check_positive("a recorder's limit", limit, whole=True)
        self.records: deque[RunRecord] = deque(maxlen=limit)
        self.dropped = 0

    def on_finish(self, info: RunInfo) -> None:
        """Record the run that has just ended."""
        self.dropped += len(self.records) == self.records.maxlen
        self.records.append(record_of(info))
