"""What a run writes to its log in the mode "chat", from which each HTTP format is encoded.

An item that is a JSON string is a piece of the answer. Any other is an object, whose "type" is one of these:

    output       value                        an item of the answer that is not text
    reasoning    text
    tool_call    id, name, input, raw_input   `input` is null, and `raw_input` may be text, if it was malformed
    tool_result  id, content, is_error
    custom       value                        from `emit`

All but the first need the permission "events".
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from ...events import Custom, Event, Started, TextDelta, ToolCall, ToolCalled, ToolReturned, to_data
from ...jobs import Question
from ...streams import Sink
from ..frames import Fields
from .transcript import call_item, result_item

#: The version of these items. It is part of the id of every run that holds them.
CHAT_FORMAT = 1


def answer_item(output: Any) -> Any:
    """Return the item for a piece of a target's output, or None if that is empty text."""
    return (output or None) if isinstance(output, str) else {"type": "output", "value": output}


class AnswerSink:
    """Turns a target's output into items. `put` is called for each, and with None for empty text."""

    def __init__(self, put: Callable[[Any], bool], pause: Callable[[], Awaitable[None]]) -> None:
        self._put, self._pause = put, pause

    def put(self, item: Any) -> bool:
        return self._put(answer_item(item))

    async def pause(self) -> None:
        await self._pause()


class ShownCalls:
    """The ids that a client knows tool calls by. Models' own ids may repeat, and clients' must not.

    Args:
        earlier: The items that the run gave before it paused or its server died.
    """

    def __init__(self, earlier: Iterable[Any] = ()) -> None:
        self._used: set[str] = set()
        #: For each unanswered call, the run of its pipe. That is None if it was made by an earlier attempt.
        self._unanswered: dict[str, str | None] = {}
        for item in earlier:
            match item:
                case {"type": "tool_call", "id": shown_id}:
                    self._used.add(shown_id)
                    self._unanswered[shown_id] = None
                case {"type": "tool_result", "id": shown_id}:
                    self._unanswered.pop(shown_id, None)

    def add(self, caller: str, call_id: str) -> str:
        """Return the id to show for a new call."""
        shown_id = f"{call_id}_{len(self._used)}" if call_id in self._used else call_id
        self._used.add(shown_id)
        self._unanswered[shown_id] = caller
        return shown_id

    def answer(self, caller: str, call_id: str) -> str | None:
        """Mark a call as answered, and return its shown id, or None if it was never shown."""
        for shown_id in self._matching(call_id):
            if self._unanswered[shown_id] in (caller, None):
                del self._unanswered[shown_id]
                return shown_id
        return None

    def describe(self, questions: Iterable[Question]) -> list[Fields]:
        """Return what a client is told of `questions`. It has only their guarded values."""
        described, taken = [], set()
        for question in questions:
            if isinstance(call := question.shown, ToolCall) and question.kind != "ask":
                shown_id = next((one for one in self._matching(call.id) if one not in taken), call.id)
                taken.add(shown_id)
                value = {"id": shown_id, "name": call.name, "input": to_data(call.input)}
                if question.kind == "interrupted" and not call.id:
                    value["input"] = {}  # A step's arguments come from the owner's code, and may be secret.
            else:
                value = to_data(question.shown)
            about = {"id": question.id, "kind": question.kind, "path": list(question.path)}
            described.append({**about, "value": value, "schema": question.schema})
        return described

    def _matching(self, call_id: str) -> list[str]:
        if call_id in self._unanswered:
            return [call_id, *(one for one in self._unanswered if one.rpartition("_")[0] == call_id)]
        return [one for one in self._unanswered if one.rpartition("_")[0] == call_id]


class EventSink:
    """Writes the events that a chat shows. Drafts, and the text of inner runs, are not among them."""

    def __init__(self, sink: Sink[Any], calls: ShownCalls) -> None:
        self._sink, self._calls = sink, calls
        #: For each running tool, the run of the pipe that called it.
        self._callers: dict[str, str] = {}

    def put(self, event: Event) -> bool:
        item = self._item_for(event)
        return item is not None and self._sink.put(item)

    async def pause(self) -> None:
        await self._sink.pause()

    def _item_for(self, event: Event) -> Fields | None:
        match event:
            case TextDelta(role="reasoning", text=text) if text:
                return {"type": "reasoning", "text": text}
            case Custom(value=value):
                return {"type": "custom", "value": value}
            case Started(kind="tool", parent_id=str(caller)):
                self._callers[event.run_id] = caller
            case ToolCalled(call=call):
                return call_item(call, self._calls.add(event.run_id, call.id))
            case ToolReturned(result=result):
                caller = self._callers.pop(event.run_id, event.run_id)
                if (shown_id := self._calls.answer(caller, result.call_id)) is not None:
                    return result_item(result, shown_id)
        return None
