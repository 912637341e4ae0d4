"""Builds the parameters of a ConverseStream call, in a form that Bedrock's strict checks accept."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from hosepipe import (
    CachePoint,
    ConfigurationError,
    Document,
    Image,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from hosepipe.events import Part
from hosepipe.models import Request

from ..bodies import Json, misplaced, present

_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/json": "txt",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
}
_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")} | {"image/jpg": "jpeg"}


def converse_parameters(request: Request) -> Json:
    if request.output and _has_open_object(request.output.schema):
        request = with_schema_in_prompt(request)
    system: list[Json] = [{"text": request.system}] if request.system and request.system.strip() else []
    tools: list[Json] = [
        {
            "toolSpec": present(
                name=tool.name, description=tool.description, inputSchema={"json": tool.parameters}
            )
        }
        for tool in request.tools
    ]
    messages = _messages(request, system or tools)
    schema = request.output and {"name": request.output.name, "schema": json.dumps(request.output.schema)}
    return present(
        system=system,
        messages=messages,
        toolConfig=present(tools=tools),
        inferenceConfig=present(maxTokens=request.max_tokens, temperature=request.temperature),
        outputConfig=schema and {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}},
    )


def with_schema_in_prompt(request: Request) -> Request:
    """For a model or a schema that Bedrock cannot enforce."""
    if request.output is None:
        return request
    instruction = f"Reply with JSON alone, matching this JSON Schema:\n{json.dumps(request.output.schema)}"
    return evolve(request, output=None, system="\n\n".join(filter(None, [request.system, instruction])))


def _has_open_object(schema: Any) -> bool:
    if isinstance(schema, dict):
        is_open = schema.get("type") == "object" and schema.get("additionalProperties") is not False
        return is_open or any(map(_has_open_object, schema.values()))
    return isinstance(schema, list) and any(map(_has_open_object, schema))


def _messages(request: Request, preamble: list[Json]) -> list[Json]:
    """Turns that alternate and are never empty. A cache point joins the content that it follows."""
    turns: list[Json] = []
    names: Counter[str] = Counter()
    content = preamble
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        for part in message.parts:
            if isinstance(part, ToolResult if role == "assistant" else ToolCall | Reasoning):
                raise misplaced(part, message)
            if isinstance(part, CachePoint) and content and "cachePoint" not in content[-1]:
                content.append({"cachePoint": {"type": "default"}})
            for block in _blocks(part, bool(request.tools), names):
                if not turns or turns[-1]["role"] != role:
                    content = []
                    turns.append({"role": role, "content": content})
                content.append(block)
    if not turns:
        raise ConfigurationError("the prompt is blank, and Bedrock refuses that")
    return turns


def _blocks(part: Part, has_tools: bool, names: Counter[str]) -> Iterator[Json]:
    match part:
        case Text() if part.text.strip():
            yield {"text": part.text}
        case Image():
            yield {"image": _image(part)}
        case Document():
            yield {"document": _document(part, names)}
        case Reasoning() if part.redacted:
            yield {"reasoningContent": {"redactedContent": part.redacted}}
        case Reasoning() if part.text or part.signature:
            yield {
                "reasoningContent": {"reasoningText": {"text": part.text} | present(signature=part.signature)}
            }
        case ToolCall() if part.server:
            return
        # Bedrock refuses tool blocks in a request that offers no tools.
        case ToolCall() if not has_tools:
            yield {"text": f"[Called {part.name} with {json.dumps(part.input or {}, ensure_ascii=False)}]"}
        case ToolResult() if not has_tools:
            yield {"text": f"[The tool {'failed' if part.is_error else 'returned'}: {part.content}]"}
        case ToolCall():
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.name)[:64] or "_"
            yield {"toolUse": {"toolUseId": _tool_id(part.id), "name": name, "input": part.input or {}}}
        case ToolResult():
            text = part.content if part.content.strip() else "(no output)"
            result = {"toolUseId": _tool_id(part.call_id), "content": [{"text": text}]}
            yield {"toolResult": result | ({"status": "error"} if part.is_error else {})}


def _tool_id(call_id: str) -> str:
    """Another provider's id may be too long for Bedrock, or hold characters that it refuses."""
    if re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:32]


def _image(image: Image) -> Json:
    if image.media_type not in _IMAGE_FORMATS:
        raise ConfigurationError(f"Bedrock takes PNG, JPEG, GIF and WebP images, not {image.media_type!r}")
    if image.data is None and not (image.url or "").startswith("s3://"):
        raise ConfigurationError(
            "Bedrock takes an image as data or as an s3:// URL, and fetches no other URL"
        )
    source: Json = {"s3Location": {"uri": image.url}} if image.data is None else {"bytes": image.data}
    return {"format": _IMAGE_FORMATS[image.media_type], "source": source}


def _document(document: Document, names: Counter[str]) -> Json:
    media_type = document.media_type.partition(";")[0]
    kind = _DOCUMENT_FORMATS.get(media_type, "txt" if media_type.startswith("text/") else None)
    if kind is None:
        raise ConfigurationError(f"Bedrock takes text, PDF, Word and Excel documents, not {media_type!r}")
    # A name has a small alphabet, and must differ from the others in the request.
    name = " ".join(re.sub(r"[^a-zA-Z0-9()\[\]-]", " ", document.name).split())[:180].strip() or "document"
    while names[name]:
        names[name] += 1
        name = f"{name} ({names[name]})"
    names[name] = 1
    block: Json = {"format": kind, "name": name, "source": {"bytes": document.data}}
    if document.citations:
        block["citations"] = {"enabled": True}
        if kind in ("txt", "md", "csv", "html"):
            block |= {"format": "txt", "source": {"text": document.data.decode(errors="replace")}}
    return block
