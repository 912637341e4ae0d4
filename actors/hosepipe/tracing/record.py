"""What a trace knows of one run. It belongs to no tracing library, and holds no payload."""

from __future__ import annotations

from collections import deque
from typing import Any

import trio
from attrs import frozen

from ..events import Metrics, Outcome, Path, Usage
from ..runs import Handler, RunInfo
from ..streams import check_positive


@frozen
class RunRecord:
    """A run that has ended. Times are on trio's clock, and `usage` covers its subtree.

    An error is known by its type alone, since its text may quote a prompt or an answer.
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
        return self.path[-1]


def record_of(info: RunInfo) -> RunRecord:
    """Call it from `on_finish`."""
    assert info.outcome is not None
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
        duration=trio.current_time() - info.started_at,
        metrics=info.metrics,
        usage=info.usage,
        facts=info.facts,
    )


class Recorder(Handler):
    """Keeps the `records` of the last `limit` runs to end, and counts the earlier ones as `dropped`."""

    model_calls = True

    def __init__(self, limit: int = 10_000) -> None:
        check_positive("a recorder's limit", limit, whole=True)
        self.records: deque[RunRecord] = deque(maxlen=limit)
        self.dropped = 0

    def on_finish(self, info: RunInfo) -> None:
        self.dropped += len(self.records) == self.records.maxlen
        self.records.append(record_of(info))
