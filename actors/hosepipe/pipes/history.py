"""Preparing a conversation for a provider."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from ..events import Document, Message, Part, Reasoning, Text, ToolCall, ToolResult
from ..guards import GuardSpec, guard_text, guard_value

NOT_RUN = "This tool call was not run to its end, so it has no result."


def _not_run(call_id: str) -> ToolResult:
    return ToolResult(call_id, NOT_RUN, is_error=True)


def well_formed(messages: Iterable[Message]) -> list[Message]:
    """Follow each turn of tool calls with one turn that answers them all, in order.

    A result moves up to the latest call with its id, so a caller answers a call by appending to the history.
    The first real result of a call holds. Until there is one, the call is answered with `NOT_RUN`.
    """
    turns: list[Message | dict[str, ToolResult]] = []
    results_by_call: dict[str, dict[str, ToolResult]] = {}
    for message in messages:
        others: list[Part] = []
        results: dict[str, ToolResult] = {}
        for part in message.parts:
            if isinstance(part, ToolCall):
                results[part.id] = _not_run(part.id)
            if not (isinstance(part, ToolResult) and part.call_id in results_by_call):
                others.append(part)
            elif results_by_call[part.call_id][part.call_id] == _not_run(part.call_id):
                results_by_call[part.call_id][part.call_id] = part
        if len(others) == len(message.parts):
            turns.append(message)
        elif others:
            turns.append(Message("user", others))
        if results:
            turns.append(results)
            results_by_call.update(dict.fromkeys(results, results))
    return [turn if isinstance(turn, Message) else Message("tool", turn.values()) for turn in turns]


def without_old_signatures(history: Sequence[Message]) -> list[Message]:
    """Drop the signed thinking before the user's latest turn, for a history whose beginning has been changed.

    A signature covers all that came before it. Later thinking stays, since a tool's result needs it.
    """
    latest = max((at for at, turn in enumerate(history) if turn.role == "user"), default=0)
    kept: list[Message] = []
    for turn in history[:latest]:
        parts = [
            part
            for part in turn.parts
            if not (isinstance(part, Reasoning) and (part.signature or part.redacted))
        ]
        kept += [Message(turn.role, parts)] if parts else []
    return [*kept, *history[latest:]]


def sendable(parts: Sequence[Part], answered: bool) -> list[Part]:
    """Return a turn's parts as providers accept them.

    A call whose arguments are broken is left out, or if it was `answered` is given empty ones.
    """
    return [
        evolve(part, input={}, raw_input=None) if isinstance(part, ToolCall) and not part.complete else part
        for part in parts
        if answered or not isinstance(part, ToolCall) or part.complete
    ]


async def guard_turn(message: Message, prompt: Sequence[GuardSpec], results: Sequence[GuardSpec]) -> Message:
    """Apply the `prompt` guards to a user's text and text documents, and `results` to any tool results."""
    if message.role not in ("user", "tool") or not (prompt or results):
        return message
    text = await guard_text(prompt, message.text)
    parts: list[Part] = [] if text == message.text else [Text(text)]
    for part in message.parts:
        if isinstance(part, ToolResult) and part != _not_run(part.call_id):
            part = await guard_value(results, part)
        elif isinstance(part, Document) and part.media_type.startswith("text/") and prompt:
            guarded = await guard_text(prompt, part.data.decode(errors="surrogateescape"))
            part = evolve(part, data=guarded.encode(errors="surrogateescape"))
        if text == message.text or not isinstance(part, Text):
            parts.append(part)
    return Message(message.role, parts)
