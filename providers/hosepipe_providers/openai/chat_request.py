"""Builds the body of a Chat Completions request."""

from __future__ import annotations

from collections.abc import Iterator

from hosepipe import CachePoint, Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from hosepipe.events import Part
from hosepipe.models import Request

from ..bodies import Json, image_url, misplaced, present
from .reasoning_details import with_text
from .shared import call_fields, document_text, file_fields, result_text, schema_format


def chat_body(model: str, request: Request, max_tokens_field: str) -> Json:
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        messages += _assistant(message) if message.role == "assistant" else _user(message)
    functions = [
        present(name=tool.name, description=tool.description, parameters=tool.parameters)
        for tool in request.tools
    ]
    return present(
        model=model,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True},
        tools=[{"type": "function", "function": function} for function in functions],
        response_format=request.output
        and {"type": "json_schema", "json_schema": schema_format(request.output)},
        temperature=request.temperature,
        **{max_tokens_field: request.max_tokens},
    )


def _user(message: Message) -> Iterator[Json]:
    content = []
    for part in message.parts:
        if isinstance(part, ToolResult):
            yield {"role": "tool", "tool_call_id": part.call_id, "content": result_text(part)}
        elif not isinstance(part, CachePoint):
            content.append(_content(part, message))
    # A plain string is the one form that every compatible server takes.
    if len(content) == 1 and content[0]["type"] == "text":
        yield {"role": "user", "content": content[0]["text"]}
    elif content:
        yield {"role": "user", "content": content}


def _content(part: Part, message: Message) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            return {"type": "image_url", "image_url": {"url": image_url(part)}}
        case Document():
            text = document_text(part)
            return {"type": "text", "text": text} if text else {"type": "file", "file": file_fields(part)}
    raise misplaced(part, message)


def _assistant(message: Message) -> Iterator[Json]:
    turn: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, ToolCall):
            if not part.server:
                call = {"id": part.id, "type": "function", "function": call_fields(part)}
                opaque = present(extra_content=(part.extra or {}).get("extra_content"))
                turn.setdefault("tool_calls", []).append(call | opaque)
        elif isinstance(part, Reasoning):
            turn |= _reasoning(part)
        elif not isinstance(part, Text | CachePoint):
            raise misplaced(part, message)
    if turn["content"] or "tool_calls" in turn:
        yield turn


def _reasoning(part: Reasoning) -> Json:
    """Reasoning goes back in the fields that it came in. A server that sent none may refuse them."""
    extra = part.extra or {}
    fields = present(
        reasoning_details=with_text(extra.get("reasoning_details", []), part.text),
        extra_content=extra.get("extra_content"),
    )
    if extra.get("field") in ("reasoning", "reasoning_content"):
        fields[extra["field"]] = part.text
    return fields
