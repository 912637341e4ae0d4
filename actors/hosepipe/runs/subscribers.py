"""Who may be told about a run: its callbacks' workers, its handlers and the readers of its events."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from attrs import Factory, frozen

from ..events import Event
from ..streams import Limits, Sink, yield_twice
from .callbacks import Listener
from .counters import RunCounters
from .handlers import Handler, HandlerSubscription
from .observers import Observers, wait_for_all
from .workers import CallbackWorker


class CallbackWorkers:
    """Gives each callback one worker for a whole call, nested calls included, so it is never re-entered.

    Args:
        call_id: The id of the outermost call. The other arguments are that call's too.
    """

    def __init__(self, call_id: str, limits: Limits, counters: RunCounters, observers: Observers) -> None:
        self._limits, self._counters, self._observers = limits, counters, observers
        self._by_key: dict[object, CallbackWorker] = {}
        self._keys: dict[CallbackWorker, set[object]] = {}
        #: The workers that each open call has used, and the reverse.
        self._used: dict[str, set[CallbackWorker]] = {call_id: set()}
        self._users: dict[CallbackWorker, set[str]] = {}
        #: Workers that no open call is using, but that still had work when they were last looked at.
        self._unused: deque[CallbackWorker] = deque()

    def assign(self, listeners: Iterable[Listener], call_id: str) -> dict[CallbackWorker, list[Listener]]:
        """Group distinct `listeners` by their worker, starting the workers that do not exist yet."""
        assigned: dict[CallbackWorker, list[Listener]] = {}
        for listener in listeners:
            worker = self._by_key.get(listener.key) or self._worker_for(listener)
            worker.lose_no_more_than(listener.options)
            assigned.setdefault(worker, []).append(listener)
        for worker in assigned if call_id in self._used else ():
            self._used[call_id].add(worker)
            self._users[worker].add(call_id)
        return assigned

    def _worker_for(self, listener: Listener) -> CallbackWorker:
        if (worker := self._by_key.get(listener.worker_key)) is None:
            worker = CallbackWorker(listener, self._limits, self._counters, self._observers)
            self._keys[worker], self._users[worker] = set(), set()
            self._observers.start(worker)
        self._by_key[listener.key] = self._by_key[listener.worker_key] = worker
        self._keys[worker].update((listener.key, listener.worker_key))
        return worker

    def begin_nested(self, call_id: str) -> None:
        """Start tracking the workers that a nested call uses."""
        self._used[call_id] = set()

    async def flush_nested(self, call_id: str) -> None:
        """Wait until the lossless callbacks have heard a nested call, as they would if it stood alone."""
        if workers := self._used[call_id]:
            await yield_twice()
            await wait_for_all(
                [one.flush for one in workers if one.channel.overflow == "block" and not one.is_idle()]
            )

    def end_nested(self, call_id: str, *, was_stopped: bool) -> None:
        """End the workers that only this nested call needed, so that a long run does not collect them.

        If it was stopped they are cancelled, as they would be if it stood alone. Otherwise one that is still
        busy is ended later, when another nested call ends.
        """
        retried = [self._unused.popleft() for _ in range(min(len(self._unused), 2))]
        used = self._used.pop(call_id)
        for worker in {*retried, *used}:
            if (users := self._users.get(worker)) is None:
                continue
            users.discard(call_id)
            if users:
                continue
            if worker.retire(cancel=was_stopped and worker in used):
                del self._users[worker]
                for key in self._keys.pop(worker):
                    del self._by_key[key]
            else:
                self._unused.append(worker)


@frozen
class Subscribers:
    """What a run's router delivers to. A child has its parent's, and a nested call may add its own."""

    workers: CallbackWorkers
    handlers: tuple[HandlerSubscription, ...] = ()
    event_channels: tuple[Sink[Event], ...] = ()
    #: The handlers, by `id`, whose stream hooks have been detached for the rest of the outermost call.
    detached_handlers: dict[int, Handler] = Factory(dict)
