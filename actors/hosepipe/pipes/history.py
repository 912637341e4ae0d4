"""Turning any conversation into one that providers accept."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from ..events import Message, Part, ToolCall, ToolResult

NOT_RUN = "This tool call was not run to its end, so it has no result."


def well_formed(messages: Iterable[Message]) -> list[Message]:
    """Follow each turn of tool calls with one turn that answers them all, in order.

    The last result given for a call holds, so a caller answers a returned call by appending to the history.
    """
    history: list[Message] = []
    results: dict[str, ToolResult] = {}
    for message in messages:
        if results and message.role == "tool":
            for part in message.parts:
                if isinstance(part, ToolResult):
                    results[part.call_id] = part
            history[-1] = Message("tool", results.values())
            continue
        history.append(message)
        results = {
            part.id: ToolResult(part.id, NOT_RUN, is_error=True)
            for part in message.parts
            if isinstance(part, ToolCall)
        }
        if results:
            history.append(Message("tool", results.values()))
    return history


def sendable(parts: Sequence[Part], answered: bool) -> list[Part]:
    """A turn's parts without calls whose arguments are broken, unless the model is to be told of that."""
    return [
        evolve(part, input={}, raw_input=None) if isinstance(part, ToolCall) and not part.complete else part
        for part in parts
        if answered or not isinstance(part, ToolCall) or part.complete
    ]
