"""What one connection has to send. Runs take turns, one message each, and their items stay in the run log."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from attrs import define
from trio.lowlevel import ParkingLot

from ..frames import frame, items_frame
from ..service import Ending, Items, Subscription

#: A client that sends and never reads is made to wait after this many replies.
_MAX_REPLIES = 256
_MAX_FINISHED_RUNS = 1024
#: The fields, and the types of message, that are sent only to a client that asked for "extras".
_EXTRA_FIELDS = {"credit": ("received",), "end": ("empty", "stop_reason", "usage")}
_EXTRA_TYPES = ("turn", "discards")


class Finish(Enum):
    """Why a connection has sent its last message about a run."""

    #: The run itself has ended.
    RUN_ENDED = auto()
    #: This connection can no longer read the run, which may be going on.
    UNSUBSCRIBED = auto()
    #: A request other than `resume` was refused.
    REFUSED = auto()


@define(eq=False)
class _Delivery:
    run: str
    subscription: Subscription
    extras: bool
    is_queued: bool = False
    is_closed: bool = False


class SendQueue:
    """Decides what a connection's writer sends next: replies first, and then each ready run in turn.

    Attributes:
        finished: The latest runs whose last message has been sent, so that they do not get a second one.
        on_ready: Called when `next_message` may have something new to give. The writer sets it.
    """

    def __init__(self) -> None:
        self.finished: dict[str, Finish] = {}
        self.on_ready: Callable[[], object] = lambda: None
        self._deliveries: dict[str, _Delivery] = {}
        self._turns: deque[_Delivery] = deque()
        self._replies: deque[str] = deque()
        self._room_for_replies = ParkingLot()

    @property
    def has_runs(self) -> bool:
        """Whether the connection is subscribed to any run."""
        return bool(self._deliveries)

    @property
    def has_undelivered_endings(self) -> bool:
        """Whether a run has ended and the client has not yet been sent all of it."""
        return any(delivery.subscription.run_has_ended for delivery in self._deliveries.values())

    def subscription(self, run: str) -> Subscription | None:
        """Return this connection's subscription to `run`, if it has one."""
        delivery = self._deliveries.get(run)
        return delivery.subscription if delivery else None

    def add(self, run: str, subscription: Subscription, *, extras: bool = False) -> None:
        """Send the updates of `subscription` from now on, and close it after the last."""
        delivery = self._deliveries[run] = _Delivery(run, subscription, extras)

        def queue_turn() -> None:
            if not delivery.is_queued:
                delivery.is_queued = True
                self._turns.append(delivery)
                self.on_ready()

        self.finished.pop(run, None)
        subscription.on_ready = queue_turn
        queue_turn()

    def remove(self, run: str) -> None:
        """Close the subscription to `run`, if there is one, and send no more of it."""
        if delivery := self._deliveries.pop(run, None):
            delivery.is_closed = True
            delivery.subscription.close()

    def finish(self, run: str, reason: Finish) -> None:
        """Remove `run`, and remember why its last message was sent."""
        self.remove(run)
        self.finished[run] = reason
        if len(self.finished) > _MAX_FINISHED_RUNS:
            del self.finished[next(iter(self.finished))]

    def close(self) -> None:
        """Close every subscription."""
        for run in list(self._deliveries):
            self.remove(run)

    async def reply(self, text: str) -> None:
        """Queue a message ahead of the runs' own, and wait if too many are queued."""
        self._replies.append(text)
        self.on_ready()
        if len(self._replies) >= _MAX_REPLIES:
            await self._room_for_replies.park()

    def next_message(self) -> str | None:
        """Return the next message to send, or None if there is none until `on_ready` is called."""
        if self._replies:
            self._room_for_replies.unpark()
            return self._replies.popleft()
        while self._turns:
            delivery = self._turns.popleft()
            if delivery.is_closed or (update := delivery.subscription.poll()) is None:
                delivery.is_queued = False
                continue
            self._turns.append(delivery)
            if isinstance(update, Items):
                return items_frame("chunks", delivery.run, update.seq, update.items)
            fields, kind = update.fields, update.fields["type"]
            if kind == "job" or (kind in _EXTRA_TYPES and not delivery.extras):
                continue
            if not delivery.extras and (extra := _EXTRA_FIELDS.get(kind)):
                fields = {name: value for name, value in fields.items() if name not in extra}
            if not isinstance(update, Ending):
                return frame(delivery.run, fields)
            self.finish(delivery.run, Finish.RUN_ENDED if update.run_is_over else Finish.UNSUBSCRIBED)
            return frame(delivery.run, fields, seq=update.seq)
        return None
