"""The part of a history's repair that concerns tool calls and their results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

from attrs import evolve

from hosepipe import Document, Image, Message, Text, ToolCall, ToolResult
from hosepipe.events import Part

from ..bodies import with_parts
from .capabilities import Capabilities
from .files import accepted_document, kind_of

_NO_RESULT = "This tool call has no result."
_BLANK_RESULT = "(no output)"


def paired(messages: Sequence[Message], capabilities: Capabilities) -> Iterator[Message]:
    """The history with each turn of calls followed by one "tool" turn that answers them all, in order.

    A result whose call is missing, as after trimming, is left out. A call with no result gets an error as its
    result. Every call gets an id that is unique and has an accepted form. All else becomes "user" turns.
    """
    used_ids: set[str] = set()
    for position, message in enumerate(messages):
        if message.role != "assistant":
            said: list[Part] = [part for part in message.parts if not isinstance(part, ToolResult)]
            yield with_parts(message, said) if message.role == "user" else Message("user", said)
            continue
        given = None
        parts: list[Part] = []
        results: list[ToolResult] = []
        for part in message.parts:
            if isinstance(part, ToolCall):
                if given is None:
                    given = _results_after(messages, position)
                result = given.get(part.id) or ToolResult(part.id, _NO_RESULT, is_error=True)
                name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.name)[:64] or "_"
                part = evolve(part, id=_accepted_id(part.id, used_ids, capabilities), name=name)
                results.append(evolve(result, call_id=part.id))
            parts.append(part)
        yield with_parts(message, parts)
        if results:
            yield Message("tool", results)


def _results_after(messages: Sequence[Message], position: int) -> dict[str, ToolResult]:
    """The results between this assistant turn and the next, by call id. The last one for a call holds."""
    results: dict[str, ToolResult] = {}
    while (position := position + 1) < len(messages) and messages[position].role != "assistant":
        results |= {part.call_id: part for part in messages[position].parts if isinstance(part, ToolResult)}
    return results


def _accepted_id(call_id: str, used: set[str], capabilities: Capabilities) -> str:
    """A new id depends only on the history up to it, so that a cached prompt stays valid as the history grows."""
    if call_id in used or not re.fullmatch(capabilities.tool_ids, call_id):
        seed = f"{len(used)} {call_id}"
        while (call_id := sha256(seed.encode(errors="replace")).hexdigest()[:9]) in used:
            seed += "+"
    used.add(call_id)
    return call_id


def as_text(message: Message) -> Message:
    """A turn with its calls or results described in text, for a request that may not hold tool turns."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall):
            parts.append(
                Text(f"[Called {part.name} with {json.dumps(part.input or {}, ensure_ascii=False)}]")
            )
        elif isinstance(part, ToolResult):
            parts += [Text(f"[The tool {'failed' if part.is_error else 'returned'}: {part.content}]")]
            parts += part.attachments
        else:
            parts.append(part)
    return Message("user", parts) if message.role == "tool" else with_parts(message, parts)


def with_accepted_results(message: Message, capabilities: Capabilities) -> Iterator[Message]:
    """A turn of results in the model's form, then a user turn with any files that a result may not hold."""
    results: list[Part] = []
    moved: list[Part] = []
    for result in message.parts:
        assert isinstance(result, ToolResult)
        content = result.content if capabilities.blank_text or result.content.strip() else _BLANK_RESULT
        if result.is_error and not capabilities.tool_error_flag:
            content = f"Error: {content}"
        kept: list[Image | Document] = []
        outside: list[Image | Document] = []
        for attached in result.attachments:
            file = accepted_document(attached, capabilities) if isinstance(attached, Document) else attached
            if isinstance(file, Text):
                content += f"\n\n{file.text}"
            # An error's result may hold only text.
            elif kind_of(file) in capabilities.in_tool_result and not result.is_error:
                kept.append(file)
            else:
                outside.append(file)
        if outside:
            content += "\n\n(Its files follow in the next message.)"
            moved += [Text(f"These files are the output of the tool call {result.call_id}:"), *outside]
        results.append(
            ToolResult(result.call_id, content, result.is_error and capabilities.tool_error_flag, kept)
        )
    yield Message("tool", results)
    if moved:
        yield Message("user", moved)
