"""Reports on one run's actors: names, counts and times and, where it is allowed, what their models were sent."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio

from ...models import Request
from ...runs import Handler, RunInfo
from ...streams import open_unwrapping_nursery
from ..frames import Fields, encode
from .replay import MAX_UNSENT_ITEMS, ReplaySink
from .transcript import items_of

_INTERVAL = 0.1
#: A graph that loops makes runs without end, so the oldest finished ones make way.
_MAX_ACTORS = 200
_MAX_REQUESTS = 8
#: How many characters of one request are shown. The system prompt may have half of them.
_REQUEST_LENGTH = 32_000


class ActorTreeReporter(Handler):
    """A handler that follows a run's actors, and publishes them as "tree" notices.

    Args:
        sink: The run's output, which is shown as the client's queue.
        notify: Publishes a notice.
        with_requests: Whether to publish the latest model calls' guarded requests too, as "requests" notices.
    """

    model_calls = True

    def __init__(self, sink: ReplaySink, notify: Callable[[Fields], None], *, with_requests: bool) -> None:
        self.model_payloads = with_requests
        self._requests: dict[str, Fields] = {}
        self._sink, self._notify = sink, notify
        self._actors: dict[str, RunInfo] = {}
        self._finished: list[str] = []
        self._started_at = trio.current_time()

    def on_begin(self, info: RunInfo) -> None:
        """Add the actor, in place of the oldest finished one if the tree is full."""
        if len(self._actors) >= _MAX_ACTORS and self._finished:
            del self._actors[self._finished.pop(0)]
        if len(self._actors) < _MAX_ACTORS:
            self._actors[info.run_id] = info

    def on_start(self, info: RunInfo, value: object) -> None:
        """Publish a model's request."""
        if self.model_payloads and info.kind == "model" and isinstance(value, Request):
            latest = [*self._requests.items(), (info.run_id, _describe_request(value))]
            self._requests = dict(latest[-_MAX_REQUESTS:])
            self._notify({"type": "requests", "requests": self._requests})

    def on_output_item(self, info: RunInfo, _: object) -> None:
        """Count the chunk."""
        # A node's own metrics count its chunks only when it ends.
        info.state["chunks"] = info.state.get("chunks", 0) + 1

    def on_finish(self, info: RunInfo) -> None:
        """Record when the actor ended."""
        info.state["ended"] = trio.current_time()
        if info.run_id in self._actors:
            self._finished.append(info.run_id)

    @asynccontextmanager
    async def reporting(self, run: str) -> AsyncIterator[None]:
        """During the block, report ten times a second while the run with the id `run` has a reader."""
        async with open_unwrapping_nursery(stop=True) as nursery:
            nursery.start_soon(self._report_periodically, name=f"hosepipe tree of {run}")
            yield

    async def _report_periodically(self) -> None:
        while True:
            await trio.sleep(_INTERVAL)
            if self._sink.has_reader:
                self.report()

    def report(self) -> None:
        """Publish the tree as it is now."""
        sink = self._sink
        client = {
            "name": "client",
            "buffered": sink.count - sink.sent,
            "capacity": MAX_UNSENT_ITEMS,
            "bytes": sink.bytes_after(sink.sent),
            "dropped": 0,
            "detached": False,
        }
        self._notify(
            {"type": "tree", "actors": [*map(self._describe, self._actors.values())], "client": client}
        )

    def _describe(self, info: RunInfo) -> dict[str, Any]:
        metrics, began = info.metrics, info.started_at
        first = metrics.time_to_first_chunk
        # A model call counts the provider's deltas, which are not chunks.
        chunks = None if info.kind == "model" else max(metrics.chunks, info.state.get("chunks", 0))
        return {
            "id": info.run_id,
            "parent": info.parent,
            "name": info.name,
            "kind": info.kind,
            "role": info.role,
            "state": info.outcome or ("waiting" if first is None else "streaming"),
            "started": round(began - self._started_at, 4),
            "elapsed": round(info.state.get("ended", trio.current_time()) - began, 4),
            "first_chunk": _rounded(first),
            "first_output": _rounded(metrics.time_to_first_safe_byte),
            "last_output": _rounded(metrics.time_to_last_byte),
            "chunks": chunks,
            "dropped": metrics.chunks_dropped,
            "queues": [
                {
                    "name": name,
                    "buffered": queue.buffered,
                    "capacity": queue.capacity,
                    "bytes": queue.buffered_bytes,
                    "dropped": queue.dropped,
                    "detached": queue.detached,
                }
                for name, queue in info.buffered
            ],
        }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 4)


def _describe_request(request: Request) -> Fields:
    """Return a request's system prompt, its tools' names, and as many of its latest turns as fit."""
    system = request.system and request.system[: _REQUEST_LENGTH // 2]
    room, is_truncated = _REQUEST_LENGTH - len(system or ""), system != request.system
    turns: list[Fields] = []
    for message in reversed(request.messages):
        turn = {"role": message.role, "items": [*items_of([message])]}
        if (size := len(encode(turn))) > room:
            turns.append({"role": message.role, "items": [message.text[:room]]})
            is_truncated = True
            break
        turns.append(turn)
        room -= size
    tools = [tool.name for tool in request.tools]
    return {"system": system, "turns": turns[::-1], "tools": tools, "truncated": is_truncated}
