"""What a client may send to a run, and the credit for streamed input."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from typing import Any

from ..errors import ConfigurationError
from ..events import Message, as_messages, from_data
from ..runs import Runnable
from ..streams import Channel, Derived
from .failures import Refusal
from .frames import Fields, dumps
from .limits import Permission
from .misfits import misfit
from .protocol import INPUT_WINDOW, levels
from .replay import ITEM_BYTES, Replay


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and ("content" in value or "parts" in value)


def weigh(value: Any) -> int:
    """Roughly what holding a JSON value costs."""
    members = sum(len(one) for level in levels(value) for one in level)
    return len(value if isinstance(value, str) else dumps(value)) + ITEM_BYTES * (1 + members)


def admit(value: Any, allow: Collection[Permission], target: Runnable[Any, Any]) -> Any:
    """A client's JSON value as the run is to get it."""
    if isinstance(value, str):
        return value
    has_turns = any(_is_turn(one) for level in levels(value) for one in level)
    if has_turns and "messages" not in allow:
        raise Refusal("not_allowed", 'this server takes no messages; its owner can allow "messages"')
    turns = [value] if _is_turn(value) else value
    if has_turns and isinstance(turns, list) and all(isinstance(one, str) or _is_turn(one) for one in turns):
        try:
            return as_messages(
                from_data(one, Message) if _is_turn(one) and "parts" in one else one for one in turns
            )
        except ConfigurationError as error:
            raise Refusal("bad_request", f"a message is malformed: {error}"[:300]) from None
    if "json" not in allow:
        raise Refusal("not_allowed", 'this server takes text as input; its owner can allow "json"')
    if target.speaks and (fault := misfit(target, value)):
        raise Refusal("bad_request", fault[:300])
    return value


class StreamedInput(Derived[Any]):
    """The reader that a run takes its input from. Reading it gives the client more credit.

    An item counts against the server's bytes for as long as the run may hold it. That is to the end, unless
    the target `transforms`: then it is until the run has read it and given some output since.
    """

    def __init__(
        self,
        target: Runnable[Any, Any],
        allow: Collection[Permission],
        announce: Callable[[Fields], None],
        replay: Replay,
        transforms: bool,
    ) -> None:
        self._queue: Channel[Any] = Channel(capacity=INPUT_WINDOW, name="the client's input")
        super().__init__(self._queue)
        self._target, self._allow, self._transforms = target, allow, transforms
        self._announce, self._replay = announce, replay
        #: Why the first item that does not suit the target does not.
        self.misfit: str | None = None
        self._kinds: list[type] = []
        self._unread_sizes: deque[int] = deque()
        self._held_bytes = self._read_bytes = self._output_seen = 0
        self._received = self._taken = 0
        self._grant()

    def feed(self, seq: int, items: list[Any]) -> None:
        """Items that have come before are skipped: after a reconnect, a client cannot know which did."""
        if seq > self._received + 1:
            raise Refusal("bad_request", f"input item {self._received + 1} is missing")
        if seq + len(items) - 1 > self._credit:
            raise Refusal("bad_request", f"input may be sent up to item {self._credit}; wait for credit")
        for item in items[self._received + 1 - seq :]:
            if self._queue.ended and not self._queue.closed:
                raise Refusal("bad_request", "input came after end_input")
            size = weigh(item)
            if not self._replay.may_hold(self._held_bytes + size):
                raise Refusal("overloaded", "the server has no room for more input")
            item = admit(item, self._allow, self._target)
            self._kinds = [*self._kinds[-1:], type(item)]
            self.misfit = self.misfit or misfit(self._target, item, self._kinds)
            self._queue.put(item)
            self._unread_sizes.append(size)
            self._hold(size)
            self._received += 1

    @property
    def is_empty(self) -> bool:
        return self._queue.ended and not self._received

    def end(self) -> None:
        self._queue.end()

    async def __anext__(self) -> Any:
        if self._transforms and self._replay.count > self._output_seen:
            self._hold(-self._read_bytes)
            self._read_bytes, self._output_seen = 0, self._replay.count
        item = await self._queue.__anext__()
        self._read_bytes += self._unread_sizes.popleft()
        self._taken += 1
        if self._credit - self._taken <= INPUT_WINDOW // 2 and not self._queue.ended:
            self._grant()
        return item

    def _hold(self, more: int) -> None:
        self._held_bytes += more
        self._replay.hold(self._held_bytes)

    def _grant(self) -> None:
        self._credit = self._taken + INPUT_WINDOW
        self._announce({"type": "credit", "seq": self._credit, "received": self._received})
