"""Forms a store's batches from requests and lease renewals, and hands out their results."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import trio
from attrs import define
from trio.lowlevel import Task, TrioToken

from ...errors import StorageError
from .backend import Batch, Operation

IDLE_SECONDS = 1
#: A lease that is not released runs out anyway, so a release waits only briefly for a failing database.
_RELEASE_SECONDS = 1
_MAX_OPERATIONS = 512
_MAX_BYTES = 4 * 2**20


@define
class Request:
    """An operation, and the task that waits for it. The task is None once it has been cancelled."""

    operation: Operation
    size: int
    task: Task | None
    token: TrioToken
    on_lost: Callable[[str], None] | None
    result: Any = None


@define
class _HeldLease:
    name: bytes
    expires: float
    token: TrioToken
    on_lost: Callable[[str], None]


class Scheduler:
    """The state of a worker's thread. It reads requests from `inbox`, and renews leases of `lease` seconds."""

    def __init__(self, inbox: SimpleQueue[Request | None], lease: float) -> None:
        self._inbox, self._lease = inbox, lease
        #: By epoch. All are renewed together, so the first is the next to expire.
        self.leases: dict[str, _HeldLease] = {}
        self._waiting: deque[Request] = deque()
        self._current: list[Request] = []
        self._renew_at = 0.0
        self._last_failure = ""

    @property
    def idle(self) -> bool:
        """Whether there is no request and no lease."""
        return not (self.leases or self._waiting) and self._inbox.empty()

    def batches(self) -> Iterator[Batch]:
        """Yield batches until the connection should be closed."""
        while self._receive():
            now = time.monotonic()
            self._expire(now)
            renewal = self._renewal(now)
            self._take_requests()
            operations = [*renewal, *(request.operation for request in self._current)]
            if operations:
                batch = Batch(operations, self._deadline(now, operations), [])
                yield batch
                self._last_failure = ""
                if renewal:
                    self._renewed(now, batch.results[0])
                self._finish(now, batch.results[len(renewal) :])

    def fail(self, error: StorageError) -> None:
        """Give `error` to every request of the current batch."""
        self._last_failure = str(error)
        self._expire(now := time.monotonic())
        self._finish(now, [error] * len(self._current))

    def _receive(self) -> bool:
        """Wait for a request or the time to renew, and return whether to carry on."""
        timeout: float = IDLE_SECONDS
        if self._waiting:
            timeout = 0
        elif self.leases:
            timeout = max(min(self._renew_at, self._first_expiry()) - time.monotonic(), 0)
        with suppress(Empty):
            request = self._inbox.get(timeout=timeout)
            while request is not None:
                if request.operation[0] == "release":
                    self.leases.pop(request.operation[2], None)
                self._waiting.append(request)
                if self._inbox.empty():
                    break
                request = self._inbox.get()
        return bool(self._waiting or self.leases)

    def _take_requests(self) -> None:
        size = 0
        while self._waiting and len(self._current) < _MAX_OPERATIONS and size < _MAX_BYTES:
            self._current.append(self._waiting.popleft())
            size += self._current[-1].size

    def _deadline(self, now: float, operations: list[Operation]) -> float:
        """Return when a batch must end, so that no owner learns late that its lease has run out."""
        if self.leases:
            return self._first_expiry()
        if all(operation[0] == "release" for operation in operations):
            return now + min(self._lease, _RELEASE_SECONDS)
        return now + self._lease

    def _finish(self, started: float, results: list[Any]) -> None:
        requests, self._current = self._current, []
        self._waiting.extendleft(reversed(requests[len(results) :]))
        finished = defaultdict(list)
        for request, result in zip(requests, results, strict=False):
            request.result = result
            finished[request.token].append(request)
            if request.on_lost is not None and isinstance(result, int) and result >= 0:
                if not self.leases:
                    self._renew_at = started + self._lease / 4
                _, name, epoch, *_ = request.operation
                self.leases[epoch] = _HeldLease(name, started + self._lease, request.token, request.on_lost)
        for token, group in finished.items():
            _call_soon(token, _wake, group)

    def _first_expiry(self) -> float:
        return next(iter(self.leases.values())).expires

    def _renewal(self, now: float) -> list[Operation]:
        """Return the operation that renews every lease, if it is due."""
        if not self.leases or now < self._renew_at:
            return []
        self._renew_at = now + self._lease / 4
        return [("renew", *(part for epoch, held in self.leases.items() for part in (held.name, epoch)))]

    def _renewed(self, started: float, lost: list[bytes]) -> None:
        for epoch in lost:
            self._lose(epoch.decode(), "it ran out, or the store lost its data")
        for held in self.leases.values():
            held.expires = started + self._lease

    def _expire(self, now: float) -> None:
        while self.leases and self._first_expiry() <= now:
            reason = self._last_failure or f"this process did not renew it for {self._lease:g} s"
            self._lose(next(iter(self.leases)), reason)

    def _lose(self, epoch: str, reason: str) -> None:
        held = self.leases.pop(epoch)
        _call_soon(held.token, held.on_lost, reason)


def _call_soon(token: TrioToken, function: Callable[[Any], None], argument: object) -> None:
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(function, argument)


def _wake(requests: list[Request]) -> None:
    for request in requests:
        if request.task is not None:
            trio.lowlevel.reschedule(request.task)
