"""Writes the body of a Chat Completions call, from a request that is already adapted to the model."""

from __future__ import annotations

from hosepipe import CachePoint, Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from hosepipe.events import Part
from hosepipe.models import Request

from ..adapting.capabilities import Capabilities
from ..bodies import Json, image_url, present
from .reasoning_details import with_text
from .shared import call_fields, file_fields, schema_format


def chat_body(model: str, request: Request, capabilities: Capabilities) -> Json:
    """The body of a streamed call to `model`."""
    messages: list[Json] = []
    if request.system:
        parts: list[Part] = [Text(request.system), *([CachePoint()] if request.cache_system else [])]
        messages.append({"role": "system", "content": _content(Message("system", parts), capabilities)})
    for message in request.messages:
        if message.role == "assistant":
            messages.append(_assistant_turn(message, capabilities))
        elif message.role == "tool":
            messages += _tool_turns(message)
        else:
            messages.append({"role": "user", "content": _content(message, capabilities)})
    functions = [
        present(name=tool.name, description=tool.description, parameters=tool.parameters)
        for tool in request.tools
    ]
    choice = request.tool_choice
    return present(
        model=model,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True},
        tools=[{"type": "function", "function": function} for function in functions],
        tool_choice=choice
        if choice in (None, "none", "required")
        else {"type": "function", "function": {"name": choice}},
        response_format=request.output
        and {"type": "json_schema", "json_schema": schema_format(request.output)},
        temperature=request.temperature,
        **{capabilities.max_tokens_field: request.max_tokens},
    )


def _content(message: Message, capabilities: Capabilities) -> str | list[Json]:
    """A plain string where that is enough, since it is the one form that every compatible server takes."""
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    if len(texts) == len(message.parts) and (len(texts) == 1 or not capabilities.content_lists):
        return "\n\n".join(texts)
    content: list[Json] = []
    for part in message.parts:
        if isinstance(part, CachePoint):
            content[-1]["cache_control"] = {"type": "ephemeral"}
        else:
            content.append(_content_part(part))
    return content


def _content_part(part: Part) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": image_url(part)}}
    if isinstance(part, Document):
        return {"type": "file", "file": file_fields(part)}
    assert isinstance(part, Text)
    return {"type": "text", "text": part.text}


def _cached(text: str) -> list[Json]:
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


def _tool_turns(message: Message) -> list[Json]:
    turns: list[Json] = []
    for part in message.parts:
        if isinstance(part, ToolResult):
            turns.append({"role": "tool", "tool_call_id": part.call_id, "content": part.content})
        else:
            turns[-1]["content"] = _cached(turns[-1]["content"])
    return turns


def _assistant_turn(message: Message, capabilities: Capabilities) -> Json:
    text = message.text
    turn: Json = {"role": "assistant", "content": text or None}
    calls: list[Json] = []
    for part in message.parts:
        if isinstance(part, ToolCall):
            opaque = present(extra_content=(part.extra or {}).get("extra_content"))
            calls.append({"id": part.id, "type": "function", "function": call_fields(part), **opaque})
        elif isinstance(part, Reasoning):
            turn |= _reasoning_fields(part)
        elif text and isinstance(part, CachePoint):
            turn["content"] = _cached(text)
    if not calls:
        return turn
    calls[0] = {**capabilities.tool_call_fields, **calls[0]}
    return {**capabilities.tool_turn_fields, **turn, "tool_calls": calls}


def _reasoning_fields(part: Reasoning) -> Json:
    """Reasoning goes back in the fields that it came in. A server that sent none may refuse them."""
    extra = part.extra or {}
    fields = present(
        reasoning_details=with_text(extra.get("reasoning_details", []), part.text),
        extra_content=extra.get("extra_content"),
    )
    if extra.get("field") in ("reasoning", "reasoning_content"):
        fields[extra["field"]] = part.text
    return fields
