"""Writes the body of a Responses call, from a request that is already adapted to the model.

The history is sent whole, and nothing is stored on the server.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from hosepipe import Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from hosepipe.events import Part
from hosepipe.models import Request

from ..bodies import Json, image_url, present, with_parts
from .shared import call_fields, file_fields, schema_format


def responses_body(model: str, request: Request) -> Json:
    """The body of a streamed call to `model`."""
    items: list[Json] = []
    for message in request.messages:
        if message.role == "assistant":
            items += _assistant_items(message)
        elif message.role == "tool":
            items += [_result_item(part) for part in message.parts if isinstance(part, ToolResult)]
        else:
            items.append({"type": "message", "role": "user", "content": list(_inputs(message.parts))})
    choice = request.tool_choice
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
        tool_choice=choice if choice in (None, "none", "required") else {"type": "function", "name": choice},
        text=request.output and {"format": {"type": "json_schema", **schema_format(request.output)}},
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
    )


def _inputs(parts: Iterable[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, Text):
            yield {"type": "input_text", "text": part.text}
        elif isinstance(part, Image):
            yield {"type": "input_image", "image_url": image_url(part), "detail": "auto"}
        elif isinstance(part, Document):
            yield {"type": "input_file", **file_fields(part)}


def _result_item(result: ToolResult) -> Json:
    output = (
        list(_inputs([Text(result.content), *result.attachments])) if result.attachments else result.content
    )
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _assistant_items(message: Message) -> Iterator[Json]:
    """Neighbouring texts of one phase make one message item."""
    for kind, parts in groupby(message.parts, lambda part: (part.phase,) if isinstance(part, Text) else None):
        if kind:
            text = with_parts(message, list(parts)).text
            yield {"type": "message", "role": "assistant", "content": text, **present(phase=kind[0])}
            continue
        for part in parts:
            if isinstance(part, Reasoning):
                yield from _reasoning_items(part)
            elif isinstance(part, ToolCall):
                yield {"type": "function_call", "call_id": part.id, **call_fields(part)}


def _reasoning_items(part: Reasoning) -> Iterator[Json]:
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
