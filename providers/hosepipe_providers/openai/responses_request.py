"""Builds the body of a Responses request. The history is sent whole, and nothing is stored on the server."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from hosepipe import CachePoint, Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from hosepipe.events import Part
from hosepipe.models import Request

from ..bodies import Json, image_url, misplaced, present
from .shared import call_fields, document_text, file_fields, result_text, schema_format


def responses_body(model: str, request: Request) -> Json:
    items: list[Json] = []
    for message in request.messages:
        items += _assistant(message) if message.role == "assistant" else _user(message)
    return present(
        model=model,
        instructions=request.system,
        input=items,
        stream=True,
        store=False,
        # Strict is the default here, and would make every optional argument required.
        tools=[
            {"type": "function", "name": tool.name, "parameters": tool.parameters, "strict": False}
            | present(description=tool.description)
            for tool in request.tools
        ],
        text=request.output and {"format": {"type": "json_schema", **schema_format(request.output)}},
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
    )


def _user(message: Message) -> Iterator[Json]:
    for part in message.parts:
        if isinstance(part, ToolResult):
            yield {"type": "function_call_output", "call_id": part.call_id, "output": result_text(part)}
    content = [
        _input(part, message) for part in message.parts if not isinstance(part, ToolResult | CachePoint)
    ]
    if content:
        yield {"type": "message", "role": "user", "content": content}


def _input(part: Part, message: Message) -> Json:
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": image_url(part), "detail": "auto"}
    if not isinstance(part, Text | Document):
        raise misplaced(part, message)
    text = part.text if isinstance(part, Text) else document_text(part)
    if text is None and isinstance(part, Document):
        return {"type": "input_file", **file_fields(part)}
    return {"type": "input_text", "text": text}


def _assistant(message: Message) -> Iterator[Json]:
    for is_text, parts in groupby(message.parts, lambda part: isinstance(part, Text)):
        if is_text:
            yield {"type": "message", "role": "assistant", "content": Message("assistant", parts).text}
            continue
        for part in parts:
            if isinstance(part, Reasoning):
                yield from _reasoning(part)
            elif not isinstance(part, ToolCall | CachePoint):
                raise misplaced(part, message)
            elif isinstance(part, ToolCall) and not part.server:
                yield {"type": "function_call", "call_id": part.id, **call_fields(part)}


def _reasoning(part: Reasoning) -> Iterator[Json]:
    """A summary alone is left out: the server would look for the stored item, and there is none."""
    extra = part.extra or {}
    in_full = extra.get("field") == "content"
    if "id" in extra and (part.signature or in_full):
        yield {
            "type": "reasoning",
            "id": extra["id"],
            "summary": [{"type": "summary_text", "text": part.text}] if part.text and not in_full else [],
        } | present(
            content=[{"type": "reasoning_text", "text": part.text}] if in_full else None,
            encrypted_content=part.signature,
        )
