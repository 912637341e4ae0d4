"""What a client may send to a run, and the credit for streamed input."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ..errors import ConfigurationError
from ..events import Message, as_messages, from_data
from ..streams import Channel, Derived
from .failures import Refusal
from .frames import Fields
from .limits import Permission
from .protocol import INPUT_WINDOW, levels


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and ("content" in value or "parts" in value)


def admit(value: Any, allow: Collection[Permission]) -> Any:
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
    return value


class StreamedInput(Derived[Any]):
    """The reader that a run takes its input from. Reading it gives the client more credit."""

    def __init__(self, allow: Collection[Permission], announce: Callable[[Fields], None]) -> None:
        self._queue: Channel[Any] = Channel(capacity=INPUT_WINDOW, name="the client's input")
        super().__init__(self._queue)
        self._allow, self._announce = allow, announce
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
            self._queue.put(admit(item, self._allow))
            self._received += 1

    def end(self) -> None:
        self._queue.end()

    async def __anext__(self) -> Any:
        item = await self._queue.__anext__()
        self._taken += 1
        if self._credit - self._taken <= INPUT_WINDOW // 2 and not self._queue.ended:
            self._grant()
        return item

    def _grant(self) -> None:
        self._credit = self._taken + INPUT_WINDOW
        self._announce({"type": "credit", "seq": self._credit, "received": self._received})
